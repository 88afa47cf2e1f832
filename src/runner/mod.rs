//! Carries out the engine's commands on this machine.
//!
//! Each attempt has a folder. Its `lock` is held from before the supervisor starts until it exits,
//! `started` is made once, just before the script, and `result` is kept until it is acknowledged.
//! So a restarted daemon can always tell whether to wait, to collect, to launch or to give up.

mod attempt;
pub mod bundle;
mod container;
pub mod delegate;
mod inspector;
mod local;
mod logs;
mod outputs;
mod pod;
mod script;
mod secrets;
mod step_runner;
mod workspace;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};

pub use attempt::Attempt;
pub use container::engine as container_engine;
pub use inspector::Inspector;
pub use local::supervisor::supervise;
pub use logs::in_process::Log;
pub use outputs::mask_outputs_in_log;
pub use script::interpreter;
pub use secrets::AttemptSecrets;
pub use step_runner::{Cache, Condition, DelegateFiles, Observation, RemovalPlan, Resources, RunnerRegistration};
pub use step_runner::{ScriptAccess, ScriptSetting, StepRunner, Trees, runner_of};
pub use workspace::checkout::remove as remove_all;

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
    pub engine: Option<String>,
    pub pod_namespace: Option<String>,
    /// For a step that names no image. Without one, that runs in the helper's.
    pub pod_image: Option<String>,
    pub helper_image: String,
    /// Added to every script's environment, beneath its own variables.
    pub env: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DefaultRuntime {
    Shell,
    Kubernetes,
}

/// What is heard of an attempt.
pub enum AttemptUpdate {
    Report(Report),
    Stall(Option<Stall>),
}

#[derive(Clone)]
pub struct Runner {
    shared: Arc<Shared>,
}

pub type Deliver = dyn Fn(AttemptId, AttemptUpdate) + Send + Sync;

struct Shared {
    folder: StateFolder,
    objects: Arc<SharedObjects>,
    workspaces: workspace::pool::Pool,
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
        let workspaces = workspace::pool::Pool::new(folder.workspaces(), objects.clone())?;
        let deliver = Box::new(deliver);
        Ok(Self { shared: Arc::new(Shared { folder, objects, workspaces, settings, secret_store, deliver }) })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector(self.shared.clone())
    }

    /// Deletes what an earlier daemon left, except for the stages that are still under way.
    pub fn sweep(&self, open: impl Iterator<Item = WorkspaceId>) {
        let open: HashSet<String> = open.map(|id| id.to_string()).collect();
        for entry in entries(self.shared.folder.attempts()).chain(entries(self.shared.folder.workspaces())) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let workspace = name.parse::<AttemptId>().map_or(name, |attempt| attempt.workspace.to_string());
            if !open.contains(&workspace) {
                attempt::remove(&entry.path());
            }
        }
        pod::sweep(&self.shared.folder, &self.shared.secret_store);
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

    /// Tells whether an attempt can be picked up again even if the machine has been down.
    pub fn has_survived(&self, id: AttemptId) -> bool {
        let folder = self.shared.attempt(id).folder;
        folder.join(pod::POD).exists()
            || std::fs::File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_err())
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

    pub fn start(&self, mut launch: Box<Launch>, loan: Option<DelegatedSecrets>) {
        let (id, shared) = (launch.attempt, self.shared.clone());
        let thread = std::thread::Builder::new().name(format!("attempt {id}")).spawn(move || {
            let mut attempt = shared.attempt(id);
            attempt.secret_store.loan = loan.map(Arc::new);
            attempt.wait_for_room(&mut launch);
            let run = std::panic::AssertUnwindSafe(|| attempt.run(&launch));
            let report = std::panic::catch_unwind(run).unwrap_or(Report::Lost);
            if let Err(error) = mask_outputs_in_log(&attempt.log, &report, &attempt.secret_store) {
                tracing::error!("cannot mask the outputs of attempt {id} in its log: {error}");
            }
            (shared.deliver)(id, AttemptUpdate::Report(report));
        });
        if let Err(error) = thread {
            (self.shared.deliver)(
                id,
                AttemptUpdate::Report(Report::Unstarted(format!("cannot start a thread: {error}"))),
            );
        }
    }
}

/// Tells whether an attempt has been told to stop.
pub fn is_stopped(folder: &StateFolder, id: AttemptId) -> bool {
    folder.attempt(id).join(local::supervisor::STOP).exists()
}

impl Shared {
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
            errors: None,
        }
    }
}
