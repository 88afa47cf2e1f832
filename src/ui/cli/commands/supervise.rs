//! `belay supervise`: the hidden command with which belay starts itself to watch over a step's process.

use crate::runner;
use crate::ui::cli::error::CommandResult;

pub fn run() -> CommandResult {
    Ok(runner::supervise()?)
}
