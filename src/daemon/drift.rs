//! Keeps comparing live releases with what is running, on a thread of its own.
//!
//! It also watches first deployments that have failed on health, in case they turn healthy.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::engine::Release;
use crate::model::manifest::health::HealthChecks;
use crate::runner::{Cache, Condition, Inspector, Observation};

/// However many targets there are, no more than this share of the time goes on comparing them.
const RESTS_PER_ROUND: u32 = 10;
/// A pod in a crash loop is ready for a moment after each restart. So a failed release must stay healthy for this long.
const PROBATION: Duration = Duration::from_secs(15);
const LOOK_DURING_PROBATION: Duration = Duration::from_secs(1);

/// By a number that is new whenever anything has been at work on the target, so that what was found
/// before then is never taken for what is there now.
pub type Watched = BTreeMap<u64, (Arc<Release>, HealthChecks)>;

/// What differs and what is unwell, or why that is not known.
pub type Finding = Result<Condition, String>;

/// Tells whether all of a release's objects are as it applied them, and healthy.
pub fn is_sound(found: &Condition) -> bool {
    found.drifted.is_empty() && found.unready.is_empty()
}

/// It delivers each finding that is new, and each round, those that show drift.
pub fn watch(
    inspector: Inspector,
    interval: Duration,
    deliver: impl Fn(u64, Finding) + Send + 'static,
) -> io::Result<Sender<Watched>> {
    let (sender, lists) = mpsc::channel();
    std::thread::Builder::new().name("drift".into()).spawn(move || run(&inspector, interval, &lists, &deliver))?;
    Ok(sender)
}

/// What is known of one watched release.
#[derive(Default)]
struct Known {
    /// What the release's kind keeps from one look to the next.
    cache: Cache,
    told: Option<Finding>,
    /// For a release that has failed, since when it has been healthy at every look.
    healthy_since: Option<Instant>,
}

impl Known {
    fn is_on_probation(&self) -> bool {
        self.healthy_since.is_some() && !matches!(&self.told, Some(Ok(found)) if is_sound(found))
    }

    /// Compares the release with what is running, and returns the finding if it is to be delivered.
    fn look(
        &mut self,
        inspector: &Inspector,
        release: &Release,
        checks: &HealthChecks,
        of_round: &mut Cache,
    ) -> Option<Finding> {
        let observation = Observation { of_release: &mut self.cache, of_round };
        let observe = std::panic::AssertUnwindSafe(|| inspector.observe(release, checks, observation));
        let finding = match std::panic::catch_unwind(observe) {
            Ok(Ok(Some(condition))) => Ok(condition),
            Ok(Ok(None)) => Err("its live release applied nothing".to_owned()),
            Ok(Err(problem)) => Err(problem),
            Err(_) => Err("the comparison failed".to_owned()),
        };

        if release.succeeded || !finding.as_ref().is_ok_and(is_sound) {
            self.healthy_since = None;
        } else if self.healthy_since.get_or_insert_with(Instant::now).elapsed() < PROBATION {
            return None;
        }
        let calls_for_action =
            self.healthy_since.is_some() || finding.as_ref().is_ok_and(|found| !found.drifted.is_empty());
        let is_new = self.told.replace(finding.clone()).as_ref() != Some(&finding);
        (is_new || calls_for_action).then_some(finding)
    }
}

fn run(inspector: &Inspector, interval: Duration, lists: &Receiver<Watched>, deliver: &dyn Fn(u64, Finding)) {
    let mut known: HashMap<u64, Known> = HashMap::new();
    let mut watched = Watched::new();
    let mut rest = interval;
    let mut last_round = Instant::now();
    loop {
        let mut pause = rest.saturating_sub(last_round.elapsed());
        if known.values().any(Known::is_on_probation) {
            pause = pause.min(LOOK_DURING_PROBATION);
        }
        match lists.recv_timeout(pause) {
            Ok(list) => watched = lists.try_iter().last().unwrap_or(list),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        known.retain(|number, _| watched.contains_key(number));
        let start = Instant::now();
        let is_round = last_round.elapsed() >= rest;
        let mut of_round = Cache::default();
        for (number, (release, checks)) in &watched {
            let is_due = is_round || known.get(number).is_none_or(Known::is_on_probation);
            if is_due
                && let Some(finding) = known.entry(*number).or_default().look(inspector, release, checks, &mut of_round)
            {
                deliver(*number, finding);
            }
        }
        if is_round {
            // A cluster that is out of reach makes a round slow without making it costly.
            let toil = start.elapsed().min(Duration::from_secs(30));
            rest = interval.max(toil * RESTS_PER_ROUND);
            last_round = Instant::now();
        }
    }
}
