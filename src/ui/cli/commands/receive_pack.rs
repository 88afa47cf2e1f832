//! `belay receive-pack`: the hidden command through which root pushes the record to another user's repository.

use std::path::Path;

use crate::daemon::git;
use crate::ui::cli::error::CommandResult;

pub fn run(repository: &Path) -> CommandResult {
    Err(git::receive_pack_as_owner(repository).into())
}
