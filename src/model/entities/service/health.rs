//! Health sources: where a `verify` step gets its samples.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Template};
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::http;
use crate::model::entities::step::script::{self, Options};
use crate::model::entities::{Http, Name, Script, Variables};

const MOST_SOURCES: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct HealthSource {
    pub name: String,
    pub at: Location,
    pub probe: Probe,
    /// The query, URL or script that measures the stable release.
    pub baseline: Option<Template>,
    /// By the name of a series; the empty name is for all of them.
    pub min: Variables,
    pub max: Variables,
    pub tolerance: Option<usize>,
    pub worse: Direction,
    /// A number, or a percentage of the baseline.
    pub min_change: Option<String>,
    pub timeout: Option<Period>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Prometheus { server: Box<Http>, query: Template, login: Variables },
    Http(Box<Http>),
    Logs(PodLogs),
    Script { script: Script, env: Variables },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodLogs {
    pub selector: Option<Template>,
    pub container: Option<String>,
    /// Regular expressions.
    pub errors: Vec<String>,
    pub ignore: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    #[default]
    Higher,
    Lower,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sensitivity {
    Low,
    Medium,
    High,
}

impl HealthSource {
    pub fn new(at: &Location, probe: Probe) -> Self {
        let (name, at, (min, max, worse)) = (probe.kind().to_owned(), at.clone(), Default::default());
        Self { name, at, probe, baseline: None, min, max, tolerance: None, worse, min_change: None, timeout: None }
    }

    pub fn templates(&self) -> Vec<&Template> {
        let own = match &self.probe {
            Probe::Prometheus { server, query, login } => {
                server.templates().into_iter().chain([query]).chain(login.values()).collect()
            }
            Probe::Http(http) => http.templates(),
            Probe::Logs(logs) => Vec::from_iter(&logs.selector),
            Probe::Script { script, env } => env.values().chain(script.templates()).collect(),
        };
        own.into_iter().chain(&self.baseline).chain(self.min.values()).chain(self.max.values()).collect()
    }

    pub fn assertion(&self) -> Option<&Condition> {
        if let Probe::Http(http) = &self.probe { http.assertion.as_ref() } else { None }
    }

    /// Tells whether an expression of it reads `verify.FIELD`.
    pub fn reads(&self, field: &str) -> bool {
        let mut names = self.templates().into_iter().flat_map(Template::references);
        names.any(|name| matches!(&name.path[..], [root, read, ..] if root == "verify" && read == field))
    }

    /// Tells whether it can measure a canary and the stable release apart.
    pub fn tells_tracks_apart(&self) -> bool {
        matches!(self.probe, Probe::Logs(_)) || self.baseline.is_some() || self.reads("track") || self.reads("pods")
    }

    /// Tells whether it can be judged with nothing to compare it with.
    pub fn has_limits(&self) -> bool {
        !self.min.is_empty() || !self.max.is_empty() || matches!(self.probe, Probe::Http(_) | Probe::Logs(_))
    }
}

impl Probe {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Prometheus { .. } => "prometheus",
            Self::Http(_) => "http",
            Self::Logs(_) => "logs",
            Self::Script { .. } => "script",
        }
    }
}

pub fn read_all(items: Vec<Item>) -> Vec<HealthSource> {
    let mut names = BTreeSet::new();
    if let Some(extra) = items.get(MOST_SOURCES) {
        extra.invalid::<()>(format!("there may be {MOST_SOURCES} health sources at most"), "remove some");
    }
    let checked = |item: Item| {
        let source = item.fields("a health source", read)?;
        if !names.insert(source.name.clone()) {
            item.report(Name { text: source.name.clone(), at: item.at().clone() }.duplicate("health source"));
        }
        Some(source)
    };
    items.into_iter().filter_map(checked).collect()
}

fn read(fields: &mut Fields) -> Option<HealthSource> {
    let name = fields.any(&["name", "id"]).and_then(Item::name);
    let mut kinds = Vec::from_iter(
        ["prometheus", "http", "logs", "script"].into_iter().filter_map(|kind| Some((kind, fields.present(kind)?))),
    );
    let [min, max] = ["min", "max"].map(|key| fields.or_default(key, limits));
    let (baseline, tolerance) =
        (fields.get("baseline").and_then(Item::template), fields.get("tolerance").and_then(Item::count));
    let directions = [("higher", Direction::Higher), ("lower", Direction::Lower), ("both", Direction::Both)];
    let worse = fields.get("worse").and_then(|item| item.choice("direction", &directions));
    // What must stay above a limit is better when it is high.
    let worse = worse.unwrap_or(match (min.is_empty(), max.is_empty()) {
        (true, _) => Direction::Higher,
        (false, true) => Direction::Lower,
        (false, false) => Direction::Both,
    });
    let min_change = fields.get("min_change").and_then(|item| {
        let text = item.literal()?;
        let is_fit = number(text.trim_end_matches('%')).is_some_and(|change| change >= 0.0);
        is_fit
            .then_some(text)
            .or_else(|| item.invalid("this is not a size of change", "write one such as `0.005` or `20%`"))
    });
    let timeout = fields.get("timeout").and_then(Item::period);
    let (Some((kind, body)), []) = (kinds.pop(), &kinds[..]) else {
        return fields.item.invalid(
            "a health source has one of `prometheus`, `http`, `logs` and `script`",
            "give each its own entry",
        );
    };
    let probe = match kind {
        "prometheus" => body.fields("`prometheus`", prometheus)?,
        "http" if body.is_map() => Probe::Http(http::read_request(body)?.into()),
        "http" => Probe::Http(Http::get(body.template()?).into()),
        "logs" if baseline.is_some() || !min.is_empty() || !max.is_empty() => {
            return body
                .invalid("logs take no `baseline`, `min` or `max`", "remove it; patterns are compared by themselves");
        }
        "logs" => Probe::Logs(body.fields("`logs`", pod_logs)?),
        _ => {
            let mut options = Options::default();
            Probe::Script { script: script::read(body, &mut options)?, env: options.env }
        }
    };
    let source = HealthSource::new(fields.item.at(), probe);
    let name = name.map_or(source.name.clone(), |name| name.text);
    Some(HealthSource { name, baseline, min, max, tolerance, worse, min_change, timeout, ..source })
}

pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn limits(item: Item) -> Variables {
    let named = if item.is_map() {
        item.entries().into_iter().map(|(name, item)| (name.text, item)).collect()
    } else {
        vec![(String::new(), item)]
    };
    let read = |(name, item): (String, Item)| match item.template()? {
        limit if limit.as_literal().is_none_or(|text| number(text).is_some()) => Some((name, limit)),
        _ => item.invalid(
            "a limit is a number",
            "write one such as `0.01`, in the source's own unit; a probe's is milliseconds",
        ),
    };
    named.into_iter().filter_map(read).collect()
}

fn prometheus(fields: &mut Fields) -> Option<Probe> {
    let login = ["token", "user", "password"]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), fields.get(key)?.template()?)))
        .collect();
    let (options, headers) = (http::options(fields), http::headers(fields));
    let (url, query) = (fields.require("url"), fields.require("query"));
    let server = Http { options, headers, ..Http::get(url?.template()?) };
    Some(Probe::Prometheus { server: server.into(), query: query?.template()?, login })
}

fn pod_logs(fields: &mut Fields) -> Option<PodLogs> {
    let pattern = |item: Item| {
        let text = item.literal()?;
        let problem =
            regex::Regex::new(&text).err().map(|error| error.to_string().lines().last().unwrap_or_default().to_owned());
        problem.map_or(Some(text), |why| {
            item.invalid(
                format!("this is not a regular expression: {why}"),
                "put `\\` before a sign that is meant as it is",
            )
        })
    };
    let [errors, ignore] = ["errors", "ignore"].map(|key| fields.or_default(key, |list| list.each(pattern)));
    let (selector, container) =
        (fields.get("selector").and_then(Item::template), fields.get("container").and_then(Item::literal));
    Some(PodLogs { selector, container, errors, ignore })
}
