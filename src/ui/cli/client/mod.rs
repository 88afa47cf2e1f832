//! Sends queries and actions to the daemon. When no daemon is running, its stored state answers the queries.

mod http;

use std::io::{self, Write};

use reqwest::Method;
use serde::de::DeserializeOwned;

pub use self::http::{DaemonApi, http_client};
use super::error::{CommandError, CommandResult};
use crate::base::expr::Value;
use crate::daemon::queries::{DaemonState, Query, RunDetail};
use crate::daemon::store::Store;
use crate::daemon::writer::{Acted, Action, RAN_WITH_ONCE_FLAG};
use crate::engine::RunId;
use crate::system::access::{ADMIN, Principal, Role};
use crate::system::rejection::Rejection;
use crate::system::state_folder::StateFolder;
use crate::ui::api::files;

pub enum Client {
    /// A running daemon, on this machine or another.
    Daemon(DaemonApi),
    /// The state that a stopped daemon left. It can only be read.
    Stored { daemon: Box<DaemonState>, folder: StateFolder },
}

impl Client {
    /// Opens the state of a daemon that is not running.
    pub fn stored(folder: StateFolder) -> CommandResult<Self> {
        if folder.has_daemon() {
            return Err(CommandError::new("the daemon is still starting", "try again in a moment"));
        }
        if !folder.database().exists() {
            return Err(not_running(&folder));
        }
        let daemon = Box::new(load_daemon_state(&folder)?);
        Ok(Self::Stored { daemon, folder })
    }

    pub fn query(&self, query: &Query) -> CommandResult<Value> {
        match self {
            Self::Daemon(api) => api.query(query),
            Self::Stored { daemon, .. } => Ok(query.answer(daemon, &Principal::new(ADMIN, Role::Admin))?),
        }
    }

    pub fn run_detail(&self, run: RunId) -> CommandResult<RunDetail> {
        decode(self.query(&Query::Run(run))?)
    }

    pub fn act(&self, action: &Action) -> CommandResult<Acted> {
        decode(self.daemon()?.act(action)?)
    }

    /// Calls a route that only a running daemon can answer.
    pub fn call(&self, method: Method, route: &str) -> CommandResult<Value> {
        self.daemon()?.call(method, route)
    }

    /// Returns the public key that the daemon's secrets are encrypted for.
    pub fn recipient(&self) -> CommandResult<String> {
        let mut answer = self.call(Method::GET, "secrets/recipient")?;
        decode(answer["recipient"].take())
    }

    /// Returns a link that logs in to the dashboard once, as this client's token.
    pub fn login_link(&self) -> CommandResult<String> {
        let api = self.daemon()?;
        let mut answer = api.call(Method::POST, "logins")?;
        let link: String = decode(answer["url"].take())?;
        if link.starts_with('/') { Ok(format!("{}{link}", api.url())) } else { Ok(link) }
    }

    /// Returns the part of an attempt's log that starts at `offset`. It is empty at the end of the log.
    pub fn log_chunk(&self, run: RunId, attempt: &str, offset: u64) -> CommandResult<Vec<u8>> {
        match self {
            Self::Daemon(api) => api.log_chunk(run, attempt, offset),
            Self::Stored { folder, .. } => {
                let attempt = files::attempt_of(run, attempt)?;
                let chunk = files::read_log(folder, attempt, |_| offset..offset + files::LARGEST_LOG_CHUNK)?;
                Ok(chunk.bytes)
            }
        }
    }

    /// Fails if a daemon should be running and is not. A daemon that ran with `--once` is expected to have stopped.
    pub fn expect_daemon(&self) -> CommandResult {
        let Self::Stored { daemon, folder } = self else { return Ok(()) };
        let ran_once = daemon.store.settings().get(RAN_WITH_ONCE_FLAG).is_ok_and(|once| once == Some(true));
        if ran_once { Ok(()) } else { Err(not_running(folder)) }
    }

    /// Tells the user when answers come from stored state, which may be out of date.
    pub fn warn_if_stored(&self) {
        if let Self::Stored { .. } = self {
            let _ = writeln!(io::stderr(), "note: the daemon is not running; this is the state that it left");
        }
    }

    fn daemon(&self) -> CommandResult<&DaemonApi> {
        match self {
            Self::Daemon(api) => Ok(api),
            Self::Stored { folder, .. } => Err(not_running(folder)),
        }
    }
}

/// Reads a daemon's state without changing it.
pub fn load_daemon_state(folder: &StateFolder) -> Result<DaemonState, Rejection> {
    let store = Store::open_for_reading(&folder.database())?;
    Ok(DaemonState::load(store)?)
}

/// Reads one of the daemon's answers as the type that this version of belay expects.
pub fn decode<T: DeserializeOwned>(answer: Value) -> CommandResult<T> {
    serde_json::from_value(answer).map_err(|error| {
        CommandError::new(
            format!("cannot read the daemon's answer: {error}"),
            "use the same version of belay as the daemon, or `--json`",
        )
    })
}

fn not_running(folder: &StateFolder) -> CommandError {
    CommandError::new(
        format!("no daemon is running with the state folder {}", folder.path().display()),
        "start `belay serve --repo REPO`, or point at a daemon with `--state`, or with BELAY_URL and BELAY_TOKEN",
    )
}
