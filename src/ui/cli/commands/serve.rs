//! `belay serve`: runs the daemon.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;

use crate::base::text::redact;
use crate::daemon::container_init::run_as_init;
use crate::daemon::git::{self, Credentials, RemoteBranch};
use crate::daemon::serve::Daemon;
use crate::ui::cli::args::{DaemonArgs, DaemonSetup, RecordArgs, WhenPortIsBusy};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::logging;
use crate::ui::{api, web};

#[derive(clap::Args)]
pub struct Serve {
    /// A checkout, a bare repository, a git-sync link, or an https, ssh or file URL
    #[arg(long, env = "BELAY_REPO", value_name = "PATH|URL", hide_env_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    repo: String,

    /// A file with a token for https; or put the token itself in BELAY_GIT_TOKEN
    #[arg(long, env = "BELAY_GIT_TOKEN_FILE", value_name = "FILE")]
    git_token_file: Option<PathBuf>,
    /// The user name that goes with the token [default: x-access-token]
    #[arg(long, env = "BELAY_GIT_USER", value_name = "NAME")]
    git_user: Option<String>,
    /// Let a Git token cross the network without TLS
    #[arg(long, env = "BELAY_ALLOW_HTTP", value_parser = FalseyValueParser::new())]
    allow_http: bool,
    /// Take the source for the state's own project, which was last at this commit, although nothing shows that it is
    #[arg(long, env = "BELAY_CONTINUE_FROM", value_name = "COMMIT")]
    continue_from: Option<String>,
    /// A private key for ssh
    #[arg(long, env = "BELAY_SSH_KEY", value_name = "FILE")]
    ssh_key: Option<PathBuf>,
    /// A known_hosts file for ssh [default: the user's own]
    #[arg(long, env = "BELAY_SSH_KNOWN_HOSTS", value_name = "FILE")]
    ssh_known_hosts: Option<PathBuf>,
    #[command(flatten)]
    record: RecordArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Serve {
    pub fn run(self) -> CommandResult {
        act_as_init_if_pid_1()?;
        let setup = self.setup()?;
        git::check_transport(&setup.config.source.location, &setup.config.source.credentials)?;
        if let Some(record) = &setup.config.record {
            RemoteBranch::check(record)?;
        }
        run_daemon(setup, |_| Ok(()))
    }

    pub fn setup(self) -> CommandResult<DaemonSetup> {
        let credentials = Credentials {
            user: self.git_user,
            token: std::env::var("BELAY_GIT_TOKEN").ok().filter(|token| !token.is_empty()),
            token_file: self.git_token_file,
            ssh_key: self.ssh_key,
            known_hosts: self.ssh_known_hosts,
            allow_http: self.allow_http,
        };
        let mut setup = self.daemon.setup(self.repo, WhenPortIsBusy::Fail)?;
        setup.config.source.credentials = credentials;
        setup.config.source.continues_from = self.continue_from;
        setup.config.record = self.record.config();
        if let Some(record) = &mut setup.config.record {
            git::inherit_credentials(record, &setup.config.source);
        }
        git::keep_apart(&mut setup.config.source, setup.config.record.as_ref())?;
        Ok(setup)
    }
}

/// As the first process of a container, acts as init for a second belay, and exits with it. Otherwise does nothing.
pub fn act_as_init_if_pid_1() -> CommandResult {
    if std::process::id() == 1 {
        let exit_code = run_as_init()?;
        std::process::exit(exit_code.into());
    }
    Ok(())
}

/// Runs the daemon until it stops. `on_ready` is called once the daemon has its state and its address.
pub fn run_daemon(setup: DaemonSetup, on_ready: impl FnOnce(&Daemon) -> CommandResult) -> CommandResult {
    logging::with_log(setup.log_format, || open_and_run(setup, on_ready))
}

fn open_and_run(setup: DaemonSetup, on_ready: impl FnOnce(&Daemon) -> CommandResult) -> CommandResult {
    let location = redact(&setup.config.source.location);
    let (daemon, plain_listener, tls_listener) = Daemon::open(setup.config)?;
    daemon.refuse_another_project()?;
    let url = match &tls_listener {
        Some(listener) => format!("https://{}", listener.local_addr()?),
        None => daemon.url.clone(),
    };
    let dashboard = web::router(daemon.handle.clone(), setup.dashboard);
    api::spawn(plain_listener, tls_listener.zip(setup.tls_identity), daemon.handle.clone(), dashboard)?;
    on_ready(&daemon)?;
    tracing::info!("watching {location}; listening on {url}; state in {}", daemon.handle.folder.path().display());

    let succeeded = daemon.run()?;
    if succeeded { Ok(()) } else { Err(CommandError::AlreadyReported) }
}
