//! Tokens and the outbox, without what is not for reading.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Rejection, World};
use crate::base::time::Time;
use crate::daemon::store::{OutboxMessage, OutboxState};
use crate::engine::RunId;
use crate::model::entities::Occasion;
use crate::system::access::{Principal, Role, Token};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    pub name: String,
    pub roles: Vec<Role>,
    pub groups: Vec<String>,
    pub environments: Vec<String>,
    pub tags: Vec<String>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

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

impl World {
    pub fn tokens(&self) -> Result<Vec<TokenView>, Rejection> {
        let view =
            |Token {
                 principal: Principal { name, roles, groups, environments, tags }, created_at, revoked_at, ..
             }| { TokenView { name, roles, groups, environments, tags, created_at, revoked_at } };
        Ok(self.store.tokens()?.into_iter().map(view).collect())
    }

    pub fn letters(&self, query: &OutboxQuery) -> Result<Vec<OutboxMessageView>, Rejection> {
        let view = |OutboxMessage { id, route, message, state, tries, due, problem, .. }| {
            let (notice, next_try) = (message.notice, (state == OutboxState::Waiting).then_some(due));
            OutboxMessageView {
                id,
                at: notice.at,
                notification: route,
                event: notice.event,
                title: notice.title,
                run: notice.run,
                state,
                tries,
                next_try,
                problem,
            }
        };
        Ok(self.store.letters(query.limit.unwrap_or(100))?.into_iter().map(view).collect())
    }
}
