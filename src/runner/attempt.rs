//! The daemon's side of one attempt: launches its step, or picks up where an earlier daemon left off.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use super::attempt_folder::{self, DETACHED, GIVE_WAY, HELPER, LOCK, POD, RESULT, STARTED, STOP};
use super::logs::deferred;
use super::logs::in_process::Log;
use super::running_version::NO_RUN;
use super::secrets::AttemptSecrets;
use super::step_runner::{Resources, StepRunner, runner_of};
use super::{AttemptUpdate, Shared, container, local, pod};
use crate::engine::{AttemptId, FailureMessage, Launch, Report, Stall};
use crate::system::files::read_json;
use crate::system::progress::Fault;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

const MIN_FREE_MIB: u64 = 8;
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The most that a step which runs inside the daemon may read of a workspace's file.
const MAX_FILE_BYTES: u64 = 25 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {cause}")]
pub struct ReadFileError {
    path: String,
    cause: io::Error,
}

/// One try at one step, on this machine. A kind's runner gets all that it needs through this.
pub struct Attempt<'a> {
    pub(super) runner: &'a Shared,
    pub id: AttemptId,
    /// The runner's store. On a delegate it also has the secrets that the daemon has sent for this attempt.
    pub secret_store: SecretStore,
    /// Lasts until the engine has stored the report, also across restarts.
    pub folder: PathBuf,
    pub log: PathBuf,
    /// Where standard error goes, if not to the log. Only a [`Self::helper`] has this.
    pub error_log: Option<PathBuf>,
}

impl<'a> Attempt<'a> {
    /// Hands the step to the runner of its kind, and blocks until there is a report.
    pub fn run(&self, launch: &Launch) -> Report {
        match runner_of(&launch.step) {
            Some(runner) => self.run_with(runner, launch),
            None => self.recover_report("no runner knows its kind of step".to_owned()),
        }
    }

    pub(super) fn run_with(&self, runner: &dyn StepRunner, launch: &Launch) -> Report {
        let lock = match self.take_lock() {
            Ok(lock) => lock,
            Err(error) => {
                self.retire_workspace_if_detached();
                return self.recover_report(error.to_string());
            }
        };
        let report = runner.run(self, launch, lock);
        self.retire_workspace_if_detached();
        report.unwrap_or_else(|error| {
            Report::Failed(FailureMessage::Cause(Fault::from(error).to_string()), Default::default())
        })
    }

    /// Waits for the supervisor of an earlier daemon, if there is one.
    fn take_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::options().append(true).create(true).open(self.folder.join(LOCK))?;
        lock.lock()?;
        Ok(lock)
    }

    fn retire_workspace_if_detached(&self) {
        if self.has_file(DETACHED) {
            self.runner.workspaces.retire(self.id.workspace);
        }
    }

    /// Runs the step's script in its stage's runtime: on this machine, in a container, or as a pod. The script is
    /// started at most once.
    pub fn run_script(&self, launch: &Launch, lock: File) -> Report {
        if let Some(settings) = pod::settings_for(self, launch) {
            return pod::run(self, launch, &settings);
        }
        if self.has_started() {
            drop(lock);
            return self.recover_report(String::new());
        }
        match local::run(self, launch, lock) {
            Ok(report) => report,
            Err(error) => self.recover_report(error.to_string()),
        }
    }

    pub fn runs_script_as_pod(&self, launch: &Launch) -> bool {
        pod::settings_for(self, launch).is_some()
    }

    /// Works out from the folder what has become of an attempt that this call could not run to its end. `problem` is
    /// reported only if the step has never started.
    fn recover_report(&self, problem: String) -> Report {
        if let Some(report) = self.result() {
            return report;
        }
        if self.has_started() {
            // The supervisor has died. Its script must not go on beside a rollback.
            container::remove(&self.folder);
            local::orphans::kill(&self.folder);
            let _ = deferred::withhold(&self.log, self.is_on_delegate());
            return Report::Lost;
        }
        let _ = fs::write(&self.log, format!("belay: {problem}\n"));
        Report::Unstarted(problem)
    }

    /// Returns the attempt of a script that this step runs along the way, such as a health source's. That script
    /// prints to files of its own.
    pub fn helper(&self) -> Attempt<'a> {
        let folder = self.folder.join(HELPER);
        Attempt {
            runner: self.runner,
            id: self.id,
            secret_store: self.secret_store.clone(),
            log: folder.join("printed"),
            error_log: Some(folder.join("errors")),
            folder,
        }
    }

    pub(super) fn is_helper(&self) -> bool {
        self.error_log.is_some()
    }

    pub(super) fn is_on_delegate(&self) -> bool {
        self.secret_store.delegated.is_some()
    }

    /// Tells whether no daemon may be there to stop the attempt: a delegate may be cut off, and a restarted daemon
    /// picks up only the attempts of runs.
    pub(super) fn keeps_own_deadline(&self) -> bool {
        self.is_on_delegate() || self.id.workspace.job.run == NO_RUN
    }

    pub fn resources<'b>(&'b self, tools: Tools<'b>) -> Resources<'b> {
        self.runner.resources(&self.secret_store, tools)
    }

    pub fn state_folder(&self) -> &StateFolder {
        &self.runner.folder
    }

    pub fn secrets(&self, launch: &Launch) -> io::Result<AttemptSecrets> {
        AttemptSecrets::new(&self.secret_store, &launch.context.spec.secrets, &launch.context.outputs)
    }

    /// Records where the attempt's secret files are, so that they are deleted with the attempt.
    pub fn keep_secrets_in(&self, secret_folder: &Path) -> io::Result<()> {
        attempt_folder::link_secrets(&self.folder, secret_folder)
    }

    /// Opens the log of a step that runs on the attempt's own thread. The error is the report of a step that must not
    /// start, because its log could not be masked.
    pub fn open_log(&self, secrets: &AttemptSecrets) -> Result<Log, Box<Report>> {
        Log::open(&self.log, &self.folder, secrets.all())
    }

    /// Tells whether the attempt's folder has one of the files that [`attempt_folder`] names.
    pub(super) fn has_file(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    pub fn has_started(&self) -> bool {
        self.has_file(STARTED)
    }

    /// Notes that the step is about to do what must not be done twice.
    pub fn mark_started(&self) -> io::Result<()> {
        fs::write(self.folder.join(STARTED), "")
    }

    /// Keeps a report for [`Self::result`] to find after a restart.
    pub fn keep_result(&self, report: &Report) -> io::Result<()> {
        attempt_folder::write_result(&self.folder, &serde_json::to_vec(report)?)
    }

    pub fn result(&self) -> Option<Report> {
        read_json(&self.folder.join(RESULT))
    }

    /// Returns the stage's workspace, and checks it out if this is the first step to need it.
    pub(super) fn acquire_workspace(&self, launch: &Launch) -> io::Result<PathBuf> {
        self.runner.workspaces.acquire(self.id.workspace, launch.context.origin.commit.tree)
    }

    /// Reads what `secrets.file` has named, or a file of the stage's workspace.
    pub fn read_file(&self, launch: &Launch, secrets: &AttemptSecrets, path: &str) -> Result<Vec<u8>, ReadFileError> {
        if let Some(secret) = secrets.files().remove(Path::new(path)) {
            return Ok(secret.into_bytes());
        }
        self.read_in_workspace(launch, Path::new(path)).map_err(|cause| ReadFileError { path: path.to_owned(), cause })
    }

    fn read_in_workspace(&self, launch: &Launch, path: &Path) -> io::Result<Vec<u8>> {
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other("it is outside the workspace; give a path from the repository's root"));
        }
        let workspace = self.acquire_workspace(launch)?;
        let mut bytes = Vec::new();
        File::open(workspace.join(path))?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 25 MiB; send it from a script"));
        }
        Ok(bytes)
    }

    /// Tells the engine why the attempt makes no progress, or with `None` that it does again.
    pub(super) fn report_stall(&self, stall: Option<Stall>) {
        (self.runner.deliver)(self.id, AttemptUpdate::Stall(stall));
    }

    /// Tells the daemon that the target's files in the state folder now hold something that nothing else does.
    pub fn report_changed_files(&self) {
        (self.runner.deliver)(self.id, AttemptUpdate::ChangedFiles);
    }

    /// Waits while the disk is full, and moves the deadline by as long.
    ///
    /// A step that failed for lack of space would hold its target, although nothing is wrong with its commit.
    pub(super) fn wait_for_disk_space(&self, launch: &mut Launch) {
        let start = Instant::now();
        while self.is_disk_full() && !self.has_started() && !self.has_file(STOP) {
            // The stall is reported again and again, as the database may have no room for it either.
            launch.stall = Some(Stall::NoRoom);
            self.report_stall(Some(Stall::NoRoom));
            std::thread::sleep(DISK_CHECK_INTERVAL);
        }
        if launch.stall == Some(Stall::NoRoom) {
            launch.stall = None;
            launch.deadline = launch.deadline.plus(start.elapsed());
            self.report_stall(None);
        }
    }

    fn is_disk_full(&self) -> bool {
        self.runner.folder.free_mib().is_some_and(|free_mib| free_mib < MIN_FREE_MIB)
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join(STOP))?;
        Ok(())
    }

    /// Makes or withdraws the request to end early for the sake of newer work.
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

    /// Deletes the folder of an attempt that is over.
    pub fn forget(&self) {
        attempt_folder::remove(&self.folder);
    }

    /// Ends what an earlier daemon has left running, and deletes the folder.
    pub fn clear(&self) -> io::Result<()> {
        // A pod is not waited for: its cluster may be out of reach for long, and it is deleted once its attempt is
        // gone.
        if let Ok(lock) = File::open(self.folder.join(LOCK))
            && !self.has_file(POD)
        {
            self.ask_to_stop()?;
            lock.lock()?;
        }
        self.forget();
        Ok(())
    }
}
