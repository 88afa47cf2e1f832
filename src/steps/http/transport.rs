//! Sends one request and reads its answer, unless the work is stopped first.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::base::text::causes;
use crate::engine::{FailureMessage, Report};
use crate::model::entities::FailureKind;
use crate::system::progress::{Fault, Observer};

const MAX_BODY_BYTES: usize = 4 << 20;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Exchange {
    /// The `code`, `headers` and `body`, as expressions read them.
    pub response: Value,
    pub took: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot start the HTTP client: {0}")]
    StartRuntime(io::Error),
    /// The cause has no URL, as that may hold a secret.
    #[error("{}", causes(.0))]
    NoAnswer(reqwest::Error),
    #[error("got more than 4 MiB; fetch large files in a script")]
    TooLarge,
    #[error("was stopped")]
    Stopped,
}

impl From<reqwest::Error> for SendError {
    fn from(error: reqwest::Error) -> Self {
        Self::NoAnswer(error.without_url())
    }
}

impl From<SendError> for Fault {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Stopped => Self::Stopped,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl SendError {
    /// Returns the report of an HTTP step. A request that could not even connect is known to have changed nothing.
    pub(super) fn into_report(self) -> Report {
        let why = self.to_string();
        match self {
            Self::StartRuntime(_) => Report::Unstarted(why),
            Self::TooLarge => Report::Failed(why.into(), BTreeMap::new()),
            Self::Stopped => Report::Stopped,
            Self::NoAnswer(error) => {
                let report = if error.is_connect() {
                    Report::Refused(why)
                } else {
                    Report::Failed(FailureMessage::Cause(why), BTreeMap::new())
                };
                let kind = if error.is_redirect() { None } else { Some(FailureKind::Connectivity) };
                report.because(kind)
            }
        }
    }
}

/// Blocks until the whole answer has come, or until `observer` is stopped.
pub fn send(request: RequestBuilder, observer: &dyn Observer) -> Result<Exchange, SendError> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(SendError::StartRuntime)?;
    let start = Instant::now();
    let exchange = runtime.block_on(async {
        tokio::select! {
            response = fetch(request) => response.map(|response| Exchange { response, took: start.elapsed() }),
            () = until_stopped(observer) => Err(SendError::Stopped),
        }
    });
    // A look-up of a name may still be under way, and is not waited for.
    runtime.shutdown_background();
    exchange
}

async fn until_stopped(observer: &dyn Observer) {
    while !observer.is_stopped() {
        tokio::time::sleep(STOP_CHECK_INTERVAL).await;
    }
}

async fn fetch(request: RequestBuilder) -> Result<Value, SendError> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(SendError::TooLarge);
        }
    }
    let mut headers = BTreeMap::new();
    for (name, value) in response.headers() {
        headers.insert(name.as_str(), text_without_nul(value.as_bytes()));
    }
    Ok(json!({ "code": response.status().as_u16(), "headers": headers, "body": text_without_nul(&body) }))
}

/// The text may end up in a script's variable, which cannot hold NUL.
fn text_without_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")
}
