//! Keeps running the `observe` scripts of live releases, each on a thread of its own.
//!
//! There are no rounds, since one script that hangs would hold a round up. Each target is due again some time after
//! its last check has ended. Limits on how many checks start and run keep a thousand of them from swamping the machine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Finding, Watched, WatchedRelease};
use crate::base::expr::Value;
use crate::engine::Release;
use crate::model::manifest::diff::Drifted;
use crate::model::running_version::RunningVersion;
use crate::runner::{Condition, Inspector};

/// At most one check starts in this time.
const PACE: Duration = Duration::from_millis(100);
const MOST_RUNNING: usize = 32;
/// Scripts that were slow last time start only while fewer than this many run, which leaves room for the others.
const MOST_RUNNING_FOR_SLOW: usize = 8;
const SLOW: Duration = Duration::from_secs(2);
/// A target rests at least this many times as long as its check took, up to [`LONGEST_EXTRA_REST`].
const REST_FACTOR: u32 = 4;
const LONGEST_EXTRA_REST: Duration = Duration::from_secs(60);
const INTERVAL_WHILE_SETTLING: Duration = Duration::from_secs(2);

pub(super) struct ScriptWatcher<D> {
    inspector: Inspector,
    interval: Duration,
    deliver: D,
    /// By watch number.
    monitors: BTreeMap<u64, Monitor>,
    /// By watch number. One that is no longer watched counts until it has ended.
    running: BTreeMap<u64, RunningCheck>,
    next_start: Instant,
}

struct Monitor {
    watched: WatchedRelease,
    schedule: Schedule,
    /// Until then, or until it has been seen in sync, the target may only be starting up.
    settles_at: Instant,
    last_delivered: Option<Finding>,
}

#[derive(Clone, Copy)]
struct Schedule {
    due: Instant,
    /// `None` before the first check.
    last_duration: Option<Duration>,
}

struct RunningCheck {
    thread: JoinHandle<Finding>,
    is_unwanted: Arc<AtomicBool>,
    started: Instant,
}

impl<D: Fn(u64, Finding)> ScriptWatcher<D> {
    pub fn new(inspector: Inspector, interval: Duration, deliver: D) -> Self {
        let next_start = Instant::now();
        Self { inspector, interval, deliver, monitors: BTreeMap::new(), running: BTreeMap::new(), next_start }
    }

    /// Takes the releases that have a script from each list, and sends the rest on. Returns when the lists end.
    pub fn run(mut self, lists: &Receiver<Watched>, without_scripts: &Sender<Watched>) {
        loop {
            match lists.recv_timeout(self.time_to_sleep()) {
                Ok(list) => {
                    let list = lists.try_iter().last().unwrap_or(list);
                    let (own, others) = list.into_iter().partition(|(_, watched)| watched.probe.is_some());
                    let _ = without_scripts.send(others);
                    self.watch(own);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.watch(Watched::new()),
            }
            self.collect_findings();
            self.start_next_check();
        }
    }

    fn time_to_sleep(&self) -> Duration {
        if !self.running.is_empty() {
            return PACE / 2;
        }
        match self.monitors.values().map(|monitor| monitor.schedule.due).min() {
            Some(due) => due.max(self.next_start).saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }

    fn watch(&mut self, list: Watched) {
        let now = Instant::now();
        let mut earlier = std::mem::take(&mut self.monitors);
        for (number, watched) in list {
            let monitor = match earlier.remove(&number) {
                Some(monitor) => Monitor { watched, ..monitor },
                None => Monitor {
                    schedule: Schedule { due: now, last_duration: None },
                    settles_at: now + watched.time_to_settle,
                    last_delivered: None,
                    watched,
                },
            };
            self.monitors.insert(number, monitor);
        }
        for (number, check) in &self.running {
            check.is_unwanted.store(!self.monitors.contains_key(number), Ordering::Relaxed);
        }
    }

    fn collect_findings(&mut self) {
        for (number, check) in self.running.extract_if(.., |_, check| check.thread.is_finished()) {
            let finding = check.thread.join().unwrap_or_else(|_| Err("the comparison failed".to_owned()));
            let Some(monitor) = self.monitors.get_mut(&number) else { continue };
            if monitor.take_note(&finding, check.started.elapsed(), self.interval) {
                (self.deliver)(number, finding);
            }
        }
    }

    fn start_next_check(&mut self) {
        let now = Instant::now();
        if now < self.next_start {
            return;
        }
        let idle = self.monitors.iter().filter(|(number, _)| !self.running.contains_key(number));
        let schedules = idle.map(|(number, monitor)| (*number, monitor.schedule));
        let Some(number) = choose_next(schedules, self.running.len(), now) else { return };
        let WatchedRelease { release, probe: Some(probe), .. } = &self.monitors[&number].watched else { return };
        self.next_start = now + PACE;

        let inspector = self.inspector.clone();
        let release = release.clone();
        let probe = probe.clone();
        let is_unwanted = Arc::new(AtomicBool::new(false));
        let should_stop = is_unwanted.clone();
        let check = move || match inspector.running_version(&release, &probe, || should_stop.load(Ordering::Relaxed)) {
            Ok(running) => Ok(condition(&release, running)),
            Err(problem) => Err(problem.to_string()),
        };
        match std::thread::Builder::new().name("observe".into()).spawn(check) {
            Ok(thread) => {
                self.running.insert(number, RunningCheck { thread, is_unwanted, started: now });
            }
            Err(error) => (self.deliver)(number, Err(format!("cannot start a thread: {error}"))),
        }
    }
}

impl Monitor {
    /// Schedules the next check, and tells whether the finding is to be delivered.
    fn take_note(&mut self, finding: &Finding, duration: Duration, interval: Duration) -> bool {
        let now = Instant::now();
        let is_in_sync = finding.as_ref().is_ok_and(|found| found.drifted.is_empty());
        if is_in_sync {
            self.settles_at = now;
        }
        let is_settling = now < self.settles_at;
        let interval = if is_settling { interval.min(INTERVAL_WHILE_SETTLING) } else { interval };
        let rest = interval.max(LONGEST_EXTRA_REST.min(duration * REST_FACTOR));
        self.schedule = Schedule { due: now + rest, last_duration: Some(duration) };

        let has_drifted = finding.is_ok() && !is_in_sync;
        if has_drifted && is_settling {
            return false;
        }
        let is_new = self.last_delivered.as_ref() != Some(finding);
        self.last_delivered = Some(finding.clone());
        is_new || has_drifted
    }
}

/// Picks the check that has been due for longest, among those for which there is room beside `running` others.
fn choose_next(schedules: impl Iterator<Item = (u64, Schedule)>, running: usize, now: Instant) -> Option<u64> {
    let has_room = |schedule: &Schedule| match schedule.last_duration {
        Some(duration) if duration >= SLOW => running < MOST_RUNNING_FOR_SLOW,
        Some(_) => running < MOST_RUNNING,
        // A first check may turn out to hang, so those must not take all the room either.
        None => running < MOST_RUNNING - MOST_RUNNING_FOR_SLOW,
    };
    let ready = schedules.filter(|(_, schedule)| schedule.due <= now && has_room(schedule));
    ready.min_by_key(|(_, schedule)| schedule.due).map(|(number, _)| number)
}

fn condition(release: &Release, running: RunningVersion) -> Condition {
    let (field, actual) = match running {
        RunningVersion::Expected => return Condition::default(),
        RunningVersion::Nothing => (None, Value::Null),
        RunningVersion::Other(version) => (Some("version".to_owned()), version.into()),
    };
    let expected = release.expected_version().name().into();
    let drifted = Drifted { object: release.target.service.clone(), namespace: String::new(), field, expected, actual };
    Condition { drifted: vec![drifted], ..Condition::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_that_hang_leave_room_for_the_others() {
        let start = Instant::now();
        let now = start + Duration::from_secs(10);
        let schedule = |due_after: u64, took: Option<u64>| Schedule {
            due: start + Duration::from_secs(due_after),
            last_duration: took.map(Duration::from_secs),
        };
        let slow_new_quick_and_early =
            [schedule(0, Some(30)), schedule(1, None), schedule(2, Some(0)), schedule(11, None)];
        let chosen = |running| choose_next((0..).zip(slow_new_quick_and_early), running, now);
        assert_eq!([0, 7, 8, 23, 24, 31].map(chosen), [0, 0, 1, 1, 2, 2].map(Some));
        assert_eq!(chosen(MOST_RUNNING), None);
        assert_eq!(choose_next([(3, schedule(11, None))].into_iter(), 0, now), None);
    }
}
