//! Looks at targets on threads of their own, and sends the writer what was seen.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::sync::lock;
use crate::daemon::writer::{Handle, Message};
use crate::engine::{Candidate, LookFailure};
use crate::model::plan::VersionProbe;
use crate::runner::{Cache, Inspector, Sighting};

const MOST_THREADS: usize = 16;

/// A look that has yet to be taken.
pub(super) struct Look {
    pub candidate: Candidate,
    pub probe: Option<VersionProbe>,
    /// Whether a target that runs another version is compared again, with the candidate at that version.
    pub reads_version_back: bool,
    /// Whether the look would use the connector, manifests and secrets of a ref that has passed no gate.
    pub is_forbidden: bool,
}

/// How a target compares with a candidate.
pub(crate) struct Looked {
    pub candidate: Candidate,
    pub result: Result<Sighting, LookFailure>,
}

/// Takes the looks. A result is kept back for up to `patience`, so that it is sent together with others.
pub(super) fn start(inspector: Inspector, looks: Vec<Look>, patience: Duration, handle: Handle) {
    let candidates: Vec<Candidate> = looks.iter().map(|look| look.candidate.clone()).collect();
    let writer = handle.clone();
    let look_at_all = move || {
        let queue = Mutex::new(group_by_place(looks));
        let threads = lock(&queue).len().min(MOST_THREADS);
        let (sender, results) = mpsc::channel();
        thread::scope(|scope| {
            for _ in 1..threads {
                let sender = sender.clone();
                // With fewer threads it only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, || work(&inspector, &queue, sender));
            }
            scope.spawn(move || forward(&results, patience, &handle));
            work(&inspector, &queue, sender);
        });
    };
    if let Err(error) = thread::Builder::new().name("look".into()).spawn(look_at_all) {
        let failure = LookFailure { problem: format!("cannot start a thread: {error}"), is_outage: true };
        let failed = candidates.into_iter().map(|candidate| Looked { candidate, result: Err(failure.clone()) });
        writer.send(Message::Looked(failed.collect()));
    }
}

/// The targets on one infrastructure share what has been listed there, and an outage there holds up no others.
/// Scripts share nothing, so each is a group by itself.
fn group_by_place(looks: Vec<Look>) -> Vec<Vec<Look>> {
    let mut groups = Vec::new();
    let mut by_place: BTreeMap<[String; 2], Vec<Look>> = BTreeMap::new();
    for look in looks {
        let release = &look.candidate.release;
        if release.spec.is_restorable() {
            let place = [release.target.environment.clone(), release.target.infrastructure.clone()];
            by_place.entry(place).or_default().push(look);
        } else {
            groups.push(vec![look]);
        }
    }
    groups.extend(by_place.into_values());
    groups
}

fn work(inspector: &Inspector, queue: &Mutex<Vec<Vec<Look>>>, results: Sender<Looked>) {
    loop {
        let Some(group) = lock(queue).pop() else { return };
        let mut round = Cache::default();
        for look in group {
            let _ = results.send(take(inspector, look, &mut round));
        }
    }
}

fn take(inspector: &Inspector, look: Look, round: &mut Cache) -> Looked {
    let Look { candidate, probe, reads_version_back, is_forbidden } = look;
    if is_forbidden {
        // Unlike a target that cannot be observed, this is never taken on trust, and then compared for drift.
        return Looked { candidate, result: Ok(Sighting::Nothing) };
    }
    let result = compare(inspector, &candidate, probe.as_ref(), round);
    if reads_version_back
        && let Ok(Sighting::Differs { version: Some(version), .. }) = &result
        && candidate.release.version() != Some(version)
        && let Some(other) = candidate.with_version(version)
        && let Ok(sighting @ (Sighting::Matches | Sighting::Differs { .. })) =
            compare(inspector, &other, probe.as_ref(), round)
    {
        return Looked { candidate: other, result: Ok(sighting) };
    }
    Looked { candidate, result }
}

/// A panic in one look must not leave the other targets waiting for ever.
fn compare(
    inspector: &Inspector,
    candidate: &Candidate,
    probe: Option<&VersionProbe>,
    round: &mut Cache,
) -> Result<Sighting, LookFailure> {
    match catch_unwind(AssertUnwindSafe(|| inspector.look(&candidate.release, probe, round))) {
        Ok(Ok(sighting)) => Ok(sighting),
        Ok(Err(error)) => Err(LookFailure { is_outage: error.is_outage(), problem: error.to_string() }),
        Err(_) => Err(LookFailure { problem: "the comparison failed".to_owned(), is_outage: false }),
    }
}

fn forward(results: &Receiver<Looked>, patience: Duration, handle: &Handle) {
    while let Ok(first) = results.recv() {
        let send_at = Instant::now() + patience;
        let mut batch = vec![first];
        while let Ok(next) = results.recv_timeout(send_at.saturating_duration_since(Instant::now())) {
            batch.push(next);
        }
        handle.send(Message::Looked(batch));
    }
}
