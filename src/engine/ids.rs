//! What jobs, workspaces and attempts are known by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::engine::RunId;

/// A run, and an index in its jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub run: RunId,
    pub index: usize,
}

/// The steps of one entry in [`Job::stages`] share a workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspaceId {
    pub job: JobId,
    pub stage: usize,
}

/// One try at one step. A script is started at most once for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct AttemptId {
    pub workspace: WorkspaceId,
    /// A position in the stage's records, which hold one for each try. It is not the step's place in the YAML.
    pub step: usize,
}

/// The place of a step's record within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepRef {
    /// A position in [`Job::stages`].
    pub stage: usize,
    /// A position in that stage's [`StageRun::steps`](super::StageRun::steps).
    pub index: usize,
}

impl StepRef {
    /// Refers to another record of the same stage.
    pub fn with_index(self, index: usize) -> Self {
        Self { index, ..self }
    }
}

impl AttemptId {
    pub fn new(job: JobId, at: StepRef) -> Self {
        Self { workspace: WorkspaceId { job, stage: at.stage }, step: at.index }
    }

    pub fn step_ref(self) -> StepRef {
        StepRef { stage: self.workspace.stage, index: self.step }
    }
}

impl fmt::Display for WorkspaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.job.run, self.job.index, self.stage)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.workspace, self.step)
    }
}

impl FromStr for AttemptId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers: Vec<usize> = text.split('-').map(str::parse).collect::<Result<_, _>>().map_err(drop)?;
        let [run, index, stage, step] = numbers[..] else { return Err(()) };
        Ok(Self { workspace: WorkspaceId { job: JobId { run: run as RunId, index }, stage }, step })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not an attempt")]
pub struct ParseAttemptError {
    text: String,
}

impl TryFrom<String> for AttemptId {
    type Error = ParseAttemptError;

    fn try_from(text: String) -> Result<Self, ParseAttemptError> {
        text.parse().map_err(|()| ParseAttemptError { text })
    }
}

impl From<AttemptId> for String {
    fn from(id: AttemptId) -> Self {
        id.to_string()
    }
}
