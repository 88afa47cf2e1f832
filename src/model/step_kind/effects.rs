//! What a kind declares about its steps. This is all that the engine knows of them.
//!
//! Nothing here has a `Default`, so a new kind cannot skip a gate or a rollback by forgetting a field.

use std::sync::Arc;

use super::AnyStepKind;
use crate::model::entities::Stage;

/// What a step does to its target, and how the engine must treat it.
#[derive(Clone, Copy)]
pub struct Effects {
    /// Whether the step may change anything. The first such step of a job opens a release.
    pub changes_target: bool,
    pub gating: Gating,
    /// Whether the step may run again from its start when its result was lost, as after a reboot.
    pub is_repeatable: bool,
    /// Whether newer work may ask the step to give way. Its runner agrees only while it merely waits for health.
    pub is_interruptible: bool,
    /// Whether a step that is stopped says what it was waiting for. That then explains its timeout.
    pub explains_timeout: bool,
    pub on_outage: OnOutage,
    pub occupancy: Occupancy,
    pub deploys: Deploys,
    pub undo: Undo,
}

impl Effects {
    /// Tells whether the step waits for its environment's approvals and freezes.
    pub fn is_gated(&self, is_in_release: bool) -> bool {
        match self.gating {
            Gating::WhenItChanges => self.changes_target,
            Gating::InRelease => is_in_release,
        }
    }
}

/// When a step waits for its environment's approvals and freezes. There is no "never" for a step that changes things.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gating {
    /// In any stage, unless it only reads.
    WhenItChanges,
    /// In any stage but one with `release: false`. This is for steps whose effects belay cannot know: a script may be
    /// a test, and even a GET request may start something.
    InRelease,
}

/// What becomes of a step that could not reach what it needs, and has changed nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnOutage {
    Fail,
    /// It waits, and starts again as the same attempt, with the same log.
    RetrySameAttempt,
    /// It waits, and starts again as a new attempt. This is for a runner that never starts an attempt twice.
    RetryNewAttempt,
}

/// What a step takes up while it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupancy {
    /// One of the daemon's slots.
    Slot,
    /// A slot. A job also runs only one such step at a time, as they share what is recorded of its target.
    Exclusive,
    /// No slot, as it mostly sleeps.
    Light,
    /// No slot. Later steps do not wait for it, and it runs until its stage ends.
    Background,
}

/// How much of its service a step is known to deploy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deploys {
    /// Nothing that belay knows of. It may still change things, as scaling or a script does.
    Nothing,
    /// Some of the service, beside what is there.
    Part,
    /// A temporary copy that is judged beside the live release, such as a canary.
    Trial,
    /// All of the service, in place of the live release.
    Whole,
    /// All of the service, while the live release goes on serving, as in a blue-green deployment.
    WholeBesideLive,
}

impl Deploys {
    pub fn is_anything(self) -> bool {
        self != Self::Nothing
    }

    pub fn is_whole(self) -> bool {
        matches!(self, Self::Whole | Self::WholeBesideLive)
    }

    /// Tells whether what the step deploys is meant to stay.
    pub fn is_lasting(self) -> bool {
        self.is_whole() || self == Self::Part
    }

    /// Tells whether the step counts on the last good release being the one that is serving.
    pub fn is_beside_live(self) -> bool {
        matches!(self, Self::Trial | Self::WholeBesideLive)
    }
}

/// How a rollback undoes a step whose stage has no `rollback` steps.
#[derive(Clone, Copy)]
pub enum Undo {
    /// The earlier release's steps run again.
    Replay,
    /// The kind's own steps put back what the earlier release applied.
    ///
    /// Such a kind is *declarative*: it works from a service's manifests, and keeps a record of what it applied. Its
    /// releases are also pruned, watched for drift, healed and removed. Its steps that only read declare this too.
    Restore(&'static Upkeep),
    /// There is nothing to undo, and a replay skips the step.
    Nothing,
}

/// The stages, of one step each, that belay runs of its own accord for a declarative kind.
pub struct Upkeep {
    /// Applies again what a release applied, for a rollback or to heal drift.
    pub restore: Arc<Stage>,
    /// Runs after a job's verdict, and deletes what the target no longer needs.
    pub prune: Arc<Stage>,
    /// Deletes all that the target has.
    pub remove: Arc<Stage>,
}

impl Upkeep {
    pub fn new(restore: AnyStepKind, prune: AnyStepKind, remove: AnyStepKind) -> Self {
        Self {
            restore: Stage::implied("restore", restore).into(),
            prune: Stage::implied("prune", prune).into(),
            remove: Stage::implied("remove", remove).into(),
        }
    }
}

/// What a step reads beyond its own inputs. This decides which secrets and files go with it to a delegate.
#[derive(Clone, Copy)]
pub struct Reads {
    pub manifests: Renders,
    /// Whether it is given access to its infrastructure.
    pub infrastructure: bool,
    /// Whether it shares files with its stage's other steps, and so must run on the same delegate.
    pub workspace: bool,
}

/// Which manifests a step renders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renders {
    Nothing,
    ServiceManifests,
    /// Those that the step names itself.
    OwnManifests,
}
