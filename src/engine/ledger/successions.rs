//! The renames of targets and pipelines that have yet to be carried out.

use crate::base::snapshot::RefName;
use crate::engine::{MarkKey, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;

/// Who has paused a target that may be an old one under a new name.
pub const PAUSED_BY_BELAY: &str = "belay";

/// One target of one pipeline.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
#[derive(Clone, Copy, Debug)]
pub struct HoldBasis {
    pub fingerprint: Fingerprint,
    pub gates: Fingerprint,
}

/// A commit's rename of one target of one pipeline.
#[derive(Clone, Debug)]
pub struct Succession {
    pub git_ref: RefName,
    pub old: PipelineTarget,
    pub new: PipelineTarget,
    /// The fingerprints under the old name. `None` if belay has no commit in which that name is there and not broken.
    pub old_basis: Option<HoldBasis>,
    pub new_basis: HoldBasis,
    /// Whether the commit changes an artifact's version too. That lifts a hold, as it would without the rename.
    pub has_new_version: bool,
    /// False if the old target keeps its releases: something still deploys it, or the new one is somewhere else.
    pub moves_releases: bool,
    /// The run that has yet to finish with the old target. Nothing starts on the new one until it has.
    pub waits_for: Option<RunId>,
}

/// The renames that wait for a run to finish with the old target, in the order of their commits.
#[derive(Debug, Default)]
pub struct Successions {
    waiting: Vec<Succession>,
    has_changed: bool,
}

impl Successions {
    pub fn new(waiting: Vec<Succession>) -> Self {
        Self { waiting, has_changed: false }
    }

    pub fn as_slice(&self) -> &[Succession] {
        &self.waiting
    }

    pub fn iter(&self) -> impl Iterator<Item = &Succession> {
        self.waiting.iter()
    }

    pub(super) fn push(&mut self, succession: Succession) {
        self.waiting.push(succession);
        self.has_changed = true;
    }

    /// Removes and returns the renames that wait for no run. `run_at_work` finds the run that uses an old target.
    ///
    /// A chain of renames keeps its order: while `a` to `b` waits, so does `b` to `c`.
    pub(super) fn take_unblocked(&mut self, run_at_work: impl Fn(&Succession) -> Option<RunId>) -> Vec<Succession> {
        let mut unblocked = Vec::new();
        for mut succession in std::mem::take(&mut self.waiting) {
            let earlier = self.waiting.iter().find(|earlier| earlier.new.target == succession.old.target);
            succession.waits_for = earlier.and_then(|earlier| earlier.waits_for).or(run_at_work(&succession));
            if succession.waits_for.is_some() {
                self.waiting.push(succession);
            } else {
                self.has_changed = true;
                unblocked.push(succession);
            }
        }
        unblocked
    }

    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}
