//! A stage as it runs, in one of its roles.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::Records;
use crate::model::entities::iterations::Iterations;
use crate::model::entities::{Stage, Step};

/// One stage of a job, with the records of its steps.
#[derive(Clone, Debug)]
pub struct StageRun {
    pub role: Role,
    /// Its place in the spec that its role refers to.
    pub index: usize,
    pub status: StageStatus,
    /// When it first ran a step or began a `wait`. Its timeout counts from then, so approvals before that do not use it
    /// up.
    pub started: Option<Time>,
    /// When the `timeout` of a group of stages around it runs out.
    pub limit: Option<Time>,
    /// Whether it runs although something before it has failed. Its `if` sees that as `failure()`.
    pub follows_failure: bool,
    /// A record's place here names its attempt.
    pub steps: Records,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "StageRole")]
pub enum Role {
    /// A stage of the job's own spec.
    Deploy,
    /// One that a failure passed over, and whose `if` has it run all the same. It is no part of the release.
    Finally,
    /// The `rollback` steps of a stage of the release that is being undone.
    Rollback,
    /// A stage of the release that is being restored.
    Replay,
    /// belay's own step that applies again what a release applied.
    Restore,
    // Its stage is `Upkeep::prune`. The variant is named after the word that the state and the API have for it.
    /// belay's own step after the verdict, which prunes.
    Tidy,
    /// belay's own step that deletes all of a target's objects.
    Remove,
    /// The service's `observe` script, which checks that a rollback or a heal has worked.
    Observe,
}

impl Role {
    /// Tells whether its stage's conditions and failure rules, and its pipeline's, apply.
    pub fn runs_a_pipelines_steps(self) -> bool {
        matches!(self, Self::Deploy | Self::Finally | Self::Replay)
    }

    /// Returns the steps that a stage runs in this role.
    pub fn steps_of(self, stage: &Stage) -> &[Step] {
        if self == Self::Rollback { &stage.rollback } else { &stage.steps }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StageStatus {
    Pending,
    Running,
    Succeeded,
    Skipped,
    Failed,
    /// The job ended, or turned back, before it.
    NotRun,
    /// Only in reports: the stage at which its job was cancelled.
    Cancelled,
    /// Only in reports: the stage at which its job was superseded.
    Superseded,
}

impl StageRun {
    pub fn new(role: Role, index: usize) -> Self {
        Self {
            role,
            index,
            status: StageStatus::Pending,
            started: None,
            limit: None,
            follows_failure: role == Role::Finally,
            steps: Records::default(),
        }
    }

    pub fn passed(&self) -> bool {
        matches!(self.status, StageStatus::Succeeded | StageStatus::Skipped)
    }

    /// Lists a record, and then the groups and loops around it, from the inside out.
    pub fn around(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |at| self.steps[*at].parent)
    }

    /// Lists a group or loop, and then all that is in it.
    pub fn within(&self, frame: usize) -> Vec<usize> {
        (frame..self.steps.len()).filter(|index| self.around(*index).any(|at| at == frame)).collect()
    }

    /// For a record that is an iteration, returns all of its loop's iterations, and which one it is.
    pub(crate) fn iteration_of(&self, index: usize) -> Option<(&Iterations, usize)> {
        let record = &self.steps[index];
        Some((self.steps[record.parent?].iterations.as_deref()?, record.iteration?))
    }

    /// Starts the time of a step, and of the groups around it that have not started yet.
    pub(crate) fn mark_started(&mut self, index: usize, now: Time) {
        let mut next = Some(index);
        while let Some(index) = next {
            if self.steps[index].started.is_none() {
                self.steps.edit(index).started = Some(now);
            }
            next = self.steps[index].parent;
        }
    }
}
