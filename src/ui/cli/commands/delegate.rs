//! `belay delegate` and `belay delegates`.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;

use super::act::Sending;
use super::running::Running;
use crate::runner::delegate::{Config, DelegateView, Link, Worker};
use crate::ui::cli::client::{http_client, in_state_home};
use crate::ui::cli::output::{self, cell, say};
use crate::ui::cli::{Failure, Outcome, logging};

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
    running: Running,
}

#[derive(clap::Args)]
pub struct Delegates {
    #[command(flatten)]
    sending: Sending,
}

fn address(text: &str) -> Result<reqwest::Url, String> {
    let url = reqwest::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty());
    url.ok_or_else(|| "it must be an address such as https://belay.example.com".to_owned())
}

impl Delegate {
    pub fn run(self) -> Outcome {
        super::serve::become_init_if_first()?;
        logging::logged(self.running.log_format, || self.work())
    }

    fn work(self) -> Outcome {
        let is_near = ["localhost", "127.0.0.1", "[::1]"].contains(&self.server.host_str().unwrap_or_default());
        if self.server.scheme() == "http" && !is_near && !self.allow_http {
            let hint =
                "give the daemon `--tls-cert` and `--tls-key`, or this `--allow-http` on a network that you trust";
            return Err(Failure::new("its token and its work's secrets would cross the network in the clear", hint));
        }
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).map_err(|error| {
                Failure::new(format!("cannot read {}: {error}", path.display()), "check `--token-file`")
            })
        };
        let token = self.token_file.as_ref().map(read).transpose()?.or(std::env::var("BELAY_TOKEN").ok());
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()).ok_or_else(|| {
            Failure::new(
                "it has no token",
                "make one with `belay token create NAME --role delegate`, and put it in BELAY_TOKEN",
            )
        })?;
        let (url, state) = (
            self.server.as_str().trim_end_matches('/').to_owned(),
            self.state.map_or_else(|| in_state_home("belay-delegate"), Ok)?,
        );
        self.running.make_room();
        let worker = Worker::open(Config {
            link: Link { http: http_client(&url, self.ca_cert.as_deref())?, url, token },
            state: state.clone(),
            tags: self.tags.into_iter().filter(|tag| !tag.is_empty()).collect(),
            max_parallel: self.running.max_parallel.into(),
            grace: self.running.grace(),
            age_key: self.running.age_key()?,
            settings: self.running.settings(),
            secrets_dir: self.running.secrets_dir,
        });
        let unusable = |error| {
            Failure::new(
                format!("cannot use the state folder {}: {error}", state.display()),
                "give it a `--state` of its own",
            )
        };
        Err(worker.map_err(unusable)?.run().into())
    }
}

impl Delegates {
    pub fn run(self) -> Outcome {
        let answer = self.sending.connection.open()?.call(reqwest::Method::GET, "delegates")?;
        let all: Vec<DelegateView> = serde_json::from_value(answer.clone()).unwrap_or_default();
        let row = |view: &DelegateView| {
            let state = if view.connected {
                "connected".to_owned()
            } else {
                format!("silent since {}", crate::base::calendar::Zone::default().show(view.last_heard_at))
            };
            [&view.name, &view.tags.join(", "), &state, &view.attempts.len().to_string(), &view.version]
                .map(|text| cell(text))
        };
        Ok(match &all[..] {
            _ if self.sending.format.json => output::json(&answer),
            [] => say!("no delegate has connected since the daemon started; `belay delegate --help` says how"),
            all => output::table(["NAME", "TAGS", "STATE", "STEPS", "VERSION"], all.iter().map(row)),
        }?)
    }
}
