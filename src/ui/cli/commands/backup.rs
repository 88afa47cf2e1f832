//! `belay backup`, `belay restore` and `belay prune`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::act::Sending;
use crate::base::text::count;
use crate::daemon::backup;
use crate::daemon::store::{StateFolder, StoreError};
use crate::daemon::writer::Pruned;
use crate::ui::cli::client::{Connection, in_state_home};
use crate::ui::cli::output::{self, say};
use crate::ui::cli::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Backup {
    /// The tar file to write, or - for standard output
    file: PathBuf,
    /// Leave out the steps' logs
    #[arg(long)]
    without_logs: bool,
    /// The daemon's state folder [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `belay backup` wrote, or - for standard input
    file: PathBuf,
    /// Do nothing, and succeed, if the folder holds a state already
    #[arg(long)]
    if_empty: bool,
    /// A folder that holds no state yet [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Prune {
    #[command(flatten)]
    sending: Sending,
}

impl Backup {
    pub fn run(self) -> Outcome {
        let folder = Connection::local(self.state.clone())?;
        if !folder.database().exists() {
            return Err(Failure::new(
                format!("there is no state in {}", folder.path().display()),
                "run this on the daemon's machine, with its `--state`",
            ));
        } else if self.file == Path::new("-") && io::stdout().is_terminal() {
            return Err(Failure::new("a backup is not for a terminal", "name a file, or redirect the output"));
        }
        self.write(&folder).map_err(|error| {
            Failure::new(
                format!("cannot back up to {}: {error}", self.file.display()),
                "check that path's permissions, and the free space",
            )
        })?;
        let warning = "it holds the admin token and the age key, so keep it as a secret";
        Ok(writeln!(io::stderr(), "backed up {}; {warning}", folder.path().display())?)
    }

    fn write(&self, folder: &StateFolder) -> Result<(), StoreError> {
        if self.file == Path::new("-") {
            return backup::write(folder, !self.without_logs, io::stdout().lock());
        } else if self.file.symlink_metadata().is_ok_and(|found| !found.is_file()) && !self.file.is_file() {
            return backup::write(folder, !self.without_logs, File::options().write(true).open(&self.file)?);
        }
        let path = self.file.canonicalize().or_else(|_| std::path::absolute(&self.file))?;
        let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        backup::write(folder, !self.without_logs, file.as_file())?;
        Ok(file.as_file().sync_all().and_then(|()| file.persist(path).map(drop).map_err(io::Error::from))?)
    }
}

impl Restore {
    pub fn run(self) -> Outcome {
        let folder = StateFolder::create(&self.state.map_or_else(|| in_state_home("belay"), Ok)?)?;
        if self.if_empty && folder.database().exists() {
            return Ok(say!("{} holds a state already", folder.path().display())?);
        }
        let lock = folder.try_lock()?;
        if let Some(path) = backup::obstacle(&folder).or(lock.is_none().then(|| folder.path().into())) {
            return Err(Failure::new(
                format!("{} is there already", path.display()),
                "stop any daemon and move it away, or give another `--state`",
            ));
        }
        let restored = match self.file.to_str() {
            Some("-") => backup::restore(&folder, io::stdin()),
            _ => File::open(&self.file).map_err(StoreError::from).and_then(|file| backup::restore(&folder, file)),
        };
        restored.map_err(|error| {
            Failure::new(
                format!("cannot restore {}: {error}", self.file.display()),
                "give it a whole file from `belay backup`, not compressed",
            )
        })?;
        Ok(say!(
            "restored {}\nthe daemon starts frozen: compare `belay status` with what is live, then run `belay unfreeze`",
            folder.path().display()
        )?)
    }
}

impl Prune {
    pub fn run(self) -> Outcome {
        let answer = self.sending.connection.open()?.call(reqwest::Method::POST, "prune")?;
        if self.sending.format.json {
            return Ok(output::json(&answer)?);
        }
        let Pruned { runs, releases, logs, objects } = serde_json::from_value(answer).unwrap_or_default();
        Ok(say!(
            "deleted {}, {}, {} and {} of snapshots",
            count(runs, "run"),
            count(releases, "release"),
            count(logs, "log"),
            count(objects, "object")
        )?)
    }
}
