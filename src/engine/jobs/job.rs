//! A job: a run's stages on one target, locked, judged and rolled back together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::Commit;
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::steps::step_run::Awaits;
use crate::engine::steps::step_run::{Shape, StepRun, step_at};
use crate::engine::{GateBetween, Hold, Proof, ReleaseId, Wait};
use crate::engine::{Pins, Release};
use crate::engine::{Role, StageRun, StageStatus};
use crate::model::catalog::TargetId;
use crate::model::entities::{Frame, Stage, Step};
use crate::model::plan::{DeploymentSpec, Fingerprint, Outputs, Values};
use crate::model::step_kind::{self, Upkeep};
use schemars::JsonSchema;

/// What a job is asked to do. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    /// `None` for a gate.
    pub target: Option<TargetId>,
    #[serde(rename = "recipe")]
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
    #[serde(default)]
    pub has_new_outputs: bool,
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
    /// The spec's stages, then any that undo them.
    pub stages: Vec<StageRun>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gates_between: Vec<GateBetween>,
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
    /// Otherwise the release that was on it, and whether that was waiting to be taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_stray: Option<(Arc<Release>, bool)>,
    /// What a declarative step has asked a person, until they have agreed.
    pub question: Option<String>,
    pub is_confirmed: bool,
    /// Whether no more of its stages may run, whatever their `if` says.
    pub is_aborted: bool,
    /// Whether it ended because a person said no, or did not say yes in time.
    pub was_refused: bool,
    pub undo: Option<Undo>,
    /// How it will end, once it has tidied up.
    pub verdict: Option<(Outcome, Option<Hold>)>,
    /// How it fails, once its attempts have stopped.
    pub stopping: Option<Failure>,
    /// The release that its own took the place of, while the run may yet go back to that.
    pub replaced: Option<Arc<Release>>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Whether the two releases differ in nothing but secrets, so that the old values are to come back.
    #[serde(default)]
    pub restores_secrets: bool,
    /// What it leaves as it is, as sentences.
    #[serde(default)]
    pub left: Vec<String>,
}

impl Job {
    pub fn new(work: Work) -> Self {
        Self {
            stages: (0..work.nodes.len()).map(|index| StageRun::new(Role::Deploy, index)).collect(),
            work,
            phase: Phase::Pending,
            gates_between: Vec::new(),
            inputs: Values::new(),
            pins: Pins::new(),
            inherited: Pins::new(),
            waiting: None,
            judged: None,
            warnings: Vec::new(),
            outputs: Outputs::new(),
            release: None,
            found_clean: false,
            found_stray: None,
            question: None,
            is_confirmed: false,
            is_aborted: false,
            was_refused: false,
            undo: None,
            verdict: None,
            stopping: None,
            replaced: None,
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

    /// Returns the release whose spec, inputs and commit a stage runs with, if not the job's own.
    pub fn source(&self, role: Role) -> Option<&Arc<Release>> {
        match role {
            Role::Deploy | Role::Finally | Role::Tidy => None,
            Role::Rollback => self.undo.as_ref().map(|undo| &undo.from),
            Role::Replay | Role::Restore | Role::Remove => self.undo.as_ref().map(|undo| &undo.to),
        }
    }

    pub fn spec(&self, role: Role) -> &Arc<DeploymentSpec> {
        self.source(role).map_or(&self.work.spec, |release| &release.spec)
    }

    /// Returns what the stage at `position` is, and the steps that it runs in its role.
    pub fn definition(&self, position: usize) -> (&Arc<Stage>, &[Step]) {
        let StageRun { role, index, .. } = self.stages[position];
        let stage = match role {
            Role::Deploy | Role::Finally | Role::Rollback | Role::Replay => &self.spec(role).stages[index],
            Role::Restore => &self.upkeep(role).restore,
            Role::Tidy => &self.upkeep(role).prune,
            Role::Remove => &self.upkeep(role).remove,
        };
        (stage, role.steps_of(stage))
    }

    /// Finds the kind that supplies the stage of a role which no spec describes.
    ///
    /// The release to go back to may have had only scripts. Then the kind of the one being undone takes its changes away.
    fn upkeep(&self, role: Role) -> &'static Upkeep {
        let of_undone = || self.undo.as_ref()?.from.spec.upkeep();
        self.spec(role).upkeep().or_else(of_undone).unwrap_or_else(step_kind::fallback_upkeep)
    }

    /// Lists the records of the stage under way, each with that stage's position and its own.
    pub fn records(&self) -> impl Iterator<Item = (usize, usize, &StepRun)> {
        let of = |stage: usize| {
            self.stages[stage].steps.iter().enumerate().map(move |(index, record)| (stage, index, record))
        };
        self.current().into_iter().flat_map(of)
    }

    pub fn attempts(&self) -> impl Iterator<Item = (usize, usize, &StepRun)> {
        self.records().filter(|(.., record)| record.is_attempt())
    }

    pub fn awaited_inputs(&self) -> impl Iterator<Item = &String> {
        let awaited = self.records().filter_map(|(.., record)| {
            if let Some(Awaits::Inputs(names)) = &record.awaits { Some(names) } else { None }
        });
        awaited.flatten()
    }

    pub fn is_running(&self) -> bool {
        self.attempts().next().is_some()
    }

    /// Returns the step that a record is of.
    pub fn step(&self, position: usize, index: usize) -> &Step {
        step_at(self.definition(position).1, &self.stages[position].steps[index].path)
    }

    /// Returns it as it runs, with what its groups and loops give it.
    pub fn framed(&self, position: usize, index: usize) -> Step {
        let (stage, mut frame) = (&self.stages[position], Frame::default());
        for at in Vec::from_iter(stage.around(index)).into_iter().rev() {
            let record = &stage.steps[at];
            frame.follows_failure |= record.follows_failure;
            let all = record.parent.and_then(|parent| stage.steps[parent].iterations.as_ref());
            all.zip(record.iteration).inspect(|(all, iteration)| all.enter(*iteration, &mut frame));
            if at != index && record.shape == Shape::Group {
                frame = self.step(position, at).framed(frame).inner_frame();
            }
        }
        self.step(position, index).framed(frame)
    }

    /// Names a record for people: by its step, and its iteration if it has one.
    pub fn step_name(&self, position: usize, index: usize) -> String {
        let (records, name) = (&self.stages[position].steps, &self.step(position, index).name);
        let all = records[index].parent.and_then(|parent| records[parent].iterations.as_ref());
        let label = records[index].label.clone().or_else(|| Some(all?.label(records[index].iteration?)));
        label.map_or_else(|| name.clone(), |label| format!("{name} ({})", label.chars().take(60).collect::<String>()))
    }

    /// Of several reasons to wait, it shows the first that needs a person.
    pub(in crate::engine) fn wait_for(&mut self, wait: Wait) {
        if self.waiting.as_ref().is_none_or(|first| !first.needs_person() && wait.needs_person()) {
            self.waiting = Some(wait);
        }
    }

    /// Lists the steps of its release that may have had an effect.
    pub fn steps_done(&self) -> impl Iterator<Item = (&StepRun, &Step)> {
        let positions = self.release.iter().flat_map(|release| &release.stages_run);
        let records = positions.flat_map(|at| {
            self.stages[*at].steps.iter().enumerate().map(|(index, record)| (record, self.step(*at, index)))
        });
        records.filter(|(record, _)| record.started.is_some() && !record.is_frame())
    }

    /// Tells whether its release has started a step that `is_wanted`.
    pub(in crate::engine) fn has_run(&self, is_wanted: impl Fn(&Step) -> bool) -> bool {
        self.steps_done().any(|(_, step)| is_wanted(step))
    }

    /// Names it for people: by its target, or for a gate by its stage.
    pub fn label(&self) -> String {
        self.work
            .target
            .as_ref()
            .map_or_else(|| format!("the stage `{}`", self.work.spec.stages[0].name), TargetId::to_string)
    }
}
