//! Finds the daemon and talks to it. When none is running, questions are answered from its state.

use crate::daemon::queries::ErrorBody;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::blocking::RequestBuilder;
use serde::de::DeserializeOwned;

use super::Failure;
use crate::base::expr::Value;
use crate::daemon::queries::{Query, Rejection, World};
use crate::daemon::store::{StateFolder, Store};
use crate::daemon::writer::{Acted, Action, RAN_ONCE};
use crate::engine::RunId;
use crate::system::access::{ADMIN, Principal, Role};
use crate::ui::api::files;
use crate::ui::api::{self};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Finding the daemon")]
pub struct Connection {
    /// The daemon's state folder [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// The address of a daemon elsewhere; its token goes in BELAY_TOKEN
    #[arg(long, env = "BELAY_URL")]
    url: Option<String>,
    /// The authority of that daemon's certificate, in PEM, if the machine does not trust it
    #[arg(long, env = "BELAY_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

pub fn http_client(url: &str, authority: Option<&std::path::Path>) -> Result<reqwest::blocking::Client, Failure> {
    let mut builder = reqwest::blocking::Client::builder()
        .timeout(Duration::from_secs(120))
        .redirect(reqwest::redirect::Policy::none());
    if url.starts_with("http://") {
        // No certificates are needed, and a proxy would see the token.
        builder = builder.tls_certs_only([]).no_proxy();
    } else if let Some(path) = authority {
        let read = std::fs::read(path).ok().and_then(|pem| reqwest::Certificate::from_pem_bundle(&pem).ok());
        let unfit = || {
            Failure::new(format!("cannot read a certificate from {}", path.display()), "give `--ca-cert` a file in PEM")
        };
        builder = builder.tls_certs_only(read.filter(|all| !all.is_empty()).ok_or_else(unfit)?);
    }
    builder.build().map_err(|error| Failure::new(format!("cannot set up HTTP: {error}"), "check SSL_CERT_FILE"))
}

pub enum Client {
    Daemon { http: reqwest::blocking::Client, url: String, token: String },
    Stored { world: Box<World>, folder: StateFolder },
}

/// Returns a path in the user's XDG state folder.
pub fn in_state_home(name: &str) -> Result<PathBuf, Failure> {
    let home = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    home.map(|home| home.join(name))
        .ok_or_else(|| Failure::new("there is no home folder to keep state in", "set `--state` or BELAY_STATE"))
}

/// A link to the state of the latest demo, so that commands find it without being told.
pub const DEMO_LINK: &str = "belay-demo";

impl Connection {
    pub fn open(&self) -> Result<Client, Failure> {
        let given_token = std::env::var("BELAY_TOKEN").ok().filter(|token| !token.trim().is_empty());
        let folder = Self::local(self.state.clone());
        let read = |pick: fn(&StateFolder) -> PathBuf| {
            Some(std::fs::read_to_string(pick(folder.as_ref().ok()?)).ok()?.trim().to_owned())
        };
        let own_url = read(StateFolder::url).filter(|_| folder.as_ref().is_ok_and(StateFolder::has_daemon));
        let given_url =
            self.url.as_deref().filter(|url| !url.is_empty()).map(|url| {
                format!("{}{}", if url.contains("://") { "" } else { "http://" }, url.trim_end_matches('/'))
            });
        let Some(url) = given_url.or(own_url.clone()) else { return stored(folder?) };
        // The state's token goes only to the state's own daemon.
        let own_token = || {
            read(StateFolder::token)
                .filter(|_| own_url.as_deref() == Some(&url.replace("//localhost:", "//127.0.0.1:")))
        };
        let token = given_token.or_else(own_token).ok_or_else(|| {
            Failure::new(
                format!("there is no token for {url}"),
                "set BELAY_TOKEN; the admin token is the file `token` in the daemon's state folder",
            )
        })?;
        let http = http_client(&url, self.ca_cert.as_deref())?;
        Ok(Client::Daemon { http, url, token: token.trim().to_owned() })
    }

    /// Returns the state folder that commands mean on this machine.
    pub fn local(given: Option<PathBuf>) -> Result<StateFolder, Failure> {
        if let Some(path) = given {
            return Ok(StateFolder::at(path));
        }
        let [usual, demo] = ["belay", DEMO_LINK].map(|name| in_state_home(name).map(StateFolder::at));
        // Someone with a real daemon, even a stopped one, must not act on the demo by accident.
        let inside_demo = |demo: &StateFolder| {
            let repository = demo.path().canonicalize().ok().and_then(|state| Some(state.parent()?.to_owned()));
            repository.zip(std::env::current_dir().ok()).is_some_and(|(repository, here)| here.starts_with(repository))
        };
        let (usual, demo) = (usual?, demo?);
        Ok(if demo.database().exists() && (!usual.database().exists() || inside_demo(&demo)) { demo } else { usual })
    }
}

fn stored(folder: StateFolder) -> Result<Client, Failure> {
    if folder.has_daemon() {
        return Err(Failure::new("the daemon is still starting", "try again in a moment"));
    }
    if !folder.database().exists() {
        return Err(not_running(&folder));
    }
    let world = Store::open_for_reading(&folder.database()).and_then(World::load).map_err(Rejection::from)?;
    Ok(Client::Stored { world: world.into(), folder })
}

fn not_running(folder: &StateFolder) -> Failure {
    Failure::new(
        format!("no daemon is running with the state folder {}", folder.path().display()),
        "start `belay serve --repo REPO`, or point at a daemon with `--state`, or with BELAY_URL and BELAY_TOKEN",
    )
}

impl Client {
    pub fn ask(&self, query: &Query) -> Result<Value, Failure> {
        let (http, url, token) = match self {
            Self::Stored { world, .. } => return Ok(world.answer(query, &Principal::new(ADMIN, Role::Admin))?),
            Self::Daemon { http, url, token } => (http, url, token),
        };
        let get = |route: &str| http.get(format!("{url}{}/{route}", api::PREFIX));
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
        json(request, url, token)
    }

    /// Calls a route that only a running daemon can answer.
    pub fn call(&self, method: reqwest::Method, route: &str) -> Result<Value, Failure> {
        match self {
            Self::Stored { folder, .. } => Err(not_running(folder)),
            Self::Daemon { http, url, token } => {
                json(http.request(method, format!("{url}{}/{route}", api::PREFIX)), url, token)
            }
        }
    }

    /// Asks, and either prints the answer as JSON or hands it to `show`.
    pub fn show<T: DeserializeOwned>(
        &self,
        query: &Query,
        as_json: bool,
        show: impl FnOnce(T) -> std::io::Result<()>,
    ) -> super::Outcome {
        let answer = self.ask(query)?;
        if let Self::Stored { .. } = self {
            let _ = writeln!(std::io::stderr(), "note: the daemon is not running; this is the state that it left");
        }
        Ok(if as_json { super::output::json(&answer) } else { show(decode(answer)?) }?)
    }

    pub fn act(&self, action: &Action) -> Result<Acted, Failure> {
        let (http, url, token) = match self {
            Self::Stored { folder, .. } => return Err(not_running(folder)),
            Self::Daemon { http, url, token } => (http, url, token),
        };
        let post = |route: &str| http.post(format!("{url}{}/{route}", api::PREFIX));
        let request = match action {
            Action::Run(request) => post("runs").json(request),
            Action::Retry(id, request) => post(&format!("runs/{id}/retry")).json(request),
            Action::Approve(id, request) => post(&format!("runs/{id}/approve")).json(request),
            Action::Reject(id, request) => post(&format!("runs/{id}/reject")).json(request),
            Action::Intervene(id, request) => post(&format!("runs/{id}/intervene")).json(request),
            Action::Input(id, request) => post(&format!("runs/{id}/inputs")).json(request),
            Action::Promote(request) => post("targets/promote").json(request),
            Action::Freeze(request) => post("freeze").json(request),
            Action::Unfreeze(request) => post("unfreeze").json(request),
            Action::CreateToken(principal) => post("tokens").json(principal),
            Action::RevokeToken(name) => {
                post(&format!("tokens/{}/revoke", form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>()))
            }
            Action::TestNotification(request) => post("notifications/test").json(request),
            Action::Cancel(id, request) => post(&format!("runs/{id}/cancel")).json(request),
            Action::Rollback(request) => post("targets/rollback").json(request),
            Action::Pause(request) => post("targets/pause").json(request),
            Action::Resume(targets) => post("targets/resume").json(targets),
            Action::Remove(request) => post("targets/remove").json(request),
        };
        decode(json(request, url, token)?)
    }

    /// Returns the public key that the daemon's secrets are encrypted for.
    pub fn recipient(&self) -> Result<String, Failure> {
        match self {
            Self::Stored { folder, .. } => Err(not_running(folder)),
            Self::Daemon { http, url, token } => decode(
                json(http.get(format!("{url}{}/secrets/recipient", api::PREFIX)), url, token)?["recipient"].take(),
            ),
        }
    }

    /// Returns a link that logs in to the dashboard once, as this client's token.
    pub fn login_link(&self) -> Result<String, Failure> {
        match self {
            Self::Stored { folder, .. } => Err(not_running(folder)),
            Self::Daemon { http, url, token } => {
                let link: String =
                    decode(json(http.post(format!("{url}{}/logins", api::PREFIX)), url, token)?["url"].take())?;
                Ok(if link.starts_with('/') { format!("{url}{link}") } else { link })
            }
        }
    }

    /// Returns the next part of an attempt's log, which is empty at the end.
    pub fn log(&self, run: RunId, attempt: &str, offset: u64) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Stored { folder, .. } => Ok(files::read_log(folder, files::attempt_of(run, attempt)?, |_| {
                offset..offset + files::LARGEST_LOG_CHUNK
            })?
            .bytes),
            Self::Daemon { http, url, token } => {
                send(http.get(format!("{url}{}/runs/{run}/logs/{attempt}?offset={offset}", api::PREFIX)), url, token)
            }
        }
    }

    /// Fails if a daemon should be running and is not. One that ran with `--once` need not be.
    pub fn expect_daemon(&self) -> super::Outcome {
        match self {
            Self::Stored { world, folder } if !world.store.setting(RAN_ONCE).is_ok_and(|once| once == Some(true)) => {
                Err(not_running(folder))
            }
            _ => Ok(()),
        }
    }
}

fn json(request: RequestBuilder, url: &str, token: &str) -> Result<Value, Failure> {
    serde_json::from_slice(&send(request, url, token)?).map_err(|_| not_belay(url, "something that is not JSON"))
}

fn send(request: RequestBuilder, url: &str, token: &str) -> Result<Vec<u8>, Failure> {
    let unreachable = |error: reqwest::Error| {
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
            .last()
            .map(ToString::to_string);
        let cause = cause.unwrap_or_default();
        Failure::new(
            format!("cannot reach the daemon at {url}: {cause}"),
            crate::runner::delegate::tls_hint(&cause).unwrap_or("check that `belay serve` is running there"),
        )
    };
    let response = request.bearer_auth(token).send().map_err(unreachable)?;
    let (status, body) = (response.status(), response.bytes().map_err(unreachable)?);
    if status.is_success() {
        return Ok(body.into());
    }
    Err(serde_json::from_slice(&body)
        .map_or_else(|_| not_belay(url, status.as_str()), |body: ErrorBody| body.error.into()))
}

fn not_belay(url: &str, answer: &str) -> Failure {
    Failure::new(format!("{url} answered with {answer}"), "check that this is the address of a belay daemon")
}

pub fn decode<T: DeserializeOwned>(answer: Value) -> Result<T, Failure> {
    serde_json::from_value(answer).map_err(|error| {
        Failure::new(
            format!("cannot read the daemon's answer: {error}"),
            "use the same version of belay as the daemon, or `--json`",
        )
    })
}
