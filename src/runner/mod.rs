//! Carries out the engine's commands on this machine.
//!
//! Each attempt has a folder. Its `lock` is held from before the supervisor starts until it exits,
//! `started` is made once, just before the script, and `result` is kept until it is acknowledged.
//! So a restarted daemon can always tell whether to wait, to collect, to launch or to give up.

mod attempt;
mod built_in;
mod checkout;
mod http;
mod log;
mod outputs;
mod own_log;
mod secrets;
mod supervisor;
mod verify;
mod workspaces;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

pub use built_in::Inspector;
pub use supervisor::supervise;

use crate::engine::{AttemptId, Command, Launch, Report, WorkspaceId};
use crate::secrets::Vault;
use crate::snapshot::{ObjectId, Objects, Tree};
use crate::steps::kubernetes::Claims;
use crate::store::StateFolder;

pub struct Runner {
    shared: Arc<Shared>,
}

type Deliver = dyn Fn(AttemptId, Report) + Send + Sync;

struct Shared {
    folder: StateFolder,
    objects: Arc<SharedObjects>,
    workspaces: workspaces::Pool,
    /// Added to every script's environment, beneath its own variables.
    env: Vec<(String, String)>,
    vault: Vault,
    claims: Claims,
    last_tree: Mutex<Arc<Tree>>,

    deliver: Box<Deliver>,
}

struct SharedObjects(Mutex<Box<dyn Objects + Send>>);

impl Objects for SharedObjects {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).read(id)
    }
}

impl Runner {
    pub fn new(
        folder: StateFolder,
        objects: Box<dyn Objects + Send>,
        env: Vec<(String, String)>,
        vault: Vault,
        deliver: impl Fn(AttemptId, Report) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let objects = Arc::new(SharedObjects(Mutex::new(objects)));
        let workspaces = workspaces::Pool::new(folder.workspaces(), objects.clone())?;
        let (claims, last_tree, deliver) = (Claims::default(), Tree::empty().into(), Box::new(deliver));
        Ok(Self { shared: Arc::new(Shared { folder, objects, workspaces, env, vault, claims, last_tree, deliver }) })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector(self.shared.clone())
    }

    /// Deletes what an earlier daemon left, except for the stages that are still under way.
    pub fn sweep(&self, open: impl Iterator<Item = WorkspaceId>) {
        let open: HashSet<String> = open.map(|id| id.to_string()).collect();
        let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries(self.shared.folder.attempts()).chain(entries(self.shared.folder.workspaces())) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let workspace = name.parse::<AttemptId>().map_or(name, |attempt| attempt.workspace.to_string());
            if !open.contains(&workspace) {
                attempt::remove(&entry.path());
            }
        }
    }

    /// Returns at once. Reports come through `deliver`.
    pub fn execute(&self, command: Command) {
        match command {
            Command::Start(launch) => self.start(launch),
            Command::Stop(id) => {
                if let Err(error) = self.shared.attempt(id).ask_to_stop() {
                    tracing::error!("cannot stop attempt {id}: {error}");
                }
            }
            Command::Acknowledge(id) => self.shared.attempt(id).forget(),
            Command::Release(workspace) => self.shared.workspaces.release(workspace),
        }
    }

    /// Tells whether an attempt's supervisor is running.
    pub fn is_alive(&self, id: AttemptId) -> bool {
        std::fs::File::open(self.shared.attempt(id).folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_err())
    }

    /// Returns the report of an attempt that was under way when the machine went down. Its folder
    /// may have lost writes, so finding no sign of a start does not prove that there was none.
    pub fn report_after_reboot(&self, id: AttemptId) -> Report {
        self.shared.attempt(id).result().unwrap_or(Report::Lost)
    }

    fn start(&self, launch: Box<Launch>) {
        let (id, shared) = (launch.attempt, self.shared.clone());
        let thread = std::thread::Builder::new().name(format!("attempt {id}")).spawn(move || {
            let run = std::panic::AssertUnwindSafe(|| shared.attempt(id).run(&launch));
            (shared.deliver)(id, std::panic::catch_unwind(run).unwrap_or(Report::Lost));
        });
        if let Err(error) = thread {
            (self.shared.deliver)(id, Report::Unstarted(format!("cannot start a thread: {error}")));
        }
    }
}

impl Shared {
    fn attempt(&self, id: AttemptId) -> attempt::Attempt<'_> {
        let folder = self.folder.attempts().join(id.to_string());
        attempt::Attempt { runner: self, id, folder, log: self.folder.log(id), errors: None }
    }
}
