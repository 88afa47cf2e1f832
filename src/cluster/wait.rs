//! Waits for objects to become healthy, and gives up as soon as one cannot.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::workload::Pods;
use super::{Address, Api};
use crate::manifest::health::{self, Health, Trouble};
use crate::manifest::{Key, pods, text};
use crate::progress::{Fallible, Fault};
use crate::time::format_duration;

const USUAL_PATIENCE: Duration = Duration::from_secs(300);
/// Graces run out, and a watch may be down, so objects are read at least this often.
const RECHECK: Duration = Duration::from_secs(1);
/// Events come in bursts.
const GATHER: Duration = Duration::from_millis(100);
/// How long pods must stay ready when no probe vouches for them, and when they have already restarted.
const SETTLE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(10)];

#[derive(Clone, Copy, Default)]
pub struct Waiting {
    /// `None` waits for as long as there is progress every five minutes.
    pub limit: Option<Duration>,
    /// Whether restarts from before the wait are the fault of the release that is being undone.
    pub forgives_restarts: bool,
    /// Whether it may delete a StatefulSet's stuck pod.
    pub intervenes: bool,
}

struct Awaited<'a> {
    address: &'a Address,
    /// Everything that it has waited for. Something new is progress.
    states: HashSet<String>,
    state: String,
    /// When each trouble, and each spell of readiness, began.
    since: HashMap<String, Instant>,
    first_restarts: HashMap<String, u64>,
    /// A new pod that is not ready.
    suspect: Option<Value>,
}

fn has_health(key: &Key) -> bool {
    let kinds = ["PersistentVolumeClaim", "CustomResourceDefinition"];
    pods::is_workload(key) && !key.is("CronJob") || kinds.iter().any(|kind| key.is(kind)) || !key.is(&key.kind)
}

impl Api<'_> {
    pub fn await_health(&self, addresses: &[Address], waiting: Waiting) -> Fallible<()> {
        let mut awaited = Vec::from_iter(addresses.iter().filter(|address| has_health(&address.key)).map(Awaited::new));
        let (start, mut progressed) = (Instant::now(), Instant::now());
        let ((bell, rung), mut watches) = (mpsc::sync_channel(1), Vec::new());
        loop {
            let mut pending = Vec::new();
            for mut object in awaited {
                let known = object.states.len();
                if !object.is_ready(self, waiting)? {
                    progressed = if object.states.len() > known { Instant::now() } else { progressed };
                    pending.push(object);
                } else if known > 0 || pods::is_workload(&object.address.key) {
                    self.observer.say(&format!("{} is ready", object.address.key));
                }
            }
            awaited = pending;
            let Some(first) = awaited.iter().find(|object| object.suspect.is_some()).or(awaited.first()) else {
                return Ok(());
            };
            if waiting.limit.map_or(progressed.elapsed() > USUAL_PATIENCE, |limit| start.elapsed() > limit) {
                let (waited, evidence) =
                    (format_duration(start.elapsed(), 2), first.suspect.as_ref().map(|pod| self.evidence(pod)));
                let (key, state) = (&first.address.key, &first.state);
                return Err(
                    format!("{key} is not ready after {waited}: {state}{}", evidence.unwrap_or_default()).into()
                );
            }
            for object in if watches.is_empty() { awaited.as_slice() } else { &[] } {
                let key = &object.address.key;
                let of_pods = pods::is_workload(key).then(|| Address::new("v1", "Pod", &key.namespace, ""));
                // A pod's name starts with its workload's, cut short if that is long.
                let prefix: String = key.name.chars().take(40).collect();
                for kind in of_pods.iter().chain([object.address]) {
                    watches
                        .extend(self.collection(kind)?.map(|url| self.connection().listen(url, &prefix, bell.clone())));
                }
            }
            std::thread::sleep(GATHER);
            let _ = rung.recv_timeout(RECHECK);
        }
    }

    /// Says how the objects stand, for a wait that has been cut short.
    pub fn describe_unready(&self, addresses: &[Address]) -> Option<String> {
        addresses.iter().filter(|address| has_health(&address.key)).find_map(|address| {
            let mut object = Awaited::new(address);
            match object.is_ready(self, Waiting::default()) {
                Ok(true) => None,
                Ok(false) => {
                    let evidence = object.suspect.map(|pod| self.evidence(&pod)).unwrap_or_default();
                    Some(format!("{} is not ready: {}{evidence}", address.key, object.state))
                }
                Err(fault) => Some(fault.to_string()),
            }
        })
    }
}

impl<'a> Awaited<'a> {
    fn new(address: &'a Address) -> Self {
        let (states, state, since, first_restarts) = Default::default();
        Self { address, states, state, since, first_restarts, suspect: None }
    }

    fn is_ready(&mut self, api: &Api, waiting: Waiting) -> Fallible<bool> {
        let key = &self.address.key;
        let Some(live) = api.get(self.address)? else {
            // A Job may be cleaned up the moment that it ends.
            return if key.is("Job") { Ok(true) } else { Err(format!("{key} is not in the cluster any more").into()) };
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
            let forgiven = (!key.is("Job")).then_some(if waiting.forgives_restarts { first } else { 0 });
            let trouble =
                health::pod_trouble(pod, forgiven).filter(|trouble| has_lasted(name.to_owned(), trouble.grace));
            let is_stuck =
                pod["status"]["phase"] == "Pending" && has_lasted(format!("{name} pending"), Duration::from_secs(15));
            if trouble.is_some() || is_stuck {
                judge_by_events(api, key, pod, trouble)?;
            }
        }
        if waiting.intervenes && key.is("StatefulSet") {
            unstick(api, &live, &pods)?;
        }
        self.since = since;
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

/// A StatefulSet waits for ever for a broken pod, even after its template has been put right.
fn unstick(api: &Api, set: &Value, pods: &Pods) -> Fallible<()> {
    let strategy = &set["spec"]["updateStrategy"];
    let is_due = |pod: &&Value| {
        let ordinal = text(&pod["metadata"]["name"]).rsplit('-').next().and_then(|number| number.parse().ok());
        strategy["type"] != "OnDelete" && ordinal >= strategy["rollingUpdate"]["partition"].as_u64()
    };
    for pod in pods.old.iter().filter(is_due).filter(|pod| health::condition(pod, "Ready", "True").is_none()) {
        let key = Key::of(pod);
        api.observer.say(&format!("deleting the pod {}, which is out of date and not ready", key.name));
        api.delete(&Address::new("v1", "Pod", &key.namespace, &key.name), pod)?;
    }
    Ok(())
}
