//! Decides which state folder on this machine a command means.

use std::path::PathBuf;

use super::error::{CommandError, CommandResult};
use crate::system::state_folder::StateFolder;

/// The name of a daemon's state folder in the XDG state home.
const DAEMON: &str = "belay";
/// The name of a link to the latest demo's state, so that commands find the demo without `--state`.
const DEMO_LINK: &str = "belay-demo";
const DELEGATE: &str = "belay-delegate";

/// Returns the state that a command reads or acts on: the given folder, else the daemon's or the demo's.
pub fn find(given: Option<PathBuf>) -> CommandResult<StateFolder> {
    if let Some(path) = given {
        return Ok(StateFolder::at(path));
    }
    let daemon = StateFolder::at(in_state_home(DAEMON)?);
    let demo = StateFolder::at(demo_link()?);
    // Someone with a real daemon, even a stopped one, must not act on the demo by accident.
    let means_demo = demo.database().exists() && (!daemon.database().exists() || is_working_in_demo(&demo));
    Ok(if means_demo { demo } else { daemon })
}

/// Returns where a daemon keeps its state.
pub fn for_daemon(given: Option<PathBuf>) -> CommandResult<PathBuf> {
    match given {
        Some(path) => Ok(path),
        None => in_state_home(DAEMON),
    }
}

/// Returns where a delegate keeps its state.
pub fn for_delegate(given: Option<PathBuf>) -> CommandResult<PathBuf> {
    match given {
        Some(path) => Ok(path),
        None => in_state_home(DELEGATE),
    }
}

pub fn demo_link() -> CommandResult<PathBuf> {
    in_state_home(DEMO_LINK)
}

/// Whether the current folder is inside the demo's repository, which is the parent of its state folder.
fn is_working_in_demo(demo: &StateFolder) -> bool {
    let Ok(state) = demo.path().canonicalize() else { return false };
    let Some(repository) = state.parent() else { return false };
    std::env::current_dir().is_ok_and(|current| current.starts_with(repository))
}

fn in_state_home(name: &str) -> CommandResult<PathBuf> {
    if let Some(state_home) = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from)
        && state_home.is_absolute()
    {
        return Ok(state_home.join(name));
    }
    match std::env::home_dir() {
        Some(home) => Ok(home.join(".local/state").join(name)),
        None => Err(CommandError::new("there is no home folder to keep state in", "set `--state` or BELAY_STATE")),
    }
}
