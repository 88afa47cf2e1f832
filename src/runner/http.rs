//! Runs an HTTP step on the attempt's own thread. Only a request that reads is ever sent again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};
use std::sync::Arc;

use super::attempt::Attempt;
use super::own_log::Log;
use super::secrets::AttemptSecrets;
use super::supervisor::{STARTED, keep_result};
use crate::engine::{Launch, Report};
use crate::model::entities::Http;
use crate::steps::http::{BODY, Maker};

const LARGEST_FILE: u64 = 25 << 20;

impl Attempt<'_> {
    pub fn run_http(&self, launch: &Launch, http: &Http) -> io::Result<Report> {
        if let Some(report) =
            self.result().or((self.folder.join(STARTED).exists() && !http.only_reads()).then_some(Report::Lost))
        {
            return Ok(report);
        }
        let (mut scope, secrets) = (launch.scope(), Arc::new(self.secrets(launch)?));
        scope.reveal(secrets.clone());
        let read = |path: &str| self.read_file(launch, &secrets, path);
        let log = match self.open_log(&secrets) {
            Ok(log) => log,
            Err(report) => return Ok(*report),
        };
        let mut report =
            Maker { http, scope: &scope, log: &log, read: &read }.run(|| fs::write(self.folder.join(STARTED), ""));
        self.protect_outputs(http, &mut report, &log)?;
        log.conclude(&mut report);
        let _ = keep_result(&self.folder, &serde_json::to_vec(&report)?);
        Ok(report)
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

    /// Encrypts the masked outputs. An output that holds a secret becomes a masked one.
    fn protect_outputs(&self, http: &Http, report: &mut Report, log: &Log) -> io::Result<()> {
        match report {
            Report::Because(_, inner) => self.protect_outputs(http, inner, log),
            Report::Succeeded(outputs) | Report::Failed(_, outputs) => {
                for (name, value) in outputs {
                    let holds_secret = log.finds_secret_in(value);
                    if holds_secret && name == BODY && !http.masks(name) {
                        *value = log.masked(value);
                    } else if holds_secret || http.masks(name) {
                        *value = self.secret_store.seal_output(value)?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
