//! Finds what keeps a pod from becoming ready.

use serde_json::Value;

use super::{Trouble, condition, explain};
use crate::model::manifest::{array, text};

#[derive(Debug, PartialEq)]
pub enum PodTrouble {
    /// It will be scheduled once there is room for it, so no limit runs.
    AwaitsNode(String),
    /// No node is of the kind that it asks for. An autoscaler may yet add one.
    FitsNoNode(Trouble),
    CannotStart(Trouble),
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|field| array(&pod["status"][field]))
}

pub fn restarts(pod: &Value) -> u64 {
    containers(pod).filter_map(|container| container["restartCount"].as_u64()).sum()
}

/// A container without a readiness probe is ready as soon as it starts, even if it is about to crash.
pub fn is_unproven(pod: &Value) -> bool {
    restarts(pod) > 0 || array(&pod["spec"]["containers"]).iter().any(|container| container["readinessProbe"].is_null())
}

/// Finds what keeps a pod's containers from starting at all.
pub fn pod_trouble(pod: &Value) -> Option<PodTrouble> {
    if let Some(refusal) = condition(pod, "PodScheduled", "False").filter(|found| found["reason"] == "Unschedulable") {
        let why = text(&refusal["message"]);
        if !text(&pod["status"]["nominatedNodeName"]).is_empty() || lacks_only_room(why) {
            return Some(PodTrouble::AwaitsNode(format!("waits for a node: {why}")));
        }
        return Some(PodTrouble::FitsNoNode(Trouble::passing(45, format!("cannot be scheduled: {why}"))));
    }
    containers(pod).find_map(container_trouble).map(PodTrouble::CannotStart)
}

/// Reads the scheduler's message. It looks for pods to preempt only on nodes that would do if they had fewer pods.
fn lacks_only_room(message: &str) -> bool {
    let has_any = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    if has_any(&["No preemption victims found", "no nodes available", "node.kubernetes.io/", "were unschedulable"]) {
        return true;
    }
    has_any(&["Insufficient", "Too many pods"]) && !message.contains("Preemption is not helpful")
}

fn container_trouble(container: &Value) -> Option<Trouble> {
    let waiting = &container["state"]["waiting"];
    let cannot_pull = || format!("cannot pull its image: {}", explain(waiting));
    match text(&waiting["reason"]) {
        "InvalidImageName" => Some(Trouble::conclusive(0, cannot_pull())),
        "ErrImageNeverPull" => Some(Trouble::passing(0, cannot_pull())),
        "ErrImagePull" | "ImagePullBackOff" => Some(Trouble::passing(15, cannot_pull())),
        "CreateContainerConfigError" | "CreateContainerError" => {
            let name = text(&container["name"]);
            Some(Trouble::passing(10, format!("cannot start the container `{name}`: {}", explain(waiting))))
        }
        _ => None,
    }
}

/// Counts the stops of the container that has had the most.
pub fn stops(pod: &Value) -> u64 {
    containers(pod).map(stops_of).max().unwrap_or(0)
}

/// Describes a container that is not ready, and has stopped more than `allowed` times.
///
/// The reason `CrashLoopBackOff` comes late, so stops are counted instead.
pub fn crash_loop(pod: &Value, allowed: u64) -> Option<String> {
    let container = containers(pod).find(|container| container["ready"] != true && stops_of(container) > allowed)?;
    let name = text(&container["name"]);
    let times = crate::base::text::count(stops_of(container) as usize, "time");
    let last = last_stop(container);
    let code = &last["exitCode"];
    Some(format!("is in a crash loop: `{name}` has stopped {times}, last with status {code} ({})", explain(last)))
}

fn stops_of(container: &Value) -> u64 {
    if last_stop(container).is_null() {
        return 0;
    }
    // An init container that has done its work is ready.
    let is_down = container["state"]["running"].is_null() && container["ready"] != true;
    container["restartCount"].as_u64().unwrap_or(0) + u64::from(is_down)
}

fn last_stop(container: &Value) -> &Value {
    container["state"].get("terminated").unwrap_or(&container["lastState"]["terminated"])
}
