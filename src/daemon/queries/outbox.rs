//! Lists the notifications that were sent, have failed or are waiting.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DEFAULT_LIMIT;
use crate::base::time::Time;
use crate::daemon::store::{OutboxMessage, OutboxState, Store};
use crate::engine::RunId;
use crate::model::entities::Occasion;
use crate::system::rejection::Rejection;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutboxQuery {
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutboxMessageView {
    pub id: u64,
    pub at: Time,
    pub notification: String,
    pub event: Occasion,
    pub title: String,
    pub run: Option<RunId>,
    pub state: OutboxState,
    pub tries: u32,
    pub next_try: Option<Time>,
    pub problem: Option<String>,
}

impl From<OutboxMessage> for OutboxMessageView {
    fn from(queued: OutboxMessage) -> Self {
        let summary = queued.message.summary;
        let is_waiting = queued.state == OutboxState::Waiting;
        Self {
            id: queued.id,
            at: summary.at,
            notification: queued.route,
            event: summary.event,
            title: summary.title,
            run: summary.run,
            state: queued.state,
            tries: queued.tries,
            next_try: is_waiting.then_some(queued.due),
            problem: queued.problem,
        }
    }
}

/// Lists the outbox, newest first.
pub fn outbox_messages(store: &Store, query: &OutboxQuery) -> Result<Vec<OutboxMessageView>, Rejection> {
    let messages = store.outbox().list(query.limit.unwrap_or(DEFAULT_LIMIT))?;
    Ok(messages.into_iter().map(OutboxMessageView::from).collect())
}
