//! `belay fetch`: the hidden command with which the daemon fetches from Git in a child process.

use crate::daemon::git;
use crate::ui::cli::error::CommandResult;

pub fn run() -> CommandResult {
    Ok(git::fetch_for_parent()?)
}
