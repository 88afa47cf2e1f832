//! The questions that the API and the command line ask, and their answers as JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::credentials::tokens;
use super::{
    DEFAULT_LIMIT, DaemonState, DoraQuery, HistoryQuery, OutboxQuery, RunsQuery, TargetSelector, outbox_messages,
};
use crate::daemon::store::AuditQuery;
use crate::engine::RunId;
use crate::system::access::Principal;
use crate::system::rejection::Rejection;

/// A question that changes nothing.
#[derive(Clone, Debug)]
pub enum Query {
    Status,
    Why(TargetSelector),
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

impl Query {
    /// Answers with as much as `who` may see. Records that belong to no one environment are refused to a limited token.
    pub fn answer(&self, daemon: &DaemonState, who: &Principal) -> Result<Value, Rejection> {
        let visible = daemon.seen_by(who);
        let store = &daemon.store;
        let answer = match self {
            Self::Status => json!(visible.status()?),
            Self::Why(targets) => json!(visible.why(targets)?),
            Self::Runs(query) => json!(visible.runs(query)?),
            Self::Run(id) => json!(visible.run(*id)?),
            Self::History(query) => json!(visible.history(query)?),
            Self::Metrics(query) => json!(visible.dora(query)?),
            Self::Deliveries(query) => {
                visible.require_unlimited()?;
                let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
                json!(store.deliveries().list(query.pipeline.as_deref(), limit)?)
            }
            Self::Audit(query) => {
                visible.require_unlimited()?;
                json!(store.audit().list(query)?)
            }
            Self::Notifications(query) => {
                visible.require_unlimited()?;
                json!(outbox_messages(store, query)?)
            }
            Self::Tokens => {
                visible.require_unlimited()?;
                json!(tokens(store)?)
            }
        };
        Ok(answer)
    }
}
