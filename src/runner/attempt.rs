//! The daemon's side of one attempt: launches its supervisor, or picks up where one left off.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::script::OUTPUT_VARIABLE;
use super::secrets::AttemptSecrets;
use super::supervisor::{DETACHED, OUTPUTS, RESULT, STARTED, STOP};
use super::{AttemptUpdate, Shared, checkout, container};
use crate::engine::{AttemptId, Launch, Report, Stall};
use crate::model::entities::Action;
use crate::system::files::entries;
use crate::system::progress::Fault;
use crate::system::secrets::SecretStore;

const LEAST_ROOM_MIB: u64 = 8;
/// This file is in an attempt's folder while newer work is ready to take its place.
pub(super) const GIVE_WAY: &str = "give-way";

pub(super) struct Attempt<'a> {
    pub runner: &'a Shared,
    pub id: AttemptId,
    /// The runner's, with what a daemon has lent for this attempt.
    pub secret_store: SecretStore,
    pub folder: PathBuf,
    pub log: PathBuf,
    /// Where standard error goes, if not to the log.
    pub errors: Option<PathBuf>,
}

impl Attempt<'_> {
    /// Blocks until the attempt has a report.
    pub fn run(&self, launch: &Launch) -> Report {
        let lock = fs::create_dir_all(&self.folder)
            .and_then(|()| File::options().append(true).create(true).open(self.folder.join("lock")));
        let launched = lock.map_err(|error| error.to_string()).and_then(|lock| {
            // This waits for the supervisor of an earlier daemon, if there is one.
            lock.lock().map_err(|error| error.to_string())?;
            let unusable = |error| Report::Failed(format!("failed: {}", Fault::from(error)), Default::default());
            if launch.step.built_in().is_some() {
                return Ok(self.run_built_in(launch, &lock).unwrap_or_else(unusable));
            } else if let Action::Http(http) = &launch.step.action {
                return Ok(self.run_http(launch, http).unwrap_or_else(unusable));
            } else if let Action::Verify(verify) = &launch.step.action {
                return Ok(self.run_verify(launch, verify).unwrap_or_else(unusable));
            } else if let Some(pods) = self.pods(launch) {
                return Ok(self.run_pod(launch, &pods));
            } else if self.folder.join(STARTED).exists() {
                return Err(String::new());
            }
            self.launch(launch, lock)
        });
        if self.folder.join(DETACHED).exists() {
            self.runner.workspaces.retire(self.id.workspace);
        }
        launched.unwrap_or_else(|problem| match self.result() {
            Some(report) => report,
            None if self.folder.join(STARTED).exists() => {
                self.end_leftovers();
                let _ = super::held_log::withhold(&self.log, self.secret_store.loan.is_some());
                Report::Lost
            }
            None => {
                let _ = fs::write(&self.log, format!("belay: {problem}\n"));
                Report::Unstarted(problem)
            }
        })
    }

    /// A step that failed for want of room would hold its target, although nothing is wrong with its commit.
    pub fn wait_for_room(&self, launch: &mut Launch) {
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
    remove_secrets(&folder.join(super::verify::SCRIPT));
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
