//! A delegate's requests to its daemon.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::PREFIX;
use crate::base::text::causes;
use crate::system::rejection::{ErrorBody, Rejection, RejectionCode};

/// A slow link is given time for what it has to carry.
const SLOWEST_BYTES_A_SECOND: u64 = 50_000;
/// How long a snapshot's batch or an assignment may take.
const FETCH_TIMEOUT: Duration = Duration::from_secs(600);

/// How a delegate reaches its daemon.
#[derive(Clone)]
pub struct Link {
    pub http: reqwest::blocking::Client,
    pub url: String,
    pub token: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    /// Worth another try.
    #[error("{0}")]
    Transient(String),
    #[error(transparent)]
    Refused(Rejection),
    /// A fault of this machine.
    #[error(transparent)]
    Local(#[from] std::io::Error),
}

impl Link {
    pub(super) fn fetch<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, LinkError> {
        self.post(route, body, FETCH_TIMEOUT)
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
        timeout: Duration,
    ) -> Result<T, LinkError> {
        let body = serde_json::json!(body).to_string();
        let time_to_send = Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let url = format!("{}{PREFIX}/{route}", self.url);
        let request = self.http.post(url).bearer_auth(&self.token).timeout(timeout + time_to_send).body(body);
        let response = request.send().map_err(transient)?;
        let status = response.status();
        if status.is_success() {
            return response.json().map_err(transient);
        }
        // Only the daemon's own refusals count, and not those of a proxy on the way.
        match response.json::<ErrorBody>() {
            Ok(ErrorBody { error }) if error.code == RejectionCode::Unavailable => {
                Err(LinkError::Transient(error.message))
            }
            Ok(ErrorBody { error }) => Err(LinkError::Refused(error)),
            Err(_) => Err(LinkError::Transient(format!("got status {}", status.as_u16()))),
        }
    }
}

fn transient(error: reqwest::Error) -> LinkError {
    LinkError::Transient(causes(&error.without_url()))
}

/// Says what to do, if a failure to connect comes from a common mistake with TLS.
pub fn tls_hint(failure: &str) -> Option<&'static str> {
    let mistakes = [
        (
            "CaUsedAsEndEntity",
            "the daemon's certificate is an authority's; make it with `-addext basicConstraints=CA:FALSE`",
        ),
        ("UnknownIssuer", "name the authority of the daemon's certificate with `--ca-cert`"),
        ("not valid for name", "give the daemon's certificate this name as a `subjectAltName`"),
        ("invalid HTTP version", "it serves TLS, so write https://"),
        ("InvalidContentType", "it does not serve TLS; give it `--tls-cert` and `--tls-key`"),
    ];
    mistakes.into_iter().find(|(sign, _)| failure.contains(sign)).map(|(_, hint)| hint)
}
