//! Running pods, and their logs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Address, Api};
use crate::model::manifest::variants::TRACK;
use crate::model::manifest::{Key, array, text};
use crate::system::progress::Fallible;

/// Of a container that says more than this between two reads, the latest lines are taken.
const MOST_LINES: usize = 2000;
const MOST_BYTES: usize = 4 << 20;

pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub is_canary: bool,
    pub restarts: u64,
    /// Each with whether it waits to be started again.
    pub containers: BTreeMap<String, bool>,
}

fn running(pods: Vec<Value>) -> Vec<Pod> {
    let is_running =
        |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    let read = |pod: &Value| {
        let (Key { namespace, name, .. }, containers) =
            (Key::of(pod), array(&pod["status"]["containerStatuses"]).iter());
        let restarts = containers.clone().filter_map(|status| status["restartCount"].as_u64()).sum();
        let containers =
            containers.map(|status| (text(&status["name"]).to_owned(), status["state"]["waiting"].is_object()));
        Pod {
            namespace,
            name,
            is_canary: pod["metadata"]["labels"][TRACK] == "canary",
            restarts,
            containers: containers.collect(),
        }
    };
    pods.iter().filter(is_running).map(read).collect()
}

impl Api<'_> {
    /// Lists the pods of a workload's newest revision.
    pub fn running_pods(&self, workload: &Address) -> Fallible<Vec<Pod>> {
        self.get(workload)?.map_or(Ok(Vec::new()), |live| Ok(running(self.pods(&live)?.new)))
    }

    pub fn selected_pods(&self, namespace: &str, selector: &str) -> Fallible<Vec<Pod>> {
        self.list(&Address::new("v1", "Pod", namespace, ""), &[("labelSelector", selector)]).map(running)
    }

    /// Returns all that a container has written from a second on. Each line starts with its time.
    pub fn whole_log_since(&self, pod: &Address, container: &str, time: &str) -> Fallible<String> {
        let url = self.url(pod)?.unwrap_or_default();
        self.send(
            "GET",
            &format!("{url}/log?container={container}&timestamps=true&sinceTime={time}"),
            ("accept", "*/*"),
            None,
        )
    }

    /// Each line starts with its time.
    pub fn log_since(&self, pod: &Pod, container: &str, time: &str) -> Fallible<String> {
        let url = self.url(&Address::new("v1", "Pod", &pod.namespace, &pod.name))?.unwrap_or_default();
        let query = format!(
            "container={container}&timestamps=true&sinceTime={time}&tailLines={MOST_LINES}&limitBytes={MOST_BYTES}"
        );
        self.send("GET", &format!("{url}/log?{query}"), ("accept", "*/*"), None)
    }
}
