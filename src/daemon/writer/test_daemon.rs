//! The writer without its threads, for tests that hand it one batch of messages at a time.
//!
//! Nothing here decides anything. The caller plays the source, the clock, the runner and the operators.

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::oneshot;

use super::adoption::Looked;
use super::executor::Executor;
use super::message::{ChoreContext, Message, Request};
use super::test_record::{MemoryBranch, TestKeeper};
use super::{Acted, Action, Handle, Writer};
use crate::base::time::Time;
use crate::daemon::clock::Clock;
use crate::daemon::config::Config;
use crate::daemon::drift::{Finding, Watched};
use crate::daemon::git::{Listing, SourceConfig, WatchedRefs};
use crate::daemon::keys::Keys;
use crate::daemon::queries::DaemonState;
use crate::daemon::registry::Watch;
use crate::daemon::retention::Retention;
use crate::daemon::store::{Store, StoreError};
use crate::engine::{AttemptId, Candidate, Command, Event, Report, WorkspaceId};
use crate::model::catalog::TargetId;
use crate::runner::delegate::{DelegateTimeouts, Hub};
use crate::runner::{DefaultRuntime, Settings, Sighting};
use crate::system::access::Principal;
use crate::system::rejection::Rejection;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const PATIENCE: DelegateTimeouts = DelegateTimeouts { lease: Duration::MAX, wait: Duration::MAX };

/// A hub's thread never ends, so all daemons share one. No step goes to a delegate, so it stays empty.
static HUB: LazyLock<Arc<Hub>> = LazyLock::new(|| {
    let folder = StateFolder::at("/nonexistent");
    let secret_store = SecretStore::new(None, folder.age_key());
    Hub::new(folder, secret_store, PATIENCE, Box::new(|_, _| {})).unwrap()
});

/// What reaches the writer from outside.
pub enum Input {
    Listed(Listing),
    /// A look at the repository of a git connector, which has this key.
    OtherListed(String, Listing),
    Finished(AttemptId, Report),
    Action(Action, Principal),
    Drift(u64, Finding),
    /// The tags that a registry has listed.
    Tags(Box<Watch>, Vec<String>),
    /// What a look has found on the target of this candidate.
    Seen(Box<Candidate>, Sighting),
    /// Goes straight to the engine, past the checks that an action has.
    Event(Event),
    /// Makes the batch's commit fail, as a full disk would.
    FailedCommit,
}

/// A writer with a store in memory, whose commands go to the test instead of a runner.
pub struct TestDaemon {
    /// `None` only during a restart.
    writer: Option<Writer>,
    config: Config,
    commands: mpsc::Receiver<Command>,
    watch_lists: mpsc::Receiver<Watched>,
    watched: Watched,
    folder: TempDir,
    record: Option<MemoryBranch>,
    keeper: Option<TestKeeper>,
}

impl TestDaemon {
    pub fn new(refs: WatchedRefs, max_parallel: usize, now: Time) -> Self {
        let folder = TempDir::new().unwrap();
        let config = Config {
            source: SourceConfig { location: "simulated".to_owned(), refs, ..SourceConfig::default() },
            record: None,
            trusted_record: None,
            state: folder.path().to_owned(),
            listen: Vec::new(),
            has_tls: false,
            public_url: None,
            poll: Duration::MAX,
            drift_interval: Duration::MAX,
            max_parallel,
            grace: Duration::ZERO,
            adopt: false,
            fresh: true,
            once: false,
            secrets_dir: None,
            age_key: None,
            admin_token_file: None,
            allowed_signers: None,
            clock: Clock(Some(folder.path().join("clock"))),
            runner: Settings {
                runtime: DefaultRuntime::Shell,
                engine: None,
                pod_namespace: None,
                pod_image: None,
                helper_image: String::new(),
                env: Vec::new(),
            },
            delegates: PATIENCE,
            retention: Retention { runs: None, logs: None, releases: usize::MAX },
        };
        let mut daemon = Self {
            writer: None,
            config,
            commands: mpsc::channel().1,
            watch_lists: mpsc::channel().1,
            watched: Watched::new(),
            folder,
            record: None,
            keeper: None,
        };
        daemon.set_time(now);
        daemon.start(Store::in_memory().unwrap());
        daemon
    }

    /// Forgets all but the store, and recovers from that. The source has yet to be listed.
    pub fn restart(&mut self) {
        let writer = self.writer.take().unwrap();
        self.start(writer.daemon.store);
    }

    /// Restarts with a record, which from then on has each change that is due by the end of its batch.
    pub fn keep_record(&mut self) {
        self.record = Some(MemoryBranch::default());
        self.restart();
    }

    /// Forgets all but the record, and rebuilds from that. The source has yet to be listed.
    pub fn lose_state(&mut self) {
        self.start(Store::in_memory().unwrap());
    }

    fn start(&mut self, store: Store) {
        let config = &self.config;
        let folder = StateFolder::at(&config.state);
        let secret_store = SecretStore::new(None, folder.age_key());
        let keys = Keys::new("", config.clock.clone());
        let (sender, _) = mpsc::channel();
        let handle = Handle::new(sender, folder, secret_store, keys, HUB.clone(), None);
        let (outlet, commands) = mpsc::channel();
        let mut writer = Writer::new(DaemonState::load(store).unwrap(), Box::new(Recorder(outlet)), config, handle);
        if let Some(branch) = &self.record {
            let (mut keeper, recorder) = TestKeeper::connect(branch, config, &writer.daemon);
            writer.connect_recorder(recorder);
            writer.handle_batch(Vec::new());
            carry_out_orders(&mut keeper, &mut writer);
            self.keeper = Some(keeper);
        }
        writer.recover().unwrap();
        let (watcher, watch_lists) = mpsc::channel();
        writer.connect_drift_watcher(watcher);
        self.writer = Some(writer);
        self.watch_lists = watch_lists;
        self.commands = commands;
    }

    pub fn set_time(&self, now: Time) {
        std::fs::write(self.folder.path().join("clock"), now.to_string()).unwrap();
    }

    pub fn daemon_state(&self) -> &DaemonState {
        &self.writer.as_ref().unwrap().daemon
    }

    /// Returns the number under which the writer wants a target compared with its cluster, if it does.
    pub fn drift_watch_number(&mut self, target: &TargetId) -> Option<u64> {
        if let Some(watched) = self.watch_lists.try_iter().last() {
            self.watched = watched;
        }
        self.watched.iter().find(|(_, watched)| watched.release.target == *target).map(|(number, _)| *number)
    }

    /// Says why the last batch could not be stored, if it could not.
    pub fn store_problem(&self) -> Option<&str> {
        self.writer.as_ref().unwrap().store_problem.as_ref().map(|problem| problem.message.as_str())
    }

    /// Has the writer take one batch, and returns its answers to the actions among them.
    pub fn step(&mut self, inputs: Vec<Input>) -> Vec<Result<Acted, Rejection>> {
        let mut messages = Vec::new();
        let mut answers = Vec::new();
        for input in inputs {
            messages.push(match input {
                Input::Listed(listing) => Message::Listed(Ok(listing)),
                Input::OtherListed(key, listing) => Message::OtherListed(key, Ok(listing)),
                Input::Finished(attempt, report) => Message::Finished(attempt, report),
                Input::Drift(number, finding) => Message::Drift(number, finding),
                Input::Tags(watch, tags) => Message::Tags(watch, Ok(tags)),
                Input::Seen(candidate, sighting) => {
                    Message::Looked(vec![Looked { candidate: *candidate, result: Ok(sighting) }])
                }
                Input::Action(action, who) => {
                    let (reply, answer) = oneshot::channel();
                    answers.push(answer);
                    Message::Request(Request::Action(action, who).into(), reply)
                }
                Input::Event(event) => without_reply(Request::Event(event)),
                Input::FailedCommit => without_reply(Request::Chore(Box::new(doom_transaction))),
            });
        }
        let writer = self.writer.as_mut().unwrap();
        writer.handle_batch(messages);
        // A report would start another transaction, and so hide that this one has failed.
        if writer.store_problem.is_none()
            && let Some(keeper) = &mut self.keeper
        {
            carry_out_orders(keeper, writer);
        }
        answers.into_iter().map(|mut answer| answer.try_recv().expect("every action is answered")).collect()
    }

    /// Returns what the runner has been told since the last call.
    pub fn take_commands(&self) -> Vec<Command> {
        self.commands.try_iter().collect()
    }
}

fn carry_out_orders(keeper: &mut TestKeeper, writer: &mut Writer) {
    while let Some(report) = keeper.next_report(&writer.daemon.store) {
        writer.handle_batch(vec![Message::Record(report)]);
    }
}

fn without_reply(request: Request) -> Message {
    Message::Request(Box::new(request), oneshot::channel().0)
}

fn doom_transaction(context: &ChoreContext) -> Result<(), StoreError> {
    context.daemon.store.doom_transaction();
    Ok(())
}

/// Passes commands on to the test, on a machine that never reboots.
struct Recorder(mpsc::Sender<Command>);

impl Executor for Recorder {
    fn execute(&self, command: Command) {
        self.0.send(command).unwrap();
    }

    fn sweep(&self, _: Vec<WorkspaceId>) {}

    fn has_survived(&self, _: AttemptId) -> bool {
        true
    }

    fn report_after_reboot(&self, id: AttemptId) -> Report {
        unreachable!("attempt {id} has survived")
    }
}
