//! Finds running pods, and reads their logs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::workload::Pods;
use super::{Address, Api};
use crate::model::manifest::variants::TRACK;
use crate::model::manifest::{Key, array, text};
use crate::system::progress::Fallible;

/// If a container writes more than this between two reads, only the latest lines are taken.
const MOST_LINES: usize = 2000;
const MOST_BYTES: usize = 4 << 20;

/// A running pod.
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub is_canary: bool,
    pub restarts: u64,
    /// Each container's name, with whether it waits to be started again.
    pub containers: BTreeMap<String, bool>,
}

impl Pod {
    fn read(pod: &Value) -> Self {
        let Key { namespace, name, .. } = Key::of(pod);
        let mut restarts = 0;
        let mut containers = BTreeMap::new();
        for status in array(&pod["status"]["containerStatuses"]) {
            restarts += status["restartCount"].as_u64().unwrap_or(0);
            containers.insert(text(&status["name"]).to_owned(), status["state"]["waiting"].is_object());
        }
        let is_canary = pod["metadata"]["labels"][TRACK] == "canary";
        Self { namespace, name, is_canary, restarts, containers }
    }
}

/// Lists the running pods of a workload's newest revision.
pub fn running_pods(api: &Api, workload: &Address) -> Fallible<Vec<Pod>> {
    let Some(live) = api.get(workload)? else { return Ok(Vec::new()) };
    Ok(only_running(&Pods::of(api, &live)?.new))
}

/// Lists the running pods that a label selector matches.
pub fn selected_pods(api: &Api, namespace: &str, selector: &str) -> Fallible<Vec<Pod>> {
    let pods = api.list(&Address::new("v1", "Pod", namespace, ""), &[("labelSelector", selector)])?;
    Ok(only_running(&pods))
}

fn only_running(pods: &[Value]) -> Vec<Pod> {
    let is_running =
        |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    pods.iter().filter(is_running).map(Pod::read).collect()
}

/// Returns all that a container has written since `time`, to the second. Each line starts with its time.
pub fn whole_log_since(api: &Api, pod: &Address, container: &str, time: &str) -> Fallible<String> {
    let url = api.url(pod)?.unwrap_or_default();
    api.read_text(&format!("{url}/log?container={container}&timestamps=true&sinceTime={time}"))
}

/// As [`whole_log_since`], with a limit on how much is read.
pub fn log_since(api: &Api, pod: &Pod, container: &str, time: &str) -> Fallible<String> {
    let url = log_url(api, &pod.namespace, &pod.name)?;
    let limits = format!("tailLines={MOST_LINES}&limitBytes={MOST_BYTES}");
    api.read_text(&format!("{url}?container={container}&timestamps=true&sinceTime={time}&{limits}"))
}

pub(super) fn log_url(api: &Api, namespace: &str, pod: &str) -> Fallible<String> {
    let url = api.url(&Address::new("v1", "Pod", namespace, pod))?.unwrap_or_default();
    Ok(format!("{url}/log"))
}
