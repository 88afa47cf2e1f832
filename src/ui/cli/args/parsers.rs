//! Parsers for the values of flags that several commands have.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::snapshot::PathError;
use crate::base::time::{DurationError, format_duration, parse_duration};

/// What is wrong with a flag's value. clap names the flag and the value before the message.
#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("write it as NAME=VALUE")]
    NotNameAndValue,
    #[error("it must be a folder inside the repository")]
    OutsideRepository,
    #[error(transparent)]
    InvalidGlob(#[from] PathError),
    #[error(transparent)]
    InvalidDuration(#[from] DurationError),
    #[error("it must be at least {}", format_duration(*.shortest, 1))]
    TooShort { shortest: Duration },
    #[error("it must be a scheme and a host with no path, such as https://belay.example.com")]
    NotAnOrigin,
    #[error("Git does not allow a branch to have this name")]
    NotABranchName,
    #[error("it must be an address such as https://belay.example.com")]
    NotAnAddress,
    #[error("write it as GROUP=ROLE, such as ops=deployer")]
    NotGroupAndRole,
    #[error("the roles are viewer, deployer, approver and admin")]
    UnknownRole,
}

/// Reads `NAME=VALUE`.
pub fn name_and_value(text: &str) -> Result<(String, String), FlagError> {
    let (name, value) = text.split_once('=').ok_or(FlagError::NotNameAndValue)?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Reads `--path`, which must stay inside the repository.
pub fn subfolder(text: &str) -> Result<PathBuf, FlagError> {
    let mut folder = PathBuf::new();
    for part in text.split('/') {
        match part {
            "" | "." => {}
            ".." => return Err(FlagError::OutsideRepository),
            name => folder.push(name),
        }
    }
    Ok(folder)
}

/// Reads a duration such as `5m`, or a bare number of seconds.
pub fn seconds_or_duration(text: &str) -> Result<Duration, DurationError> {
    match parse_duration(text) {
        Ok(duration) => Ok(duration),
        // The first error is the one about what the user wrote.
        Err(error) => parse_duration(&format!("{text}s")).map_err(|_| error),
    }
}

pub(super) fn at_least(shortest: Duration, given: Duration) -> Result<Duration, FlagError> {
    if given < shortest { Err(FlagError::TooShort { shortest }) } else { Ok(given) }
}
