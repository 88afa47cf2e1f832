//! The flags that say where the daemon is.

use std::path::{Path, PathBuf};

use crate::system::state_folder::StateFolder;
use crate::ui::cli::client::{Client, DaemonApi};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::state_folder;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Finding the daemon")]
pub struct ConnectionArgs {
    /// The daemon's state folder [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// The address of a daemon elsewhere; its token goes in BELAY_TOKEN
    #[arg(long, env = "BELAY_URL")]
    url: Option<String>,
    /// The authority of that daemon's certificate, in PEM, if the machine does not trust it
    #[arg(long, env = "BELAY_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

impl ConnectionArgs {
    /// Connects to the daemon at `--url`, else to the state folder's daemon. With neither, opens the stored state.
    pub fn open(&self) -> CommandResult<Client> {
        // With `--url`, a missing state folder is no obstacle, so that error waits until the folder is needed.
        let folder = state_folder::find(self.state.clone());
        let local_daemon = folder.as_ref().ok().and_then(LocalDaemon::find);
        let url = match (self.given_url(), &local_daemon) {
            (Some(url), _) => url,
            (None, Some(daemon)) => daemon.url.clone(),
            (None, None) => return Client::stored(folder?),
        };
        let Some(token) = token_from_environment().or_else(|| local_daemon?.token_for(&url)) else {
            return Err(CommandError::new(
                format!("there is no token for {url}"),
                "set BELAY_TOKEN; the admin token is the file `token` in the daemon's state folder",
            ));
        };
        Ok(Client::Daemon(DaemonApi::new(url, token, self.ca_cert.as_deref())?))
    }

    /// Returns `--url` with a scheme, and without a trailing slash.
    fn given_url(&self) -> Option<String> {
        let url = self.url.as_deref().filter(|url| !url.is_empty())?;
        let scheme = if url.contains("://") { "" } else { "http://" };
        Some(format!("{scheme}{}", url.trim_end_matches('/')))
    }
}

/// A daemon that is running with a state folder on this machine.
struct LocalDaemon {
    url: String,
    token_file: PathBuf,
}

impl LocalDaemon {
    fn find(folder: &StateFolder) -> Option<Self> {
        let url = read_trimmed(&folder.url())?;
        if !folder.has_daemon() {
            return None;
        }
        Some(Self { url, token_file: folder.token() })
    }

    /// Returns the admin token, but only for this daemon's own address. It must not be sent anywhere else.
    fn token_for(&self, url: &str) -> Option<String> {
        if url.replace("//localhost:", "//127.0.0.1:") != self.url {
            return None;
        }
        read_trimmed(&self.token_file)
    }
}

fn token_from_environment() -> Option<String> {
    let token = std::env::var("BELAY_TOKEN").ok()?;
    let token = token.trim();
    if token.is_empty() { None } else { Some(token.to_owned()) }
}

fn read_trimmed(path: &Path) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned())
}
