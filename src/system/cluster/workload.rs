//! A workload's revisions and pods, and what a failing pod has to say.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Address, Api};
use crate::base::time::Time;
use crate::model::manifest::health::containers;
use crate::model::manifest::variants::{COLOUR, TRACK};
use crate::model::manifest::{Key, array, entries, text};
use crate::system::progress::{Fallible, Fault};

const REVISION: &str = "deployment.kubernetes.io/revision";
const LONGEST_LINE: usize = 600;

/// A login that may not read pods or events still deploys. It only learns of a failure later.
fn if_allowed(listed: Fallible<Vec<Value>>) -> Fallible<Vec<Value>> {
    listed.or_else(|fault| if fault.code() == Some(403) { Ok(Vec::new()) } else { Err(fault) })
}

/// Returns the number of a ReplicaSet or a ControllerRevision.
pub(super) fn revision_number(revision: &Value) -> u64 {
    revision["revision"]
        .as_u64()
        .or_else(|| text(&revision["metadata"]["annotations"][REVISION]).parse().ok())
        .unwrap_or(0)
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    array(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

/// A pod's `deletionTimestamp` is when it will be killed. One that is still there well after that is stuck.
fn is_stopping(pod: &Value) -> bool {
    const CLEAN_UP: i64 = 30_000;
    let deadline = text(&pod["metadata"]["deletionTimestamp"]).parse::<jiff::Timestamp>();
    deadline.is_ok_and(|deadline| Time::now().0 < deadline.as_millisecond() + CLEAN_UP)
}

/// The pods of a workload's newest revision, and the others.
#[derive(Default)]
pub(super) struct Pods {
    pub replica_set: Option<String>,
    pub new: Vec<Value>,
    pub old: Vec<Value>,
    /// Whether any pod of any revision has been told to stop, and still has time to.
    pub are_some_stopping: bool,
}

impl Api<'_> {
    fn selected(&self, workload: &Value, api_version: &str, kind: &str) -> Fallible<Vec<Value>> {
        let labels =
            entries(&workload["spec"]["selector"]["matchLabels"]).map(|(key, value)| format!("{key}={}", text(value)));
        let kind = Address::new(api_version, kind, &Key::of(workload).namespace, "");
        if_allowed(self.list(&kind, &[("labelSelector", &Vec::from_iter(labels).join(","))]))
    }

    /// Lists a workload's ReplicaSets or ControllerRevisions with their numbers, oldest first.
    pub fn revisions(&self, workload: &Value) -> Fallible<Vec<(u64, Value)>> {
        let kind = if workload["kind"] == "Deployment" { "ReplicaSet" } else { "ControllerRevision" };
        let owned = self.selected(workload, "apps/v1", kind)?.into_iter().filter(|found| is_owned_by(found, workload));
        let mut revisions = Vec::from_iter(owned.map(|revision| (revision_number(&revision), revision)));
        revisions.sort_by_key(|(number, _)| *number);
        Ok(revisions)
    }

    pub(super) fn pods(&self, workload: &Value) -> Fallible<Pods> {
        let newest =
            if workload["kind"] == "Deployment" { self.revisions(workload)?.pop().map(|(_, set)| set) } else { None };
        let is_new = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            match text(&workload["kind"]) {
                "StatefulSet" => labels["controller-revision-hash"] == workload["status"]["updateRevision"],
                "DaemonSet" => {
                    labels["pod-template-generation"]
                        == workload["metadata"]["annotations"]["deprecated.daemonset.template.generation"]
                }
                _ => true,
            }
        };
        let mut pods =
            if workload["kind"] == "Pod" { vec![workload.clone()] } else { self.selected(workload, "v1", "Pod")? };
        let are_some_stopping = pods.iter().any(is_stopping);
        pods.retain(|pod| {
            let is_ours = pod == workload || is_owned_by(pod, newest.as_ref().unwrap_or(workload));
            is_ours && pod["metadata"]["deletionTimestamp"].is_null()
        });
        let (new, old) = pods.into_iter().partition(is_new);
        Ok(Pods {
            replica_set: newest.map(|set| text(&set["metadata"]["name"]).to_owned()),
            new,
            old,
            are_some_stopping,
        })
    }

    /// Waits, for a moment at most, until a deleted workload's pods have been told to stop.
    pub fn await_pods_told(&self, workload: &Value) -> Fallible<()> {
        let (start, wanted) = (Instant::now(), &workload["spec"]["selector"]["matchLabels"]);
        // Without a colour or a track in its selector, it cannot be told from its successor.
        let is_variant =
            Key::of(workload).is("Deployment") && [TRACK, COLOUR].iter().any(|label| wanted[label].is_string());
        while is_variant
            && start.elapsed() < Duration::from_secs(10)
            && self.selected(workload, "v1", "Pod")?.iter().any(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        {
            self.observer.pause(Duration::from_millis(100))?;
        }
        Ok(())
    }

    /// Lists an object's events, oldest first.
    pub(super) fn events(&self, object: &Value) -> Fallible<Vec<Value>> {
        let metadata = &object["metadata"];
        self.events_where(text(&metadata["namespace"]), &format!("involvedObject.uid={}", text(&metadata["uid"])))
    }

    pub(super) fn events_where(&self, namespace: &str, selector: &str) -> Fallible<Vec<Value>> {
        let mut events =
            if_allowed(self.list(&Address::new("v1", "Event", namespace, ""), &[("fieldSelector", selector)]))?;
        events.sort_by_key(|event| event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"])).to_owned());
        Ok(events)
    }

    /// Says a pod's events and last log lines in full, and returns the end of each for a message.
    pub(super) fn evidence(&self, pod: &Value) -> String {
        let (name, mut summary) = (text(&pod["metadata"]["name"]), String::new());
        let mut events = self.events(pod).unwrap_or_default();
        if events.iter().any(|event| event["type"] == "Warning") {
            events.retain(|event| event["type"] == "Warning");
        }
        let events =
            events.iter().map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"]).trim()));
        let log = self.last_log(pod).unwrap_or_default();
        for (what, lines) in
            [("events", Vec::from_iter(events)), ("last log lines", log.lines().map(str::to_owned).collect())]
        {
            if !lines.is_empty() {
                self.observer.say(&format!("{what} of {name}:\n  {}", lines.join("\n  ")));
                // Secrets are masked later, and one that was cut in two would not be recognised.
                let last = lines[lines.len().saturating_sub(4)..].iter().filter(|line| line.len() <= LONGEST_LINE);
                summary.push_str(&format!("; its {what}: {}", Vec::from_iter(last.map(String::as_str)).join(" | ")));
            }
        }
        summary
    }

    fn last_log(&self, pod: &Value) -> Fallible<String> {
        let has_failed =
            |container: &&Value| container["ready"] != true && container["state"]["terminated"]["exitCode"] != 0;
        let container = containers(pod).find(has_failed).or(containers(pod).last()).ok_or(Fault::Stopped)?;
        let key = Key::of(pod);
        let url = self.url(&Address::new("v1", "Pod", &key.namespace, &key.name))?.unwrap_or_default();
        let read = |previous: bool| {
            let query =
                format!("container={}&tailLines=20&limitBytes=65536&previous={previous}", text(&container["name"]));
            let log = self.send("GET", &format!("{url}/log?{query}"), ("accept", "*/*"), None);
            log.map(|log| if log.starts_with("unable to retrieve container logs") { String::new() } else { log })
        };
        read(false).ok().filter(|log| !log.is_empty()).map_or_else(|| read(true), Ok)
    }
}
