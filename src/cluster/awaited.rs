//! Judges one object that is being waited for, by its status and its pods over time.

use super::workload::Pods;
use super::{Address, Api};
use crate::manifest::health::{self, Health, Trouble};
use crate::manifest::{Key, pods, text};
use crate::progress::{Fallible, Fault};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Waiting;

/// How long pods must stay ready when no probe vouches for them, and when they have already restarted.
const SETTLE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(10)];

pub(super) struct Awaited<'a> {
    pub address: &'a Address,
    /// Everything that it has waited for. Something new is progress.
    pub states: HashSet<String>,
    pub state: String,
    /// When each trouble, and each spell of readiness, began.
    since: HashMap<String, Instant>,
    first_restarts: HashMap<String, u64>,
    /// No pod is deleted twice.
    deleted: HashSet<String>,
    /// A new pod that is not ready.
    pub suspect: Option<Value>,
    /// Whether its controller has yet to look at it, so that nothing can happen without an event.
    pub is_unseen: bool,
}

impl<'a> Awaited<'a> {
    pub fn new(address: &'a Address) -> Self {
        let (states, state, since, first_restarts) = Default::default();
        Self { address, states, state, since, first_restarts, deleted: HashSet::new(), suspect: None, is_unseen: false }
    }

    pub fn is_ready(&mut self, api: &Api, waiting: Waiting) -> Fallible<bool> {
        let key = &self.address.key;
        let Some(live) = api.get(self.address)? else {
            return if key.is("Job") {
                judge_vanished_job(api, key)
            } else {
                Err(format!("{key} is not in the cluster any more").into())
            };
        };
        let is_seen = live["status"]["observedGeneration"] == live["metadata"]["generation"] || !pods::rolls(key);
        let pods = if is_seen && pods::is_workload(key) { api.pods(&live)? } else { Pods::default() };
        self.suspect = pods.new.iter().find(|pod| health::condition(pod, "Ready", "True").is_none()).cloned();
        let earlier = std::mem::take(&mut self.since);
        let mut since = HashMap::new();
        let mut has_lasted = |what: String, length| {
            let began = earlier.get(&what).copied().unwrap_or_else(Instant::now);
            since.insert(what, began);
            began.elapsed() >= length
        };
        let state = match health::judge(&live, pods.replica_set.as_deref()) {
            Health::Ready => match self.time_to_settle(api, &live, &pods, waiting)? {
                Some((length, why))
                    if !has_lasted(format!("ready {}", pods.new.iter().map(health::restarts).sum::<u64>()), length) =>
                {
                    why.to_owned()
                }
                _ => return Ok(true),
            },
            Health::Progressing(_) if key.is("PersistentVolumeClaim") && awaits_a_pod(&api.events(&live)?) => {
                return Ok(true);
            }
            Health::Progressing(state) => state,
            Health::Failing(Trouble { message, grace }) if !has_lasted("failing".to_owned(), grace) => message,
            Health::Failing(Trouble { message, .. }) => {
                let evidence = self.suspect.as_ref().map(|pod| api.evidence(pod)).unwrap_or_default();
                return Err(format!("{key} has failed: {message}{evidence}").into());
            }
        };
        for pod in &pods.new {
            let (name, restarts) = (text(&pod["metadata"]["name"]), health::restarts(pod));
            let first = *self.first_restarts.entry(name.to_owned()).or_insert(restarts);
            let created = text(&pod["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>();
            let is_older = created.is_ok_and(|created| created.as_millisecond() + 2000 < waiting.began.0);
            let is_looping =
                health::containers(pod).any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
            let is_forgiven = waiting.forgives_restarts || is_older && !is_looping;
            let forgiven = (!key.is("Job")).then_some(if is_forgiven { first } else { 0 });
            let trouble =
                health::pod_trouble(pod, forgiven).filter(|trouble| has_lasted(name.to_owned(), trouble.grace));
            let is_stuck =
                pod["status"]["phase"] == "Pending" && has_lasted(format!("{name} pending"), Duration::from_secs(15));
            if trouble.is_some() || is_stuck {
                judge_by_events(api, key, pod, trouble)?;
            }
        }
        for (pod, grace) in stuck_pods(&live, &pods).filter(|_| waiting.intervenes && key.is("StatefulSet")) {
            let name = text(&pod["metadata"]["name"]);
            if has_lasted(format!("{name} stuck"), grace) && self.deleted.insert(name.to_owned()) {
                api.observer.say(&format!("deleting the pod {name}, which is out of date and not ready"));
                api.delete(&Address::new("v1", "Pod", &key.namespace, name), pod)?;
            }
        }
        (self.is_unseen, self.since) = (!is_seen && since.is_empty(), since);
        if self.states.insert(state.clone()) {
            api.observer.say(&format!("waiting for {key}: {state}"));
        }
        self.state = state;
        Ok(false)
    }

    /// Some objects look ready before anything has had time to go wrong.
    fn time_to_settle(
        &self,
        api: &Api,
        live: &Value,
        pods: &Pods,
        waiting: Waiting,
    ) -> Fallible<Option<(Duration, &'static str)>> {
        let key = &self.address.key;
        let has_restarted = pods.new.iter().any(|pod| health::restarts(pod) > 0);
        Ok(
            if pods::rolls(key)
                && pods.new.iter().any(health::is_unproven)
                && (has_restarted || !self.states.is_empty())
            {
                let is_new_restart = has_restarted && !self.states.is_empty() && !waiting.forgives_restarts;
                Some((SETTLE[usize::from(is_new_restart)], "its pods must stay up for a moment"))
            } else if !key.is(&key.kind)
                && live["status"].is_null()
                && api.kind(self.address)?.is_some_and(|kind| kind.has_status)
            {
                Some((SETTLE[0], "it has no status yet"))
            } else {
                None
            },
        )
    }
}

fn awaits_a_pod(events: &[Value]) -> bool {
    events.last().is_some_and(|event| event["reason"] == "WaitForFirstConsumer")
}

/// Events can excuse a pod that has no node yet, and are all that tells of a volume that is missing.
fn judge_by_events(api: &Api, key: &Key, pod: &Value, trouble: Option<Trouble>) -> Fallible<()> {
    let events = api.events(pod)?;
    let has_node = !pod["spec"]["nodeName"].is_null();
    let node_is_coming = events.iter().any(|event| matches!(text(&event["reason"]), "TriggeredScaleUp" | "Nominated"));
    let lacks_a_volume =
        |event: &&Value| event["reason"] == "FailedMount" && text(&event["message"]).ends_with("not found");
    let unmounted =
        events.last().filter(lacks_a_volume).map(|event| format!("cannot start: {}", text(&event["message"])));
    match trouble.filter(|_| has_node || !node_is_coming).map(|trouble| trouble.message).or(unmounted) {
        Some(message) => Err(Fault::Other(format!(
            "{key}: the pod {} {message}{}",
            text(&pod["metadata"]["name"]),
            api.evidence(pod)
        ))),
        None => Ok(()),
    }
}

/// A StatefulSet waits for ever for a broken pod, even after its template has been put right. Lists
/// the pods that may be such, each with how long it may just be restarting instead.
fn stuck_pods<'a>(set: &'a Value, pods: &'a Pods) -> impl Iterator<Item = (&'a Value, Duration)> {
    let (strategy, status) = (&set["spec"]["updateStrategy"], &set["status"]);
    let is_stuck = move |pod: &&Value| {
        let ordinal = text(&pod["metadata"]["name"]).rsplit('-').next().and_then(|number| number.parse().ok());
        strategy["type"] != "OnDelete"
            && ordinal >= strategy["rollingUpdate"]["partition"].as_u64()
            && health::condition(pod, "Ready", "True").is_none()
    };
    pods.old.iter().filter(is_stuck).map(move |pod| {
        let never_rolled_out = pod["metadata"]["labels"]["controller-revision-hash"] != status["currentRevision"];
        let seconds = if never_rolled_out {
            0
        } else if status["readyReplicas"].as_u64().unwrap_or(0) == 0 {
            10
        } else {
            120
        };
        (pod, Duration::from_secs(seconds))
    })
}

/// A Job may be cleaned up the moment that it ends, and then only its events tell how.
fn judge_vanished_job(api: &Api, key: &Key) -> Fallible<bool> {
    let mut events =
        api.events_where(&key.namespace, &format!("involvedObject.kind=Job,involvedObject.name={}", key.name))?;
    let last = events.last().map(|event| event["involvedObject"]["uid"].clone());
    events.retain(|event| Some(&event["involvedObject"]["uid"]) == last.as_ref());
    match events.iter().rfind(|event| event["type"] == "Warning") {
        _ if events.iter().any(|event| event["reason"] == "Completed") => Ok(true),
        Some(event) => Err(format!("{key} has failed, and been deleted: {}", text(&event["message"])).into()),
        None => {
            Err(format!("{key} was deleted before belay saw how it ended; raise its `ttlSecondsAfterFinished`").into())
        }
    }
}
