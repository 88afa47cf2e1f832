//! Waits for objects to become healthy, and gives up as soon as one cannot.

mod awaited;
mod definitions;
mod progress_filter;
mod streaks;

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::awaited::is_claim_without_a_pod;
use self::awaited::{Activity, Awaited, Others};
use super::watch::Watch;
use super::{Address, Api};
use crate::base::time::{Time, format_duration};
use crate::model::manifest::health::HealthChecks;
use crate::model::manifest::{Key, pods, text};
use crate::system::progress::{Fallible, Fault};

const USUAL_PATIENCE: Duration = Duration::from_secs(300);
/// Graces run out, and a watch may be down, so objects are read at least this often.
const RECHECK: Duration = Duration::from_secs(1);
/// While a busy controller works through a thousand objects, each is read only this often without an event.
const RECHECKS_TO_SKIP: usize = 20;
/// Events come in bursts.
const GATHER: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Waiting {
    /// `None` waits for as long as there is progress every five minutes.
    pub limit: Option<Duration>,
    pub fail_fast: FailFast,
    pub checks: HealthChecks,
    /// Whether restarts from before the wait are the fault of the release that is being undone.
    pub forgives_restarts: bool,
    /// When the change began. The earlier restarts of a pod that is older are not its doing either.
    pub began: Time,
    /// Whether it may delete a StatefulSet's stuck pod.
    pub intervenes: bool,
    /// Whether it ends early when newer work is ready to replace the release.
    pub may_give_way: bool,
}

/// Whether a trouble that might yet pass fails the step before its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailFast {
    Off,
    /// A container may restart this many times while what it needs comes up. Its next stop is a crash loop.
    On {
        restarts: u64,
    },
}

impl Default for FailFast {
    fn default() -> Self {
        Self::On { restarts: 2 }
    }
}

impl Waiting {
    /// Tells whether a time of the server's is more than `by` before the change. It has whole seconds only.
    pub(super) fn is_before(&self, timestamp: &Value, by: Duration) -> bool {
        let margin = (by + Duration::from_secs(2)).as_millis() as i64;
        text(timestamp).parse::<jiff::Timestamp>().is_ok_and(|time| time.as_millisecond() + margin < self.began.0)
    }

    fn awaits(&self, key: &Key) -> bool {
        let kinds = ["PersistentVolumeClaim", "CustomResourceDefinition"];
        pods::is_workload(key) && !key.is("CronJob")
            || kinds.iter().any(|kind| key.is(kind))
            || self.checks.applies_to(key)
    }
}

/// Picks the object that is most likely to be what the others wait for.
fn likeliest_cause<'a, 'b>(unready: &'a [Awaited<'b>]) -> Option<&'a Awaited<'b>> {
    unready.iter().rev().max_by_key(|object| (object.activity, object.suspect.is_some()))
}

impl Api<'_> {
    pub fn await_health(&self, addresses: &[Address], waiting: Waiting) -> Fallible<()> {
        for Address { key, .. } in addresses {
            if let Some(check) = waiting.checks.near_miss(key) {
                let kind = format!("{}.{}", key.kind, key.group);
                self.observer.say(&format!("warning: the health check for `{check}` does not judge a {kind}"));
            }
        }
        let mut awaited =
            Vec::from_iter(addresses.iter().filter(|address| waiting.awaits(&address.key)).map(Awaited::new));
        let start = Instant::now();
        let mut progressed = start;
        let (bell, rung) = mpsc::sync_channel(1);
        let mut watches = Vec::new();
        loop {
            let count = awaited.len();
            awaited = self.read_round(awaited, &waiting)?;
            let Some(worst) = likeliest_cause(&awaited) else { return Ok(()) };
            // A Job, or a pod that runs as a hook, is work under way, and not a matter of health.
            let has_work = awaited.iter().any(|object| object.address.key.is("Job") || object.address.key.is("Pod"));
            if waiting.may_give_way && !has_work && self.observer.is_asked_to_give_way() {
                return Err(Fault::GaveWay(format!("{} is not ready: {}", worst.address.key, worst.state)));
            }
            if awaited.len() < count || awaited.iter().any(|object| object.has_progressed) {
                progressed = Instant::now();
            }
            if waiting.limit.map_or(progressed.elapsed() > USUAL_PATIENCE, |limit| start.elapsed() > limit) {
                let waited = format_duration(waiting.limit.unwrap_or(start.elapsed()), 2);
                return Err(Fault::Other(
                    self.describe_worst(&awaited, &format!(" after {waited}")).unwrap_or_default(),
                ));
            }
            if watches.is_empty() {
                watches = self.watch_all(&awaited, &bell)?;
            }
            std::thread::sleep(GATHER);
            let may_skip = || {
                awaited.iter().all(Awaited::is_unseen)
                    && watches.iter().all(|watch| watch.is_open())
                    && !watches.is_empty()
                    && waiting.limit.is_none_or(|limit| start.elapsed() < limit)
                    && !self.observer.is_stopped()
            };
            let _ = (0..RECHECKS_TO_SKIP).find(|_| rung.recv_timeout(RECHECK).is_ok() || !may_skip());
        }
    }

    /// Says how the objects stand, for a wait that has been cut short.
    pub fn describe_unready(&self, addresses: &[Address], waiting: Waiting) -> Option<String> {
        let waiting = Waiting { intervenes: false, ..waiting };
        let mut unready = Vec::new();
        for address in addresses.iter().filter(|address| waiting.awaits(&address.key)) {
            let mut object = Awaited::new(address);
            match object.read(self, &waiting) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => return Some(fault.to_string()),
            }
            if let Err(fault) = object.enforce_limits(self, &waiting, &Others::default()) {
                return Some(fault.to_string());
            }
            // The step's time is up, so the rest are not read once there is something to tell.
            let is_telling = object.activity >= Activity::Progressing;
            unready.push(object);
            if is_telling {
                break;
            }
        }
        self.describe_worst(&unready, "")
    }

    /// Reads each object once, and returns those that are still waited for.
    fn read_round<'a>(&self, awaited: Vec<Awaited<'a>>, waiting: &Waiting) -> Fallible<Vec<Awaited<'a>>> {
        let mut pending = Vec::new();
        for mut object in awaited {
            if !object.read(self, waiting)? {
                pending.push(object);
            }
        }
        // A troubled object excuses no other, or two crash loops would wait for each other.
        let first_that_is = |activities: &[Activity]| {
            let found = pending.iter().find(|object| activities.contains(&object.activity));
            found.map(|object| object.address).map(|address| &address.key)
        };
        let others = Others {
            progressing: first_that_is(&[Activity::Progressing, Activity::Settling]),
            silent: first_that_is(&[Activity::Silent]),
        };
        for object in &mut pending {
            object.enforce_limits(self, waiting, &others)?;
        }
        Ok(pending)
    }

    fn describe_worst(&self, unready: &[Awaited], when: &str) -> Option<String> {
        let worst = likeliest_cause(unready)?;
        let mut message = format!("{} is not ready{when}: {}", worst.address.key, worst.state);
        if let Some(pod) = &worst.suspect {
            message.push_str(&self.evidence(pod));
        }
        if worst.activity == Activity::Silent {
            message.push_str("; start its operator, or give its kind a `health_check` with `healthy: true`");
        } else if worst.activity == Activity::Troubled
            && let Some(other) = unready.iter().find(|object| object.activity == Activity::Progressing)
        {
            message.push_str(&format!("; nor is {}: {}", other.address.key, other.state));
        }
        Some(message)
    }

    fn watch_all(&self, awaited: &[Awaited], bell: &SyncSender<()>) -> Fallible<Vec<Arc<Watch>>> {
        let mut watches = Vec::new();
        for object in awaited {
            let key = &object.address.key;
            let of_pods = pods::is_workload(key).then(|| Address::new("v1", "Pod", &key.namespace, ""));
            // A pod's name starts with its workload's, cut short if that is long.
            let prefix: String = key.name.chars().take(40).collect();
            for kind in of_pods.iter().chain([object.address]) {
                watches.extend(self.collection(kind)?.map(|url| self.connection().listen(url, &prefix, bell.clone())));
            }
        }
        Ok(watches)
    }
}
