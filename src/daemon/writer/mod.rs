//! Wires the source, the engine, the store, the runner and the API together.
//!
//! One thread owns the state and is the only writer. Everything else sends it messages.

mod actions;
mod authors;
mod batch;
mod clock;
mod core;
mod drift;
mod events;
mod executor;
mod freezes;
mod grafts;
mod handle;
mod identity;
mod init;
mod intervene;
mod keys;
mod masked_outputs;
mod meters;
mod news;
mod observe;
mod old_refs;
mod others;
mod outbox;
mod pauses;
mod recovery;
mod removal_review;
mod remove;
mod renames;
mod requests;
mod retention;
mod rollback;
#[cfg(test)]
pub mod stepped;
mod tokens;
mod votes;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub use clock::Clock;
pub use handle::Handle;
pub use init::{in_container, run_as_init};
pub use requests::{
    Acted, Action, CancelRequest, FreezeRequest, Hook, InputRequest, InterveneRequest, PauseRequest, PromoteRequest,
    RemoveRequest, RetryRequest, RollbackRequest, RunRequest, TestRequest, UnfreezeRequest, VoteRequest,
};
pub use retention::{Pruned, Retention, delete_orphaned_folders, prune};

use self::core::Core;
use self::handle::Message;
use crate::daemon::git::{self, Source, SourceConfig};
use crate::daemon::queries::{Rejection, RejectionCode, World};
use crate::daemon::registry;
use crate::daemon::store::{StateFolder, Store, write_durably};
use crate::runner::delegate::{Hub, Patience};
use crate::runner::{AttemptUpdate, Runner};
use crate::system::access;
use crate::system::secrets::SecretStore;

/// The setting that says whether the last daemon was meant to exit by itself.
pub const RAN_ONCE: &str = "ran-once";

/// The setting that says that no daemon has run since the state was restored.
pub const RESTORED: &str = "restored";

pub struct Config {
    pub source: SourceConfig,
    pub state: PathBuf,
    /// The first address that is free is used.
    pub listen: Vec<String>,
    /// Whether that address is for TLS. Commands on this machine then use another, on loopback.
    pub has_tls: bool,
    /// Where people reach the dashboard, without a slash at the end.
    pub public_url: Option<String>,
    pub poll: Duration,
    pub drift_interval: Duration,
    pub max_parallel: usize,
    pub grace: Duration,
    pub adopt: bool,
    pub once: bool,
    pub secrets_dir: Option<PathBuf>,
    pub age_key: Option<PathBuf>,
    pub allowed_signers: Option<PathBuf>,
    pub clock: Clock,
    pub runner: crate::runner::Settings,
    pub delegates: Patience,
    pub retention: Retention,
}

/// A daemon that has its state and its addresses, and has not run anything yet.
pub struct Daemon {
    core: Core,
    runner: Runner,
    pub handle: Handle,
    pub url: String,
    _lock: std::fs::File,
}

impl Daemon {
    pub fn open(mut config: Config) -> Result<(Self, TcpListener, Option<TcpListener>), Rejection> {
        let unusable = |error: std::io::Error| {
            let message = format!("cannot use the state folder {}: {error}", config.state.display());
            RejectionCode::Unavailable.because(message, "give `--state` a folder that belay's user may write to")
        };
        let folder = StateFolder::create(&config.state).map_err(unusable)?;
        let lock = take_lock(&folder).map_err(unusable)?.ok_or_else(|| {
            let message = format!("another belay is already using the state folder {}", folder.path().display());
            RejectionCode::Conflict.because(message, "stop that one, or give this one its own `--state`")
        })?;
        if folder.has_lost_database() {
            let message = format!(
                "{} is missing or empty, although the folder has releases or logs",
                folder.database().display()
            );
            let hint = "move the folder away, and use `belay restore FILE`, or else `belay serve --repo REPO --adopt`";
            return Err(RejectionCode::Unavailable.because(message, hint));
        }
        let _ = std::fs::remove_file(folder.url());
        let world = World::load(Store::open(&folder.database())?)?;
        let token = admin_token(&folder).map_err(unusable)?;
        let (listener, secure) = match listen(&config.listen)? {
            secure if config.has_tls => (listen(&["127.0.0.1:0".to_owned()])?, Some(secure)),
            plain => (plain, None),
        };
        let url = client_url(&listener).map_err(unusable)?;

        let (sender, messages) = mpsc::channel();
        let secret_store =
            SecretStore::new(config.secrets_dir.clone(), config.age_key.clone().unwrap_or_else(|| folder.age_key()));
        let keys = keys::Keys::new(&token, config.clock.clone());
        keys.set(world.store.keys()?);
        let words = sender.clone();
        let deliver = move |attempt, word| {
            let _ = words.send(match word {
                AttemptUpdate::Report(report) => Message::Finished(attempt, report),
                AttemptUpdate::Stall(stall) => Message::Stalled(attempt, stall),
            });
        };
        let hub = Hub::new(folder.clone(), secret_store.clone(), config.delegates, Box::new(deliver.clone()))
            .map_err(unusable)?;
        let handle = Handle::new(sender, folder.clone(), secret_store.clone(), keys, hub, config.public_url.clone());
        let objects = Box::new(Store::open_for_reading(&folder.database())?);
        let runner =
            Runner::new(folder.clone(), objects, config.runner.clone(), secret_store, deliver).map_err(unusable)?;
        handle.inspector.get_or_init(|| runner.inspector());
        write_durably(&folder.url(), &url).map_err(unusable)?;

        let last =
            world.source.as_ref().filter(|last| last.location == crate::base::text::redact(&config.source.location));
        config.source.settled = last.map(|last| last.settled.clone()).unwrap_or_default();
        let core = Core::new(world, Box::new(runner.clone()), config, messages, handle.clone());
        Ok((Self { core, runner, handle, url, _lock: lock }, listener, secure))
    }

    /// Runs until it is told to stop, or with `once` until nothing is left to do.
    /// Returns false if `once` met a failure.
    pub fn run(mut self) -> Result<bool, Rejection> {
        let cannot = |error: std::io::Error| {
            RejectionCode::Unavailable
                .because(format!("cannot start: {error}"), "check the limits on threads and files")
        };
        let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP]).map_err(cannot)?;
        self.core.recover()?;

        let config = &self.core.config;
        let (listings, once) = (self.handle.clone(), config.once);
        let source = Source::new(config.source.clone(), &self.handle.folder.mirrors());
        let waker = git::watch(source, config.poll, move |listing| listings.send(Message::Listed(listing)) && !once)
            .map_err(cannot)?;
        self.handle.set_waker(waker.clone());
        if !once {
            let answers = self.handle.clone();
            let deliver = move |watch, tags| {
                answers.send(Message::Tags(Box::new(watch), tags));
            };
            self.core.registries = Some(registry::poll(self.handle.secret_store.clone(), deliver).map_err(cannot)?);
            let findings = self.handle.clone();
            let deliver = move |number, finding| {
                findings.send(Message::Drift(number, finding));
            };
            let watcher =
                crate::daemon::drift::watch(self.runner.inspector(), self.core.config.drift_interval, deliver);
            self.core.drift.watcher = Some(watcher.map_err(cannot)?);
            self.core.update_drift_watch(true);
            let handle = self.handle.clone();
            std::thread::Builder::new()
                .name("retention".into())
                .spawn(move || retention::keep_pruning(&handle))
                .map_err(cannot)?;
        }
        let handle = self.handle.clone();
        let on_signal = move || {
            signals.forever().for_each(|signal| {
                if signal == SIGHUP {
                    waker.wake()
                } else {
                    handle.send(Message::Stop);
                }
            })
        };
        std::thread::Builder::new().name("signals".into()).spawn(on_signal).map_err(cannot)?;

        let clean = self.core.run();
        let _ = std::fs::remove_file(self.handle.folder.url());
        Ok(clean)
    }
}

/// A client that checks for a daemon holds the lock for an instant, so one refusal proves nothing.
fn take_lock(folder: &StateFolder) -> std::io::Result<Option<std::fs::File>> {
    let start = Instant::now();
    loop {
        let lock = folder.try_lock()?;
        if lock.is_some() || start.elapsed() > Duration::from_millis(500) {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn admin_token(folder: &StateFolder) -> std::io::Result<String> {
    match std::fs::read_to_string(folder.token()) {
        Ok(token) if !token.trim().is_empty() => return Ok(token.trim().to_owned()),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let token = access::new_token()?;
    write_durably(&folder.token(), &format!("{token}\n"))?;
    Ok(token)
}

fn listen(addresses: &[String]) -> Result<TcpListener, Rejection> {
    let mut problem = String::new();
    for address in addresses {
        match TcpListener::bind(address) {
            Ok(listener) => return Ok(listener),
            Err(error) => problem = format!("cannot listen on {address}: {error}"),
        }
    }
    Err(RejectionCode::Unavailable.because(problem, "give `--listen` a free address and port; 127.0.0.1:0 picks one"))
}

fn client_url(listener: &TcpListener) -> std::io::Result<String> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            std::net::Ipv4Addr::LOCALHOST.into()
        } else {
            std::net::Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok(format!("http://{address}"))
}
