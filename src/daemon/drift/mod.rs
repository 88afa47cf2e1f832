//! Keeps comparing live releases with what is running, on a thread of its own.
//!
//! The thread also watches first deployments that have failed on health, in case they turn healthy. Releases that
//! have an `observe` script are left to another thread, in `scripts`, so that neither sort can hold up the other.

mod scripts;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::engine::Release;
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::VersionProbe;
use crate::runner::{Cache, Condition, Inspector, Observation};

/// The thread rests at least this many times as long as a round took, however many targets there are.
const REST_FACTOR: u32 = 10;
/// The most of a round's time that counts for that. An unreachable cluster makes a round slow, but not costly.
const LONGEST_COUNTED_ROUND: Duration = Duration::from_secs(30);
/// A pod in a crash loop is ready for a moment after each restart. So a failed release must stay healthy for this long.
const PROBATION: Duration = Duration::from_secs(15);
const INTERVAL_DURING_PROBATION: Duration = Duration::from_secs(1);

/// The releases to watch, by watch number.
///
/// A target gets a new number whenever anything has been at work on it, so that what was found before then is never
/// taken for what is there now.
pub type Watched = BTreeMap<u64, WatchedRelease>;

pub struct WatchedRelease {
    pub release: Arc<Release>,
    pub health_checks: HealthChecks,
    /// Set for a release that is compared by a script.
    pub probe: Option<VersionProbe>,
    /// How much longer its target may take to show a version that has just been deployed.
    pub time_to_settle: Duration,
}

/// What has drifted and what is unhealthy, or why that is not known.
pub type Finding = Result<Condition, String>;

/// Tells whether all of a release's objects are as it applied them, and healthy.
pub fn is_sound(found: &Condition) -> bool {
    found.drifted.is_empty() && found.unready.is_empty()
}

/// Starts the threads. They watch the last list that was sent, and end when the sender is dropped.
///
/// `deliver` gets a watch number with each finding that is new. A finding that calls for action is repeated each round.
pub fn watch(
    inspector: Inspector,
    interval: Duration,
    deliver: impl Fn(u64, Finding) + Clone + Send + 'static,
) -> io::Result<Sender<Watched>> {
    let (sender, lists) = mpsc::channel();
    let (without_scripts, declarative_lists) = mpsc::channel();
    let script_watcher = scripts::ScriptWatcher::new(inspector.clone(), interval, deliver.clone());
    std::thread::Builder::new().name("observe".into()).spawn(move || script_watcher.run(&lists, &without_scripts))?;
    let compare = move || run(&inspector, interval, &declarative_lists, &deliver);
    std::thread::Builder::new().name("drift".into()).spawn(compare)?;
    Ok(sender)
}

/// Compares every release once in each round. Between rounds, compares only those that are new or on probation.
fn run(inspector: &Inspector, interval: Duration, lists: &Receiver<Watched>, deliver: &dyn Fn(u64, Finding)) {
    let mut monitors: HashMap<u64, Monitor> = HashMap::new();
    let mut watched = Watched::new();
    let mut rest = interval;
    let mut last_round = Instant::now();
    loop {
        let mut pause = rest.saturating_sub(last_round.elapsed());
        if monitors.values().any(Monitor::is_on_probation) {
            pause = pause.min(INTERVAL_DURING_PROBATION);
        }
        match lists.recv_timeout(pause) {
            Ok(list) => watched = lists.try_iter().last().unwrap_or(list),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        monitors.retain(|number, _| watched.contains_key(number));

        let start = Instant::now();
        let is_round = last_round.elapsed() >= rest;
        let mut round_cache = Cache::default();
        for (number, release) in &watched {
            let is_due = is_round || monitors.get(number).is_none_or(Monitor::is_on_probation);
            if !is_due {
                continue;
            }
            let monitor = monitors.entry(*number).or_default();
            let finding = monitor.observe(inspector, release, &mut round_cache);
            if monitor.should_deliver(&release.release, &finding) {
                deliver(*number, finding);
            }
        }
        if is_round {
            let round_time = start.elapsed().min(LONGEST_COUNTED_ROUND);
            rest = interval.max(round_time * REST_FACTOR);
            last_round = Instant::now();
        }
    }
}

/// What is remembered of one watched release from one comparison to the next.
#[derive(Default)]
struct Monitor {
    /// What the release's kind of step keeps between comparisons.
    cache: Cache,
    last_delivered: Option<Finding>,
    /// For a release that has failed, since when it has been healthy at every comparison.
    healthy_since: Option<Instant>,
}

impl Monitor {
    /// Tells whether a failed release has turned healthy, and that has yet to be delivered.
    fn is_on_probation(&self) -> bool {
        self.healthy_since.is_some() && !matches!(&self.last_delivered, Some(Ok(found)) if is_sound(found))
    }

    /// Compares the release with what is running. A panic in that must not end the watching of all other releases.
    fn observe(&mut self, inspector: &Inspector, watched: &WatchedRelease, round_cache: &mut Cache) -> Finding {
        let observation = Observation { of_release: &mut self.cache, of_round: round_cache };
        let observe = AssertUnwindSafe(|| inspector.observe(&watched.release, &watched.health_checks, observation));
        match catch_unwind(observe) {
            Ok(Ok(Some(condition))) => Ok(condition),
            Ok(Ok(None)) => Err("its live release applied nothing".to_owned()),
            Ok(Err(problem)) => Err(problem.to_string()),
            Err(_) => Err("the comparison failed".to_owned()),
        }
    }

    /// Takes note of a finding, and tells whether it is to be delivered.
    ///
    /// Drift and late health are delivered again and again, as the writer may not be able to act on them the first
    /// time.
    fn should_deliver(&mut self, release: &Release, finding: &Finding) -> bool {
        let has_turned_healthy = !release.succeeded && finding.as_ref().is_ok_and(is_sound);
        if has_turned_healthy {
            let healthy_since = self.healthy_since.get_or_insert_with(Instant::now);
            if healthy_since.elapsed() < PROBATION {
                return false;
            }
        } else {
            self.healthy_since = None;
        }
        let has_drifted = finding.as_ref().is_ok_and(|found| !found.drifted.is_empty());
        let is_new = self.last_delivered.as_ref() != Some(finding);
        self.last_delivered = Some(finding.clone());
        is_new || has_drifted || has_turned_healthy
    }
}
