//! Answers questions about the state: what is live, what ran, and why.
//!
//! The answers' fields are the HTTP API's and `--json`'s, so they are added to and never changed.

mod broken;
mod changes;
mod dora;
mod drift;
mod forecast;
mod gates;
mod graph;
mod history;
mod logins;
mod manifests;
mod past;
mod records;
mod rollback;
mod runs;
mod status;
mod steps;
mod survey;
mod visible;
mod why;
mod world;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use broken::BrokenKind;
pub use dora::MOST_DAYS;
pub use dora::{Dora, DoraQuery, Figures};
pub use drift::{Agreement, Health, INCOMPARABLE, SyncView};
pub use forecast::{Forecast, PipelineForecast};
pub use gates::{
    ApprovalView, FreezeView, ScheduleView, approval_id, describe_halt, objection, pending_approvals, plan_digest,
    schedules,
};
pub use graph::GraphNode;
pub use history::{HistoryQuery, ReleaseView};
pub use logins::LoginView;
pub use manifests::ManifestChanges;
pub use records::{OutboxMessageView, OutboxQuery, TokenView};
pub use runs::{JobStatus, JobView, RunDetail, RunView, RunsQuery, StageView};
pub use status::{Status, TargetCondition, TargetView};
pub use steps::StepView;
pub use visible::{Redactor, Visible, or_everywhere, within_reach};
pub use why::Why;
pub use world::{SourceRecord, World};

use crate::daemon::store::AuditQuery;
use crate::daemon::store::StoreError;
use crate::engine::RunId;
use crate::model::catalog::TargetFilter;
use crate::system::access::Principal;
use schemars::JsonSchema;

#[derive(Clone, Debug)]
pub enum Query {
    Status,
    Why(Targets),
    Runs(RunsQuery),
    Run(RunId),
    History(HistoryQuery),
    Deliveries(DeliveriesQuery),
    Audit(AuditQuery),
    Tokens,
    Notifications(OutboxQuery),
    Metrics(DoraQuery),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveriesQuery {
    pub pipeline: Option<String>,
    pub limit: Option<usize>,
}

/// A service's targets, perhaps only in one environment or on one infrastructure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[error("{message}")]
pub struct Rejection {
    pub code: RejectionCode,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RejectionCode {
    Unauthorized,
    Forbidden,
    TooLarge,
    TooMany,
    NotFound,
    Invalid,
    Conflict,
    Unavailable,
    /// A fault in belay itself.
    Internal,
}

impl RejectionCode {
    pub fn because(self, message: impl Into<String>, hint: impl Into<String>) -> Rejection {
        Rejection { code: self, message: message.into(), hint: hint.into() }
    }
}

/// The body of every response that is not a success.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Rejection,
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        let hint = match error {
            _ if error.is_damage() => {
                "it is damaged; move the state folder away, and use `belay restore FILE`, \
                 or else `belay serve --repo REPO --adopt`"
            }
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
    pub fn answer(&self, query: &Query, who: &Principal) -> Result<Value, Rejection> {
        let visible = self.seen_by(who);
        Ok(match query {
            Query::Status => json!(visible.status()?),
            Query::Why(targets) => json!(visible.why(targets)?),
            Query::Runs(query) => json!(visible.runs(query)?),
            Query::Run(id) => json!(visible.run(*id)?),
            Query::History(query) => json!(visible.history(query)?),
            Query::Metrics(query) => json!(visible.dora(query)?),
            _ if let Err(beyond) = visible.all() => return Err(beyond),
            Query::Deliveries(query) => {
                json!(self.store.deliveries(query.pipeline.as_deref(), query.limit.unwrap_or(100))?)
            }
            Query::Audit(query) => json!(self.store.audit(query)?),
            Query::Notifications(query) => json!(self.letters(query)?),
            Query::Tokens => json!(self.tokens()?),
        })
    }
}
