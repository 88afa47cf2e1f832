//! `belay restore`: makes a state folder from a backup.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::daemon::backup;
use crate::daemon::store::StoreError;
use crate::system::state_folder::StateFolder;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::say;
use crate::ui::cli::state_folder;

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

impl Restore {
    pub fn run(self) -> CommandResult {
        let folder = StateFolder::create(&state_folder::for_daemon(self.state)?)?;
        if self.if_empty && folder.database().exists() {
            return Ok(say!("{} holds a state already", folder.path().display())?);
        }
        // The lock is held to the end, so that no daemon starts on half a state.
        let lock = folder.try_lock()?;
        if let Some(path) = backup::obstacle(&folder) {
            return Err(already_there(&path));
        }
        if lock.is_none() {
            return Err(already_there(folder.path()));
        }
        unpack(&self.file, &folder).map_err(|error| {
            CommandError::new(
                format!("cannot restore {}: {error}", self.file.display()),
                "give it a whole file from `belay backup`, not compressed",
            )
        })?;
        say!(
            "restored {}\nthe daemon starts frozen: compare `belay status` with what is live, then run `belay unfreeze`",
            folder.path().display()
        )?;
        Ok(())
    }
}

fn unpack(file: &Path, folder: &StateFolder) -> Result<(), StoreError> {
    if file.as_os_str() == "-" {
        backup::restore(folder, io::stdin())
    } else {
        backup::restore(folder, File::open(file)?)
    }
}

fn already_there(path: &Path) -> CommandError {
    CommandError::new(
        format!("{} is there already", path.display()),
        "stop any daemon and move it away, or give another `--state`",
    )
}
