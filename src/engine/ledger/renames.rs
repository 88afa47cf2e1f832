//! Passes what belay knows of a renamed target, or of a target of a renamed pipeline, on to the new name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::{Command, Hold, Ledger, Mark, MarkKey, Release, RunId, State, TargetState};
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;

/// Who has paused a target that may be an old one under a new name.
pub const PAUSED_BY_BELAY: &str = "belay";

/// One target of one pipeline.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PipelineTarget {
    pub pipeline: String,
    pub target: TargetId,
}

impl PipelineTarget {
    pub fn mark_key(&self, git_ref: &RefName) -> MarkKey {
        MarkKey { pipeline: self.pipeline.clone(), git_ref: git_ref.clone(), target: Some(self.target.clone()) }
    }
}

/// What holds are tied to. Names are part of both fingerprints, so a rename alone would lift every hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HoldBasis {
    pub fingerprint: Fingerprint,
    pub gates: Fingerprint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Succession {
    pub git_ref: RefName,
    pub old: PipelineTarget,
    pub new: PipelineTarget,
    /// `None` if belay has no commit in which the old name is whole.
    pub old_basis: Option<HoldBasis>,
    pub new_basis: HoldBasis,
    /// A new version lifts a hold, whatever else its commit does.
    pub has_new_version: bool,
    /// False if the old target keeps its releases: something still deploys it, or the new one is somewhere else.
    pub moves_releases: bool,
    /// The run that has yet to finish with the old target. Nothing starts on the new one until it has.
    pub waits_for: Option<RunId>,
}

impl TargetState {
    /// Tells whether it has releases of its own, rather than those that it has passed on to a successor.
    pub fn has_own_releases(&self, target: &TargetId) -> bool {
        self.good.iter().chain(&self.unconfirmed_release).any(|release| release.target == *target)
    }

    /// Returns the target that it was renamed to. It is kept only so that its objects can be removed.
    pub fn successor(&self, target: &TargetId) -> Option<&TargetId> {
        self.good.iter().chain(&self.unconfirmed_release).map(|release| &release.target).find(|other| *other != target)
    }
}

impl State {
    pub(in crate::engine) fn rename(&mut self, now: Time, succession: Succession, commands: &mut Vec<Command>) {
        let mut waiting = Vec::new();
        for run in self.runs.values().filter(|run| !run.origin.trigger.is_upkeep()) {
            if run.origin.pipeline == succession.old.pipeline && run.origin.git_ref == succession.git_ref {
                let jobs =
                    run.jobs_with_ids().filter(|(_, job)| job.work.target.as_ref() == Some(&succession.old.target));
                waiting.extend(jobs.filter(|(_, job)| job.has_yet_to_begin()).map(|(id, _)| id));
            }
        }
        self.withdraw(now, &waiting, "a commit renamed it", commands);
        self.ledger.successions.push(succession);
        self.ledger.changes.successions = true;
    }

    /// Carries out the successions whose old targets are at rest, in the order of their commits.
    pub(in crate::engine) fn pass_on_to_successors(&mut self) {
        for mut succession in std::mem::take(&mut self.ledger.successions) {
            let before = self.ledger.successions.iter().find(|earlier| earlier.new.target == succession.old.target);
            succession.waits_for = before.and_then(|earlier| earlier.waits_for).or(self.run_at_work_on(&succession));
            if succession.waits_for.is_some() {
                self.ledger.successions.push(succession);
                continue;
            }
            self.ledger.changes.successions = true;
            self.ledger.pass_on_mark(&succession);
            if succession.old.target != succession.new.target {
                self.pass_on_target(&succession);
            }
            if let Some(state) = self.ledger.targets.get_mut(&succession.new.target) {
                for bar in state.bars.iter_mut().filter(|bar| bar.pipeline == succession.old.pipeline) {
                    bar.pipeline.clone_from(&succession.new.pipeline);
                    self.ledger.changes.targets.insert(succession.new.target.clone());
                }
            }
        }
    }

    fn run_at_work_on(&self, succession: &Succession) -> Option<RunId> {
        let is_moved = succession.moves_releases && succession.old.target != succession.new.target;
        let at_work = self.jobs().find(|(_, job)| {
            job.work.target.as_ref() == Some(&succession.old.target)
                && (job.holds_lock() || is_moved && job.outcome().is_none())
        });
        at_work.map(|(id, _)| id.run)
    }

    fn pass_on_target(&mut self, succession: &Succession) {
        let old = &succession.old.target;
        let new = &succession.new.target;
        let Some(state) = self.ledger.targets.get(old).filter(|state| state.successor(old).is_none()).cloned() else {
            return;
        };
        let successor = self.ledger.target_mut(new);
        if successor.has_own_releases(new) {
            return;
        }
        let own_pause = successor.paused.take().filter(|pause| pause.by != PAUSED_BY_BELAY);
        *successor = TargetState { paused: state.paused.or(own_pause), bars: state.bars, ..TargetState::default() };
        if !succession.moves_releases {
            return;
        }

        let renamed = |release: &Arc<Release>| Arc::new(Release { target: new.clone(), ..Release::clone(release) });
        successor.good = state.good.as_ref().map(renamed);
        successor.unconfirmed_release = state.unconfirmed_release.as_ref().map(renamed);
        successor.equivalents = state.equivalents.releases().iter().map(renamed).collect();
        successor.attention = state.attention;
        successor.disturbed = state.disturbed;
        let left = TargetState {
            good: successor.good.clone(),
            unconfirmed_release: successor.unconfirmed_release.clone(),
            ..Default::default()
        };
        if left.good.iter().chain(&left.unconfirmed_release).any(|release| release.spec.is_restorable()) {
            *self.ledger.target_mut(old) = left;
        } else {
            self.ledger.targets.remove(old);
            self.ledger.changes.targets.insert(old.clone());
        }
        self.ledger.changes.renamed.push((old.clone(), new.clone()));

        // A run that goes on elsewhere may yet record a test of these releases, or undo them.
        for run in self.runs.values_mut() {
            for (index, job) in run.jobs.iter_mut().enumerate() {
                for release in job.release.iter_mut().chain(&mut job.replaced).filter(|release| release.target == *old)
                {
                    *release = renamed(release);
                    self.ledger.changes.jobs.insert(crate::engine::JobId { run: run.id, index });
                }
            }
        }
    }
}

impl Ledger {
    /// Returns the run that has yet to finish with a target's predecessor.
    pub fn run_on_predecessor(&self, target: &TargetId) -> Option<RunId> {
        self.successions.iter().filter(|succession| succession.new.target == *target).find_map(|found| found.waits_for)
    }

    /// Returns `to` under the names that its target has now, if anything has been deployed under those.
    ///
    /// Scripts often install by name. Under the old names they would leave what is being undone where it is.
    pub(in crate::engine) fn under_current_names(&self, to: Arc<Release>, from: &Release) -> Arc<Release> {
        if to.deployed_as() == to.target || to.spec.is_restorable() {
            return to;
        }
        let has_own_mark = |(key, mark): (&MarkKey, &Mark)| {
            key.target.as_ref() == Some(&to.target) && !mark.is_inherited && mark.proof.release.is_some()
        };
        if from.deployed_as() != to.target && !self.marks.iter().any(has_own_mark) {
            return to;
        }
        Arc::new(Release { spec: to.spec.renamed(&to.target).into(), ..Release::clone(&to) })
    }

    fn pass_on_mark(&mut self, succession: &Succession) {
        let key = |name: &PipelineTarget| name.mark_key(&succession.git_ref);
        let Succession { old, new, old_basis, new_basis, .. } = succession;
        let Some(mut mark) = self.marks.remove(&key(old)) else { return };
        self.changes.marks.insert(key(old));

        // What has succeeded keeps its fingerprint, and so is deployed again under its new name.
        let is_kept_out = mark.hold.is_some() || mark.run.is_none();
        let is_current = old_basis.is_none_or(|basis| basis.fingerprint == mark.fingerprint);
        if is_kept_out && is_current && !succession.has_new_version {
            mark.fingerprint = new_basis.fingerprint;
        }
        if let Some(Hold::Gate(gates) | Hold::Halted(gates, _)) = &mut mark.hold
            && old_basis.is_none_or(|basis| basis.gates == *gates)
        {
            *gates = new_basis.gates;
        }
        if !succession.moves_releases && old.target != new.target {
            mark.proof.release = None;
        }
        self.changes.marks.insert(key(new));
        self.marks.insert(key(new), Mark { is_inherited: true, ..mark });

        for (key, mark) in self.marks.iter_mut().filter(|_| !succession.has_new_version) {
            if let Some(Hold::Halted(_, Some(culprit))) = &mut mark.hold
                && culprit.0 == old.target
                && [&old.pipeline, &new.pipeline].contains(&&key.pipeline)
            {
                **culprit = (new.target.clone(), new_basis.fingerprint);
                self.changes.marks.insert(key.clone());
            }
        }
    }
}
