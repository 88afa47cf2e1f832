//! Carries out the engine's commands: starts each attempt on a thread of its own, and delivers its report.
//!
//! A script runs on this machine (`local`), in a `container` or as a `pod`. A `delegate` does the same in another
//! network. `attempt_folder` explains how an attempt is picked up again after a restart.

mod attempt;
mod attempt_folder;
pub mod bundle;
mod container;
pub mod delegate;
mod doctor;
pub mod helper_script;
mod inspector;
mod local;
mod logs;
mod outputs;
mod pod;
mod preview;
mod render_cache;
mod running_version;
mod script;
mod secrets;
mod sighting;
mod step_runner;
mod workspace;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

pub use attempt::{Attempt, ReadFileError};
pub use container::find_engine as container_engine;
pub use doctor::{Check, ExaminedStep, Grade};
pub use inspector::Inspector;
pub use local::supervisor::supervise;
pub use logs::in_process::Log;
pub use outputs::mask_outputs_in_log;
pub use preview::{Document, LocalState, Preview, Previewer, TargetPreview};
pub use render_cache::RenderCache;
pub use script::interpreter;
pub use secrets::AttemptSecrets;
pub use sighting::{Sighting, Summary};
pub use step_runner::{Cache, Condition, DelegateFiles, Observation, RemovalPlan, Resources, RunnerRegistration};
pub use step_runner::{ScriptAccess, ScriptContext, StepRunner, Trees, runner_of, runners, tagged_runners};
pub use workspace::checkout::remove_all;

use self::attempt_folder::{LOCK, POD, STOP};
use self::workspace::pool::WorkspacePool;
use crate::base::snapshot::{ObjectId, Objects};
use crate::base::sync::lock;
use crate::engine::{AttemptId, Command, Launch, Report, Stall, WorkspaceId};
use crate::system::files::entries;
use crate::system::secrets::{DelegatedSecrets, SecretStore};
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

/// What the operator of a daemon or a delegate has chosen.
#[derive(Clone)]
pub struct Settings {
    pub runtime: DefaultRuntime,
    /// The program that runs containers. Without one, podman or docker is used.
    pub engine: Option<String>,
    pub pod_namespace: Option<String>,
    /// The image of a pod whose step names none. The default is `helper_image`.
    pub pod_image: Option<String>,
    /// The image of the containers that copy files into and out of a pod.
    pub helper_image: String,
    /// Added to every script's environment, beneath its own variables.
    pub env: Vec<(String, String)>,
}

/// Where a script runs if its stage does not say.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DefaultRuntime {
    Shell,
    Kubernetes,
}

/// What a runner tells the engine about an attempt.
pub enum AttemptUpdate {
    Report(Report),
    /// Why the attempt makes no progress, or `None` once it does again.
    Stall(Option<Stall>),
    /// It has written files of its target that the record in Git should have before it ends.
    ChangedFiles,
}

/// Runs attempts on this machine, for a daemon or for a delegate.
#[derive(Clone)]
pub struct Runner {
    shared: Arc<Shared>,
}

/// Passes an update on to the engine. It is called from any thread.
pub type Deliver = dyn Fn(AttemptId, AttemptUpdate) + Send + Sync;

/// What all the attempts of one runner have in common.
struct Shared {
    folder: StateFolder,
    objects: Arc<SharedObjects>,
    workspaces: WorkspacePool,
    settings: Settings,
    secret_store: SecretStore,
    deliver: Box<Deliver>,
}

struct SharedObjects(Mutex<Box<dyn Objects + Send>>);

impl Objects for SharedObjects {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        lock(&self.0).read(id)
    }
}

impl Runner {
    pub fn new(
        folder: StateFolder,
        objects: Box<dyn Objects + Send>,
        settings: Settings,
        secret_store: SecretStore,
        deliver: impl Fn(AttemptId, AttemptUpdate) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let objects = Arc::new(SharedObjects(Mutex::new(objects)));
        let workspaces = WorkspacePool::new(folder.workspaces(), objects.clone())?;
        let deliver = Box::new(deliver);
        Ok(Self { shared: Arc::new(Shared { folder, objects, workspaces, settings, secret_store, deliver }) })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector(self.shared.clone())
    }

    /// Deletes what an earlier daemon left, except for the stages that are still under way.
    pub fn sweep(&self, open: impl Iterator<Item = WorkspaceId>) {
        let open: HashSet<String> = open.map(|id| id.to_string()).collect();
        let folder = &self.shared.folder;
        for entry in entries(folder.attempts()).chain(entries(folder.workspaces())) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let workspace = match name.parse::<AttemptId>() {
                Ok(attempt) => attempt.workspace.to_string(),
                Err(_) => name,
            };
            if !open.contains(&workspace) {
                attempt_folder::remove(&entry.path());
            }
        }
        pod::sweep(folder, &self.shared.secret_store);
    }

    /// Returns at once. Reports come through `deliver`.
    pub fn execute(&self, command: Command) {
        match command {
            Command::Start(launch) => self.start(launch, None),
            Command::Stop(id) => {
                if let Err(error) = self.shared.attempt(id).ask_to_stop() {
                    tracing::error!("cannot stop attempt {id}: {error}");
                }
            }
            Command::GiveWay(id, is_asked) => {
                if let Err(error) = self.shared.attempt(id).ask_to_give_way(is_asked) {
                    tracing::error!("cannot tell attempt {id} whether to give way: {error}");
                }
            }
            Command::Acknowledge(id) => self.shared.attempt(id).forget(),
            Command::Release(workspace) => self.shared.workspaces.release(workspace),
        }
    }

    /// Tells whether an attempt can be picked up again even if the machine has been down: it runs as a pod, or its
    /// supervisor still holds the lock.
    pub fn has_survived(&self, id: AttemptId) -> bool {
        let folder = self.shared.attempt(id).folder;
        if folder.join(POD).exists() {
            return true;
        }
        File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err())
    }

    /// Stops an attempt that nobody waits for, and returns once it is gone.
    pub fn discard(&self, id: AttemptId) -> io::Result<()> {
        self.shared.attempt(id).clear()
    }

    /// Returns the report of an attempt that was under way when the machine went down. Its folder
    /// may have lost writes, so finding no sign of a start does not prove that there was none.
    pub fn report_after_reboot(&self, id: AttemptId) -> Report {
        self.shared.attempt(id).result().unwrap_or(Report::Lost)
    }

    /// Starts an attempt, or picks it up again, on a new thread. A delegate passes the secrets that its daemon has
    /// sent.
    pub fn start(&self, launch: Box<Launch>, delegated: Option<DelegatedSecrets>) {
        let id = launch.attempt;
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name(format!("attempt {id}"));
        if let Err(error) = thread.spawn(move || shared.run_and_report(launch, delegated)) {
            let report = Report::Unstarted(format!("cannot start a thread: {error}"));
            (self.shared.deliver)(id, AttemptUpdate::Report(report));
        }
    }
}

/// Tells whether an attempt has been told to stop.
pub fn is_stopped(folder: &StateFolder, id: AttemptId) -> bool {
    folder.attempt(id).join(STOP).exists()
}

impl Shared {
    fn run_and_report(&self, mut launch: Box<Launch>, delegated: Option<DelegatedSecrets>) {
        let id = launch.attempt;
        let mut attempt = self.attempt(id);
        attempt.secret_store.delegated = delegated.map(Arc::new);
        attempt.wait_for_disk_space(&mut launch);
        let report = panic::catch_unwind(AssertUnwindSafe(|| attempt.run(&launch))).unwrap_or(Report::Lost);
        if let Err(error) = mask_outputs_in_log(&attempt.log, &report, &attempt.secret_store) {
            tracing::error!("cannot mask the outputs of attempt {id} in its log: {error}");
        }
        (self.deliver)(id, AttemptUpdate::Report(report));
    }

    fn resources<'a>(&'a self, secret_store: &'a SecretStore, tools: Tools<'a>) -> Resources<'a> {
        Resources { folder: &self.folder, secret_store, objects: &*self.objects, trees: &self.workspaces, tools }
    }

    fn attempt(&self, id: AttemptId) -> Attempt<'_> {
        Attempt {
            runner: self,
            id,
            secret_store: self.secret_store.clone(),
            folder: self.folder.attempt(id),
            log: self.folder.log(id),
            error_log: None,
        }
    }
}
