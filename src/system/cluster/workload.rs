//! Finds a workload's revisions and pods.

use serde_json::Value;

use super::{Address, Api};
use crate::base::time::Time;
use crate::model::manifest::{Key, array, entries, text};
use crate::system::progress::Fallible;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// Lists a workload's ReplicaSets or ControllerRevisions with their numbers, oldest first.
pub fn revisions(api: &Api, workload: &Value) -> Fallible<Vec<(u64, Value)>> {
    let kind = if workload["kind"] == "Deployment" { "ReplicaSet" } else { "ControllerRevision" };
    let mut revisions = Vec::new();
    for revision in list_selected(api, workload, "apps/v1", kind)? {
        if is_owned_by(&revision, workload) {
            revisions.push((revision_number(&revision), revision));
        }
    }
    revisions.sort_by_key(|(number, _)| *number);
    Ok(revisions)
}

/// A workload's pods, without those that are being deleted.
#[derive(Default)]
pub(super) struct Pods {
    /// The name of a Deployment's newest ReplicaSet.
    pub replica_set: Option<String>,
    /// The pods of the newest revision.
    pub new: Vec<Value>,
    /// A StatefulSet's or a DaemonSet's pods of earlier revisions.
    pub old: Vec<Value>,
    /// Whether any pod of any revision has been told to stop, and still has time to.
    pub are_some_stopping: bool,
}

impl Pods {
    /// A bare pod counts as a workload with one pod.
    pub fn of(api: &Api, workload: &Value) -> Fallible<Self> {
        let replica_set = newest_replica_set(api, workload)?;
        let owner = replica_set.as_ref().unwrap_or(workload);
        let selected =
            if workload["kind"] == "Pod" { vec![workload.clone()] } else { list_selected(api, workload, "v1", "Pod")? };

        let mut pods = Self {
            replica_set: replica_set.as_ref().map(|set| text(&set["metadata"]["name"]).to_owned()),
            are_some_stopping: selected.iter().any(is_stopping),
            ..Self::default()
        };
        for pod in selected {
            let is_ours = pod == *workload || is_owned_by(&pod, owner);
            if !is_ours || !pod["metadata"]["deletionTimestamp"].is_null() {
                continue;
            }
            if is_up_to_date(&pod, workload) {
                pods.new.push(pod);
            } else {
                pods.old.push(pod);
            }
        }
        Ok(pods)
    }
}

/// Lists the objects of a kind that have the labels of a workload's selector.
pub(super) fn list_selected(api: &Api, workload: &Value, api_version: &str, kind: &str) -> Fallible<Vec<Value>> {
    let labels = &workload["spec"]["selector"]["matchLabels"];
    let requirements: Vec<String> = entries(labels).map(|(key, value)| format!("{key}={}", text(value))).collect();
    let kind = Address::new(api_version, kind, &Key::of(workload).namespace, "");
    empty_if_forbidden(api.list(&kind, &[("labelSelector", &requirements.join(","))]))
}

/// A login that may not read pods or events still deploys. It only learns of a failure later.
pub(super) fn empty_if_forbidden(listed: Fallible<Vec<Value>>) -> Fallible<Vec<Value>> {
    match listed {
        Err(fault) if fault.code() == Some(403) => Ok(Vec::new()),
        listed => listed,
    }
}

fn newest_replica_set(api: &Api, workload: &Value) -> Fallible<Option<Value>> {
    if workload["kind"] != "Deployment" {
        return Ok(None);
    }
    Ok(revisions(api, workload)?.pop().map(|(_, set)| set))
}

/// A ControllerRevision has its number in a field, and a ReplicaSet in an annotation.
fn revision_number(revision: &Value) -> u64 {
    match revision["revision"].as_u64() {
        Some(number) => number,
        None => text(&revision["metadata"]["annotations"][REVISION]).parse().unwrap_or(0),
    }
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    array(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

/// Only a StatefulSet and a DaemonSet own the pods of several revisions themselves.
fn is_up_to_date(pod: &Value, workload: &Value) -> bool {
    let labels = &pod["metadata"]["labels"];
    match text(&workload["kind"]) {
        "StatefulSet" => labels["controller-revision-hash"] == workload["status"]["updateRevision"],
        "DaemonSet" => {
            let generation = &workload["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
            labels["pod-template-generation"] == *generation
        }
        _ => true,
    }
}

/// A pod's `deletionTimestamp` is when it will be killed. A pod that is still there well after that is stuck.
fn is_stopping(pod: &Value) -> bool {
    const CLEAN_UP_MILLISECONDS: i64 = 30_000;
    let deadline = text(&pod["metadata"]["deletionTimestamp"]).parse::<jiff::Timestamp>();
    deadline.is_ok_and(|deadline| Time::now().0 < deadline.as_millisecond() + CLEAN_UP_MILLISECONDS)
}
