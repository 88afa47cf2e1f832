//! The flags that configure a daemon, which `serve`, `demo` and `doctor` share.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;

use super::login::LoginArgs;
use super::parsers::FlagError;
use super::{RunnerArgs, parsers};
use crate::base::snapshot::NameFilter;
use crate::base::time::parse_duration;
use crate::daemon::clock::Clock;
use crate::daemon::config::Config;
use crate::daemon::git::{self, SourceConfig, WatchedRefs};
use crate::daemon::retention::Retention;
use crate::runner::delegate::DelegateTimeouts;
use crate::ui::api::tls::Identity;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::logging::LogFormat;
use crate::ui::cli::state_folder;
use crate::ui::web;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7717";
const ANY_PORT: &str = "127.0.0.1:0";

#[derive(clap::Args)]
pub struct DaemonArgs {
    /// A branch that may run pipelines (repeatable, globs) [default: the repository's default branch]
    #[arg(long = "branch", env = "BELAY_BRANCH", value_name = "GLOB", value_delimiter = ',', value_parser = ref_pattern)]
    branches: Vec<String>,
    /// Tags that may run pipelines (repeatable, globs); alone, every tag [default: none]
    #[arg(long, env = "BELAY_TAGS", value_name = "GLOB", value_delimiter = ',', num_args = 0..=1, default_missing_value = "**", value_parser = ref_pattern)]
    tags: Vec<String>,
    /// Watch only this folder of the repository
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = parsers::subfolder)]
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
    #[arg(long, env = "BELAY_POLL", value_name = "DURATION", default_value = "10s", value_parser = interval)]
    poll: Duration,
    /// How often to compare clusters with their live releases
    #[arg(long, env = "BELAY_DRIFT_INTERVAL", value_name = "DURATION", default_value = "15s", value_parser = interval)]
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
    #[arg(long, env = "BELAY_DELEGATE_WAIT", value_name = "DURATION", default_value = "5m", value_parser = parsers::seconds_or_duration)]
    delegate_wait: Duration,
    /// How long runs, and the releases that nothing needs, are kept; or `forever`
    #[arg(long, env = "BELAY_KEEP_RUNS", value_name = "DURATION", default_value = "90d", value_parser = max_age)]
    keep_runs: MaxAge,
    /// How long the logs of those runs are kept; or `forever`
    #[arg(long, env = "BELAY_KEEP_LOGS", value_name = "DURATION", default_value = "30d", value_parser = max_age)]
    keep_logs: MaxAge,
    /// How many successful releases of each target are kept, however old
    #[arg(long, env = "BELAY_KEEP_RELEASES", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    keep_releases: u16,
    /// A file with the admin's token [default: one that is made up at the first start]
    #[arg(long, env = "BELAY_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Deploy only commits with an SSH signature from a key in this file
    #[arg(long, env = "BELAY_ALLOWED_SIGNERS", value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
    /// For tests: take the time from this file
    #[arg(long, hide = true)]
    clock_file: Option<PathBuf>,
    /// With an empty state: take what is running for deployed, as far as it matches the tip
    #[arg(long, env = "BELAY_ADOPT", value_parser = FalseyValueParser::new())]
    adopt: bool,
    /// With an empty state: nothing is deployed yet, so a version may be an input's default
    #[arg(long, env = "BELAY_FRESH", value_parser = FalseyValueParser::new())]
    fresh: bool,
    /// Rebuild from this commit of the record, although `--age-key` cannot verify it
    #[arg(long, env = "BELAY_TRUST_RECORD", value_name = "COMMIT")]
    trust_record: Option<String>,
    /// Deploy what is owed, wait for it, and exit; with 1 if anything failed
    #[arg(long, env = "BELAY_ONCE", value_parser = FalseyValueParser::new())]
    once: bool,
    #[command(flatten)]
    runner: RunnerArgs,
    #[command(flatten)]
    login: LoginArgs,
}

/// Everything that is needed to start a daemon.
pub struct DaemonSetup {
    pub config: Config,
    pub tls_identity: Option<Identity>,
    pub log_format: LogFormat,
    pub dashboard: web::Settings,
}

/// What a daemon does when the default address is in use.
#[derive(Clone, Copy)]
pub enum WhenPortIsBusy {
    Fail,
    UseAnyPort,
}

impl DaemonArgs {
    /// Works out the daemon's settings, and raises this process's limit of open files to suit them.
    pub fn setup(self, repo: String, when_busy: WhenPortIsBusy) -> CommandResult<DaemonSetup> {
        let location = repository_location(repo)?;
        let listen = self.listen_addresses(when_busy);
        let tls_identity = load_tls_identity(self.tls_cert, self.tls_key)?;
        self.runner.raise_open_file_limit();
        let source = SourceConfig {
            location,
            refs: WatchedRefs {
                branches: name_filter(self.branches),
                tags: name_filter(self.tags),
                ..WatchedRefs::default()
            },
            subfolder: self.path.unwrap_or_default(),
            ..SourceConfig::default()
        };
        let retention =
            Retention { runs: self.keep_runs.0, logs: self.keep_logs.0, releases: self.keep_releases.into() };
        let config = Config {
            source,
            record: None,
            trusted_record: self.trust_record,
            state: state_folder::for_daemon(self.state)?,
            listen,
            public_url: self.public_url,
            poll: self.poll,
            drift_interval: self.drift_interval,
            max_parallel: self.runner.max_parallel.into(),
            grace: self.runner.grace(),
            adopt: self.adopt,
            fresh: self.fresh,
            once: self.once,
            secrets_dir: self.runner.secrets_dir.clone(),
            age_key: self.runner.age_key()?,
            admin_token_file: self.admin_token_file,
            allowed_signers: self.allowed_signers,
            clock: Clock(self.clock_file),
            runner: self.runner.settings(),
            delegates: DelegateTimeouts { lease: self.delegate_lease, wait: self.delegate_wait },
            has_tls: tls_identity.is_some(),
            retention,
        };
        Ok(DaemonSetup { config, tls_identity, log_format: self.runner.log_format, dashboard: self.login.into() })
    }

    /// Returns the addresses to try, in order.
    fn listen_addresses(&self, when_busy: WhenPortIsBusy) -> Vec<String> {
        match &self.listen {
            Some(port) if port.starts_with(':') => vec![format!("0.0.0.0{port}")],
            Some(address) => vec![address.clone()],
            None if self.once => vec![ANY_PORT.to_owned()],
            None => match when_busy {
                WhenPortIsBusy::Fail => vec![DEFAULT_ADDRESS.to_owned()],
                WhenPortIsBusy::UseAnyPort => vec![DEFAULT_ADDRESS.to_owned(), ANY_PORT.to_owned()],
            },
        }
    }
}

/// Returns a URL as it is, and a path in absolute form without `.` or a trailing slash.
pub(super) fn repository_location(repo: String) -> io::Result<String> {
    if git::is_url(&repo) {
        return Ok(repo);
    }
    let path: PathBuf = std::path::absolute(&repo)?.components().collect();
    Ok(path.to_string_lossy().into_owned())
}

fn name_filter(mut patterns: Vec<String>) -> NameFilter {
    patterns.retain(|pattern| !pattern.is_empty());
    NameFilter::try_from(patterns).unwrap_or_default()
}

fn load_tls_identity(certificate: Option<PathBuf>, key: Option<PathBuf>) -> CommandResult<Option<Identity>> {
    let (Some(certificate), Some(key)) = (certificate, key) else { return Ok(None) };
    match Identity::load(certificate, key) {
        Ok(identity) => Ok(Some(identity)),
        Err(error) => Err(CommandError::new(error.to_string(), "give `--tls-cert` and `--tls-key` files in PEM")),
    }
}

/// Reads a glob of branches or tags, with or without `refs/heads/` or `refs/tags/`.
fn ref_pattern(text: &str) -> Result<String, FlagError> {
    let text = text.trim();
    let pattern = text.strip_prefix("refs/heads/").or(text.strip_prefix("refs/tags/")).unwrap_or(text);
    // Adding the pattern to a filter checks that it is a valid glob.
    NameFilter::default().push(pattern)?;
    Ok(pattern.to_owned())
}

fn origin(text: &str) -> Result<String, FlagError> {
    match reqwest::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.path() == "/" => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err(FlagError::NotAnOrigin),
    }
}

/// How long something is kept. `None` is forever.
#[derive(Clone)]
struct MaxAge(Option<Duration>);

fn max_age(text: &str) -> Result<MaxAge, FlagError> {
    if text == "forever" {
        return Ok(MaxAge(None));
    }
    Ok(MaxAge(Some(parse_duration(text)?)))
}

fn lease(text: &str) -> Result<Duration, FlagError> {
    parsers::at_least(Duration::from_secs(2), parsers::seconds_or_duration(text)?)
}

fn interval(text: &str) -> Result<Duration, FlagError> {
    parsers::at_least(Duration::from_millis(10), parsers::seconds_or_duration(text)?)
}
