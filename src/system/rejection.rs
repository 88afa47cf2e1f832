//! The error that every request ends in if it is not carried out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Hint;
use crate::model::statement::Statement;

/// Why a request was not carried out.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[error("{message}")]
pub struct Rejection {
    pub code: RejectionCode,
    pub message: String,
    #[schemars(with = "String")]
    pub hint: Hint,
    /// What `message` was written from. A client has only the message.
    #[serde(skip)]
    pub statement: Option<Box<Statement>>,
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

impl Rejection {
    /// Returns the message, with all that is known of its parts.
    pub fn to_statement(&self) -> Statement {
        match &self.statement {
            Some(statement) => (**statement).clone(),
            None => (&self.message).into(),
        }
    }
}

impl RejectionCode {
    /// Makes a rejection. `message` says what is wrong, and `hint` what to do next.
    pub fn because(self, message: impl Into<Statement>, hint: impl Into<Hint>) -> Rejection {
        let statement: Statement = message.into();
        Rejection { code: self, message: statement.to_string(), hint: hint.into(), statement: Some(statement.into()) }
    }
}

/// The body of every response that is not a success.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Rejection,
}
