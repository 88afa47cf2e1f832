//! A job: a run's stages on one target, locked, judged and rolled back together.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::{Hold, Proof, ReleaseId, Wait};
use super::{Pins, Release};
use crate::catalog::TargetId;
use crate::plan::{Fingerprint, Outputs, Recipe, Values};
use crate::snapshot::Commit;
use crate::snapshot::ObjectId;
use crate::spec::{Operation, Stage, Step};
use crate::time::Time;

/// What a job is asked to do. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    /// `None` for a gate.
    pub target: Option<TargetId>,
    pub recipe: Arc<Recipe>,
    pub fingerprint: Fingerprint,
    /// The node of each of the recipe's stages.
    pub nodes: Vec<usize>,
    /// The commit at which the pipeline last carried this target to an end.
    pub since: Option<Commit>,
    /// For a gate, the environments of the targets that come next. With any, it need not run once
    /// no target after it is left.
    pub guards: Vec<String>,
    pub promotion: Option<Promotion>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Promotion {
    pub from: String,
    /// The releases that proved it, one for each infrastructure of the source.
    pub sources: Vec<ReleaseId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub phase: Phase,
    /// The recipe's stages, then any that undo them.
    pub stages: Vec<StageRun>,
    pub inputs: Values,
    pub pins: Pins,
    /// The versions that it carries on from work that it superseded or retries, or that its run named.
    pub inherited: Pins,
    pub waiting: Option<Wait>,
    /// The policies, inputs and outputs with which it last passed, and what they warned of.
    pub judged: Option<(ObjectId, Values, Outputs)>,
    pub warnings: Vec<String>,
    pub outputs: Outputs,
    /// Made when the first step that may change the target starts.
    pub release: Option<Arc<Release>>,
    /// Whether the target was as its good release left it when this job's release began.
    pub found_clean: bool,
    /// What a built-in step has asked a person, until they have agreed.
    pub question: Option<String>,
    pub is_confirmed: bool,
    pub undo: Option<Undo>,
    /// How it will end, once it has tidied up.
    pub verdict: Option<(Outcome, Option<Hold>)>,
    /// Why the running attempt has been told to stop.
    pub stopping: Option<Stop>,
    /// What went wrong, and what was done about it.
    pub note: Option<String>,
    pub started: Option<Time>,
    pub ended: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// It holds no lock, and can still be superseded.
    Pending,
    Active,
    Undoing,
    Ended(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Succeeded,
    /// No step had to run.
    Skipped,
    Failed,
    RolledBack,
    NeedsAttention,
    Cancelled,
    Superseded,
    /// Something before it did not succeed, or its target was paused.
    Blocked,
}

impl Outcome {
    pub fn passed(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }
}

/// A rollback under way. Its steps add their outputs to these copies of the two releases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undo {
    pub from: Arc<Release>,
    pub to: Arc<Release>,
    /// How the job ends if the rollback works.
    pub outcome: Outcome,
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Timeout,
    Cancel(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageRun {
    pub role: Role,
    /// Its place in the recipe that its role refers to.
    pub index: usize,
    pub status: StageStatus,
    pub started: Option<Time>,
    /// The steps that have been reached, in order.
    pub steps: Vec<StepRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A stage of the job's own recipe.
    Deploy,
    /// The `rollback` steps of a stage of the release that is being undone.
    Rollback,
    /// A stage of the release that is being restored.
    Replay,
    /// belay's own step that applies again what a release applied.
    Restore,
    /// belay's own step after the verdict, which prunes.
    Tidy,
    /// belay's own step that deletes all of a target's objects.
    Remove,
}

impl Role {
    /// Returns the stage of a role that no recipe describes.
    fn implied_stage(self) -> Option<&'static Arc<Stage>> {
        static STAGES: LazyLock<[Arc<Stage>; 3]> = LazyLock::new(|| {
            [("restore", Operation::Restore), ("prune", Operation::Tidy), ("remove", Operation::Remove)]
                .map(|(name, operation)| Stage::implied(name, operation).into())
        });
        [Self::Restore, Self::Tidy, Self::Remove].iter().position(|role| *role == self).map(|at| &STAGES[at])
    }

    /// Tells whether its stage's conditions and failure rules, and its pipeline's, apply.
    pub fn runs_a_pipelines_steps(self) -> bool {
        matches!(self, Self::Deploy | Self::Replay)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StageStatus {
    Pending,
    Running,
    Succeeded,
    Skipped,
    Failed,
    /// The job ended, or turned back, before it.
    NotRun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRun {
    pub status: StepStatus,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// `None` if no attempt at it can have changed anything.
    pub deadline: Option<Time>,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepStatus {
    Pending,
    /// For an approval.
    Waiting,
    Running,
    Succeeded,
    Skipped,
    Failed,
    /// It failed, and an `on-failure` rule said to go on.
    Ignored,
    Cancelled,
}

impl StageRun {
    pub fn passed(&self) -> bool {
        matches!(self.status, StageStatus::Succeeded | StageStatus::Skipped)
    }

    pub fn new(role: Role, index: usize) -> Self {
        Self { role, index, status: StageStatus::Pending, started: None, steps: Vec::new() }
    }
}

impl Job {
    pub fn new(work: Work) -> Self {
        Self {
            stages: (0..work.nodes.len()).map(|index| StageRun::new(Role::Deploy, index)).collect(),
            work,
            phase: Phase::Pending,
            inputs: Values::new(),
            pins: Pins::new(),
            inherited: Pins::new(),
            waiting: None,
            judged: None,
            warnings: Vec::new(),
            outputs: Outputs::new(),
            release: None,
            found_clean: false,
            question: None,
            is_confirmed: false,
            undo: None,
            verdict: None,
            stopping: None,
            note: None,
            started: None,
            ended: None,
        }
    }

    pub fn service(&self) -> Option<&str> {
        Some(&self.work.target.as_ref()?.service)
    }

    /// Returns what later jobs may rest on, once this one has passed.
    pub fn proof(&self) -> Proof {
        Proof {
            release: self.release.as_ref().map(|release| release.id),
            outputs: self.outputs.clone(),
            pins: self.pins.clone(),
            failed: Vec::new(),
        }
    }

    pub fn holds_lock(&self) -> bool {
        matches!(self.phase, Phase::Active | Phase::Undoing)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        if let Phase::Ended(outcome) = self.phase { Some(outcome) } else { None }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome().is_some_and(Outcome::passed)
    }

    pub fn awaits_approval(&self, key: &str) -> bool {
        matches!(&self.waiting, Some(Wait::Approval { key: awaited, .. }) if awaited == key)
    }

    /// Returns the position of the stage that is under way or next.
    pub fn current(&self) -> Option<usize> {
        self.stages.iter().position(|stage| matches!(stage.status, StageStatus::Pending | StageStatus::Running))
    }

    /// Returns the running step, with its stage's position and its own.
    pub fn attempt(&self) -> Option<((usize, usize), &StepRun)> {
        let stage = self.current()?;
        let (step, run) = self.stages[stage].steps.iter().enumerate().next_back()?;
        (run.status == StepStatus::Running).then_some(((stage, step), run))
    }

    /// Returns the release whose recipe, inputs and commit a stage runs with, if not the job's own.
    pub fn source(&self, role: Role) -> Option<&Arc<Release>> {
        match role {
            Role::Deploy | Role::Tidy => None,
            Role::Rollback => self.undo.as_ref().map(|undo| &undo.from),
            Role::Replay | Role::Restore | Role::Remove => self.undo.as_ref().map(|undo| &undo.to),
        }
    }

    pub fn recipe(&self, role: Role) -> &Arc<Recipe> {
        self.source(role).map_or(&self.work.recipe, |release| &release.recipe)
    }

    /// Returns what the stage at `position` is, and the steps that it runs in its role.
    pub fn definition(&self, position: usize) -> (&Arc<Stage>, &[Step]) {
        let StageRun { role, index, .. } = self.stages[position];
        let stage = role.implied_stage().unwrap_or_else(|| &self.recipe(role).stages[index]);
        (stage, if role == Role::Rollback { &stage.rollback } else { &stage.steps })
    }

    /// Names it for people: by its target, or for a gate by its stage.
    pub fn label(&self) -> String {
        self.work
            .target
            .as_ref()
            .map_or_else(|| format!("the stage `{}`", self.work.recipe.stages[0].name), TargetId::to_string)
    }
}
