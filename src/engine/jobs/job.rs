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
    /// The commit at which the pipeline last carried this target to an end.
    pub since: Option<Commit>,
    /// For a gate, the environments of the targets that come next. With any, it need not run once
    /// no target after it is left.
    pub guards: Vec<String>,
    pub promotion: Option<Promotion>,
    /// Whether it is owed at a fingerprint that it has had before, because outputs that it reads have changed.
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
    pub gates_between: Vec<GateBetween>,
    pub inputs: InputValues,
    pub pins: Pins,
    /// The versions that it carries on from work that it superseded or retries, or that its run named.
    pub inherited: Pins,
    pub waiting: Option<Wait>,
    /// The policies, inputs and outputs with which it last passed, and what they warned of.
    pub passed_policy_query: Option<PolicyQuery>,
    pub warnings: Vec<String>,
    pub outputs: Outputs,
    /// Made when the first step that may change the target starts.
    pub release: Option<Arc<Release>>,
    /// Whether the target was as its good release left it when this job's release began.
    pub found_clean: bool,
    /// Otherwise the release that was on it.
    pub displaced: Option<DisplacedRelease>,
    /// What a declarative step has asked a person, until they have agreed.
    pub question: Option<String>,
    pub is_confirmed: bool,
    /// Whether no more of its stages may run, whatever their `if` says.
    pub is_aborted: bool,
    /// Whether it ended because a person said no, or did not say yes in time.
    pub was_refused: bool,
    pub undo: Option<Undo>,
    /// How it will end, once it has tidied up.
    pub pending_outcome: Option<PendingOutcome>,
    /// How it fails, once its attempts have stopped.
    pub stopping: Option<Failure>,
    /// The release that its own took the place of, while the run may yet go back to that.
    pub replaced: Option<Arc<Release>>,
    /// What went wrong, and what was done about it.
    pub note: Option<String>,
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

/// How a job ends once its last stages, which only tidy up, are done.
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

    /// Returns what later jobs may rest on, once this one has passed.
    pub fn proof(&self) -> Proof {
        Proof { release: self.release_id(), outputs: self.outputs.clone(), pins: self.pins.clone(), failed: Vec::new() }
    }

    pub(crate) fn release_id(&self) -> Option<ReleaseId> {
        self.release.as_ref().map(|release| release.id)
    }

    /// Returns the job's release, while that has no verdict.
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
