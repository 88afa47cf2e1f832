//! Finds why a hook's Job or pod has failed, so that a message can start with that.

use serde_json::Value;

use crate::model::manifest::{Key, entries, health, text};
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::Fallible;

const LINES_IN_SUMMARY: usize = 4;
/// A longer line is left out rather than cut. Secrets are masked later, and half of one would not be recognised.
const LONGEST_LINE: usize = 600;

/// Says how a failed hook has ended, as in `exited with status 1: no such column`. `None` if it has not failed, or if
/// none of its containers can tell why.
pub fn describe(api: &Api, hook: &Value) -> Fallible<Option<String>> {
    let pods = if hook["kind"] == "Pod" && hook["status"]["phase"] == "Failed" {
        vec![hook.clone()]
    } else if has_run_out_of_tries(hook) {
        pods_of(api, hook)?
    } else {
        return Ok(None);
    };
    let exits = pods.iter().filter_map(Exit::of);
    let Some(exit) = exits.max_by_key(|exit| text(&exit.state["finishedAt"])) else { return Ok(None) };

    let mut description = format!("exited with status {}", exit.state["exitCode"]);
    let reason = text(&exit.state["reason"]);
    if !reason.is_empty() && reason != "Error" {
        description.push_str(&format!(" ({reason})"));
    }
    // The account may have no right to logs, and a container that could not start has only the kubelet's message.
    let log = exit.last_lines(api).unwrap_or_default();
    let last_words = if log.is_empty() { text(&exit.state["message"]).trim() } else { &log };
    if !last_words.is_empty() {
        description.push_str(&format!(": {last_words}"));
    }
    Ok(Some(description))
}

/// Describes the failed hook that an error of Helm's names, if there is one.
pub fn describe_helms(api: &Api, namespace: &str, said: &str) -> Fallible<Option<String>> {
    let words: Vec<&str> = said.split(|c: char| c.is_whitespace() || "/,:\"".contains(c)).collect();
    for (api_version, kind) in [("batch/v1", "Job"), ("v1", "Pod")] {
        for listed in api.list_metadata(&Address::new(api_version, kind, namespace, ""), &[])? {
            let name = text(&listed["metadata"]["name"]);
            if !listed["metadata"]["annotations"]["helm.sh/hook"].is_string() || !words.contains(&name) {
                continue;
            }
            if let Some(hook) = api.get(&Address::new(api_version, kind, namespace, name))?
                && let Some(description) = describe(api, &hook)?
            {
                return Ok(Some(format!("the hook {kind}/{name} {description}")));
            }
        }
    }
    Ok(None)
}

/// A Job that has passed its deadline has its pods killed, so their exit status is not the cause.
fn has_run_out_of_tries(job: &Value) -> bool {
    let failure = health::condition(job, "Failed", "True").or(health::condition(job, "FailureTarget", "True"));
    failure.is_some_and(|failure| failure["reason"] != "DeadlineExceeded")
}

fn pods_of(api: &Api, job: &Value) -> Fallible<Vec<Value>> {
    let labels = entries(&job["spec"]["selector"]["matchLabels"]);
    let selector: Vec<String> = labels.map(|(name, value)| format!("{name}={}", text(value))).collect();
    api.list(&Address::new("v1", "Pod", &Key::of(job).namespace, ""), &[("labelSelector", &selector.join(","))])
}

/// A container that has ended in failure.
struct Exit<'a> {
    pod: &'a Value,
    container: &'a str,
    state: &'a Value,
}

impl<'a> Exit<'a> {
    /// Takes the first to end, as a sidecar is killed only once the work has failed.
    fn of(pod: &'a Value) -> Option<Self> {
        let mut failed = Vec::new();
        for status in health::containers(pod) {
            let state = &status["state"]["terminated"];
            if state.is_object() && state["exitCode"] != 0 {
                failed.push(Self { pod, container: text(&status["name"]), state });
            }
        }
        // Times have whole seconds only. Sidecars are listed first, and so lose a tie.
        failed.into_iter().rev().min_by_key(|exit| text(&exit.state["finishedAt"]))
    }

    fn last_lines(&self, api: &Api) -> Fallible<String> {
        let Key { namespace, name, .. } = Key::of(self.pod);
        let pod = cluster::Pod { namespace, name, is_canary: false, restarts: 0, containers: Default::default() };
        let log = cluster::log_since(api, &pod, self.container, text(&self.pod["metadata"]["creationTimestamp"]))?;
        let mut lines = Vec::new();
        for stamped in log.lines() {
            // The kubelet may answer with an apology, which has no time.
            if let Some((time, line)) = stamped.split_once(' ')
                && time.parse::<jiff::Timestamp>().is_ok()
                && !line.trim().is_empty()
                && line.len() <= LONGEST_LINE
            {
                lines.push(line);
            }
        }
        Ok(lines[lines.len().saturating_sub(LINES_IN_SUMMARY)..].join(" | "))
    }
}
