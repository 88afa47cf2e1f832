//! Answers questions about the state: what is live, what ran, and why.
//!
//! The answers' fields are the HTTP API's and `--json`'s, so they are added to and never changed.

mod drift;
mod forecast;
mod gates;
mod graph;
mod history;
mod manifests;
mod past;
mod runs;
mod status;
mod steps;
mod why;
mod world;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use drift::{Agreement, INCOMPARABLE, SyncView};
pub use forecast::{Forecast, PipelineForecast};
pub use gates::{ApprovalView, ScheduleView, describe_scope, pending_approvals, plan_digest, schedules};
pub use graph::GraphNode;
pub use history::{HistoryQuery, ReleaseView};
pub use manifests::ManifestChanges;
pub use runs::{JobView, RunDetail, RunView, RunsQuery};
pub use status::{Status, TargetCondition, TargetView};
pub use steps::StepView;
pub use why::Why;
pub use world::{SourceRecord, World};

use crate::access::{Principal, Token};
use crate::catalog::TargetFilter;
use crate::catalog::TargetId;
use crate::engine::RunId;
use crate::store::AuditQuery;
use crate::store::StoreError;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveriesQuery {
    pub pipeline: Option<String>,
    pub limit: Option<usize>,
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
    Forbidden,
    TooLarge,
    TooMany,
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
    /// Leaves out whatever is beyond the environments that the asker is limited to.
    pub fn answer(&self, query: &Query, who: &Principal) -> Result<Value, Rejection> {
        let sees = |target: &TargetId| who.reaches(Some(&target.environment));
        let sees_run = |targets: &[TargetId]| who.reaches(None) || targets.iter().any(sees);
        let beyond = || {
            RejectionCode::Forbidden.because(
                format!("the token `{}` is limited to {}", who.name, who.environments.join(", ")),
                "use another token",
            )
        };
        Ok(match query {
            Query::Status => {
                let mut status = self.status()?;
                status.targets.retain(|view| sees(&view.target));
                status.mixed_versions.retain(|mixed| who.reaches(Some(&mixed.environment)));
                json!(status)
            }
            Query::Why(targets) => {
                json!(Vec::from_iter(self.why(targets)?.into_iter().filter(|why| sees(&why.target.target))))
            }
            Query::Runs(query) => {
                let mut runs = self.runs(query)?;
                runs.retain(|run| sees_run(&run.targets));
                runs.iter_mut().for_each(|run| run.targets.retain(sees));
                json!(runs)
            }
            Query::Run(id) => {
                let mut detail =
                    Some(self.run_detail(*id)?).filter(|detail| sees_run(&detail.run.targets)).ok_or_else(beyond)?;
                if !detail.run.targets.iter().all(sees) {
                    detail.graph.clear();
                }
                detail.run.targets.retain(sees);
                detail.jobs.retain(|job| job.target.as_ref().is_none_or(sees));
                detail
                    .approvals
                    .iter_mut()
                    .for_each(|approval| approval.changes.retain(|changes| sees(&changes.target)));
                json!(detail)
            }
            Query::History(query) => {
                json!(Vec::from_iter(self.history(query)?.into_iter().filter(|release| sees(&release.target))))
            }
            _ if !who.reaches(None) => return Err(beyond()),
            Query::Deliveries(query) => {
                json!(self.store.deliveries(query.pipeline.as_deref(), query.limit.unwrap_or(100))?)
            }
            Query::Audit(query) => json!(self.store.audit(query)?),
            Query::Tokens => {
                let view = |Token {
                                principal: Principal { name, roles, groups, environments },
                                created_at,
                                revoked_at,
                                ..
                            }| {
                    json!({ "name": name, "roles": roles, "groups": groups, "environments": environments, "created_at": created_at, "revoked_at": revoked_at })
                };
                self.store.tokens()?.into_iter().map(view).collect()
            }
        })
    }
}
