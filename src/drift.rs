//! Keeps comparing live releases with their clusters, on a thread of its own.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::engine::Release;
use crate::runner::Inspector;
use crate::steps::kubernetes::Condition;
use crate::steps::kubernetes::{Inspection, Listings};

/// However many targets there are, no more than this share of the time goes on comparing them.
const RESTS_PER_ROUND: u32 = 10;

/// By a number that is new whenever anything has been at work on the target, so that what was found
/// before then is never taken for what is there now.
pub type Watched = BTreeMap<u64, Arc<Release>>;

/// What differs and what is unwell, or why that is not known.
pub type Finding = Result<Condition, String>;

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

fn run(inspector: &Inspector, interval: Duration, lists: &Receiver<Watched>, deliver: &dyn Fn(u64, Finding)) {
    let mut known: HashMap<u64, (Option<Inspection>, Finding)> = HashMap::new();
    let (mut watched, mut rest, mut last_round) = (Watched::new(), interval, Instant::now());
    loop {
        match lists.recv_timeout(rest.saturating_sub(last_round.elapsed())) {
            Ok(list) => watched = lists.try_iter().last().unwrap_or(list),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        known.retain(|number, _| watched.contains_key(number));
        let (start, is_round, mut listings) = (Instant::now(), last_round.elapsed() >= rest, Listings::default());
        for (number, release) in
            watched.iter().filter(|(number, _)| is_round || !known.contains_key(number)).collect::<Vec<_>>()
        {
            let (last, told) = known.remove(number).map_or((None, None), |(last, told)| (last, Some(told)));
            let inspect = std::panic::AssertUnwindSafe(|| inspector.inspect(release, last, &mut listings));
            let inspected =
                std::panic::catch_unwind(inspect).unwrap_or_else(|_| Err("the comparison failed".to_owned()));
            let inspected =
                inspected.and_then(|found| found.ok_or_else(|| "its live release applied nothing".to_owned()));
            let finding = inspected.as_ref().map(|inspection| inspection.found.clone()).map_err(Clone::clone);
            if told.as_ref() != Some(&finding) || finding.as_ref().is_ok_and(|found| !found.drifted.is_empty()) {
                deliver(*number, finding.clone());
            }
            known.insert(*number, (inspected.ok(), finding));
        }
        if is_round {
            // A cluster that is out of reach makes a round slow without making it costly.
            let toil = start.elapsed().min(Duration::from_secs(30));
            (rest, last_round) = (interval.max(toil * RESTS_PER_ROUND), Instant::now());
        }
    }
}
