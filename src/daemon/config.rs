//! The settings that a daemon is started with.

use std::path::PathBuf;
use std::time::Duration;

use super::clock::Clock;
use super::git::SourceConfig;
use super::record::branch::BranchConfig;
use super::retention::Retention;
use crate::runner::delegate::DelegateTimeouts;

/// What the flags of `belay serve` come to.
pub struct Config {
    pub source: SourceConfig,
    pub record: Option<BranchConfig>,
    /// The commit of the record that a person has said to rebuild from, whatever its signature.
    pub trusted_record: Option<String>,
    pub state: PathBuf,
    /// The first address that is free is used.
    pub listen: Vec<String>,
    /// Whether that address is for TLS. Commands on this machine then use another, on loopback.
    pub has_tls: bool,
    /// Where people reach the dashboard, without a slash at the end.
    pub public_url: Option<String>,
    pub poll: Duration,
    pub drift_interval: Duration,
    pub max_parallel: usize,
    /// How long a stop waits for the steps that are running.
    pub grace: Duration,
    /// Whether a new state takes the first commit as live, without deploying it.
    pub adopt: bool,
    /// Whether a new state may deploy inputs' defaults, because nothing is deployed yet.
    pub fresh: bool,
    /// Whether to exit once nothing is left to do.
    pub once: bool,
    pub secrets_dir: Option<PathBuf>,
    pub age_key: Option<PathBuf>,
    /// Has the admin's token, in place of the one that the state folder has.
    pub admin_token_file: Option<PathBuf>,
    pub allowed_signers: Option<PathBuf>,
    pub clock: Clock,
    pub runner: crate::runner::Settings,
    pub delegates: DelegateTimeouts,
    pub retention: Retention,
}
