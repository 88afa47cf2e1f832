//! Starts a daemon: opens its state and its addresses, and starts the threads that send the writer messages.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::config::Config;
use super::git::{self, RemoteBranch, Source, Waker};
use super::keys::Keys;
use super::project_identity::ProjectCheck;
use super::queries::DaemonState;
use super::record::{self, Keeper, Link, Place};
use super::store::Store;
use super::writer::{Handle, Message, RecordSettings, Recorder, Timing, Writer};
use super::{drift, registry, retention};
use crate::base::text::redact;
use crate::engine::AttemptId;
use crate::runner::delegate::Hub;
use crate::runner::{AttemptUpdate, Runner};
use crate::system::access;
use crate::system::files::write_durably;
use crate::system::process::host_name;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::{LastingKey, SecretStore};
use crate::system::state_folder::StateFolder;

/// A daemon that has its state and its addresses, and has not run anything yet.
pub struct Daemon {
    writer: Writer,
    messages: Receiver<Message>,
    config: Config,
    runner: Runner,
    pub handle: Handle,
    pub url: String,
    _lock: File,
}

impl Daemon {
    /// Returns the daemon, its plain listener, and its listener for TLS if it has one.
    pub fn open(mut config: Config) -> Result<(Self, TcpListener, Option<TcpListener>), Rejection> {
        let unusable = |error: io::Error| {
            let message = format!("cannot use the state folder {}: {error}", config.state.display());
            RejectionCode::Unavailable.because(message, "give `--state` a folder that belay's user may write to")
        };
        let folder = StateFolder::create(&config.state).map_err(unusable)?;
        let Some(lock) = take_lock(&folder).map_err(unusable)? else {
            let message = format!("another belay is already using the state folder {}", folder.path().display());
            return Err(RejectionCode::Conflict.because(message, "stop that one, or give this one its own `--state`"));
        };
        refuse_lost_database(&folder)?;
        let _ = fs::remove_file(folder.url());
        let daemon = DaemonState::load(Store::open(&folder.database())?)?;
        if let Some(file) = &config.admin_token_file {
            // Commands on this machine look for it in the state folder.
            write_durably(&folder.token(), &format!("{}\n", read_given_admin_token(file)?)).map_err(unusable)?;
        }
        let token = read_or_create_admin_token(&folder).map_err(unusable)?;

        let configured = listen(&config.listen)?;
        let (listener, tls_listener) =
            if config.has_tls { (listen(&["127.0.0.1:0".to_owned()])?, Some(configured)) } else { (configured, None) };
        let url = client_url(&listener).map_err(unusable)?;

        let age_key = config.age_key.clone().unwrap_or_else(|| folder.age_key());
        let secret_store = SecretStore::new(config.secrets_dir.clone(), age_key);
        let keys = Keys::new(&token, config.clock.clone());
        let (tokens, logins) = daemon.store.credentials().tokens_and_logins()?;
        keys.set(tokens, logins);

        let (sender, messages) = mpsc::channel();
        let deliver = forward_attempt_updates(sender.clone());
        let hub = Hub::new(folder.clone(), secret_store.clone(), config.delegates, Box::new(deliver.clone()))
            .map_err(unusable)?;
        let handle = Handle::new(sender, folder.clone(), secret_store.clone(), keys, hub, config.public_url.clone());
        let objects = Box::new(Store::open_for_reading(&folder.database())?);
        let runner =
            Runner::new(folder.clone(), objects, config.runner.clone(), secret_store, deliver).map_err(unusable)?;
        handle.set_inspector(runner.inspector());
        write_durably(&folder.url(), &url).map_err(unusable)?;

        config.source.settled = settled_refs(&daemon, &config);
        let writer = Writer::new(daemon, Box::new(runner.clone()), &config, handle.clone());
        Ok((Self { writer, messages, config, runner, handle, url, _lock: lock }, listener, tls_listener))
    }

    /// Keeps a daemon from starting on another project's state. A source that cannot be read yet is checked later.
    pub fn refuse_another_project(&self) -> Result<(), Rejection> {
        let check = ProjectCheck::new(self.writer.daemon_state(), &self.config.source);
        let Some(refusal) = check.before_start(&self.handle.folder.mirrors())? else { return Ok(()) };
        let _ = fs::remove_file(self.handle.folder.url());
        Err(RejectionCode::Conflict.because(refusal.message, refusal.hint))
    }

    /// Runs until it is told to stop, or with `once` until nothing is left to do.
    /// Returns false if `once` met a failure.
    pub fn run(mut self) -> Result<bool, Rejection> {
        let signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).map_err(cannot_start)?;
        let handle = self.handle.clone();
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || handle_signals(signals, &handle))
            .map_err(cannot_start)?;
        self.keep_record()?;

        let is_clean = match self.writer.await_record(&self.messages) {
            ControlFlow::Break(is_clean) => is_clean,
            ControlFlow::Continue(()) => {
                self.config.source.settled = settled_refs(self.writer.daemon_state(), &self.config);
                let (tokens, logins) = self.writer.daemon_state().store.credentials().tokens_and_logins()?;
                self.handle.keys.set(tokens, logins);
                self.writer.recover()?;
                self.start_threads().map_err(cannot_start)?;
                self.writer.run(&self.messages)
            }
        };
        let _ = fs::remove_file(self.handle.folder.url());
        Ok(is_clean)
    }

    /// Starts the record's thread, if the daemon has a record.
    fn keep_record(&mut self) -> Result<(), Rejection> {
        let daemon = self.writer.daemon_state();
        let Some(branch) = &self.config.record else {
            if Link::find(&daemon.store)?.is_some_and(|link| link.place.is_some()) {
                Link::update(&daemon.store, |link| link.place = None)?;
            }
            return Ok(());
        };
        let folder = self.handle.folder.clone();
        if let Some(file) = self.config.age_key.as_ref().filter(|file| !file.exists()) {
            tracing::warn!("there is no age key at {}, so belay makes a new one; keep a copy of it", file.display());
        }
        let key = LastingKey::find(self.config.age_key.as_deref(), folder.path()).map_err(|error| {
            RejectionCode::Unavailable
                .because(format!("cannot use the age key: {error}"), "give `--age-key` a file from `age-keygen`")
        })?;
        let settings = RecordSettings {
            place: Place { location: redact(&branch.location), branch: branch.branch.clone() },
            keys: key.as_ref().map(LastingKey::names).unwrap_or_default(),
            trusted_commit: self.config.trusted_record.clone(),
            kept_releases: self.config.retention.releases,
            host: host_name(),
            timing: Timing::default(),
        };
        let remote = Box::new(RemoteBranch::new(branch.clone(), &folder.mirrors()));
        let keeper = Keeper::new(remote, folder.clone(), key, self.config.source.clone(), self.config.clock.clone());
        let handle = self.handle.clone();
        let deliver = move |report| {
            handle.send(Message::Record(report));
        };
        let store = Store::open_for_reading(&folder.database())?;
        let orders = record::spawn(keeper, store, self.config.poll, deliver).map_err(cannot_start)?;
        let recorder = Recorder::new(settings, orders, folder, daemon)?;
        self.writer.connect_recorder(recorder);
        Ok(())
    }

    fn start_threads(&mut self) -> io::Result<()> {
        let waker = self.watch_source()?;
        self.handle.set_waker(waker);
        if !self.config.once {
            self.watch_registries()?;
            self.watch_drift()?;
            let handle = self.handle.clone();
            thread::Builder::new().name("retention".into()).spawn(move || retention::keep_pruning(&handle))?;
        }
        Ok(())
    }

    fn watch_source(&self) -> io::Result<Waker> {
        let handle = self.handle.clone();
        let once = self.config.once;
        let source = Source::new(self.config.source.clone(), &self.handle.folder.mirrors());
        git::watch(source, self.config.poll, move |listing| handle.send(Message::Listed(listing)) && !once)
    }

    fn watch_registries(&mut self) -> io::Result<()> {
        let handle = self.handle.clone();
        let poller = registry::poll(self.handle.secret_store.clone(), move |watch, tags| {
            handle.send(Message::Tags(Box::new(watch), tags));
        })?;
        self.writer.connect_registry_poller(poller);
        Ok(())
    }

    fn watch_drift(&mut self) -> io::Result<()> {
        let handle = self.handle.clone();
        let watcher = drift::watch(self.runner.inspector(), self.config.drift_interval, move |number, finding| {
            handle.send(Message::Drift(number, finding));
        })?;
        self.writer.connect_drift_watcher(watcher);
        Ok(())
    }
}

/// Returns what was decided about the repository's refs when the state first saw them.
fn settled_refs(daemon: &DaemonState, config: &Config) -> git::PinnedRefs {
    match &daemon.source {
        Some(last) if last.location == redact(&config.source.location) => last.settled.clone(),
        _ => Default::default(),
    }
}

fn cannot_start(error: io::Error) -> Rejection {
    RejectionCode::Unavailable.because(format!("cannot start: {error}"), "check the limits on threads and files")
}

/// SIGHUP has the repository read now. The other signals stop the daemon.
fn handle_signals(mut signals: Signals, handle: &Handle) {
    for signal in signals.forever() {
        if signal == SIGHUP {
            handle.wake_source();
        } else {
            handle.send(Message::Stop);
        }
    }
}

/// Returns the callback through which the runner and the delegates reach the writer.
fn forward_attempt_updates(sender: Sender<Message>) -> impl Fn(AttemptId, AttemptUpdate) + Clone + Send + Sync {
    move |attempt, update| {
        let message = match update {
            AttemptUpdate::Report(report) => Message::Finished(attempt, report),
            AttemptUpdate::Stall(stall) => Message::Stalled(attempt, stall),
            AttemptUpdate::ChangedFiles => Message::ChangedFiles(attempt),
        };
        let _ = sender.send(message);
    }
}

/// Takes the state folder's lock, or returns `None` if another daemon has it. It tries for half a second, because a
/// client that checks for a daemon holds the lock for an instant.
fn take_lock(folder: &StateFolder) -> io::Result<Option<File>> {
    let start = Instant::now();
    loop {
        let lock = folder.try_lock()?;
        if lock.is_some() || start.elapsed() > Duration::from_millis(500) {
            return Ok(lock);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Refuses a folder whose database is gone while its releases or logs are still there. An empty state would take every
/// target for one that was never deployed.
fn refuse_lost_database(folder: &StateFolder) -> Result<(), Rejection> {
    if !folder.has_lost_database() {
        return Ok(());
    }
    let message =
        format!("{} is missing or empty, although the folder has releases or logs", folder.database().display());
    let hint = "move the folder away, and start belay on its record, use `belay restore FILE`, or else `belay serve --repo REPO --adopt`";
    Err(RejectionCode::Unavailable.because(message, hint))
}

fn read_given_admin_token(file: &std::path::Path) -> Result<String, Rejection> {
    const SHORTEST: usize = 32;
    let problem = match fs::read_to_string(file) {
        Ok(text) => {
            let token = text.trim();
            if token.len() >= SHORTEST && token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Ok(token.to_owned());
            }
            format!("it is not one word of {SHORTEST} characters or more")
        }
        Err(error) => error.to_string(),
    };
    let message = format!("cannot use the admin's token in {}: {problem}", file.display());
    Err(RejectionCode::Invalid.because(message, "give `--admin-token-file` a file made with `openssl rand -hex 32`"))
}

fn read_or_create_admin_token(folder: &StateFolder) -> io::Result<String> {
    match fs::read_to_string(folder.token()) {
        Ok(token) if !token.trim().is_empty() => return Ok(token.trim().to_owned()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let token = access::new_token()?;
    write_durably(&folder.token(), &format!("{token}\n"))?;
    Ok(token)
}

/// Binds the first address that is free.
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

/// Returns the address at which commands on this machine reach a listener.
fn client_url(listener: &TcpListener) -> io::Result<String> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        let loopback = if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address.set_ip(loopback);
    }
    Ok(format!("http://{address}"))
}
