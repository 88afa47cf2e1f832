//! Why a message was not sent, and whether another try may succeed.

use std::time::Duration;

use lettre::transport::smtp;

use crate::base::expr::ExprError;
use crate::base::text::causes;
use crate::daemon::notifications::content::StatusUrlError;
use crate::steps::http::{self, FillError, RequestError};

/// Why a message was not sent. The reason is text, because it is masked and then stored with the message.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    /// Another try may succeed. `retry_after` is how long the service has asked belay to wait.
    #[error("{reason}")]
    Temporary { reason: String, retry_after: Option<Duration> },
    #[error("{0}")]
    Permanent(String),
}

/// Why a message, or the way to its service, cannot be put together.
#[derive(Debug, thiserror::Error)]
pub(super) enum ComposeError {
    #[error(transparent)]
    RenderSetting(#[from] FillError),
    #[error("{}", .0.explain())]
    ParseSetting(ExprError),
    #[error("it has no address")]
    NoAddress,
    #[error("there is no commit yet")]
    NoCommit,
    #[error(transparent)]
    FindStatusUrl(#[from] StatusUrlError),
    #[error(transparent)]
    BuildRequest(RequestError),
    #[error("the first branch has no `smtp` connector")]
    NoMailServer,
    #[error(transparent)]
    ParseMailServer(<reqwest::Url as std::str::FromStr>::Err),
    #[error("cannot use `ca_cert`: {0}")]
    ReadCertificate(smtp::Error),
    #[error("{}", causes(.0))]
    SetUpTls(smtp::Error),
    #[error(transparent)]
    BuildEnvelope(lettre::error::Error),
}

/// A message that cannot be put together may be mended by a commit or a secret, so it is tried again.
impl From<ComposeError> for SendError {
    fn from(error: ComposeError) -> Self {
        Self::Temporary { reason: error.to_string(), retry_after: None }
    }
}

/// A request that got no usable answer is tried again.
impl From<http::SendError> for SendError {
    fn from(error: http::SendError) -> Self {
        Self::Temporary { reason: error.to_string(), retry_after: None }
    }
}
