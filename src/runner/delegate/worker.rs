//! The delegate itself: calls its daemon in a loop, and keeps its attempts in step with the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::link::{Link, LinkError, tls_hint};
use super::progress::{AttemptState, ProgressBatch};
use super::protocol::{Answer, Call, Progress, VERSION, Work};
use super::shutdown::Shutdown;
use super::snapshots::SnapshotCache;
use super::starter::Starter;
use crate::base::sync::lock;
use crate::engine::{AttemptId, Command, WorkspaceId};
use crate::runner::{AttemptUpdate, Runner, Settings};
use crate::system::access::new_secret;
use crate::system::files::{entries, write_durably};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

/// The pause between calls while an attempt is under way.
const CALL_INTERVAL: Duration = Duration::from_millis(250);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The daemon keeps an idle delegate's call waiting for up to 20 seconds.
const IDLE_CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What the operator has chosen for a delegate.
pub struct Config {
    pub link: Link,
    pub state: PathBuf,
    pub tags: Vec<String>,
    pub max_parallel: usize,
    /// How long attempts have to end, once the delegate is told to exit.
    pub grace: Duration,
    pub secrets_dir: Option<PathBuf>,
    pub age_key: Option<PathBuf>,
    pub settings: Settings,
}

pub struct Worker {
    starter: Starter,
    tags: Vec<String>,
    max_parallel: usize,
    grace: Duration,
    updates: Receiver<(AttemptId, AttemptUpdate)>,
    attempts: BTreeMap<AttemptId, OwnAttempt>,
    /// `None` until the daemon has first answered.
    last_answer: Option<Answer>,
    connection: Connection,
    shutdown: Arc<Shutdown>,
    _state_lock: File,
}

struct OwnAttempt {
    state: AttemptState,
    /// Closed to end `starter_thread`.
    keep_alive: Sender<()>,
    starter_thread: JoinHandle<()>,
}

/// How the last call went. It is kept so that only a change is logged.
enum Connection {
    Up,
    Down(String),
}

impl Worker {
    pub fn open(config: Config) -> io::Result<Self> {
        let folder = StateFolder::create(&config.state)?;
        let state_lock = match folder.try_lock()? {
            Some(state_lock) if !folder.database().exists() => state_lock,
            _ => return Err(io::Error::other("it is a daemon's, or another delegate is using it")),
        };
        let instance_file = folder.path().join("instance");
        if !instance_file.exists() {
            write_durably(&instance_file, &format!("{:.16}", new_secret()?))?;
        }
        let cache = SnapshotCache::new(folder.path().join("objects"))?;
        let secret_store = SecretStore::new(config.secrets_dir, config.age_key.unwrap_or_else(|| folder.age_key()));

        let (sender, updates) = mpsc::channel();
        let runner_sender = sender.clone();
        let deliver = move |id, update| {
            let _ = runner_sender.send((id, update));
        };
        let runner = Runner::new(folder.clone(), Box::new(cache.clone()), config.settings, secret_store, deliver)?;
        let instance = fs::read_to_string(instance_file)?;
        Ok(Self {
            starter: Starter {
                link: config.link,
                instance,
                folder,
                cache,
                runner,
                updates: sender,
                returned: Arc::default(),
            },
            tags: config.tags,
            max_parallel: config.max_parallel,
            grace: config.grace,
            updates,
            attempts: BTreeMap::new(),
            last_answer: None,
            connection: Connection::Down(String::new()),
            shutdown: Arc::default(),
            _state_lock: state_lock,
        })
    }

    /// Returns only if the daemon refuses the delegate.
    pub fn run(mut self) -> Rejection {
        if let Err(error) = self.shutdown.clone().listen(self.grace) {
            return RejectionCode::Unavailable.because(format!("cannot start: {error}"), "check the limits on threads");
        }
        loop {
            let pause = match self.sync() {
                Ok(pause) => pause,
                Err(LinkError::Refused(refusal)) => return refusal,
                Err(error) => {
                    self.note_outage(error.to_string());
                    RECONNECT_AFTER
                }
            };
            self.receive_updates(pause);
        }
    }

    /// Makes one call, and follows its answer. Returns how long to pause before the next call.
    fn sync(&mut self) -> Result<Duration, LinkError> {
        let ProgressBatch { progress, sent_files, has_more, .. } = self.gather_progress();
        let call = self.call_with(progress);
        let timeout = if call.known.is_some() { IDLE_CALL_TIMEOUT } else { CALL_TIMEOUT };
        let answer = self.starter.link.post("sync", &call, timeout)?;

        if let Connection::Down(_) = self.connection {
            tracing::info!("connected to {}", self.starter.link.url);
            self.connection = Connection::Up;
        }
        for (id, digest) in sent_files {
            if let Some(attempt) = self.attempts.get_mut(&id) {
                attempt.state.synced_files = Some(digest);
            }
        }
        self.follow(answer);
        // An idle delegate calls again at once, as the daemon keeps that call waiting.
        Ok(if has_more || !self.shutdown.is_busy() { Duration::ZERO } else { CALL_INTERVAL })
    }

    fn note_outage(&mut self, why: String) {
        if matches!(&self.connection, Connection::Down(known) if *known == why) {
            return;
        }
        let hint = tls_hint(&why).unwrap_or("steps go on, and belay keeps trying");
        tracing::warn!("cannot reach {}: {why}; {hint}", self.starter.link.url);
        self.connection = Connection::Down(why);
    }

    /// Waits up to `pause` for an update from the runner, and then takes in all that have come.
    fn receive_updates(&mut self, pause: Duration) {
        let first = self.updates.recv_timeout(pause).ok();
        for (id, update) in first.into_iter().chain(self.updates.try_iter()) {
            if let Some(attempt) = self.attempts.get_mut(&id) {
                attempt.state.apply(update);
            }
        }
    }

    fn gather_progress(&mut self) -> ProgressBatch {
        let returned = lock(&self.starter.returned).clone();
        let mut batch = ProgressBatch::default();
        for (id, attempt) in &mut self.attempts {
            if !attempt.state.work.is_reported {
                batch.add(&self.starter.folder, &mut attempt.state, returned.get(id));
            }
        }
        batch
    }

    fn call_with(&self, progress: Vec<Progress>) -> Call {
        Call {
            instance: self.starter.instance.clone(),
            version: VERSION.to_owned(),
            tags: self.tags.clone(),
            max_parallel: if self.shutdown.is_requested() { 0 } else { self.max_parallel },
            known: if progress.is_empty() { self.last_answer.clone() } else { None },
            held: progress,
        }
    }

    fn follow(&mut self, answer: Answer) {
        let listed: BTreeMap<AttemptId, &Work> = answer.work.iter().map(|work| (work.attempt, work)).collect();
        self.drop_unlisted(&listed);

        let open_workspaces = workspaces_in(&answer);
        match self.last_answer.replace(answer.clone()) {
            Some(last_answer) => {
                for workspace in workspaces_in(&last_answer).difference(&open_workspaces) {
                    self.starter.runner.execute(Command::Release(*workspace));
                }
            }
            None => self.clean_up_after_restart(&listed, open_workspaces),
        }

        for work in listed.into_values() {
            self.follow_work(work);
        }
        self.shutdown.set_busy(self.attempts.values().any(|attempt| !attempt.state.work.is_reported));
        if self.attempts.is_empty() {
            self.starter.cache.trim();
        }
    }

    /// Stops and forgets the attempts that the daemon no longer lists, or lists with another lease.
    fn drop_unlisted(&mut self, listed: &BTreeMap<AttemptId, &Work>) {
        let is_listed = |own: &Work| listed.get(&own.attempt).is_some_and(|work| work.lease == own.lease);
        let unlisted: Vec<_> = self.attempts.extract_if(.., |_, attempt| !is_listed(&attempt.state.work)).collect();
        for (id, attempt) in unlisted {
            drop(attempt.keep_alive);
            if !attempt.state.has_ended() {
                self.starter.runner.execute(Command::Stop(id));
            }
            let _ = attempt.starter_thread.join();
            self.forget(id);
        }
    }

    /// Deletes what an earlier delegate has left in the state folder, unless the daemon still wants it.
    fn clean_up_after_restart(&self, listed: &BTreeMap<AttemptId, &Work>, open_workspaces: BTreeSet<WorkspaceId>) {
        for entry in entries(self.starter.folder.attempts()) {
            if let Some(name) = entry.file_name().to_str()
                && let Ok(id) = name.parse()
                && !listed.contains_key(&id)
            {
                self.forget(id);
            }
        }
        self.starter.runner.sweep(open_workspaces.into_iter());
    }

    fn follow_work(&mut self, work: &Work) {
        let runner = &self.starter.runner;
        if work.is_stopped {
            runner.execute(Command::Stop(work.attempt));
        }
        if !work.is_reported {
            runner.execute(Command::GiveWay(work.attempt, work.is_asked_to_give_way));
        }
        if let Some(attempt) = self.attempts.get_mut(&work.attempt) {
            attempt.state.work = work.clone();
        } else if !work.is_reported {
            self.start(work);
        }
    }

    fn start(&mut self, work: &Work) {
        let (keep_alive, kept_alive) = mpsc::channel();
        let starter = self.starter.clone();
        let own_work = work.clone();
        let Ok(starter_thread) = std::thread::Builder::new().spawn(move || starter.run(&own_work, &kept_alive)) else {
            // The next answer offers the work again.
            return;
        };
        let state = AttemptState::new(work.clone());
        self.attempts.insert(work.attempt, OwnAttempt { state, keep_alive, starter_thread });
    }

    fn forget(&self, id: AttemptId) {
        let _ = self.starter.runner.discard(id);
        lock(&self.starter.returned).remove(&id);
        let folder = &self.starter.folder;
        let log = folder.log(id);
        let _ = fs::remove_file(&log);
        let _ = fs::remove_file(folder.verification(id));
        // This succeeds only after the run's last log has gone.
        if let Some(logs_of_run) = log.parent() {
            let _ = fs::remove_dir(logs_of_run);
        }
    }
}

fn workspaces_in(answer: &Answer) -> BTreeSet<WorkspaceId> {
    let of_work = answer.work.iter().map(|work| work.attempt.workspace);
    of_work.chain(answer.workspaces.iter().copied()).collect()
}
