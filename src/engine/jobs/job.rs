//! A job: a run's stages on one target, locked, judged and rolled back together.

use std::sync::Arc;

use crate::base::snapshot::Commit;
use crate::base::time::Time;
use crate::engine::gates::policies::PolicyQuery;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::version_pins;
use crate::engine::rollback::undoing::Undo;
use crate::engine::{
    GateBetween, Hold, Origin, Outcome, Phase, Pins, Proof, Release, ReleaseId, ReleaseStatus, Role, StageRun, Wait,
};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Outputs};

/// What a job is asked to do. It never changes.
#[derive(Clone, Debug)]
pub struct Work {
    /// `None` for a gate.
    pub target: Option<TargetId>,
    pub spec: Arc<DeploymentSpec>,
    pub fingerprint: Fingerprint,
    /// The node of each of the spec's stages.
    pub nodes: Vec<usize>,
    /// The commit of the mark that the pipeline had for this target when the job was proposed, if it had one.
    pub since: Option<Commit>,
    /// For a gate, the environments of the targets that come next. Votes on its approval steps count for those too. If
    /// there are any, the gate is skipped once no target after it is left to deploy.
    pub guards: Vec<String>,
    pub promotion: Option<Promotion>,
    /// Whether it deploys a fingerprint that the target has had before, because outputs that it reads have changed.
    pub has_new_outputs: bool,
}

/// Where a promoted version comes from. `from` names the source environment.
#[derive(Clone, Debug)]
pub struct Promotion {
    pub from: String,
    /// The releases that proved it, one for each infrastructure of the source.
    pub sources: Vec<ReleaseId>,
}

/// A run's work on one target, or one stage without a target, which is called a gate.
#[derive(Clone, Debug)]
pub struct Job {
    pub work: Work,
    pub(super) phase: Phase,
    /// The spec's stages, then any that undo them.
    pub stages: Vec<StageRun>,
    /// The approval stages without a target that stand between its own stages. A rollback may ask those again.
    pub gates_between: Vec<GateBetween>,
    /// The values of its inputs. They are worked out anew while it is pending, as the live release may change.
    pub inputs: InputValues,
    /// Its artifact versions that depend on inputs.
    pub pins: Pins,
    /// The versions that it carries on from work that it superseded or retries, or that its run named.
    pub inherited: Pins,
    /// Why it is not moving. The scheduler works this out anew whenever it wakes the job.
    pub waiting: Option<Wait>,
    /// The policies, inputs and outputs with which it last passed the policies.
    pub passed_policy_query: Option<PolicyQuery>,
    /// What the policies have warned of.
    pub warnings: Vec<String>,
    /// What its own stages have published, and what it was given of earlier jobs' outputs.
    pub outputs: Outputs,
    /// Made when the first step that may change the target starts.
    pub release: Option<Arc<Release>>,
    /// Whether the target was as its good release left it when this job's release began. A rollback by hand clears both
    /// this and `displaced`, so neither follows from the other.
    pub found_clean: bool,
    /// The unconfirmed release that was on the target instead, if it was not.
    pub displaced: Option<DisplacedRelease>,
    /// What a declarative step has asked a person, until they have agreed.
    pub question: Option<String>,
    /// Whether a person has agreed to that question, so that the step goes ahead when it starts again.
    pub is_confirmed: bool,
    /// Whether no more of its stages may run, whatever their `if` says.
    pub is_aborted: bool,
    /// Whether it ended because a person said no, or did not say yes in time.
    pub was_refused: bool,
    /// Set once it rolls back, heals or removes its target.
    pub undo: Option<Undo>,
    /// How it will end. It is set once that is settled, and only pruning or the stages that follow a failure are left.
    pub pending_outcome: Option<PendingOutcome>,
    /// How it fails, once its attempts have stopped.
    pub stopping: Option<Failure>,
    /// The release that a `pipeline-rollback` would take its target back to. It is set only if a rule of the run may
    /// ask for one.
    pub replaced: Option<Arc<Release>>,
    /// What went wrong, and what was done about it.
    pub note: Option<String>,
    /// Its note without the last clause, if that only says that the job has rolled back.
    pub note_before_rollback: Option<String>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
}

/// An unconfirmed release that a job has found on its target.
#[derive(Clone, Debug)]
pub struct DisplacedRelease {
    pub release: Arc<Release>,
    /// Whether it had given way, and was waiting to be taken over.
    pub awaited_successor: bool,
}

/// How a job ends once it has pruned, or has run the stages that follow a failure.
#[derive(Clone, Debug)]
pub struct PendingOutcome {
    pub outcome: Outcome,
    pub hold: Option<Hold>,
}

impl Job {
    pub fn new(work: Work) -> Self {
        Self {
            stages: (0..work.nodes.len()).map(|index| StageRun::new(Role::Deploy, index)).collect(),
            work,
            phase: Phase::Pending,
            gates_between: Vec::new(),
            inputs: InputValues::new(),
            pins: Pins::new(),
            inherited: Pins::new(),
            waiting: None,
            passed_policy_query: None,
            warnings: Vec::new(),
            outputs: Outputs::new(),
            release: None,
            found_clean: false,
            displaced: None,
            question: None,
            is_confirmed: false,
            is_aborted: false,
            was_refused: false,
            undo: None,
            pending_outcome: None,
            stopping: None,
            replaced: None,
            note: None,
            note_before_rollback: None,
            started: None,
            ended: None,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Moves the job to another phase.
    ///
    /// An illegal transition is a bug, which tests catch. A daemon makes it all the same, because a panic would come
    /// again with each restart and stop every other job too.
    pub(crate) fn change_to(&mut self, next: Phase) {
        debug_assert!(self.phase.may_become(next), "a job cannot go from {:?} to {next:?}", self.phase);
        self.phase = next;
    }

    pub fn service(&self) -> Option<&str> {
        Some(&self.work.target.as_ref()?.service)
    }

    pub(crate) fn is_on(&self, target: &TargetId) -> bool {
        self.work.target.as_ref() == Some(target)
    }

    /// Names the job for people: by its target, or for a gate by its stage.
    pub fn label(&self) -> String {
        match &self.work.target {
            Some(target) => target.to_string(),
            None => format!("the stage `{}`", self.work.spec.stages[0].name),
        }
    }

    /// Returns what the job leaves in its mark for later runs: its release, its outputs and its versions.
    pub fn proof(&self) -> Proof {
        Proof { release: self.release_id(), outputs: self.outputs.clone(), pins: self.pins.clone(), failed: Vec::new() }
    }

    pub(crate) fn release_id(&self) -> Option<ReleaseId> {
        self.release.as_ref().map(|release| release.id)
    }

    /// Returns the job's release while that is still being deployed.
    pub(crate) fn open_release(&self) -> Option<&Arc<Release>> {
        self.release.as_ref().filter(|release| release.status == ReleaseStatus::Deploying)
    }

    /// Returns the inputs that the job has been given, or would be now.
    pub fn expected_inputs(&self, origin: &Origin, live: Option<&Arc<Release>>) -> InputValues {
        if self.pins.is_empty() {
            version_pins::resolve(&self.work.spec, origin, &self.inherited, live).inputs
        } else {
            self.inputs.clone()
        }
    }

    /// Returns the outputs that a stage in this role reads and adds to.
    pub(crate) fn outputs_mut(&mut self, role: Role) -> &mut Outputs {
        match (role, &mut self.undo) {
            (Role::Rollback, Some(undo)) => &mut Arc::make_mut(&mut undo.from).outputs,
            (Role::Replay, Some(undo)) => &mut Arc::make_mut(&mut undo.to).outputs,
            _ => &mut self.outputs,
        }
    }

    /// Takes in what earlier jobs have published, but for the stages that this one has outputs of already.
    pub(crate) fn add_earlier_outputs(&mut self, earlier: Outputs) {
        for (stage, outputs) in earlier {
            self.outputs.entry(stage).or_insert(outputs);
        }
    }

    /// Notes a reason to wait. Of several, the job shows the first that needs a person.
    pub(crate) fn wait_for(&mut self, wait: Wait) {
        if self.waiting.as_ref().is_none_or(|first| !first.needs_person() && wait.needs_person()) {
            self.waiting = Some(wait);
        }
    }
}
