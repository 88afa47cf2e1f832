//! Notifications: who hears of what, and through which service.

pub(super) mod occasion;

use super::read::fields::Fields;
use super::read::item::Item;
use super::step::{email, http, steps};
use super::{Identity, Name, Shaped, Variables};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;
use occasion::{Occasion, Subscription};

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub identity: Identity,
    pub at: Location,
    pub on: Vec<Subscription>,
    /// Each of these three lists narrows what the notification is about, unless the list is empty.
    pub services: Vec<Name>,
    pub environments: Vec<Name>,
    pub pipelines: Vec<Name>,
    pub uses: Channel,
    /// Webhook URLs, or e-mail addresses.
    pub to: Vec<Template>,
    /// The channel's other settings, such as its `token`.
    pub with: Variables,
    pub headers: Option<Shaped>,
    /// The options that an HTTP step has too, such as `ca_cert`.
    pub options: Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Tells whether the channel sets commit statuses, rather than sending messages.
    pub fn sets_statuses(self) -> bool {
        matches!(self, Self::Github | Self::Gitlab | Self::Gitea)
    }

    /// Returns what a notification without `on` is sent for. Only the repository's notifications hear of commits.
    fn default_occasions(self, owner: Owner) -> Vec<Occasion> {
        let (mut occasions, about_commits) = match self {
            Self::Github | Self::Gitlab | Self::Gitea => {
                (vec![Occasion::Start, Occasion::Approval, Occasion::End], Some(Occasion::Commit))
            }
            Self::Pagerduty => (vec![Occasion::Failure], None),
            Self::Slack | Self::Teams | Self::Webhook | Self::Email => {
                let about_runs = vec![Occasion::Failure, Occasion::Rollback, Occasion::Approval, Occasion::Drift];
                (about_runs, Some(Occasion::BrokenCommit))
            }
        };
        if owner == Owner::Repository {
            occasions.extend(about_commits);
        }
        occasions
    }

    /// Lists the spellings of the key that says where to send, or that holds the credential.
    fn required_key(self) -> &'static [&'static str] {
        match self {
            Self::Slack | Self::Teams => &["webhook", "webhookUrl", "url", "keys", "msTeamKeys"],
            Self::Webhook => &["url", "webhookUrl"],
            Self::Email => &["to", "recipients"],
            Self::Pagerduty => &["key", "integrationKey"],
            Self::Github | Self::Gitlab | Self::Gitea => &["token"],
        }
    }

    fn optional_keys(self) -> &'static [&'static str] {
        match self {
            Self::Slack | Self::Teams | Self::Email => &[],
            Self::Webhook => &["secret"],
            Self::Pagerduty => &["url"],
            Self::Github | Self::Gitlab | Self::Gitea => &["url", "repo", "context"],
        }
    }
}

/// Whether a notification is an entity of its own, or is listed in a pipeline.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Repository,
    Pipeline,
}

impl Notification {
    /// Makes a notification that is sent for nothing, and to nobody.
    pub fn new(identity: Identity, uses: Channel) -> Self {
        Self {
            identity,
            at: Location::default(),
            on: Vec::new(),
            services: Vec::new(),
            environments: Vec::new(),
            pipelines: Vec::new(),
            uses,
            to: Vec::new(),
            with: Variables::new(),
            headers: None,
            options: Variables::new(),
        }
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let headers = self.headers.iter().flat_map(Shaped::templates);
        self.to.iter().chain(self.with.values()).chain(self.options.values()).chain(headers)
    }
}

/// Reads a pipeline's `notifications`.
pub(super) fn read_all(list: Item) -> Vec<Notification> {
    let mut all = Vec::new();
    for (index, item) in list.items().into_iter().enumerate() {
        all.extend(read(item, &format!("notification-{}", index + 1), Owner::Pipeline));
    }
    steps::report_duplicates(list, "notification", all.iter().map(|each| (&each.identity.id, &each.at)));
    all
}

pub(super) fn read(item: Item, fallback_id: &str, owner: Owner) -> Option<Notification> {
    item.fields("a notification", |fields| {
        let identity = fields.identity(fallback_id);
        fields.without_effect(&["template", "when"]);
        let is_disabled = is_disabled(fields);
        let services = fields.list(&["services"], Item::name);
        let environments = fields.list(&["environments"], Item::name);
        let pipelines = fields.list(&["pipelines"], Item::name);
        let on = fields.get("on");
        let with = fields.require("with");
        let uses = fields.require("uses")?;

        if uses.is("datadog") {
            let message = "belay does not support Datadog notifications, and ignores this one";
            let warning = Diagnostic::warning(Code::Unsupported, uses.at(), message);
            item.report(warning.hint("use `webhook`, or have Datadog read belay's `/metrics`"));
            return Some(Notification::new(identity, Channel::Webhook));
        }
        let channel = uses.choice("kind of notification", &CHANNELS)?;
        let subscriptions = read_subscriptions(on, channel, owner)?;
        let at = item.at().clone();
        let mut notification =
            Notification { at, services, environments, pipelines, ..Notification::new(identity, channel) };
        let has_recipient =
            with?.fields("a notification's `with`", |fields| Some(read_settings(fields, &mut notification)))?;
        if has_recipient && !is_disabled {
            notification.on = subscriptions;
        }
        Some(notification)
    })
}

/// Reads `disabled`, or its opposite, `enabled`.
fn is_disabled(fields: &mut Fields) -> bool {
    let disabled = fields.get("disabled").and_then(Item::boolean);
    let enabled = fields.get("enabled").and_then(Item::boolean);
    if disabled.is_some() && disabled == enabled {
        fields.item.reject("`disabled` and `enabled` contradict each other", "keep one of the two");
    }
    disabled.unwrap_or(enabled == Some(false))
}

fn read_subscriptions(on: Option<Item>, channel: Channel, owner: Owner) -> Option<Vec<Subscription>> {
    match on {
        Some(on) if channel.sets_statuses() => {
            on.invalid("a commit status follows each run from its start to its end", "remove `on`")
        }
        Some(on) => Some(occasion::read(on)),
        None => Some(channel.default_occasions(owner).into_iter().map(Subscription::from).collect()),
    }
}

/// Reads `with`, and returns whether there is anyone to send to. Harness's user groups do not count.
fn read_settings(fields: &mut Fields, notification: &mut Notification) -> bool {
    let channel = notification.uses;
    let has_user_groups = fields.item.peek("user-groups").is_some_and(|groups| !groups.is_empty());
    fields.without_effect(&["user-groups"]);
    notification.with = fields.templates(channel.optional_keys());
    if channel != Channel::Email {
        notification.headers = http::headers(fields);
        notification.options = http::options(fields);
    }

    let spellings = channel.required_key();
    let given = match fields.any(spellings) {
        Some(given) if !given.is_empty() => Some(given),
        _ if has_user_groups => None,
        _ => fields.require(spellings[0]),
    };
    let Some(given) = given else { return false };
    match channel {
        Channel::Email => notification.to = given.each(email::recipients),
        Channel::Slack | Channel::Teams | Channel::Webhook => notification.to = given.each(read_url),
        Channel::Pagerduty | Channel::Github | Channel::Gitlab | Channel::Gitea => {
            if let Some(credential) = given.template() {
                notification.with.insert(spellings[0].to_owned(), credential);
            }
        }
    }
    true
}

fn read_url(item: Item) -> Option<Template> {
    let template = item.template()?;
    if let Some(text) = template.as_literal()
        && !text.starts_with("https://")
        && !text.starts_with("http://")
    {
        return item.invalid("this is not a URL", "write one that starts with https://, or `${{ secrets.NAME }}`");
    }
    Some(template)
}
