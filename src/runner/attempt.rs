//! The daemon's side of one attempt: launches its supervisor, or picks up where one left off.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group};

use super::secrets::AttemptSecrets;
use super::supervisor::DETACHED;
use super::supervisor::{CAPTURED, MASKED, OUTPUTS, Order, RESULT, STARTED, STOP};
use super::{Shared, checkout};
use crate::engine::{AttemptId, Launch, Report};
use crate::process;
use crate::progress::{Fault, Unobserved};
use crate::render::Tools;
use crate::secrets::Masker;
use crate::spec::Action;
use crate::steps::kubernetes::ScriptAccess;
use crate::steps::script::{self, OUTPUT_VARIABLE, Places};

pub(super) struct Attempt<'a> {
    pub runner: &'a Shared,
    pub id: AttemptId,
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
                Report::Lost
            }
            None => {
                let _ = fs::write(&self.log, format!("belay: {problem}\n"));
                Report::Unstarted(problem)
            }
        })
    }

    pub fn secrets(&self, launch: &Launch) -> io::Result<AttemptSecrets> {
        AttemptSecrets::new(&self.runner.vault, &launch.setting.recipe.secrets, &launch.setting.outputs)
    }

    pub fn result(&self) -> Option<Report> {
        serde_json::from_slice(&fs::read(self.folder.join(RESULT)).ok()?).ok()
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join(STOP)).map(drop)
    }

    pub fn forget(&self) {
        remove(&self.folder);
    }

    fn launch(&self, launch: &Launch, lock: File) -> Result<Report, String> {
        let log = self.log.clone();
        let places = log.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| self.places(launch));
        let places = places.map_err(|error| format!("cannot make its folders: {error}"))?;
        let secrets = Arc::new(self.secrets(launch).map_err(|error| error.to_string())?);
        let mut prepared =
            script::prepare(launch, &places, secrets.clone()).map_err(|why| Masker::new(&secrets.all()).hide(&why))?;
        let mut preface = String::new();
        if !prepared.env.contains_key(KUBECONFIG)
            && let Some(access) = self.kubeconfig(launch, &secrets)?
        {
            let path = secrets.add_file(".kubeconfig", access.kubeconfig);
            prepared.env.extend([KUBECONFIG, "HARNESS_KUBE_CONFIG_PATH"].map(|name| (name.to_owned(), path.clone())));
            prepared.sensitive.extend(access.credentials);
            preface.extend(
                access.problem.map(|problem| format!("belay: {problem}; until then, KUBECONFIG leads nowhere\n")),
            );
        }
        // A value that merely holds a secret, such as a URL, stays readable around it.
        let mut hidden = secrets.all();
        let derived: Vec<String> = prepared
            .sensitive
            .into_iter()
            .filter(|value| !hidden.iter().any(|secret| secret.len() >= 4 && value.contains(secret.trim())))
            .collect();
        hidden.extend(derived);
        let masks = !prepared.masked.is_empty() || prepared.text.contains("OUTPUT_SECRET");
        let secret_folder =
            (masks || !hidden.is_empty() || !secrets.files().is_empty()).then(|| secrets.folder.clone());
        secret_folder.iter().try_for_each(|folder| self.keep_secrets_in(folder)).map_err(|error| error.to_string())?;
        let tree = launch.setting.origin.commit.tree;
        let workspace = self
            .runner
            .workspaces
            .acquire(self.id.workspace, tree)
            .map_err(|error| format!("cannot make its workspace: {error}"))?;
        let script = self.folder.join(prepared.file_name);
        let order = Order {
            folder: self.folder.clone(),
            log,
            errors: self.errors.clone(),
            preface,
            workspace,
            interpreter: prepared.interpreter.iter().map(|word| (*word).to_owned()).collect(),
            script: script.clone(),
            hidden,
            secret_files: secrets.files(),
            secret_folder,
            captures: prepared.captures,
            masked: prepared.masked,
            key_file: self.runner.vault.key_file.clone(),
            env: self.runner.env.iter().cloned().chain(prepared.env).collect(),
        };
        fs::write(&script, prepared.text)
            .and_then(|()| supervise(&order, lock))
            .map_err(|error| format!("its supervisor failed: {error}"))
    }

    fn kubeconfig(&self, launch: &Launch, secrets: &AttemptSecrets) -> Result<Option<ScriptAccess>, String> {
        let tools = Tools { scratch: PathBuf::new(), private: &secrets.folder, lock: None, observer: &Unobserved };
        let config = self.runner.with_host(tools, |host| host.kubeconfig_for_script(launch));
        // A step's own `kubeconfig` may have been put there, and the supervisor makes the folder anew.
        let _ = checkout::remove(&secrets.folder);
        config.map_err(|fault| Masker::new(&secrets.all()).hide(&fault.to_string()))
    }

    /// Links to the folder, in place of any that an earlier try left.
    pub fn keep_secrets_in(&self, folder: &Path) -> io::Result<()> {
        remove_secrets(&self.folder);
        let _ = fs::remove_file(self.folder.join(SECRETS));
        symlink(folder, self.folder.join(SECRETS))
    }

    /// A step that is part of no release gets folders that last only as long as it does.
    fn places(&self, launch: &Launch) -> io::Result<Places> {
        let release_folder = |id| self.runner.folder.release(id);
        let release = launch.release.map_or_else(|| self.folder.clone(), |(id, _)| release_folder(id));
        let config =
            if let Some((_, true)) = launch.release { release.join("config") } else { self.folder.join("config") };
        if !config.exists() {
            // Renamed into place, so a crash leaves no folder that only looks complete.
            let unfinished = self.folder.join("config.new");
            checkout::remove(&unfinished)?;
            fs::create_dir_all(&unfinished)?;
            for (name, file) in &launch.setting.recipe.config {
                let path = unfinished.join(name);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                checkout::write_file(&path, *file, &*self.runner.objects)?;
            }
            config.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A step that runs beside this one may have got there first.
            fs::rename(unfinished, &config).or_else(|error| if config.exists() { Ok(()) } else { Err(error) })?;
        }
        fs::create_dir_all(release.join("files"))?;
        Ok(Places {
            outputs: self.folder.join(OUTPUTS),
            captured: self.folder.join(CAPTURED),
            masked: self.folder.join(MASKED),
            config,
            release: release.join("files"),
            previous_release: launch.previous.as_ref().map(|previous| release_folder(previous.id).join("files")),
        })
    }

    /// Ends a script whose supervisor has died, so that a rollback does not run beside it.
    ///
    /// Process ids get reused, so its group is recognised by a variable that only this attempt has.
    /// What has moved to a session of its own was meant to live on, and does.
    fn end_leftovers(&self) {
        let marker = format!("{OUTPUT_VARIABLE}={}", self.folder.join(OUTPUTS).display());
        let session = fs::read_to_string(self.folder.join(STARTED)).unwrap_or_default();
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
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

const KUBECONFIG: &str = "KUBECONFIG";
/// Links to the folder of secret files, in case the supervisor does not live to delete it.
const SECRETS: &str = "secrets";

/// Deletes an attempt's folder. Whatever is left is swept up at the next start.
pub(super) fn remove(folder: &Path) {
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

/// The order goes through a pipe, so nothing in it touches the disk or a command line. The
/// supervisor inherits the lock as its standard error, and so holds it for exactly its lifetime.
fn supervise(order: &Order, lock: File) -> io::Result<Report> {
    let mut child =
        process::own_command("supervise").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock).spawn()?;
    let sent = child.stdin.take().map_or(Ok(()), |mut pipe| pipe.write_all(&serde_json::to_vec(order)?));
    let output = child.wait_with_output()?;
    sent?;
    serde_json::from_slice(&output.stdout).map_err(|_| io::Error::other(output.status.to_string()))
}
