//! Finds a job's records, and the stages and steps of the spec that they stand for.

use std::sync::Arc;

use crate::engine::steps::{interventions, step_run};
use crate::engine::{Choice, Job, Release, Role, Shape, StageRun, StageStatus, StepRef, StepRun};
use crate::model::entities::{Frame, Stage, Step};
use crate::model::plan::DeploymentSpec;
use crate::model::step_kind;
use crate::model::step_kind::Upkeep;

/// Of an iteration's label, a step's name shows this many characters.
const LONGEST_LABEL: usize = 60;

impl Job {
    /// Returns the position of the stage that is under way or next.
    pub fn current(&self) -> Option<usize> {
        self.stages.iter().position(|stage| matches!(stage.status, StageStatus::Pending | StageStatus::Running))
    }

    /// Returns the stored release whose spec, inputs and commit a stage in this role runs with, or `None` if it runs
    /// with the job's own.
    ///
    /// `rollback` steps belong to the release that is being undone. A replay or a restore belongs to the one to go back
    /// to.
    pub fn source(&self, role: Role) -> Option<&Arc<Release>> {
        match role {
            Role::Deploy | Role::Finally | Role::Tidy => None,
            Role::Rollback => self.undo.as_ref().map(|undo| &undo.from),
            Role::Replay | Role::Restore | Role::Remove => self.undo.as_ref().map(|undo| &undo.to),
            Role::Observe => self.undo.as_ref()?.observed.as_ref(),
        }
    }

    /// Returns the spec that a stage in this role is from.
    pub fn spec(&self, role: Role) -> &Arc<DeploymentSpec> {
        self.source(role).map_or(&self.work.spec, |release| &release.spec)
    }

    /// Returns the definition of the stage at `position`. It comes from a spec, or for restoring, pruning and removing
    /// from a kind of step.
    pub fn stage_definition(&self, position: usize) -> &Arc<Stage> {
        let StageRun { role, index, .. } = self.stages[position];
        match role {
            Role::Deploy | Role::Finally | Role::Rollback | Role::Replay | Role::Observe => {
                &self.spec(role).stages[index]
            }
            Role::Restore => &self.upkeep(role).restore,
            Role::Tidy => &self.upkeep(role).prune,
            Role::Remove => &self.upkeep(role).remove,
        }
    }

    /// Returns the steps that the stage at `position` runs in its role.
    pub fn step_definitions(&self, position: usize) -> &[Step] {
        self.stages[position].role.steps_of(self.stage_definition(position))
    }

    /// Returns the stages that restore, prune and remove, for a stage in `role`.
    ///
    /// No pipeline describes those stages. The kind of the spec's first declarative step supplies them. The release to
    /// go back to may have had only scripts, and so no such step. Then the kind of the release that is being undone
    /// supplies them, so that it can take its own changes away.
    fn upkeep(&self, role: Role) -> &'static Upkeep {
        let of_undone = || self.undo.as_ref()?.from.spec.upkeep();
        self.spec(role).upkeep().or_else(of_undone).unwrap_or_else(step_kind::fallback_upkeep)
    }

    pub(crate) fn role(&self, at: StepRef) -> Role {
        self.stages[at.stage].role
    }

    pub fn record(&self, at: StepRef) -> &StepRun {
        &self.stages[at.stage].steps[at.index]
    }

    /// Returns the record at `at` if that is an attempt which has yet to report. Unlike [`Self::record`] it never
    /// panics, so it suits a place that a runner has named.
    pub(crate) fn find_attempt(&self, at: StepRef) -> Option<&StepRun> {
        self.stages.get(at.stage)?.steps.get(at.index).filter(|record| record.is_attempt())
    }

    pub(crate) fn records_of(&self, stage: usize) -> impl Iterator<Item = (StepRef, &StepRun)> {
        self.stages[stage].steps.iter().enumerate().map(move |(index, record)| (StepRef { stage, index }, record))
    }

    /// Lists the records of the stage under way.
    pub fn records(&self) -> impl Iterator<Item = (StepRef, &StepRun)> {
        self.current().into_iter().flat_map(|stage| self.records_of(stage))
    }

    /// Lists those of them that have yet to end.
    pub fn open_records(&self) -> impl Iterator<Item = (StepRef, &StepRun)> {
        self.current().into_iter().flat_map(|stage| {
            let open = self.stages[stage].steps.open_from(0);
            open.map(move |(index, record)| (StepRef { stage, index }, record))
        })
    }

    /// Lists the records of the steps that a runner has, and has yet to report on.
    pub fn attempts(&self) -> impl Iterator<Item = (StepRef, &StepRun)> {
        self.open_records().filter(|(_, record)| record.is_attempt())
    }

    /// Returns the step that a record is of, as it is written.
    pub fn step(&self, at: StepRef) -> &Step {
        step_run::step_at(self.step_definitions(at.stage), &self.record(at).path)
    }

    /// Returns a copy of the step as it runs, with what it takes from the groups and loops around it, such as the
    /// values of its iteration and whether it follows a failure.
    pub fn framed(&self, at: StepRef) -> Step {
        let stage = &self.stages[at.stage];
        let inside_out: Vec<usize> = stage.around(at.index).collect();
        let mut frame = Frame::default();
        for index in inside_out.into_iter().rev() {
            let record = &stage.steps[index];
            frame.follows_failure |= record.follows_failure;
            if let Some((all, iteration)) = stage.iteration_of(index) {
                all.enter(iteration, &mut frame);
            }
            if index != at.index && record.shape == Shape::Group {
                frame = self.step(at.with_index(index)).framed(frame).inner_frame();
            }
        }
        self.step(at).framed(frame)
    }

    /// Names a record for people: by its step, and its iteration if it has one.
    pub fn step_name(&self, at: StepRef) -> String {
        let name = &self.step(at).name;
        let label = match (&self.record(at).label, self.stages[at.stage].iteration_of(at.index)) {
            (Some(label), _) => label.clone(),
            (None, Some((all, iteration))) => all.label(iteration),
            (None, None) => return name.clone(),
        };
        format!("{name} ({})", label.chars().take(LONGEST_LABEL).collect::<String>())
    }

    /// Lists what a person may say of a step.
    pub fn choices(&self, at: StepRef) -> Vec<Choice> {
        interventions::choices(self, at)
    }
}
