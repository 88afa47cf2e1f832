//! The daemon's side: hands attempts out, and takes in their logs, files and reports.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;

use super::attachments::{self, Attachments};
use super::protocol::{Answer, Assignment, Call, Fetch, Progress, VERSION, Work};
use super::scheduler::{Board, Holder, Lease, Presence, Task};
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::time::Time;
use crate::engine::{AttemptId, Command, Launch, WorkspaceId};
use crate::runner::{AttemptUpdate, Deliver, bundle, mask_outputs_in_log};
use crate::system::access::{self, Principal};
use crate::system::files::{read_json, write_durably};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const REVIEW_EVERY: Duration = Duration::from_millis(250);
const LONGEST_LOG: u64 = 65 << 20;
/// How long a delegate that has gone is still listed.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Patience {
    /// How long a delegate may say nothing before it counts as silent.
    pub lease: Duration,
    /// How long a step waits for a delegate that could take it.
    pub wait: Duration,
}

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

pub struct Hub {
    folder: StateFolder,
    secret_store: SecretStore,
    pub patience: Patience,
    board: Mutex<Board>,
    has_work: Condvar,
    /// Rings whenever an answer may have changed.
    pub bell: watch::Sender<()>,
    deliver: Box<Deliver>,
}

fn unusable(error: io::Error) -> Rejection {
    RejectionCode::Unavailable.because(format!("the daemon cannot use its files: {error}"), "check its free space")
}

fn holder(who: &Principal, instance: &str) -> Holder {
    Holder { name: who.name.clone(), instance: format!("{:.64}", crate::base::text::printable(instance)) }
}

impl Hub {
    pub fn new(
        folder: StateFolder,
        secret_store: SecretStore,
        patience: Patience,
        deliver: Box<Deliver>,
    ) -> io::Result<Arc<Self>> {
        let (board, has_work, bell) = Default::default();
        let hub = Arc::new(Self { folder, secret_store, patience, board, has_work, bell, deliver });
        let own = hub.clone();
        std::thread::Builder::new().name("delegates".into()).spawn(move || own.keep_reviewing()).map(|_| hub)
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    fn keep_reviewing(&self) {
        loop {
            let waited = self.has_work.wait_while(self.board(), |board| board.tasks.is_empty());
            let words = waited.unwrap_or_else(PoisonError::into_inner).review(Instant::now(), self.patience);
            if !words.is_empty() {
                self.bell.send_replace(());
            }
            words.into_iter().for_each(|(id, word)| (self.deliver)(id, word));
            std::thread::sleep(REVIEW_EVERY);
        }
    }

    /// Starts answering, once every attempt that was under way has been given again.
    pub fn open(&self, workspaces: impl Iterator<Item = WorkspaceId>) {
        let mut board = self.board();
        board.pins.extend(workspaces.filter_map(|id| Some((id, read_json(&self.pins(id))?))));
        board.opened = Some(Instant::now());
    }

    fn pins(&self, workspace: WorkspaceId) -> PathBuf {
        self.folder.attempts().join(workspace.to_string())
    }

    fn lease(&self, id: AttemptId) -> PathBuf {
        self.folder.attempt(id).join("lease")
    }

    /// Takes note of a command. Returns it unless it is for a delegate alone.
    pub fn execute(&self, command: Command) -> Option<Command> {
        let mut board = self.board();
        let (rest, has_changed) = match command {
            Command::Start(launch) if !launch.delegate.is_empty() => {
                board.tasks.insert(launch.attempt, self.task(*launch));
                self.has_work.notify_one();
                (None, true)
            }
            Command::Start(_) => (Some(command), false),
            Command::Stop(id) => (Some(command), board.tasks.get_mut(&id).map(|task| task.is_stopped = true).is_some()),
            Command::GiveWay(id, is_asked) => match board.tasks.get_mut(&id) {
                Some(task) => {
                    task.is_asked_to_give_way = is_asked;
                    (None, true)
                }
                None => (Some(command), false),
            },
            Command::Acknowledge(id) => (Some(command), board.tasks.remove(&id).is_some()),
            Command::Release(id) => {
                (Some(command), board.pins.remove(&id).map(|_| fs::remove_file(self.pins(id))).is_some())
            }
        };
        has_changed.then(|| self.bell.send_replace(()));
        rest
    }

    fn task(&self, launch: Launch) -> Task {
        let lease: Option<Lease> = read_json(&self.lease(launch.attempt));
        Task {
            attachments: Attachments::of(&launch, &self.folder).into(),
            lease_id: lease.as_ref().map_or_else(|| access::new_secret().unwrap_or_default(), |lease| lease.id.clone()),
            holder: lease.as_ref().map(|lease| lease.holder.clone()),
            lease,
            stranded_since: Instant::now(),
            given_at: Instant::now(),
            is_stopped: crate::runner::is_stopped(&self.folder, launch.attempt),
            is_asked_to_give_way: false,
            is_reported: false,
            own_stall: None,
            told: launch.stall.clone(),
            launch: launch.into(),
        }
    }

    /// Tells a delegate what it should hold. A call that has been held is not `is_heard` again: its link may be cut by now.
    pub fn answer(&self, who: &Principal, call: &Call, is_heard: bool) -> Result<Answer, Rejection> {
        if let Some(tag) =
            call.tags.iter().find(|tag| !who.tags.is_empty() && !who.tags.contains(tag) && **tag != who.name)
        {
            let command = format!("belay token create NAME --role delegate --tag {tag}");
            let hint = format!("its tags are {}; an admin can make another with `{command}`", who.tags.join(", "));
            return Err(RejectionCode::Forbidden
                .because(format!("the token `{}` may not have the tag `{tag}`", who.name), hint));
        }
        let (holder, mut board) = (holder(who, &call.instance), self.board());
        board.opened.ok_or_else(|| RejectionCode::Unavailable.because("the daemon is starting", "try again"))?;
        let own = if call.tags.is_empty() { &who.tags } else { &call.tags };
        let tags = own.iter().chain([&who.name]).map(|tag| crate::base::text::printable(tag)).collect();
        let version = format!("{:.32}", crate::base::text::printable(&call.version));
        let presence = Presence { principal: who.clone(), tags, version, last_heard: Instant::now() };
        board.present.retain(|_, presence| presence.last_heard.elapsed() < MEMORY);
        if is_heard
            && board
                .present
                .insert(holder.clone(), presence)
                .is_none_or(|old| old.last_heard.elapsed() > self.patience.lease)
        {
            tracing::info!("the delegate `{}` has connected", who.name);
        }
        for progress in &call.held {
            let task = board
                .tasks
                .get_mut(&progress.attempt)
                .filter(|task| !task.is_reported && task.lease_id == progress.lease);
            task.filter(|task| task.holder.as_ref() == Some(&holder))
                .map(|task| self.take(task, progress))
                .transpose()
                .map_err(unusable)?;
        }
        board.offer(&holder, call.max_parallel);
        let work =
            board.tasks.iter().filter(|(_, task)| task.holder.as_ref() == Some(&holder)).map(|(id, task)| Work {
                attempt: *id,
                lease: task.lease_id.clone(),
                snapshots: task.attachments.snapshots.clone(),
                log_length: task.lease.as_ref().map_or(0, |lease| self.log_length(*id).saturating_sub(lease.log_start)),
                is_stopped: task.is_stopped,
                is_asked_to_give_way: task.is_asked_to_give_way,
                is_reported: task.is_reported,
            });
        let pinned = board.pins.iter().filter(|(_, pins)| pins.iter().any(|(_, pinned)| *pinned == holder));
        Ok(Answer { work: work.collect(), workspaces: pinned.map(|(id, _)| *id).collect() })
    }

    fn log_length(&self, id: AttemptId) -> u64 {
        fs::metadata(self.folder.log(id)).map_or(0, |found| found.len())
    }

    fn add_to_log(&self, id: AttemptId, bytes: &[u8]) -> io::Result<File> {
        let path = self.folder.log(id);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().append(true).create(true).open(path)?;
        file.write_all(bytes).map(|()| file)
    }

    fn take(&self, task: &mut Task, progress: &Progress) -> io::Result<()> {
        let (id, length) = (progress.attempt, self.log_length(progress.attempt));
        if let Some(lease) = &mut task.lease {
            // What was sent twice is dropped, and what follows a gap is asked for again.
            let Some(known) = length.saturating_sub(lease.log_start).checked_sub(progress.offset) else {
                return Ok(());
            };
            let new = progress.log.0.get(known as usize..).filter(|_| length < LONGEST_LOG).unwrap_or_default();
            let log = self.add_to_log(id, new)?;
            if let Some(files) = &progress.files {
                let roots = attachments::roots(&self.folder, &task.attachments.returned);
                lease.agreed = bundle::merge(&files.0[..], &roots, &lease.agreed, bundle::Durability::Synced)?;
                write_durably(&self.lease(id), &json!(lease).to_string())?;
            }
            if let Some(report) = &progress.report {
                mask_outputs_in_log(&self.folder.log(id), report, &self.secret_store)?;
                log.sync_all()?;
            }
        }
        task.own_stall.clone_from(&progress.stall);
        task.is_reported = progress.report.is_some();
        progress.report.iter().for_each(|report| (self.deliver)(id, AttemptUpdate::Report(report.clone())));
        Ok(())
    }

    fn own_task<'a>(board: &'a mut Board, who: &Principal, fetch: &Fetch) -> Result<&'a mut Task, Rejection> {
        board.opened.ok_or_else(|| RejectionCode::Unavailable.because("the daemon is starting", "try again"))?;
        let task = board.tasks.get_mut(&fetch.attempt).filter(|task| task.holder == Some(holder(who, &fetch.instance)));
        task.ok_or_else(|| RejectionCode::NotFound.because("that is not this delegate's work", "ask what is"))
    }

    pub fn may_read(&self, who: &Principal, fetch: &Fetch, snapshot: ObjectId) -> Result<(), Rejection> {
        let is_needed = Self::own_task(&mut self.board(), who, fetch)?.attachments.snapshots.contains(&snapshot);
        is_needed
            .then_some(())
            .ok_or_else(|| RejectionCode::Forbidden.because("its work needs no such snapshot", "ask what does"))
    }

    pub fn assign(&self, who: &Principal, fetch: &Fetch) -> Result<Assignment, Rejection> {
        let (launch, attachments) = Self::own_task(&mut self.board(), who, fetch)
            .map(|task| (task.launch.clone(), task.attachments.clone()))?;
        let (id, roots) = (fetch.attempt, |paths| attachments::roots(&self.folder, paths));
        // A step may read its own release, the one before and the live one.
        let (files, _) = attachments::pack(&roots(&attachments.carried), 3).map_err(|error| {
            RejectionCode::TooLarge.because(format!("cannot send its release's files: {error}"), "")
        })?;
        let (agreed, loan) = (
            bundle::digest(&roots(&attachments.returned)),
            attachments.loan(&launch, &self.folder, &self.secret_store),
        );
        let (agreed, loan, mut board) = (agreed.map_err(unusable)?, loan.map_err(unusable)?, self.board());
        let holder = holder(who, &fetch.instance);
        let task = Self::own_task(&mut board, who, fetch)?;
        if task.lease.is_none() {
            let line = format!("belay: running on the delegate `{}`\n", who.name);
            self.add_to_log(id, line.as_bytes()).and_then(|log| log.sync_all()).map_err(unusable)?;
            let lease =
                Lease { id: task.lease_id.clone(), holder: holder.clone(), log_start: self.log_length(id), agreed };
            write_durably(&self.lease(id), &json!(lease).to_string()).map_err(unusable)?;
            task.lease = Some(lease);
        }
        let (pin, pins) = ((launch.delegate.clone(), holder), board.pins.entry(id.workspace).or_default());
        if super::scheduler::shares_workspace(&launch) && !pins.contains(&pin) {
            write_durably(
                &self.pins(id.workspace),
                &json!([&pins[..], std::slice::from_ref(&pin)].concat()).to_string(),
            )
            .map_err(unusable)?;
            pins.push(pin);
        }
        Ok(Assignment {
            version: VERSION.to_owned(),
            launch: json!(launch),
            frame: launch.step.frame.clone(),
            loan,
            seconds_left: launch.deadline.since(Time::now()).as_secs(),
            carried: attachments.carried.clone(),
            returned: attachments.returned.clone(),
            files,
        })
    }

    pub fn list(&self) -> Vec<DelegateView> {
        let board = self.board();
        let view = |(holder, presence): (&Holder, &Presence)| DelegateView {
            name: holder.name.clone(),
            instance: holder.instance.clone(),
            tags: presence.tags.iter().filter(|tag| **tag != holder.name).cloned().collect(),
            version: presence.version.clone(),
            connected: presence.last_heard.elapsed() <= self.patience.lease,
            last_heard_at: Time(Time::now().0 - presence.last_heard.elapsed().as_millis() as i64),
            attempts: board
                .tasks
                .iter()
                .filter(|(_, task)| task.holder.as_ref() == Some(holder))
                .map(|(id, _)| id.to_string())
                .collect(),
        };
        board.present.iter().map(view).collect()
    }
}
