//! Turns queries and actions into requests to a daemon's HTTP API.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Certificate, Method};

use crate::base::expr::Value;
use crate::daemon::queries::Query;
use crate::daemon::writer::Action;
use crate::engine::RunId;
use crate::runner::delegate::tls_hint;
use crate::system::rejection::ErrorBody;
use crate::ui::api;
use crate::ui::cli::error::{CommandError, CommandResult};

const TIMEOUT: Duration = Duration::from_secs(120);

/// The HTTP API of a running daemon, with the token to call it.
pub struct DaemonApi {
    http: Client,
    url: String,
    token: String,
}

impl DaemonApi {
    pub fn new(url: String, token: String, ca_cert: Option<&Path>) -> CommandResult<Self> {
        let http = http_client(&url, ca_cert)?;
        Ok(Self { http, url, token })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn query(&self, query: &Query) -> CommandResult<Value> {
        let get = |route: &str| self.request(Method::GET, route);
        let request = match query {
            Query::Status => get("status"),
            Query::Why(targets) => get("why").query(targets),
            Query::Runs(query) => get("runs").query(query),
            Query::Deliveries(query) => get("deliveries").query(query),
            Query::Audit(query) => get("audit").query(query),
            Query::Tokens => get("tokens"),
            Query::Run(id) => get(&format!("runs/{id}")),
            Query::History(query) => get("releases").query(query),
            Query::Notifications(query) => get("notifications").query(query),
            Query::Metrics(query) => get("metrics").query(query),
        };
        self.send_for_json(request)
    }

    pub fn act(&self, action: &Action) -> CommandResult<Value> {
        let post = |route: &str| self.request(Method::POST, route);
        let request = match action {
            Action::Run(request) => post("runs").json(request),
            Action::Retry(id, request) => post(&format!("runs/{id}/retry")).json(request),
            Action::Cancel(id, request) => post(&format!("runs/{id}/cancel")).json(request),
            Action::Approve(id, request) => post(&format!("runs/{id}/approve")).json(request),
            Action::Reject(id, request) => post(&format!("runs/{id}/reject")).json(request),
            Action::Intervene(id, request) => post(&format!("runs/{id}/intervene")).json(request),
            Action::Input(id, request) => post(&format!("runs/{id}/inputs")).json(request),
            Action::Promote(request) => post("targets/promote").json(request),
            Action::Rollback(request) => post("targets/rollback").json(request),
            Action::Adopt(request) => post("targets/adopt").json(request),
            Action::Pause(request) => post("targets/pause").json(request),
            Action::Resume(targets) => post("targets/resume").json(targets),
            Action::Remove(request) => post("targets/remove").json(request),
            Action::Freeze(request) => post("freeze").json(request),
            Action::Unfreeze(request) => post("unfreeze").json(request),
            Action::CreateToken(principal) => post("tokens").json(principal),
            Action::RevokeToken(name) => {
                let escaped: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
                post(&format!("tokens/{escaped}/revoke"))
            }
            Action::TestNotification(request) => post("notifications/test").json(request),
        };
        self.send_for_json(request)
    }

    /// Calls a route that takes no body.
    pub fn call(&self, method: Method, route: &str) -> CommandResult<Value> {
        self.send_for_json(self.request(method, route))
    }

    pub fn log_chunk(&self, run: RunId, attempt: &str, offset: u64) -> CommandResult<Vec<u8>> {
        self.send(self.request(Method::GET, &format!("runs/{run}/logs/{attempt}?offset={offset}")))
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{}/{route}", self.url, api::PREFIX))
    }

    fn send_for_json(&self, request: RequestBuilder) -> CommandResult<Value> {
        let body = self.send(request)?;
        serde_json::from_slice(&body).map_err(|_| self.not_a_daemon("something that is not JSON"))
    }

    fn send(&self, request: RequestBuilder) -> CommandResult<Vec<u8>> {
        let response = request.bearer_auth(&self.token).send().map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        let body = response.bytes().map_err(|error| self.unreachable(&error))?;
        if status.is_success() {
            return Ok(body.into());
        }
        match serde_json::from_slice::<ErrorBody>(&body) {
            Ok(body) => Err(body.error.into()),
            Err(_) => Err(self.not_a_daemon(status.as_str())),
        }
    }

    fn unreachable(&self, error: &reqwest::Error) -> CommandError {
        let cause = root_cause(error).to_string();
        CommandError::new(
            format!("cannot reach the daemon at {}: {cause}", self.url),
            tls_hint(&cause).unwrap_or("check that `belay serve` is running there"),
        )
    }

    fn not_a_daemon(&self, answer: &str) -> CommandError {
        CommandError::new(
            format!("{} answered with {answer}", self.url),
            "check that this is the address of a belay daemon",
        )
    }
}

/// Builds a client for the daemon at `url`. If `ca_cert` is given, it is the only authority that is trusted.
pub fn http_client(url: &str, ca_cert: Option<&Path>) -> CommandResult<Client> {
    let mut builder = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if url.starts_with("http://") {
        // No certificates are needed, and a proxy would see the token.
        builder = builder.tls_certs_only([]).no_proxy();
    } else if let Some(path) = ca_cert {
        builder = builder.tls_certs_only(read_certificates(path)?);
    }
    builder.build().map_err(|error| CommandError::new(format!("cannot set up HTTP: {error}"), "check SSL_CERT_FILE"))
}

fn read_certificates(path: &Path) -> CommandResult<Vec<Certificate>> {
    if let Ok(pem) = std::fs::read(path)
        && let Ok(certificates) = Certificate::from_pem_bundle(&pem)
        && !certificates.is_empty()
    {
        return Ok(certificates);
    }
    Err(CommandError::new(
        format!("cannot read a certificate from {}", path.display()),
        "give `--ca-cert` a file in PEM",
    ))
}

fn root_cause(mut error: &dyn Error) -> &dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
