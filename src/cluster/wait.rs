//! Waits for objects to become healthy, and gives up as soon as one cannot.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::awaited::Awaited;
use super::{Address, Api};
use crate::manifest::{Key, pods};
use crate::progress::Fallible;
use crate::time::{Time, format_duration};

const USUAL_PATIENCE: Duration = Duration::from_secs(300);
/// Graces run out, and a watch may be down, so objects are read at least this often.
const RECHECK: Duration = Duration::from_secs(1);
/// While a busy controller works through a thousand objects, each is read only this often without an event.
const RECHECKS_TO_SKIP: usize = 20;
/// Events come in bursts.
const GATHER: Duration = Duration::from_millis(100);
#[derive(Clone, Copy, Default)]
pub struct Waiting {
    /// `None` waits for as long as there is progress every five minutes.
    pub limit: Option<Duration>,
    /// Whether restarts from before the wait are the fault of the release that is being undone.
    pub forgives_restarts: bool,
    /// When the change began. The earlier restarts of a pod that is older are not its doing either.
    pub began: Time,
    /// Whether it may delete a StatefulSet's stuck pod.
    pub intervenes: bool,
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
                let (waited, evidence) = (
                    format_duration(waiting.limit.unwrap_or(start.elapsed()), 2),
                    first.suspect.as_ref().map(|pod| self.evidence(pod)),
                );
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
            let may_skip = || {
                awaited.iter().all(|object| object.is_unseen)
                    && watches.iter().all(|watch| watch.is_open())
                    && !watches.is_empty()
                    && waiting.limit.is_none_or(|limit| start.elapsed() < limit)
                    && !self.observer.is_stopped()
            };
            let _ = (0..RECHECKS_TO_SKIP).find(|_| rung.recv_timeout(RECHECK).is_ok() || !may_skip());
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
