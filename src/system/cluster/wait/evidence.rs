//! Collects what a failing pod has to say: its events, and the end of its log.

use serde_json::Value;

use super::events;
use crate::model::manifest::health::containers;
use crate::model::manifest::{Key, text};
use crate::system::cluster::{Api, logs};
use crate::system::progress::Fallible;

const LINES_IN_SUMMARY: usize = 4;
const LONGEST_LINE_IN_SUMMARY: usize = 600;

/// Writes a pod's events and last log lines to the step's log. Returns the end of each, to append to a message.
pub(super) fn report(api: &Api, pod: &Value) -> String {
    let name = text(&pod["metadata"]["name"]);
    let events = event_lines(api, pod);
    let log = last_log(api, pod).unwrap_or_default();
    let log_lines = log.lines().map(str::to_owned).collect();

    let mut summary = String::new();
    for (what, lines) in [("events", events), ("last log lines", log_lines)] {
        if !lines.is_empty() {
            api.observer.say(&format!("{what} of {name}:\n  {}", lines.join("\n  ")));
            summary.push_str(&format!("; its {what}: {}", summarize(&lines)));
        }
    }
    summary
}

/// A long line is left out rather than cut. Secrets are masked later, and half of one would not be recognised.
fn summarize(lines: &[String]) -> String {
    let last = &lines[lines.len().saturating_sub(LINES_IN_SUMMARY)..];
    let short: Vec<&str> =
        last.iter().map(String::as_str).filter(|line| line.len() <= LONGEST_LINE_IN_SUMMARY).collect();
    short.join(" | ")
}

/// Describes a pod's warnings, or all its events if it has no warning.
fn event_lines(api: &Api, pod: &Value) -> Vec<String> {
    let mut events = events::of_object(api, pod).unwrap_or_default();
    if events.iter().any(|event| event["type"] == "Warning") {
        events.retain(|event| event["type"] == "Warning");
    }
    events.iter().map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"]).trim())).collect()
}

/// Reads the end of the failing container's log. If its current run has none, the previous run's is read.
fn last_log(api: &Api, pod: &Value) -> Fallible<String> {
    let has_failed =
        |container: &&Value| container["ready"] != true && container["state"]["terminated"]["exitCode"] != 0;
    let Some(container) = containers(pod).find(has_failed).or(containers(pod).last()) else {
        return Ok(String::new());
    };
    let key = Key::of(pod);
    let url = logs::log_url(api, &key.namespace, &key.name)?;
    let url = format!("{url}?container={}&tailLines=20&limitBytes=65536", text(&container["name"]));
    match read_log(api, &format!("{url}&previous=false")) {
        Ok(log) if !log.is_empty() => Ok(log),
        _ => read_log(api, &format!("{url}&previous=true")),
    }
}

/// The kubelet may answer with an apology in place of the log.
fn read_log(api: &Api, url: &str) -> Fallible<String> {
    let log = api.read_text(url)?;
    if log.starts_with("unable to retrieve container logs") { Ok(String::new()) } else { Ok(log) }
}
