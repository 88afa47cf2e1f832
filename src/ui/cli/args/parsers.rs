//! Parsers for the values of flags that several commands have.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::time::parse_duration;

/// Reads `NAME=VALUE`.
pub fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Reads `--path`, which must stay inside the repository.
pub fn subfolder(text: &str) -> Result<PathBuf, String> {
    let mut folder = PathBuf::new();
    for part in text.split('/') {
        match part {
            "" | "." => {}
            ".." => return Err("it must be a folder inside the repository".to_owned()),
            name => folder.push(name),
        }
    }
    Ok(folder)
}

/// Reads a duration such as `5m`, or a bare number of seconds.
pub fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(duration) => Ok(duration),
        // The first error is the one about what the user wrote.
        Err(error) => parse_duration(&format!("{text}s")).map_err(|_| error),
    }
}
