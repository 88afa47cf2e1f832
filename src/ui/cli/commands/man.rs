//! `belay man`: writes the man pages.

use std::io;
use std::path::PathBuf;

use clap::CommandFactory;

use crate::ui::cli::Arguments;
use crate::ui::cli::error::{CommandError, CommandResult};

#[derive(clap::Args)]
pub struct Man {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> CommandResult {
        self.write_pages().map_err(|error| {
            CommandError::new(format!("cannot write to {}: {error}", self.folder.display()), "name another folder")
        })
    }

    fn write_pages(&self) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        clap_mangen::generate_to(Arguments::command(), &self.folder)
    }
}
