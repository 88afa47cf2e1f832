//! A delegate's requests to its daemon.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::PREFIX;
use crate::base::text::causes;
use crate::system::rejection::{ErrorBody, Rejection, RejectionCode};

/// A slow link is given time for what it has to carry.
const SLOWEST_BYTES_A_SECOND: u64 = 50_000;

#[derive(Clone)]
pub struct Link {
    pub http: reqwest::blocking::Client,
    pub url: String,
    pub token: String,
}

pub(super) enum Cut {
    /// Worth another try.
    Passing(String),
    Refused(Rejection),
    /// A fault of this machine.
    Local(std::io::Error),
}

impl From<std::io::Error> for Cut {
    fn from(error: std::io::Error) -> Self {
        Self::Local(error)
    }
}

impl Link {
    pub(super) fn fetch<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, Cut> {
        self.post(route, body, Duration::from_secs(600))
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
        patience: Duration,
    ) -> Result<T, Cut> {
        let (body, passing) =
            (serde_json::json!(body).to_string(), |error: reqwest::Error| Cut::Passing(causes(&error.without_url())));
        let patience = patience + Duration::from_secs(body.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let request =
            self.http.post(format!("{}{PREFIX}/{route}", self.url)).bearer_auth(&self.token).timeout(patience);
        let response = request.body(body).send().map_err(passing)?;
        let status = response.status();
        if status.is_success() {
            return response.json().map_err(passing);
        }
        // Only the daemon's own refusals count, and not those of a proxy on the way.
        Err(match response.json::<ErrorBody>() {
            Ok(ErrorBody { error }) if error.code == RejectionCode::Unavailable => Cut::Passing(error.message),
            Ok(ErrorBody { error }) => Cut::Refused(error),
            Err(_) => Cut::Passing(format!("got status {}", status.as_u16())),
        })
    }
}

/// Returns the next move, if a failure to connect is a common slip with TLS.
pub fn tls_hint(failure: &str) -> Option<&'static str> {
    let slips = [
        (
            "CaUsedAsEndEntity",
            "the daemon's certificate is an authority's; make it with `-addext basicConstraints=CA:FALSE`",
        ),
        ("UnknownIssuer", "name the authority of the daemon's certificate with `--ca-cert`"),
        ("not valid for name", "give the daemon's certificate this name as a `subjectAltName`"),
        ("invalid HTTP version", "it serves TLS, so write https://"),
        ("InvalidContentType", "it does not serve TLS; give it `--tls-cert` and `--tls-key`"),
    ];
    slips.into_iter().find(|(sign, _)| failure.contains(sign)).map(|(_, hint)| hint)
}
