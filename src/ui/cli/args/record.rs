//! The flags that say where the record is kept, and how to log in there.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use super::daemon::repository_location;
use super::parsers::FlagError;
use crate::daemon::git::{self, Credentials};
use crate::daemon::record::branch::{BranchConfig, DEFAULT_BRANCH};

#[derive(clap::Args)]
pub struct RecordArgs {
    /// The repository that has the record of what is live; it may be the watched one
    #[arg(long, env = "BELAY_RECORD", value_name = "URL|PATH", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    record: Option<String>,
    /// The record's branch [default: belay/record]
    #[arg(long, env = "BELAY_RECORD_BRANCH", value_name = "NAME", requires = "record", value_parser = branch_name)]
    record_branch: Option<String>,
    /// A file with the record's own token for https; or put the token itself in BELAY_RECORD_TOKEN
    #[arg(long, env = "BELAY_RECORD_TOKEN_FILE", value_name = "FILE", requires = "record")]
    record_token_file: Option<PathBuf>,
    /// The user name that goes with the record's token [default: x-access-token]
    #[arg(long, env = "BELAY_RECORD_USER", value_name = "NAME", requires = "record")]
    record_user: Option<String>,
    /// The record's own private key for ssh
    #[arg(long, env = "BELAY_RECORD_SSH_KEY", value_name = "FILE", requires = "record")]
    record_ssh_key: Option<PathBuf>,
}

impl RecordArgs {
    /// Returns where the record is, with only the credentials that it was given itself.
    pub fn config(self) -> Option<BranchConfig> {
        let location = self.record?;
        Some(BranchConfig {
            location: repository_location(location.clone()).unwrap_or(location),
            branch: self.record_branch.unwrap_or_else(|| DEFAULT_BRANCH.to_owned()),
            credentials: Credentials {
                user: self.record_user,
                token: std::env::var("BELAY_RECORD_TOKEN").ok().filter(|token| !token.is_empty()),
                token_file: self.record_token_file,
                ssh_key: self.record_ssh_key,
                ..Credentials::default()
            },
        })
    }
}

/// Reads a branch's name, with or without `refs/heads/`.
fn branch_name(text: &str) -> Result<String, FlagError> {
    let name = text.strip_prefix("refs/heads/").unwrap_or(text);
    if git::is_branch_name(name) { Ok(name.to_owned()) } else { Err(FlagError::NotABranchName) }
}
