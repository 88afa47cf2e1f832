//! `belay backup`: copies the daemon's state to a tar file.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use crate::daemon::backup;
use crate::daemon::store::StoreError;
use crate::system::state_folder::StateFolder;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::state_folder;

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

impl Backup {
    pub fn run(self) -> CommandResult {
        let folder = state_folder::find(self.state.clone())?;
        if !folder.database().exists() {
            return Err(CommandError::new(
                format!("there is no state in {}", folder.path().display()),
                "run this on the daemon's machine, with its `--state`",
            ));
        }
        if self.is_for_stdout() && io::stdout().is_terminal() {
            return Err(CommandError::new("a backup is not for a terminal", "name a file, or redirect the output"));
        }
        self.write(&folder).map_err(|error| {
            CommandError::new(
                format!("cannot back up to {}: {error}", self.file.display()),
                "check that path's permissions, and the free space",
            )
        })?;
        let warning = if folder.age_key().exists() {
            "it holds the admin token and the age key, so keep it as a secret"
        } else {
            "it holds the admin token, so keep it as a secret; it has no age key, so back up any `--age-key` yourself"
        };
        Ok(writeln!(io::stderr(), "backed up {}; {warning}", folder.path().display())?)
    }

    fn is_for_stdout(&self) -> bool {
        self.file == Path::new("-")
    }

    fn write(&self, folder: &StateFolder) -> Result<(), StoreError> {
        let logs = if self.without_logs { backup::Logs::LeftOut } else { backup::Logs::Included };
        if self.is_for_stdout() {
            return backup::write(folder, logs, io::stdout().lock());
        }
        // A pipe or a device is written to in place, and not replaced.
        let is_special_file = self.file.symlink_metadata().is_ok_and(|found| !found.is_file()) && !self.file.is_file();
        if is_special_file {
            return backup::write(folder, logs, File::options().write(true).open(&self.file)?);
        }
        // An earlier backup at the same path is replaced only once the new backup is complete.
        let path = self.file.canonicalize().or_else(|_| std::path::absolute(&self.file))?;
        let temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        backup::write(folder, logs, temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(path).map_err(io::Error::from)?;
        Ok(())
    }
}
