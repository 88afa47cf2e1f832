//! The daemon's side: hands attempts out, and takes in their logs, files and reports.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

use super::attachments::{self, Attachments, roots};
use super::hub_storage::HubStorage;
use super::protocol::{Answer, Assignment, Call, Fetch, Progress, VERSION, Work};
use super::scheduler::{DelegateTimeouts, Presence, Scheduler, shares_workspace};
use super::secrets::secrets_for_delegate;
use super::task::{DelegateId, Lease, Task};
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::text::printable;
use crate::base::time::Time;
use crate::engine::{Command, Launch, WorkspaceId};
use crate::runner::bundle::{self, Digest};
use crate::runner::{AttemptUpdate, Deliver, is_stopped, mask_outputs_in_log};
use crate::system::access::{self, Principal};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// How long a delegate that has gone is still listed.
const FORGET_DELEGATE_AFTER: Duration = Duration::from_secs(24 * 3600);
/// A step may read its own release, the one before, and the live one.
const RELEASES_PER_ASSIGNMENT: usize = 3;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DelegateView {
    pub name: String,
    pub instance: String,
    pub tags: Vec<String>,
    pub version: String,
    pub connected: bool,
    pub last_heard_at: Time,
    pub attempts: Vec<String>,
}

/// Takes the engine's commands for delegates, and answers the delegates' requests.
pub struct Hub {
    storage: HubStorage,
    secret_store: SecretStore,
    pub timeouts: DelegateTimeouts,
    scheduler: Mutex<Scheduler>,
    /// Wakes the thread that reviews the tasks.
    has_tasks: Condvar,
    /// Signals whenever an answer may have changed, so that a call which is kept waiting can be answered.
    pub changes: watch::Sender<()>,
    deliver: Box<Deliver>,
}

impl Hub {
    pub fn new(
        folder: StateFolder,
        secret_store: SecretStore,
        timeouts: DelegateTimeouts,
        deliver: Box<Deliver>,
    ) -> io::Result<Arc<Self>> {
        let hub = Arc::new(Self {
            storage: HubStorage::new(folder),
            secret_store,
            timeouts,
            scheduler: Mutex::default(),
            has_tasks: Condvar::new(),
            changes: watch::Sender::default(),
            deliver,
        });
        let reviewer = hub.clone();
        std::thread::Builder::new().name("delegates".into()).spawn(move || reviewer.keep_reviewing())?;
        Ok(hub)
    }

    fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        lock(&self.scheduler)
    }

    fn announce_change(&self) {
        self.changes.send_replace(());
    }

    fn keep_reviewing(&self) {
        loop {
            let waited = self.has_tasks.wait_while(self.scheduler(), |scheduler| scheduler.tasks.is_empty());
            let mut scheduler = waited.unwrap_or_else(PoisonError::into_inner);
            let updates = scheduler.review(Instant::now(), self.timeouts);
            drop(scheduler);

            if !updates.is_empty() {
                self.announce_change();
            }
            for (id, update) in updates {
                (self.deliver)(id, update);
            }
            std::thread::sleep(REVIEW_INTERVAL);
        }
    }

    /// Starts answering. Call this once every attempt that was under way has been passed to [`Self::execute`] again.
    pub fn open(&self, workspaces: impl Iterator<Item = WorkspaceId>) {
        let mut scheduler = self.scheduler();
        for workspace in workspaces {
            if let Some(pins) = self.storage.load_pins(workspace) {
                scheduler.pins.insert(workspace, pins);
            }
        }
        scheduler.opened_at = Some(Instant::now());
    }

    /// Takes note of a command. Returns the command for the local runner, unless it is for a delegate alone.
    pub fn execute(&self, command: Command) -> Option<Command> {
        let mut scheduler = self.scheduler();
        match command {
            Command::Start(launch) if !launch.delegate.is_empty() => {
                scheduler.tasks.insert(launch.attempt, self.new_task(*launch));
                self.has_tasks.notify_one();
                self.announce_change();
                return None;
            }
            Command::Start(_) => {}
            Command::Stop(id) => {
                if let Some(task) = scheduler.tasks.get_mut(&id) {
                    task.is_stopped = true;
                    self.announce_change();
                }
            }
            Command::GiveWay(id, is_asked) => {
                if let Some(task) = scheduler.tasks.get_mut(&id) {
                    task.is_asked_to_give_way = is_asked;
                    self.announce_change();
                    return None;
                }
            }
            Command::Acknowledge(id) => {
                if scheduler.tasks.remove(&id).is_some() {
                    self.announce_change();
                }
            }
            Command::Release(workspace) => {
                if scheduler.pins.remove(&workspace).is_some() {
                    self.storage.remove_pins(workspace);
                    self.announce_change();
                }
            }
        }
        Some(command)
    }

    /// After a restart, the task gets back the lease that it had.
    fn new_task(&self, launch: Launch) -> Task {
        let folder = self.storage.folder();
        let lease = self.storage.load_lease(launch.attempt);
        let attachments = Attachments::of(&launch, folder);
        let lease_id = match &lease {
            Some(lease) => lease.id.clone(),
            None => access::new_secret().unwrap_or_default(),
        };
        Task {
            attachments: attachments.into(),
            lease_id,
            holder: lease.as_ref().map(|lease| lease.holder.clone()),
            lease,
            last_had_candidate: Instant::now(),
            created_at: Instant::now(),
            is_stopped: is_stopped(folder, launch.attempt),
            is_asked_to_give_way: false,
            is_reported: false,
            delegate_stall: None,
            reported_stall: launch.stall.clone(),
            launch: launch.into(),
        }
    }

    /// Takes in a delegate's progress, and tells the delegate which attempts it should have.
    ///
    /// A call that has been kept waiting is passed here again. It does not count as a sign of life then, as its
    /// connection may have been cut since.
    pub fn answer(&self, who: &Principal, call: &Call, has_just_arrived: bool) -> Result<Answer, Rejection> {
        check_tags(who, &call.tags)?;
        let delegate = DelegateId::new(who, &call.instance);
        let mut scheduler = self.scheduler();
        check_open(&scheduler)?;

        scheduler.delegates.retain(|_, presence| presence.last_heard.elapsed() < FORGET_DELEGATE_AFTER);
        if has_just_arrived {
            let previous = scheduler.delegates.insert(delegate.clone(), presence_of(who, call));
            if previous.is_none_or(|previous| !self.is_connected(&previous)) {
                tracing::info!("the delegate `{}` has connected", who.name);
            }
        }
        for progress in &call.held {
            let Some(task) = scheduler.tasks.get_mut(&progress.attempt) else { continue };
            if !task.is_reported && task.lease_id == progress.lease && task.is_held_by(&delegate) {
                self.receive(task, progress).map_err(storage_failed)?;
            }
        }
        scheduler.offer(&delegate, call.max_parallel);
        let work = scheduler.tasks_of(&delegate).map(|task| self.work_of(task)).collect();
        Ok(Answer { work, workspaces: scheduler.workspaces_of(&delegate) })
    }

    fn is_connected(&self, presence: &Presence) -> bool {
        presence.last_heard.elapsed() <= self.timeouts.lease
    }

    fn work_of(&self, task: &Task) -> Work {
        let id = task.launch.attempt;
        let log_length = match &task.lease {
            Some(lease) => self.storage.log_length(id).saturating_sub(lease.log_start),
            None => 0,
        };
        Work {
            attempt: id,
            lease: task.lease_id.clone(),
            snapshots: task.attachments.snapshots.clone(),
            log_length,
            is_stopped: task.is_stopped,
            is_asked_to_give_way: task.is_asked_to_give_way,
            is_reported: task.is_reported,
        }
    }

    /// The log and the files are on disk before the engine hears the report.
    fn receive(&self, task: &mut Task, progress: &Progress) -> io::Result<()> {
        let id = progress.attempt;
        if let Some(lease) = &mut task.lease {
            let Some(log) = self.storage.receive_log(id, lease, progress.offset, &progress.log.0)? else {
                // The answer says how much of the log is here, so the delegate will send the rest again.
                return Ok(());
            };
            if let Some(archive) = &progress.files {
                self.storage.receive_files(id, lease, &task.attachments.returned, &archive.0)?;
            }
            if let Some(report) = &progress.report {
                mask_outputs_in_log(&self.storage.folder().log(id), report, &self.secret_store)?;
                log.sync_all()?;
            }
        }
        task.delegate_stall.clone_from(&progress.stall);
        task.is_reported = progress.report.is_some();
        if let Some(report) = &progress.report {
            (self.deliver)(id, AttemptUpdate::Report(report.clone()));
        }
        Ok(())
    }

    /// A delegate may read only the snapshots that its own work needs.
    pub fn may_read(&self, who: &Principal, fetch: &Fetch, snapshot: ObjectId) -> Result<(), Rejection> {
        let mut scheduler = self.scheduler();
        if !own_task(&mut scheduler, who, fetch)?.attachments.snapshots.contains(&snapshot) {
            return Err(RejectionCode::Forbidden.because("its work needs no such snapshot", "ask what does"));
        }
        Ok(())
    }

    /// Gives a delegate the lease of a task that it has been offered, and all that it needs to run that task.
    pub fn assign(&self, who: &Principal, fetch: &Fetch) -> Result<Assignment, Rejection> {
        let mut scheduler = self.scheduler();
        let task = own_task(&mut scheduler, who, fetch)?;
        let launch = task.launch.clone();
        let attachments = task.attachments.clone();
        // Packing files takes a while, and other delegates must not wait for that.
        drop(scheduler);

        let folder = self.storage.folder();
        let (files, _) =
            attachments::pack(&roots(folder, &attachments.carried), RELEASES_PER_ASSIGNMENT).map_err(|error| {
                RejectionCode::TooLarge.because(format!("cannot send its release's files: {error}"), "")
            })?;
        let synced_files = bundle::digest(&roots(folder, &attachments.returned));
        let secrets = secrets_for_delegate(&launch, &attachments, folder, &self.secret_store);
        let synced_files = synced_files.map_err(storage_failed)?;
        let secrets = secrets.map_err(storage_failed)?;

        // The offer may have been taken back meanwhile.
        let mut scheduler = self.scheduler();
        let delegate = DelegateId::new(who, &fetch.instance);
        let task = own_task(&mut scheduler, who, fetch)?;
        if task.lease.is_none() {
            self.grant_lease(task, &delegate, synced_files).map_err(storage_failed)?;
        }
        self.pin_workspace(&mut scheduler, &launch, delegate).map_err(storage_failed)?;
        Ok(Assignment {
            version: VERSION.to_owned(),
            launch: json!(launch),
            frame: launch.step.frame.clone(),
            secrets,
            seconds_left: launch.deadline.since(Time::now()).as_secs(),
            carried: attachments.carried.clone(),
            returned: attachments.returned.clone(),
            files,
        })
    }

    fn grant_lease(&self, task: &mut Task, delegate: &DelegateId, synced_files: Digest) -> io::Result<()> {
        let id = task.launch.attempt;
        let line = format!("belay: running on the delegate `{}`\n", delegate.name);
        self.storage.append_to_log(id, line.as_bytes())?.sync_all()?;
        let log_start = self.storage.log_length(id);
        let lease = Lease { id: task.lease_id.clone(), holder: delegate.clone(), log_start, synced_files };
        self.storage.save_lease(id, &lease)?;
        task.lease = Some(lease);
        Ok(())
    }

    /// Sends the stage's later steps to this delegate too. A pin counts only once it is on disk.
    fn pin_workspace(&self, scheduler: &mut Scheduler, launch: &Launch, delegate: DelegateId) -> io::Result<()> {
        let workspace = launch.attempt.workspace;
        let pins = scheduler.pins.entry(workspace).or_default();
        let pin = (launch.delegate.clone(), delegate);
        if shares_workspace(launch) && !pins.contains(&pin) {
            let mut new_pins = pins.clone();
            new_pins.push(pin);
            self.storage.save_pins(workspace, &new_pins)?;
            *pins = new_pins;
        }
        Ok(())
    }

    pub fn list(&self) -> Vec<DelegateView> {
        let scheduler = self.scheduler();
        let mut views = Vec::new();
        for (delegate, presence) in &scheduler.delegates {
            views.push(DelegateView {
                name: delegate.name.clone(),
                instance: delegate.instance.clone(),
                tags: presence.tags.iter().filter(|tag| **tag != delegate.name).cloned().collect(),
                version: presence.version.clone(),
                connected: self.is_connected(presence),
                last_heard_at: Time(Time::now().0 - presence.last_heard.elapsed().as_millis() as i64),
                attempts: scheduler.tasks_of(delegate).map(|task| task.launch.attempt.to_string()).collect(),
            });
        }
        views
    }
}

fn storage_failed(error: io::Error) -> Rejection {
    RejectionCode::Unavailable.because(format!("the daemon cannot use its files: {error}"), "check its free space")
}

fn check_open(scheduler: &Scheduler) -> Result<(), Rejection> {
    if scheduler.opened_at.is_none() {
        return Err(RejectionCode::Unavailable.because("the daemon is starting", "try again"));
    }
    Ok(())
}

/// A token with tags allows only those, and its own name. A token without tags allows any.
fn check_tags(who: &Principal, tags: &[String]) -> Result<(), Rejection> {
    if who.tags.is_empty() {
        return Ok(());
    }
    let Some(tag) = tags.iter().find(|tag| !who.tags.contains(tag) && **tag != who.name) else { return Ok(()) };
    let message = format!("the token `{}` may not have the tag `{tag}`", who.name);
    let command = format!("belay token create NAME --role delegate --tag {tag}");
    let hint = format!("its tags are {}; an admin can make another with `{command}`", who.tags.join(", "));
    Err(RejectionCode::Forbidden.because(message, hint))
}

/// A delegate that names no tags has those of its token.
fn presence_of(who: &Principal, call: &Call) -> Presence {
    let tags = if call.tags.is_empty() { &who.tags } else { &call.tags };
    Presence {
        principal: who.clone(),
        tags: tags.iter().chain([&who.name]).map(|tag| printable(tag)).collect(),
        version: format!("{:.32}", printable(&call.version)),
        last_heard: Instant::now(),
    }
}

fn own_task<'a>(scheduler: &'a mut Scheduler, who: &Principal, fetch: &Fetch) -> Result<&'a mut Task, Rejection> {
    check_open(scheduler)?;
    match scheduler.tasks.get_mut(&fetch.attempt) {
        Some(task) if task.is_held_by(&DelegateId::new(who, &fetch.instance)) => Ok(task),
        _ => Err(RejectionCode::NotFound.because("that is not this delegate's work", "ask what is")),
    }
}
