//! Follows one object that is being waited for, by its status and its pods over time.
//!
//! Each round has two parts. [`Awaited::read`] finds what is wrong with every object of the step. Only then can
//! [`Awaited::enforce_limits`] tell whether one object's trouble may be just a wait for another.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::definitions::expects_status;
use super::progress_filter::ProgressFilter;
use super::streaks::Streaks;
use super::{events, evidence};
use crate::base::time::format_duration;
use crate::model::manifest::health::{self, Health, PodTrouble, StatusText, Trouble};
use crate::model::manifest::{Key, array, pods, text};
use crate::system::cluster::workload::Pods;
use crate::system::cluster::{Address, Api, FailFast, WaitOptions};
use crate::system::progress::{Fallible, Fault};

/// How long an object must stay ready when nothing vouches for it.
const SETTLE: Duration = Duration::from_secs(3);
const SETTLE_AFTER_RESTART: Duration = Duration::from_secs(10);
/// How long a new custom resource waits for its first status. An operator may first have to win an election.
const FIRST_STATUS: Duration = Duration::from_secs(60);
/// How long a failure from before the change may stay. The fix may be in another object, which a controller such as
/// Flagger looks at only once a minute.
const OLD_FAILURE: Duration = Duration::from_secs(75);
/// Only events tell of a missing volume. They are read once a pod has been on its node for this long.
const SLOW_START: Duration = Duration::from_secs(5);

/// What an object that is not ready is doing. The later ones are the more likely cause of a timeout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    /// It looks ready, and must stay so for a moment.
    Settling,
    /// No controller has written a status, and perhaps none will.
    Silent,
    Progressing,
    Troubled,
}

/// The other objects of the step that a troubled one may be waiting for.
#[derive(Default)]
pub(super) struct Others<'a> {
    pub progressing: Option<&'a Key>,
    pub silent: Option<&'a Key>,
}

/// Something that fails the step if it lasts.
struct Problem {
    /// The name of the streak that times the problem.
    name: String,
    trouble: Trouble,
    /// `None` if the problem is with the object itself.
    pod: Option<Value>,
    /// Whether an old pod may be holding what is needed.
    needs_room: bool,
}

/// A new pod that has stopped since the change.
struct StoppedPod {
    pod: Value,
    /// How many of its restarts came before the change.
    forgiven: u64,
}

/// An object that is being waited for, with what earlier readings have shown.
pub(super) struct Awaited<'a> {
    pub address: &'a Address,
    /// What the object is waiting for, in words.
    pub state: String,
    pub activity: Activity,
    /// Whether the last reading showed something new, or a wait that is sure to end.
    pub has_progressed: bool,
    /// A new pod that is not ready.
    pub suspect: Option<Value>,
    /// Whether the object's controller has seen its latest generation.
    is_seen: bool,
    has_stopping_pods: bool,
    problems: Vec<Problem>,
    stopped_pods: Vec<StoppedPod>,
    streaks: Streaks,
    /// Every `state` that the object has had.
    states: HashSet<String>,
    progress_filter: ProgressFilter,
    /// The excuses that have been logged, so that none is logged twice.
    excuses: HashSet<String>,
    /// Each pod's restarts when it was first seen, and when it was last excused.
    first_restarts: HashMap<String, u64>,
    excused_restarts: HashMap<String, u64>,
    /// No pod is deleted twice.
    deleted: HashSet<String>,
}

impl<'a> Awaited<'a> {
    pub fn new(address: &'a Address) -> Self {
        Self {
            address,
            state: String::new(),
            activity: Activity::Progressing,
            has_progressed: false,
            suspect: None,
            is_seen: true,
            has_stopping_pods: false,
            problems: Vec::new(),
            stopped_pods: Vec::new(),
            streaks: Streaks::default(),
            states: HashSet::new(),
            progress_filter: ProgressFilter::default(),
            excuses: HashSet::new(),
            first_restarts: HashMap::new(),
            excused_restarts: HashMap::new(),
            deleted: HashSet::new(),
        }
    }

    /// Tells whether the object's controller has yet to look at it, so that nothing can happen without an event.
    pub fn is_unseen(&self) -> bool {
        !self.is_seen && self.streaks.is_empty()
    }

    /// Reads the object and its pods. Returns whether the wait for it is over.
    pub fn read(&mut self, api: &Api, options: &WaitOptions) -> Fallible<bool> {
        let key = &self.address.key;
        let Some(live) = api.get(self.address)? else {
            if !key.is("Job") {
                return Err(Fault::NotReady(format!("{key} is not in the cluster any more")));
            }
            judge_vanished_job(api, key)?;
            return Ok(self.finish(api, Health::Ready));
        };
        self.is_seen = live["status"]["observedGeneration"] == live["metadata"]["generation"] || !pods::rolls(key);
        let pods = if self.is_seen && pods::is_workload(key) { Pods::of(api, &live)? } else { Pods::default() };
        self.suspect = pods.new.iter().find(|pod| health::condition(pod, "Ready", "True").is_none()).cloned();
        self.has_stopping_pods = pods.are_some_stopping;
        self.streaks.next_reading();
        self.problems.clear();
        self.stopped_pods.clear();

        let (activity, status_text): (_, StatusText) = match options.checks.judge(&live, pods.replica_set.as_deref()) {
            Health::Unknown(_) if self.awaits_first_status(api, &live, options)? => {
                if self.streaks.note("silent", Instant::now()).length() >= FIRST_STATUS {
                    let why = format!("no controller has written its status in {}", format_duration(FIRST_STATUS, 2));
                    return Ok(self.finish(api, Health::Unknown(why)));
                }
                (Activity::Silent, "no controller has written its status yet".into())
            }
            health @ (Health::Ready | Health::Unknown(_)) => match self.reason_to_settle(&live, &pods, options) {
                Some(why) => (Activity::Settling, why.into()),
                None => return Ok(self.finish(api, health)),
            },
            Health::Progressing(_) if is_claim_without_a_pod(api, &live)? => {
                return Ok(self.finish(api, Health::Ready));
            }
            Health::Progressing(state) => (Activity::Progressing, state),
            Health::Failing(mut trouble) => {
                if health::is_custom(key) && is_status_from_before(&live, options) {
                    trouble = Trouble::passing(OLD_FAILURE.as_secs(), trouble.message);
                }
                let state = trouble.message.clone();
                self.problems.push(Problem { name: "failing".to_owned(), trouble, pod: None, needs_room: false });
                (Activity::Troubled, state)
            }
        };
        let mut state = status_text.to_string();
        if let Some(why) = self.examine_new_pods(api, &pods, options)? {
            state = format!("{state}; a pod {why}");
        }
        if options.intervenes && key.is("StatefulSet") {
            self.delete_stuck_pods(api, &live, &pods)?;
        }

        let is_troubled = !self.problems.is_empty() || !self.stopped_pods.is_empty();
        self.activity = if is_troubled { Activity::Troubled } else { activity };
        let is_new = self.states.insert(state.clone());
        if is_new {
            api.observer.say(&format!("waiting for {key}: {state}"));
        }
        let is_progress = is_new
            && (!health::is_custom(key) || self.progress_filter.counts(&live, status_text.summary(), Instant::now()));
        self.has_progressed = is_progress || self.has_stopping_pods || health::is_in_timed_pause(&live);
        self.state = state;
        Ok(false)
    }

    /// Fails if a trouble from the last reading has lasted too long, with nothing to excuse it.
    pub fn enforce_limits(&mut self, api: &Api, options: &WaitOptions, others: &Others) -> Fallible<()> {
        let now = Instant::now();
        if self.activity == Activity::Silent && others.progressing.is_some() {
            // The other object may be its operator.
            self.streaks.note("silent", now).excuse();
        }
        for problem in std::mem::take(&mut self.problems) {
            let excuse = self.excuse_for(&problem, options, others);
            let streak = self.streaks.note(&problem.name, now);
            if let Some(excuse) = excuse {
                streak.excuse();
                self.say_excuse(api, &problem.name, &problem.trouble.message, &excuse);
            } else if streak.has_outlasted(problem.trouble.grace) {
                return Err(self.failure(api, problem.pod.as_ref(), &problem.trouble.message));
            }
        }
        match options.fail_fast {
            FailFast::On { restarts } => self.enforce_restart_limit(api, restarts, others),
            FailFast::Off => Ok(()),
        }
    }

    /// Fails if a new pod has used up the `restarts` that it is allowed.
    fn enforce_restart_limit(&mut self, api: &Api, restarts: u64, others: &Others) -> Fallible<()> {
        for StoppedPod { pod, forgiven } in std::mem::take(&mut self.stopped_pods) {
            let name = name_of(&pod);
            if let Some(other) = others.progressing {
                self.excused_restarts.insert(name.to_owned(), health::restarts(&pod));
                if let Some(message) = health::crash_loop(&pod, forgiven + restarts) {
                    self.say_excuse(api, name, &message, &format!("{other} is not ready"));
                }
                continue;
            }
            // The pod gets one start at which everything that it might need is ready.
            let excused = self.excused_restarts.get(name).map_or(0, |restarts| restarts + 1);
            if let Some(message) = health::crash_loop(&pod, excused.max(forgiven + restarts)) {
                return Err(self.failure(api, Some(&pod), &message));
            }
        }
        Ok(())
    }

    fn excuse_for(&self, problem: &Problem, options: &WaitOptions, others: &Others) -> Option<String> {
        if problem.trouble.is_conclusive {
            None
        } else if options.fail_fast == FailFast::Off {
            Some("the step has `fail_fast: false`".to_owned())
        } else if problem.needs_room && self.has_stopping_pods {
            Some("an old pod is stopping".to_owned())
        } else {
            others.progressing.or(others.silent).map(|other| format!("{other} is not ready"))
        }
    }

    fn say_excuse(&mut self, api: &Api, name: &str, trouble: &str, excuse: &str) {
        if self.excuses.insert(format!("{name} {excuse}")) {
            api.observer.say(&format!("{} is given time, as {excuse}: {trouble}", self.address.key));
        }
    }

    fn failure(&self, api: &Api, pod: Option<&Value>, message: &str) -> Fault {
        let key = &self.address.key;
        let evidence = pod.or(self.suspect.as_ref()).map(|pod| evidence::report(api, pod)).unwrap_or_default();
        Fault::NotReady(match pod {
            Some(pod) => format!("{key}: the pod {} {message}{evidence}", name_of(pod)),
            None => format!("{key} has failed: {message}{evidence}"),
        })
    }

    /// Says how the wait has ended, and returns true.
    fn finish(&self, api: &Api, health: Health) -> bool {
        let key = &self.address.key;
        if let Health::Unknown(why) = health {
            api.observer.say(&format!("the health of {key} is unknown: {why}; a `health_check` can judge its kind"));
        } else if !self.states.is_empty() || pods::is_workload(key) {
            api.observer.say(&format!("{key} is ready"));
        }
        true
    }

    /// An object that has been without a status for long is not waited for again at each deployment.
    fn awaits_first_status(&self, api: &Api, live: &Value, options: &WaitOptions) -> Fallible<bool> {
        if !health::has_no_status(live) || options.is_before(&live["metadata"]["creationTimestamp"], FIRST_STATUS / 2) {
            return Ok(false);
        }
        let was_silent = self.activity == Activity::Silent;
        Ok(was_silent || expects_status(api, self.address)?)
    }

    /// Some objects look ready before anything has had time to go wrong.
    fn reason_to_settle(&mut self, live: &Value, pods: &Pods, options: &WaitOptions) -> Option<&'static str> {
        let key = &self.address.key;
        let restarts: u64 = pods.new.iter().map(health::restarts).sum();
        let has_waited = !self.states.is_empty();
        let (length, why) = if pods::rolls(key) && pods.new.iter().any(health::is_unproven) {
            let why = "its pods must stay up for a moment";
            if restarts == 0 && !has_waited {
                return None;
            }
            let has_just_restarted = restarts > 0 && has_waited && !options.forgives_restarts;
            (if has_just_restarted { SETTLE_AFTER_RESTART } else { SETTLE }, why)
        } else if health::is_custom(key) && may_have_old_status(live, options) {
            (SETTLE, "its status may be from before the change")
        } else {
            return None;
        };
        let streak = self.streaks.note(&format!("ready after {restarts} restarts"), Instant::now());
        (streak.length() < length).then_some(why)
    }

    /// Notes the troubles of every new pod. Returns why the first that only waits for a node has none.
    fn examine_new_pods(&mut self, api: &Api, pods: &Pods, options: &WaitOptions) -> Fallible<Option<String>> {
        let mut first_wait_for_node = None;
        for pod in &pods.new {
            self.count_stops(pod, options);
            let wait_for_node = self.examine(api, pod)?;
            if first_wait_for_node.is_none() {
                first_wait_for_node = wait_for_node;
            }
        }
        Ok(first_wait_for_node)
    }

    fn count_stops(&mut self, pod: &Value, options: &WaitOptions) {
        // A Job's own limit counts its pods' stops.
        if self.address.key.is("Job") {
            return;
        }
        let first = *self.first_restarts.entry(name_of(pod).to_owned()).or_insert(health::restarts(pod));
        let is_older = options.is_before(&pod["metadata"]["creationTimestamp"], Duration::ZERO);
        let is_looping =
            health::containers(pod).any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        let forgiven = if options.forgives_restarts || (is_older && !is_looping) { first } else { 0 };
        if health::stops(pod) > forgiven {
            self.stopped_pods.push(StoppedPod { pod: pod.clone(), forgiven });
        }
    }

    /// Notes what keeps a pod from starting. Returns why it has no node, if that is only a matter of time.
    fn examine(&mut self, api: &Api, pod: &Value) -> Fallible<Option<String>> {
        let (trouble, needs_room) = match health::pod_trouble(pod) {
            Some(PodTrouble::AwaitsNode(why)) => return Ok(Some(why)),
            Some(PodTrouble::FitsNoNode(_)) if is_node_coming(&events::of_object(api, pod)?) => {
                return Ok(Some("waits for the node that an autoscaler is adding".to_owned()));
            }
            Some(PodTrouble::FitsNoNode(trouble)) => (Some(trouble), true),
            Some(PodTrouble::CannotStart(trouble)) => (Some(trouble), false),
            None => (self.missing_volume(api, pod)?, false),
        };
        if let Some(trouble) = trouble {
            let name = format!("{} {}", name_of(pod), if needs_room { "unscheduled" } else { "unstarted" });
            self.problems.push(Problem { name, trouble, pod: Some(pod.clone()), needs_room });
        }
        Ok(None)
    }

    fn missing_volume(&mut self, api: &Api, pod: &Value) -> Fallible<Option<Trouble>> {
        let is_starting = pod["status"]["phase"] == "Pending" && !pod["spec"]["nodeName"].is_null();
        let has_volumes = health::condition(pod, "PodReadyToStartContainers", "True").is_some();
        if !is_starting || has_volumes {
            return Ok(None);
        }
        if self.streaks.note(&format!("{} pending", name_of(pod)), Instant::now()).length() < SLOW_START {
            return Ok(None);
        }
        let events = events::of_object(api, pod)?;
        let Some(last) = events.last() else { return Ok(None) };
        let message = text(&last["message"]);
        let is_missing = last["reason"] == "FailedMount" && message.ends_with("not found");
        Ok(is_missing.then(|| Trouble::passing(10, format!("cannot start: {message}"))))
    }

    fn delete_stuck_pods(&mut self, api: &Api, set: &Value, pods: &Pods) -> Fallible<()> {
        for (pod, grace) in stuck_pods(set, pods) {
            let name = name_of(pod);
            let is_due = self.streaks.note(&format!("{name} stuck"), Instant::now()).length() >= grace;
            if is_due && self.deleted.insert(name.to_owned()) {
                api.observer.say(&format!("deleting the pod {name}, which is out of date and not ready"));
                api.delete(&Address::new("v1", "Pod", &self.address.key.namespace, name), pod)?;
            }
        }
        Ok(())
    }
}

fn name_of(pod: &Value) -> &str {
    text(&pod["metadata"]["name"])
}

/// Tells whether the step has changed an object whose controller does not say which version it has seen.
fn may_have_old_status(live: &Value, options: &WaitOptions) -> bool {
    let is_recent_change =
        |write: &Value| write["subresource"].is_null() && !options.is_before(&write["time"], Duration::ZERO);
    !health::has_no_status(live)
        && !health::is_status_current(live)
        && array(&live["metadata"]["managedFields"]).iter().any(is_recent_change)
}

fn is_status_from_before(live: &Value, options: &WaitOptions) -> bool {
    let writes = array(&live["metadata"]["managedFields"]).iter().filter(|write| write["subresource"] == "status");
    let last = writes.map(|write| &write["time"]).max_by_key(|time| text(time));
    last.is_some_and(|time| options.is_before(time, Duration::ZERO))
}

/// Tells whether an object is a volume claim that will be bound only once a pod uses it.
pub fn is_claim_without_a_pod(api: &Api, live: &Value) -> Fallible<bool> {
    if !Key::of(live).is("PersistentVolumeClaim") {
        return Ok(false);
    }
    Ok(events::of_object(api, live)?.last().is_some_and(|event| event["reason"] == "WaitForFirstConsumer"))
}

/// These are the events of the Cluster Autoscaler and of Karpenter.
fn is_node_coming(events: &[Value]) -> bool {
    events.iter().any(|event| matches!(text(&event["reason"]), "TriggeredScaleUp" | "Nominated"))
}

/// A StatefulSet waits for ever for a broken pod, even after its template has been put right. Lists
/// the pods that may be such, each with how long it may just be restarting instead.
fn stuck_pods<'a>(set: &'a Value, pods: &'a Pods) -> impl Iterator<Item = (&'a Value, Duration)> {
    let strategy = &set["spec"]["updateStrategy"];
    let status = &set["status"];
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
fn judge_vanished_job(api: &Api, key: &Key) -> Fallible<()> {
    let selector = format!("involvedObject.kind=Job,involvedObject.name={}", key.name);
    let mut events = events::matching(api, &key.namespace, &selector)?;
    // Earlier Jobs may have had the same name.
    if let Some(last) = events.last() {
        let uid = last["involvedObject"]["uid"].clone();
        events.retain(|event| event["involvedObject"]["uid"] == uid);
    }
    if events.iter().any(|event| event["reason"] == "Completed") {
        return Ok(());
    }
    let message = match events.iter().rfind(|event| event["type"] == "Warning") {
        Some(warning) => format!("{key} has failed, and been deleted: {}", text(&warning["message"])),
        None => format!("{key} was deleted before belay saw how it ended; raise its `ttlSecondsAfterFinished`"),
    };
    Err(Fault::NotReady(message))
}
