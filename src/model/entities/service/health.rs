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
const DIRECTIONS: [(&str, Direction); 3] =
    [("higher", Direction::Higher), ("lower", Direction::Lower), ("both", Direction::Both)];

/// One thing that a `verify` step measures, and how its samples are judged.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthSource {
    pub name: String,
    pub at: Location,
    pub probe: Probe,
    /// The query, URL or script that measures the stable release.
    pub baseline: Option<Template>,
    /// `min` and `max` are by the name of a series. The empty name stands for every series.
    pub min: Variables,
    pub max: Variables,
    pub tolerance: Option<usize>,
    pub worse: Direction,
    /// A number, or a percentage of the baseline.
    pub min_change: Option<String>,
    pub timeout: Option<Period>,
}

/// How a health source takes a sample.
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
    /// `errors` and `ignore` are regular expressions.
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
    /// Makes a source without limits, named after the kind of its probe.
    pub fn new(at: &Location, probe: Probe) -> Self {
        Self {
            name: probe.kind().to_owned(),
            at: at.clone(),
            probe,
            baseline: None,
            min: Variables::new(),
            max: Variables::new(),
            tolerance: None,
            worse: Direction::default(),
            min_change: None,
            timeout: None,
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = self.probe.templates();
        templates.extend(&self.baseline);
        templates.extend(self.min.values());
        templates.extend(self.max.values());
        templates
    }

    pub fn assertion(&self) -> Option<&Condition> {
        if let Probe::Http(http) = &self.probe { http.assertion.as_ref() } else { None }
    }

    /// Tells whether an expression of the source reads `verify.FIELD`.
    pub fn reads(&self, field: &str) -> bool {
        let mut names = self.templates().into_iter().flat_map(Template::references);
        names.any(|name| matches!(&name.path[..], [root, read, ..] if root == "verify" && read == field))
    }

    /// Tells whether the source can measure a canary and the stable release apart.
    pub fn tells_tracks_apart(&self) -> bool {
        matches!(self.probe, Probe::Logs(_)) || self.baseline.is_some() || self.reads("track") || self.reads("pods")
    }

    /// Tells whether the source can be judged without a baseline to compare it with.
    pub fn has_limits(&self) -> bool {
        !self.min.is_empty() || !self.max.is_empty() || matches!(self.probe, Probe::Http(_) | Probe::Logs(_))
    }
}

impl Probe {
    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Prometheus { server, query, login } => {
                server.templates().into_iter().chain([query]).chain(login.values()).collect()
            }
            Self::Http(http) => http.templates(),
            Self::Logs(logs) => logs.selector.iter().collect(),
            Self::Script { script, env } => env.values().chain(script.templates()).collect(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Prometheus { .. } => "prometheus",
            Self::Http(_) => "http",
            Self::Logs(_) => "logs",
            Self::Script { .. } => "script",
        }
    }
}

/// Reads the health sources of a service or a step, whose names must differ.
pub fn read_all(items: Vec<Item>) -> Vec<HealthSource> {
    if let Some(extra) = items.get(MOST_SOURCES) {
        extra.reject(format!("there may be {MOST_SOURCES} health sources at most"), "remove some");
    }
    let mut names = BTreeSet::new();
    let mut sources = Vec::new();
    for item in items {
        let Some(source) = item.fields("a health source", read_source) else { continue };
        if !names.insert(source.name.clone()) {
            item.report(Name { text: source.name.clone(), at: item.at().clone() }.duplicate("health source"));
        }
        sources.push(source);
    }
    sources
}

fn read_source(fields: &mut Fields) -> Option<HealthSource> {
    let name = fields.any(&["name", "id"]).and_then(Item::name);
    let probes = fields.all_present(&["prometheus", "http", "logs", "script"]);
    let min = fields.or_default("min", read_limits);
    let max = fields.or_default("max", read_limits);
    let baseline = fields.get("baseline").and_then(Item::template);
    let tolerance = fields.get("tolerance").and_then(Item::count);
    let worse = fields.get("worse").and_then(|item| item.choice("direction", &DIRECTIONS));
    let worse = worse.unwrap_or(implied_direction(&min, &max));
    let min_change = fields.get("min_change").and_then(read_min_change);
    let timeout = fields.get("timeout").and_then(Item::period);

    let [(kind, body)] = probes[..] else {
        let message = "a health source has one of `prometheus`, `http`, `logs` and `script`";
        return fields.item.invalid(message, "give each its own entry");
    };
    if kind == "logs" && (baseline.is_some() || !min.is_empty() || !max.is_empty()) {
        let hint = "remove it; patterns are compared by themselves";
        return body.invalid("logs take no `baseline`, `min` or `max`", hint);
    }
    let mut source = HealthSource::new(fields.item.at(), read_probe(kind, body)?);
    if let Some(name) = name {
        source.name = name.text;
    }
    Some(HealthSource { baseline, min, max, tolerance, worse, min_change, timeout, ..source })
}

/// Works out from the limits which way is worse. A value that must stay above a `min` is worse when it is lower.
fn implied_direction(min: &Variables, max: &Variables) -> Direction {
    if min.is_empty() {
        Direction::Higher
    } else if max.is_empty() {
        Direction::Lower
    } else {
        Direction::Both
    }
}

fn read_min_change(item: Item) -> Option<String> {
    let text = item.literal()?;
    match number(text.trim_end_matches('%')) {
        Some(change) if change >= 0.0 => Some(text),
        _ => item.invalid("this is not a size of change", "write one such as `0.005` or `20%`"),
    }
}

/// Parses a finite number.
pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// Reads one limit for every series, or a map with a limit for each.
fn read_limits(item: Item) -> Variables {
    if item.is_map() {
        return item.each_entry(read_limit).into_iter().map(|(series, limit)| (series.text, limit)).collect();
    }
    match read_limit(item) {
        Some(limit) => Variables::from([(String::new(), limit)]),
        None => Variables::new(),
    }
}

fn read_limit(item: Item) -> Option<Template> {
    let limit = item.template()?;
    if limit.as_literal().is_some_and(|text| number(text).is_none()) {
        let hint = "write one such as `0.01`, in the source's own unit; a probe's is milliseconds";
        return item.invalid("a limit is a number", hint);
    }
    Some(limit)
}

fn read_probe(kind: &str, body: Item) -> Option<Probe> {
    match kind {
        "prometheus" => body.fields("`prometheus`", read_prometheus),
        "http" => {
            let request = if body.is_map() { http::read_request(body)? } else { Http::get(body.template()?) };
            Some(Probe::Http(Box::new(request)))
        }
        "logs" => body.fields("`logs`", read_pod_logs),
        _ => {
            let mut options = Options::default();
            let script = script::read(body, &mut options)?;
            Some(Probe::Script { script, env: options.env })
        }
    }
}

fn read_prometheus(fields: &mut Fields) -> Option<Probe> {
    let login = fields.templates(&["token", "user", "password"]);
    let options = http::options(fields);
    let headers = http::headers(fields);
    let url = fields.require("url");
    let query = fields.require("query");
    let server = Http { options, headers, ..Http::get(url?.template()?) };
    Some(Probe::Prometheus { server: Box::new(server), query: query?.template()?, login })
}

fn read_pod_logs(fields: &mut Fields) -> Option<Probe> {
    let errors = fields.list(&["errors"], read_log_pattern);
    let ignore = fields.list(&["ignore"], read_log_pattern);
    let selector = fields.get("selector").and_then(Item::template);
    let container = fields.get("container").and_then(Item::literal);
    Some(Probe::Logs(PodLogs { selector, container, errors, ignore }))
}

fn read_log_pattern(item: Item) -> Option<String> {
    let pattern = item.literal()?;
    if let Err(error) = regex::Regex::new(&pattern) {
        // The earlier lines only repeat the pattern and point into it.
        let explanation = error.to_string();
        let reason = explanation.lines().last().unwrap_or_default();
        let hint = "put `\\` before a sign that is meant as it is";
        return item.invalid(format!("this is not a regular expression: {reason}"), hint);
    }
    Some(pattern)
}
