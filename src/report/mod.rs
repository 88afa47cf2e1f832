//! Answers questions about the state: what is live, what ran, and why.
//!
//! The answers' fields are the HTTP API's and `--json`'s, so they are added to and never changed.

mod forecast;
mod history;
mod runs;
mod status;
mod why;
mod world;

use serde::{Deserialize, Serialize};

pub use forecast::{Forecast, PipelineForecast};
pub use history::{HistoryQuery, ReleaseView};
pub use runs::{JobView, RunDetail, RunView, RunsQuery, StepView};
pub use status::{Status, TargetCondition, TargetView};
pub use why::Why;
pub use world::{SourceRecord, World};

use crate::catalog::TargetFilter;
use crate::engine::RunId;
use crate::store::StoreError;

#[derive(Clone, Debug)]
pub enum Query {
    Status,
    Why(Targets),
    Runs(RunsQuery),
    Run(RunId),
    History(HistoryQuery),
}

/// A service's targets, perhaps only in one environment or on one infrastructure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Targets {
    pub service: String,
    pub environment: Option<String>,
    pub infrastructure: Option<String>,
}

impl Targets {
    pub fn filter(&self) -> TargetFilter {
        TargetFilter {
            services: vec![self.service.clone()],
            environments: self.environment.iter().cloned().collect(),
            infrastructures: self.infrastructure.iter().cloned().collect(),
        }
    }
}

/// Why a request was not carried out.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Rejection {
    pub code: RejectionCode,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RejectionCode {
    Unauthorized,
    NotFound,
    Invalid,
    Conflict,
    Unavailable,
}

impl RejectionCode {
    pub fn because(self, message: impl Into<String>, hint: impl Into<String>) -> Rejection {
        Rejection { code: self, message: message.into(), hint: hint.into() }
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        let hint = match error {
            StoreError::Newer { .. } => "run that version of belay, or a later one; the state has not been touched",
            StoreError::Foreign(_) => "give `--state` a folder of belay's own",
            StoreError::Older(_) => "start the daemon first",
            StoreError::Database(_) | StoreError::Files(_) => {
                "check the free space and permissions of the state folder"
            }
        };
        RejectionCode::Unavailable.because(error.to_string(), hint)
    }
}

impl World {
    pub fn answer(&self, query: &Query) -> Result<serde_json::Value, Rejection> {
        Ok(match query {
            Query::Status => serde_json::json!(self.status()?),
            Query::Why(targets) => serde_json::json!(self.why(targets)?),
            Query::Runs(query) => serde_json::json!(self.runs(query)?),
            Query::Run(id) => serde_json::json!(self.run_detail(*id)?),
            Query::History(query) => serde_json::json!(self.history(query)?),
        })
    }
}
