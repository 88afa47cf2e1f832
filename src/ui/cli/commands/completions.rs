//! `belay completions`: prints a shell's completion script.

use std::io::{self, Write};

use clap::CommandFactory;

use crate::ui::cli::Arguments;
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> CommandResult {
        // The script goes to a buffer first, because the generator panics if its output is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "belay", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
