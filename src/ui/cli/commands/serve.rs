//! `belay serve`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;

use super::running::{Running, seconds_or_duration};
use super::sign_in::Logins;
use crate::base::snapshot::NameFilter;
use crate::daemon::git::{self, Credentials, SourceConfig, WatchedRefs};
use crate::daemon::writer::{self, Config, Daemon};
use crate::runner::delegate::Patience;
use crate::ui::api::tls::Identity;
use crate::ui::cli::client::in_state_home;
use crate::ui::cli::logging::{self, LogFormat};
use crate::ui::cli::{Failure, Outcome};
use crate::ui::web;

const USUAL_ADDRESS: &str = "127.0.0.1:7717";
const ANY_PORT: &str = "127.0.0.1:0";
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
    options: Options,
}

/// What `serve` and `demo` share.
#[derive(clap::Args)]
pub struct Options {
    /// A branch that may run pipelines (repeatable, globs) [default: the repository's default branch]
    #[arg(long = "branch", env = "BELAY_BRANCH", value_name = "GLOB", value_delimiter = ',', value_parser = ref_pattern)]
    branches: Vec<String>,
    /// Tags that may run pipelines (repeatable, globs); alone, every tag [default: none]
    #[arg(long, env = "BELAY_TAGS", value_name = "GLOB", value_delimiter = ',', num_args = 0..=1, default_missing_value = "**", value_parser = ref_pattern)]
    tags: Vec<String>,
    /// Watch only this folder of the repository
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = super::subfolder)]
    path: Option<PathBuf>,
    /// Where state, logs and releases are kept [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// The address of the HTTP API [default: 127.0.0.1:7717]
    #[arg(long, env = "BELAY_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where people reach the dashboard, for links in notifications and for OIDC
    #[arg(long, env = "BELAY_PUBLIC_URL", value_name = "URL", value_parser = origin)]
    public_url: Option<String>,
    /// How often to look for commits; local ones are noticed at once as well
    #[arg(long, env = "BELAY_POLL", value_name = "DURATION", default_value = "10s", value_parser = poll)]
    poll: Duration,
    /// How often to compare clusters with their live releases
    #[arg(long, env = "BELAY_DRIFT_INTERVAL", value_name = "DURATION", default_value = "15s", value_parser = poll)]
    drift_interval: Duration,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, env = "BELAY_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "BELAY_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a delegate may say nothing before its targets need attention
    #[arg(long, env = "BELAY_DELEGATE_LEASE", value_name = "DURATION", default_value = "1m", value_parser = lease)]
    delegate_lease: Duration,
    /// How long a step waits for a delegate with its tags
    #[arg(long, env = "BELAY_DELEGATE_WAIT", value_name = "DURATION", default_value = "5m", value_parser = seconds_or_duration)]
    delegate_wait: Duration,
    /// How long runs, and the releases that nothing needs, are kept; or `forever`
    #[arg(long, env = "BELAY_KEEP_RUNS", value_name = "DURATION", default_value = "90d", value_parser = age)]
    keep_runs: Age,
    /// How long the logs of those runs are kept; or `forever`
    #[arg(long, env = "BELAY_KEEP_LOGS", value_name = "DURATION", default_value = "30d", value_parser = age)]
    keep_logs: Age,
    /// How many successful releases of each target are kept, however old
    #[arg(long, env = "BELAY_KEEP_RELEASES", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    keep_releases: u16,
    /// Deploy only commits with an SSH signature from a key in this file
    #[arg(long, env = "BELAY_ALLOWED_SIGNERS", value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
    /// For tests: take the time from this file
    #[arg(long, hide = true)]
    clock_file: Option<PathBuf>,
    /// On the first start, record the tip as live instead of deploying it
    #[arg(long, env = "BELAY_ADOPT", value_parser = FalseyValueParser::new())]
    adopt: bool,
    /// Deploy what is owed, wait for it, and exit; with 1 if anything failed
    #[arg(long, env = "BELAY_ONCE", value_parser = FalseyValueParser::new())]
    once: bool,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    logins: Logins,
}

/// All that `serve` needs.
pub struct Setup {
    pub config: Config,
    identity: Option<Identity>,
    log_format: LogFormat,
    dashboard: web::Settings,
}

fn ref_pattern(text: &str) -> Result<String, String> {
    let text = text.trim();
    let name = text.strip_prefix("refs/heads/").or(text.strip_prefix("refs/tags/")).unwrap_or(text);
    NameFilter::default().push(name).map(|()| name.to_owned()).map_err(|error| error.to_string())
}

fn origin(text: &str) -> Result<String, String> {
    let url =
        reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/");
    let why = "it must be a scheme and a host with no path, such as https://belay.example.com";
    url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| why.to_owned())
}

#[derive(Clone)]
struct Age(Option<Duration>);

fn age(text: &str) -> Result<Age, String> {
    (text != "forever").then(|| crate::base::time::parse_duration(text)).transpose().map(Age)
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(seconds_or_duration(text)?)
        .filter(|lease| lease.as_secs() >= 2)
        .ok_or_else(|| "it must be at least 2s".to_owned())
}

fn poll(text: &str) -> Result<Duration, String> {
    Some(seconds_or_duration(text)?)
        .filter(|poll| poll.as_millis() >= 10)
        .ok_or_else(|| "it must be at least 10ms".to_owned())
}

impl Serve {
    pub fn run(self) -> Outcome {
        become_init_if_first()?;
        let setup = self.setup()?;
        git::check_transport(&setup.config.source.location, &setup.config.source.credentials)?;
        serve(setup, |_| Ok(()))
    }

    pub fn setup(self) -> Result<Setup, Failure> {
        let credentials = Credentials {
            user: self.git_user,
            token: std::env::var("BELAY_GIT_TOKEN").ok().filter(|token| !token.is_empty()),
            token_file: self.git_token_file,
            ssh_key: self.ssh_key,
            known_hosts: self.ssh_known_hosts,
            allow_http: self.allow_http,
        };
        let mut setup = self.options.setup(self.repo, false)?;
        setup.config.source.credentials = credentials;
        setup.config.source.continues_from = self.continue_from;
        Ok(setup)
    }
}

impl Options {
    /// With `any_port`, a busy default address is no obstacle.
    pub fn setup(self, repo: String, any_port: bool) -> Result<Setup, Failure> {
        let filter = |patterns: Vec<String>| {
            NameFilter::try_from(patterns.into_iter().filter(|pattern| !pattern.is_empty()).collect::<Vec<_>>())
                .unwrap_or_default()
        };
        let location = if git::is_url(&repo) {
            repo
        } else {
            std::path::absolute(&repo)?.components().collect::<PathBuf>().to_string_lossy().into_owned()
        };
        let listen = match self.listen {
            Some(address) if address.starts_with(':') => vec![format!("0.0.0.0{address}")],
            Some(address) => vec![address],
            None if self.once => vec![ANY_PORT.to_owned()],
            None => [USUAL_ADDRESS].into_iter().chain(any_port.then_some(ANY_PORT)).map(str::to_owned).collect(),
        };
        let refs = WatchedRefs { branches: filter(self.branches), tags: filter(self.tags) };
        let identity =
            self.tls_cert.zip(self.tls_key).map(|(certificate, key)| Identity::load(certificate, key)).transpose();
        let identity = identity.map_err(|why| Failure::new(why, "give `--tls-cert` and `--tls-key` files in PEM"))?;
        self.running.make_room();
        let config = Config {
            source: SourceConfig {
                location,
                refs,
                subfolder: self.path.unwrap_or_default(),
                ..SourceConfig::default()
            },
            state: self.state.map_or_else(|| in_state_home("belay"), Ok)?,
            listen,
            public_url: self.public_url,
            poll: self.poll,
            drift_interval: self.drift_interval,
            max_parallel: self.running.max_parallel.into(),
            grace: self.running.grace(),
            adopt: self.adopt,
            once: self.once,
            secrets_dir: self.running.secrets_dir.clone(),
            age_key: self.running.age_key()?,
            allowed_signers: self.allowed_signers,
            clock: writer::Clock(self.clock_file),
            runner: self.running.settings(),
            delegates: Patience { lease: self.delegate_lease, wait: self.delegate_wait },
            has_tls: identity.is_some(),
            retention: writer::Retention {
                runs: self.keep_runs.0,
                logs: self.keep_logs.0,
                releases: self.keep_releases.into(),
            },
        };
        Ok(Setup { config, identity, log_format: self.running.log_format, dashboard: self.logins.into() })
    }
}

pub fn become_init_if_first() -> Outcome {
    if std::process::id() == 1 {
        std::process::exit(writer::run_as_init()?.into());
    }
    Ok(())
}

/// Runs the daemon. `announce` is called once it has its state and its address.
pub fn serve(setup: Setup, announce: impl FnOnce(&Daemon) -> Outcome) -> Outcome {
    logging::logged(setup.log_format, || run(setup, announce))
}

fn run(Setup { config, identity, dashboard, .. }: Setup, announce: impl FnOnce(&Daemon) -> Outcome) -> Outcome {
    let location = crate::base::text::redact(&config.source.location);
    let (daemon, plain, secure) = Daemon::open(config)?;
    daemon.refuse_another_project()?;
    let url = secure
        .as_ref()
        .map(TcpListener::local_addr)
        .transpose()?
        .map_or(daemon.url.clone(), |at| format!("https://{at}"));
    crate::ui::api::spawn(
        plain,
        secure.zip(identity),
        daemon.handle.clone(),
        web::router(daemon.handle.clone(), dashboard),
    )?;
    announce(&daemon)?;
    tracing::info!("watching {location}; listening on {url}; state in {}", daemon.handle.folder.path().display());
    Failure::unless(daemon.run()?)
}
