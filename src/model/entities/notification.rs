//! Notifications: who hears of what, and through which service.

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::occasion::{self, Occasion, Subscription};
use super::{Identity, Name, Shaped, Variables, email, http};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(skip)]
    pub at: Location,
    pub on: Vec<Subscription>,
    /// Each narrows it, unless it is empty.
    pub services: Vec<Name>,
    pub environments: Vec<Name>,
    pub pipelines: Vec<Name>,
    pub uses: Channel,
    /// Webhook URLs, or e-mail addresses.
    pub to: Vec<Template>,
    pub with: Variables,
    pub headers: Option<Shaped>,
    /// Those of an HTTP step, such as `ca_cert`.
    pub options: Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Channel {
    Slack,
    Teams,
    Pagerduty,
    Webhook,
    Email,
    Github,
    Gitlab,
    Gitea,
}

const CHANNELS: [(&str, Channel); 9] = [
    ("slack", Channel::Slack),
    ("teams", Channel::Teams),
    ("pagerduty", Channel::Pagerduty),
    ("webhook", Channel::Webhook),
    ("email", Channel::Email),
    ("github", Channel::Github),
    ("gitlab", Channel::Gitlab),
    ("gitea", Channel::Gitea),
    ("ms-teams", Channel::Teams),
];

impl Channel {
    pub fn sets_statuses(self) -> bool {
        matches!(self, Self::Github | Self::Gitlab | Self::Gitea)
    }

    fn usual_occasions(self, is_of_pipeline: bool) -> Vec<Occasion> {
        use Occasion::*;
        let (of_runs, of_commits): (&[_], _) = match self {
            _ if self.sets_statuses() => (&[Start, Approval, End], Some(Commit)),
            Self::Pagerduty => (&[Failure], None),
            _ => (&[Failure, Rollback, Approval, Drift], Some(BrokenCommit)),
        };
        of_runs.iter().copied().chain(of_commits.filter(|_| !is_of_pipeline)).collect()
    }
}

impl Notification {
    pub fn new(identity: Identity, uses: Channel) -> Self {
        let (at, on, services, environments, pipelines, to, with, headers, options) = Default::default();
        Self { identity, at, on, services, environments, pipelines, uses, to, with, headers, options }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().flat_map(Shaped::templates);
        self.to.iter().chain(self.with.values()).chain(self.options.values()).chain(headers)
    }
}

pub(super) fn read_all(list: Item) -> Vec<Notification> {
    let read = |(item, number)| read(item, &format!("notification-{number}"), true);
    let all = Vec::from_iter(list.items().into_iter().zip(1..).filter_map(read));
    super::steps::report_duplicates(list, "notification", all.iter().map(|own| (&own.identity.id, &own.at)));
    all
}

pub(super) fn read(item: Item, fallback_id: &str, is_of_pipeline: bool) -> Option<Notification> {
    item.fields("a notification", |fields| {
        let identity = fields.identity(fallback_id);
        fields.without_effect(&["template", "when"]);
        let is_off = fields.get("disabled").and_then(Item::boolean) == Some(true)
            || fields.get("enabled").and_then(Item::boolean) == Some(false);
        let [services, environments, pipelines] =
            ["services", "environments", "pipelines"].map(|key| fields.or_default(key, |list| list.each(Item::name)));
        let (on, with, kind) = (fields.get("on"), fields.require("with"), fields.require("uses")?);
        if kind.is("datadog") {
            let warning = Diagnostic::warning(
                Code::Unsupported,
                kind.at(),
                "belay does not support Datadog notifications, and ignores this one",
            );
            item.report(warning.hint("use `webhook`, or have Datadog read belay's `/metrics`"));
            return Some(Notification::new(identity, Channel::Webhook));
        }
        let uses = kind.choice("kind of notification", &CHANNELS)?;
        if let Some(on) = on.filter(|_| uses.sets_statuses()) {
            return on.invalid("a commit status follows each run from its start to its end", "remove `on`");
        }
        let usual = || uses.usual_occasions(is_of_pipeline).into_iter().map(Subscription::from).collect();
        let on = on.map_or_else(usual, occasion::read);
        let mut all = Notification {
            at: item.at().clone(),
            services,
            environments,
            pipelines,
            ..Notification::new(identity, uses)
        };
        let has_recipient = with?.fields("a notification's `with`", |fields| Some(settings(fields, &mut all)))?;
        all.on = if is_off || !has_recipient { Vec::new() } else { on };
        Some(all)
    })
}

/// Returns false for one that names only Harness's user groups.
fn settings(fields: &mut Fields, all: &mut Notification) -> bool {
    let has_groups = fields.item.peek("user-groups").is_some_and(|groups| !groups.is_empty());
    fields.without_effect(&["user-groups"]);
    let (needed, optional): (&[&'static str], &[&'static str]) = match all.uses {
        Channel::Slack | Channel::Teams => (&["webhook", "webhookUrl", "url", "keys", "msTeamKeys"], &[]),
        Channel::Webhook => (&["url", "webhookUrl"], &["secret"]),
        Channel::Email => (&["to", "recipients"], &[]),
        Channel::Pagerduty => (&["key", "integrationKey"], &["url"]),
        Channel::Github | Channel::Gitlab | Channel::Gitea => (&["token"], &["url", "repo", "context"]),
    };
    all.with.extend(optional.iter().filter_map(|key| Some(((*key).to_owned(), fields.get(key)?.template()?))));
    if all.uses != Channel::Email {
        (all.headers, all.options) = (http::headers(fields), http::options(fields));
    }
    let given = fields.any(needed).filter(|item| !item.is_empty());
    let Some(given) = given.or_else(|| (!has_groups).then(|| fields.require(needed[0])).flatten()) else {
        return false;
    };
    match all.uses {
        Channel::Email => all.to = given.each(email::recipients),
        Channel::Slack | Channel::Teams | Channel::Webhook => all.to = given.each(url),
        _ => all.with.extend(given.template().map(|value| (needed[0].to_owned(), value))),
    }
    true
}

fn url(item: Item) -> Option<Template> {
    let template = item.template()?;
    match template.as_literal().is_none_or(|text| text.starts_with("https://") || text.starts_with("http://")) {
        true => Some(template),
        false => item.invalid("this is not a URL", "write one that starts with https://, or `${{ secrets.NAME }}`"),
    }
}
