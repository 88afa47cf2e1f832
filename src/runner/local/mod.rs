//! Hands a script to a supervisor on this machine.

pub(super) mod supervisor;

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;

use super::attempt::Attempt;
use crate::engine::{Launch, Report};
use crate::runner::local::supervisor::Order;
use crate::system::process;

impl Attempt<'_> {
    pub(super) fn launch(&self, launch: &Launch, lock: File) -> Result<Report, String> {
        let ready =
            self.get_ready(launch, launch.step.action.script().and_then(|script| script.container.as_deref()))?;
        let (prepared, script) = (&ready.prepared, self.folder.join(ready.prepared.file_name));
        let masks = prepared.names_masked_outputs() || prepared.env.keys().any(|name| name.starts_with("PLUGIN_"));
        let has_secrets = masks || !ready.expected.hidden.is_empty() || !ready.files.is_empty();
        let mut order = Order {
            folder: self.folder.clone(),
            log: self.log.clone(),
            errors: self.errors.clone(),
            preface: ready.preface.clone(),
            workspace: ready.places.workspace.clone(),
            command: prepared.interpreter.iter().map(Into::into).chain([script.clone().into()]).collect(),
            env: prepared.env.clone(),
            secret_files: ready.files.clone(),
            secret_folder: has_secrets.then(|| ready.private.clone()),
            expected: ready.expected.clone(),
            time_left: self.secret_store.loan.as_ref().map(|_| launch.deadline.since(crate::base::time::Time::now())),
            container: None,
        };
        match &prepared.image {
            Some(image) => super::container::contain(self, &mut order, &ready, image)?,
            None => fs::write(&script, &prepared.text).map_err(|error| format!("cannot write its script: {error}"))?,
        }
        let linked = order.secret_folder.iter().try_for_each(|folder| self.keep_secrets_in(folder));
        linked.and_then(|()| supervise(&order, lock)).map_err(|error| format!("its supervisor failed: {error}"))
    }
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
