//! `belay delegate`: runs steps for a daemon elsewhere.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;

use super::serve;
use crate::runner::delegate::{Config, Link, Worker};
use crate::ui::cli::args::RunnerArgs;
use crate::ui::cli::args::parsers::FlagError;
use crate::ui::cli::client::http_client;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::{logging, state_folder};

const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

#[derive(clap::Args)]
pub struct Delegate {
    /// The daemon's address
    #[arg(long, env = "BELAY_SERVER", value_name = "URL", value_parser = address)]
    server: reqwest::Url,
    /// A tag that pipelines choose it by (repeatable) [default: its token's]
    #[arg(long = "tag", env = "BELAY_DELEGATE_TAGS", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// A file with its token; or put the token itself in BELAY_TOKEN
    #[arg(long, env = "BELAY_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority of the daemon's certificate, in PEM, if the machine does not trust it
    #[arg(long, env = "BELAY_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Let secrets cross the network without TLS
    #[arg(long, env = "BELAY_ALLOW_HTTP", value_parser = FalseyValueParser::new())]
    allow_http: bool,
    /// Where it keeps what is under way [default: $XDG_STATE_HOME/belay-delegate]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    runner: RunnerArgs,
}

impl Delegate {
    pub fn run(self) -> CommandResult {
        serve::act_as_init_if_pid_1()?;
        logging::with_log(self.runner.log_format, || self.run_worker())
    }

    fn run_worker(self) -> CommandResult {
        self.check_transport()?;
        let token = self.token()?;
        let url = self.server.as_str().trim_end_matches('/').to_owned();
        let state = state_folder::for_delegate(self.state)?;
        self.runner.raise_open_file_limit();
        let http = http_client(&url, self.ca_cert.as_deref())?;
        let config = Config {
            link: Link { http, url, token },
            state: state.clone(),
            tags: self.tags.into_iter().filter(|tag| !tag.is_empty()).collect(),
            max_parallel: self.runner.max_parallel.into(),
            grace: self.runner.grace(),
            age_key: self.runner.age_key()?,
            settings: self.runner.settings(),
            secrets_dir: self.runner.secrets_dir,
        };
        let worker = Worker::open(config).map_err(|error| {
            CommandError::new(
                format!("cannot use the state folder {}: {error}", state.display()),
                "give it a `--state` of its own",
            )
        })?;
        // The worker returns only when it cannot go on.
        Err(worker.run().into())
    }

    /// Refuses plain HTTP to another machine, unless `--allow-http` is given.
    fn check_transport(&self) -> CommandResult {
        let is_loopback = LOOPBACK_HOSTS.contains(&self.server.host_str().unwrap_or_default());
        if self.server.scheme() == "http" && !is_loopback && !self.allow_http {
            return Err(CommandError::new(
                "its token and its work's secrets would cross the network in the clear",
                "give the daemon `--tls-cert` and `--tls-key`, or this `--allow-http` on a network that you trust",
            ));
        }
        Ok(())
    }

    fn token(&self) -> CommandResult<String> {
        let text = match &self.token_file {
            Some(path) => std::fs::read_to_string(path).map_err(|error| {
                CommandError::new(format!("cannot read {}: {error}", path.display()), "check `--token-file`")
            })?,
            None => std::env::var("BELAY_TOKEN").unwrap_or_default(),
        };
        let token = text.trim();
        if token.is_empty() {
            return Err(CommandError::new(
                "it has no token",
                "make one with `belay token create NAME --role delegate`, and put it in BELAY_TOKEN",
            ));
        }
        Ok(token.to_owned())
    }
}

fn address(text: &str) -> Result<reqwest::Url, FlagError> {
    match reqwest::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.username().is_empty() => Ok(url),
        _ => Err(FlagError::NotAnAddress),
    }
}
