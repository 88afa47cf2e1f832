//! The daemon's side of one attempt: launches its supervisor, or picks up where one left off.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::logs::in_process::Log;
use super::script::OUTPUT_VARIABLE;
use super::secrets::AttemptSecrets;
use super::step_runner::{Resources, runner_of};
use super::{AttemptUpdate, Shared, container, workspace::checkout};
use crate::engine::{AttemptId, Launch, Report, Stall};
use crate::runner::local::supervisor::{DETACHED, OUTPUTS, RESULT, STARTED, STOP, keep_result};
use crate::system::files::entries;
use crate::system::progress::Fault;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

const LEAST_ROOM_MIB: u64 = 8;
/// This file is in an attempt's folder while newer work is ready to take its place.
pub(super) const GIVE_WAY: &str = "give-way";

/// The folder, inside an attempt's, of the helper script that is running.
const HELPER: &str = "script";
const LARGEST_FILE: u64 = 25 << 20;

/// One try at one step, on this machine. A kind's runner gets all that it needs through this.
pub struct Attempt<'a> {
    pub(super) runner: &'a Shared,
    pub id: AttemptId,
    /// The runner's, with what a daemon has lent for this attempt.
    pub secret_store: SecretStore,
    /// Lasts until the engine has stored the report, also across restarts.
    pub folder: PathBuf,
    pub log: PathBuf,
    /// Where standard error goes, if not to the log.
    pub errors: Option<PathBuf>,
}

impl<'a> Attempt<'a> {
    /// Hands the step to the runner of its kind, and blocks until there is a report.
    pub fn run(&self, launch: &Launch) -> Report {
        let Some(runner) = runner_of(&launch.step) else {
            return self.report_unlaunched("no runner knows its kind of step".to_owned());
        };
        let lock = match self.take_lock() {
            Ok(lock) => lock,
            Err(error) => {
                self.retire_workspace_if_detached();
                return self.report_unlaunched(error.to_string());
            }
        };
        let report = runner.run(self, launch, lock);
        self.retire_workspace_if_detached();
        report.unwrap_or_else(|error| Report::Failed(format!("failed: {}", Fault::from(error)), Default::default()))
    }

    /// Waits for the supervisor of an earlier daemon, if there is one.
    fn take_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::options().append(true).create(true).open(self.folder.join("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn retire_workspace_if_detached(&self) {
        if self.folder.join(DETACHED).exists() {
            self.runner.workspaces.retire(self.id.workspace);
        }
    }

    /// Runs the step's script in its stage's runtime: on this machine, in a container, or as a pod. It is started at most once.
    pub fn run_script(&self, launch: &Launch, lock: File) -> Report {
        if let Some(pods) = self.pods(launch) {
            return self.run_pod(launch, &pods);
        }
        if self.has_started() {
            drop(lock);
            return self.report_unlaunched(String::new());
        }
        self.launch(launch, lock).unwrap_or_else(|problem| self.report_unlaunched(problem))
    }

    /// Works out from the folder what has become of an attempt that this call could not see through.
    fn report_unlaunched(&self, problem: String) -> Report {
        if let Some(report) = self.result() {
            return report;
        }
        if self.has_started() {
            self.end_leftovers();
            let _ = super::logs::deferred::withhold(&self.log, self.secret_store.loan.is_some());
            return Report::Lost;
        }
        let _ = fs::write(&self.log, format!("belay: {problem}\n"));
        Report::Unstarted(problem)
    }

    /// Returns the attempt of a script that this step runs along the way. What that prints goes to files of its own.
    pub fn helper(&self) -> Attempt<'a> {
        let folder = self.folder.join(HELPER);
        Attempt {
            runner: self.runner,
            id: self.id,
            secret_store: self.secret_store.clone(),
            log: folder.join("printed"),
            errors: Some(folder.join("errors")),
            folder,
        }
    }

    pub fn resources<'b>(&'b self, tools: Tools<'b>) -> Resources<'b> {
        self.runner.resources(&self.secret_store, tools)
    }

    pub fn state_folder(&self) -> &StateFolder {
        &self.runner.folder
    }

    /// Opens the log of a step that runs on the attempt's own thread. The error is the report of a step that must not
    /// start, because its log could not be masked.
    pub fn open_log(&self, secrets: &AttemptSecrets) -> Result<Log, Box<Report>> {
        Log::open(&self.log, &self.folder, secrets.all())
    }

    pub fn has_started(&self) -> bool {
        self.folder.join(STARTED).exists()
    }

    /// Notes that the step is about to do what must not be done twice.
    pub fn mark_started(&self) -> io::Result<()> {
        fs::write(self.folder.join(STARTED), "")
    }

    /// Keeps a report for [`Self::result`] to find after a restart.
    pub fn keep_result(&self, report: &Report) -> io::Result<()> {
        keep_result(&self.folder, &serde_json::to_vec(report)?)
    }

    /// Reads what `secrets.file` has named, or a file of the stage's workspace.
    pub fn read_file(&self, launch: &Launch, secrets: &AttemptSecrets, path: &str) -> Result<Vec<u8>, String> {
        let in_workspace =
            || self.read_in_workspace(launch, Path::new(path)).map_err(|error| format!("cannot read {path}: {error}"));
        secrets.files().remove(Path::new(path)).map_or_else(in_workspace, |secret| Ok(secret.into_bytes()))
    }

    fn read_in_workspace(&self, launch: &Launch, path: &Path) -> io::Result<Vec<u8>> {
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other("it is outside the workspace; give a path from the repository's root"));
        }
        let (workspace, mut bytes) =
            (self.runner.workspaces.acquire(self.id.workspace, launch.setting.origin.commit.tree)?, Vec::new());
        match File::open(workspace.join(path))?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 {
            ..=LARGEST_FILE => Ok(bytes),
            _ => Err(io::Error::other("it is larger than 25 MiB; send it from a script")),
        }
    }

    /// A step that failed for want of room would hold its target, although nothing is wrong with its commit.
    pub(super) fn wait_for_room(&self, launch: &mut Launch) {
        let is_full = || self.runner.folder.room().is_some_and(|room| room < LEAST_ROOM_MIB);
        let (start, tell) = (Instant::now(), |stall| (self.runner.deliver)(self.id, AttemptUpdate::Stall(stall)));
        while is_full() && ![STARTED, STOP].iter().any(|name| self.folder.join(name).exists()) {
            // Again and again, as the database may have no room for this either.
            launch.stall = Some(Stall::NoRoom);
            tell(Some(Stall::NoRoom));
            std::thread::sleep(Duration::from_millis(500));
        }
        if launch.stall.take_if(|stall| *stall == Stall::NoRoom).is_some() {
            launch.deadline = launch.deadline.plus(start.elapsed());
            tell(None);
        }
    }

    pub fn secrets(&self, launch: &Launch) -> io::Result<AttemptSecrets> {
        AttemptSecrets::new(&self.secret_store, &launch.setting.spec.secrets, &launch.setting.outputs)
    }

    pub fn result(&self) -> Option<Report> {
        serde_json::from_slice(&fs::read(self.folder.join(RESULT)).ok()?).ok()
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join(STOP)).map(drop)
    }

    pub fn ask_to_give_way(&self, is_asked: bool) -> io::Result<()> {
        let request = self.folder.join(GIVE_WAY);
        if is_asked {
            fs::create_dir_all(&self.folder)?;
            File::create(request)?;
        } else if request.exists() {
            fs::remove_file(request)?;
        }
        Ok(())
    }

    pub fn forget(&self) {
        remove(&self.folder);
    }

    /// Ends what an earlier daemon has left running, and deletes the folder.
    pub fn clear(&self) -> io::Result<()> {
        // A pod's cluster may be out of reach for long, and the pod is deleted once its attempt is gone.
        if let Ok(lock) = File::open(self.folder.join("lock"))
            && !self.folder.join(super::pod::POD).exists()
        {
            self.ask_to_stop()?;
            lock.lock()?;
        }
        self.forget();
        Ok(())
    }

    /// Links to the folder, in place of any that an earlier try left.
    pub fn keep_secrets_in(&self, folder: &Path) -> io::Result<()> {
        remove_secrets(&self.folder);
        let _ = fs::remove_file(self.folder.join(SECRETS));
        symlink(folder, self.folder.join(SECRETS))
    }

    /// Ends a script whose supervisor has died, so that a rollback does not run beside it.
    ///
    /// Process ids get reused, so its group is recognised by a variable that only this attempt has.
    /// What has moved to a session of its own was meant to live on, and does.
    fn end_leftovers(&self) {
        container::remove_left(&self.folder);
        let marker = format!("{OUTPUT_VARIABLE}={}", self.folder.join(OUTPUTS).display());
        let session = fs::read_to_string(self.folder.join(STARTED)).unwrap_or_default();
        for process in entries("/proc") {
            let is_ours = || {
                fs::read(process.path().join("environ"))
                    .is_ok_and(|all| all.split(|byte| *byte == 0).any(|entry| entry == marker.as_bytes()))
            };
            if let Some(group) = group_in_session(&process.path(), session.trim()).filter(|_| is_ours()) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }
}

/// Links to the folder of secret files, in case the supervisor does not live to delete it.
const SECRETS: &str = "secrets";

/// Deletes an attempt's folder. Whatever is left is swept up at the next start.
pub(super) fn remove(folder: &Path) {
    container::remove_left(folder);
    remove_secrets(folder);
    remove_secrets(&folder.join(HELPER));
    let _ = checkout::remove(folder);
}

fn remove_secrets(folder: &Path) {
    let secrets = fs::read_link(folder.join(SECRETS)).ok().filter(|_| folder.join("lock").exists());
    let is_ours = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.len() == 38 && name.as_encoded_bytes().starts_with(b"belay_"))
    };
    secrets.filter(is_ours).into_iter().for_each(|path| drop(checkout::remove(&path)));
}

fn group_in_session(process: &Path, session: &str) -> Option<Pid> {
    let stat = fs::read_to_string(process.join("stat")).ok()?;
    // After the name come the state, the parent, the group and the session.
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().take(4).collect();
    Pid::from_raw(fields.get(2)?.parse().ok()?).filter(|_| fields.get(3) == Some(&session))
}
