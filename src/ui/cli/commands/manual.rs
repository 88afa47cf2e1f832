//! `belay completions` and `belay man`.

use std::io::Write;
use std::path::PathBuf;

use clap::CommandFactory;

use crate::ui::cli::{Arguments, Failure, Outcome};

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Completions {
    pub fn run(self) -> Outcome {
        // The generator would panic if its output were closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "belay", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}

impl Man {
    pub fn run(self) -> Outcome {
        let written = std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &self.folder));
        written.map_err(|error| {
            Failure::new(format!("cannot write to {}: {error}", self.folder.display()), "name another folder")
        })
    }
}
