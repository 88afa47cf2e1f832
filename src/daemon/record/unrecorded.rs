//! Which parts of the state have changed since the record was last written.

use std::collections::BTreeSet;

use crate::daemon::notifications::activity::{changed_jobs, find_run};
use crate::engine::{Changes, JobId, RunId, State, Trigger, Wait};
use crate::model::catalog::TargetId;

/// The parts to write next. What belongs to no one target or run is written every time.
#[derive(Debug, Default)]
pub struct Unrecorded {
    pub(super) is_whole: bool,
    pub(super) targets: BTreeSet<TargetId>,
    pub(super) runs: BTreeSet<RunId>,
    pub(super) jobs: BTreeSet<JobId>,
    /// Whether any of it is worth a commit. A step's progress or a skipped firing only goes along with the next one.
    is_due: bool,
}

impl Unrecorded {
    /// Stands for the whole state.
    pub fn everything() -> Self {
        Self { is_whole: true, is_due: true, ..Self::default() }
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Has the record written, for a change that belongs to no one target or run.
    pub fn make_due(&mut self) {
        self.is_due = true;
    }

    pub fn note_target(&mut self, target: &TargetId) {
        self.targets.insert(target.clone());
        self.is_due = true;
    }

    /// Notes what the engine has changed.
    pub fn note(&mut self, state: &State, changes: &Changes) {
        let of_marks = changes.marks.iter().filter_map(|key| key.target.as_ref());
        let of_releases = changes.releases.values().map(|release| &release.target);
        let renamed = changes.renamed.iter().flat_map(|(old, new)| [old, new]);
        for target in changes.targets.iter().chain(of_marks).chain(of_releases).chain(renamed) {
            self.note_target(target);
        }
        self.is_due |= changes.manual_freezes || changes.successions || !changes.marks.is_empty();

        for id in &changes.runs {
            // Drift calls for healing again if it is still there, and may do so without end.
            if find_run(state, changes, *id).is_some_and(|run| run.origin.trigger != Trigger::Heal) {
                self.runs.insert(*id);
                self.is_due |= changes.new_runs.contains(id) || changes.ended.contains_key(id);
            }
        }
        for (id, job) in changed_jobs(state, changes) {
            if self.runs.contains(&id.run) {
                let asks_person = changes.waits.contains(&id) && job.waiting.as_ref().is_some_and(Wait::needs_person);
                self.jobs.insert(id);
                self.is_due |= asks_person || job.outcome().is_some();
            }
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.is_whole |= other.is_whole;
        self.is_due |= other.is_due;
        self.targets.append(&mut other.targets);
        self.runs.append(&mut other.runs);
        self.jobs.append(&mut other.jobs);
    }
}
