//! The flags with which `render`, `diff` and `plan` find the state of a daemon on this machine.

use std::path::PathBuf;

use crate::daemon::queries::LivePins;
use crate::runner::LocalState;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;
use crate::ui::cli::state_folder;

#[derive(clap::Args)]
pub struct LocalStateArgs {
    /// The daemon's state folder, if it is on this machine [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// The daemon's age identity, to read the files that releases have pinned [default: age.key in the state folder]
    #[arg(long, env = "BELAY_AGE_KEY", value_name = "FILE", hide_env_values = true)]
    age_key: Option<PathBuf>,
}

impl LocalStateArgs {
    /// Returns the daemon's state folder, if there is one on this machine.
    pub fn folder(&self) -> Option<StateFolder> {
        state_folder::find(self.state.clone()).ok().filter(|folder| folder.database().exists())
    }

    pub fn live_pins(&self) -> LivePins {
        let with_key = |folder: StateFolder| {
            let age_key = self.age_key.clone().unwrap_or_else(|| folder.age_key());
            LocalState { folder, secret_store: SecretStore::new(None, age_key) }
        };
        LivePins::new(self.folder().map(with_key))
    }
}
