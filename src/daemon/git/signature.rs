//! Checks a commit's SSH signature against an allowed-signers file, as `ssh-keygen` reads one.

use std::path::Path;

use ssh_key::{PublicKey, SshSig};

use super::SourceError;
use crate::base::calendar::Zone;
use crate::base::time::Time;

/// Succeeds if a commit is signed by a key in the file `signers`.
///
/// `signed` is the signature and the bytes that it covers. The file is read each time, so taking a
/// key out of it has effect at once.
pub fn verify(signers: &Path, signed: Option<(Vec<u8>, Vec<u8>)>, now: Time) -> Result<(), SourceError> {
    let allowed_signers = std::fs::read_to_string(signers).map_err(|error| {
        SourceError::new(format!("cannot read {}: {error}", signers.display()), "check `--allowed-signers`")
    })?;
    let Some((signature, message)) = signed else { return Err(refusal("has no signature that belay can read")) };
    let Ok(signature) = SshSig::from_pem(signature.trim_ascii()) else {
        return Err(refusal("has a signature that is not an SSH one"));
    };
    for line in allowed_signers.lines() {
        if let Some(key) = allowed_key(line, now)
            && key.verify("git", &message, &signature).is_ok()
        {
            return Ok(());
        }
    }
    Err(refusal("is not signed by an allowed key"))
}

fn refusal(reason: &str) -> SourceError {
    SourceError::new(
        format!("its commit {reason}, so it is not deployed"),
        "push a commit that is signed with a key in `--allowed-signers`",
    )
}

/// Reads `principals [options] type key`, and returns the key if the options let it sign commits at `now`.
///
/// Validity is judged at `now`, since a commit's own date is whatever its author says.
fn allowed_key(line: &str, now: Time) -> Option<PublicKey> {
    if line.trim_start().starts_with('#') {
        return None;
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    // Options may hold spaces, so the key starts at the first word from which the rest parses as one.
    for key_start in 1..words.len() {
        if let Ok(key) = PublicKey::from_openssh(&words[key_start..].join(" ")) {
            let options = words[1..key_start].join(" ");
            let is_allowed = split_options(&options).into_iter().all(|option| option_allows(option, now));
            return is_allowed.then_some(key);
        }
    }
    None
}

/// Splits at the commas outside quotes.
fn split_options(text: &str) -> Vec<&str> {
    let mut options = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    for (offset, c) in text.char_indices() {
        if c == '"' {
            is_quoted = !is_quoted;
        } else if c == ',' && !is_quoted {
            options.push(&text[start..offset]);
            start = offset + 1;
        }
    }
    options.push(&text[start..]);
    options
}

/// An option that belay does not understand allows nothing.
fn option_allows(option: &str, now: Time) -> bool {
    let Some((name, value)) = option.split_once('=') else { return option.is_empty() };
    let value = value.trim_matches('"');
    match name.to_lowercase().as_str() {
        "namespaces" => value.split(',').any(|namespace| matches!(namespace, "git" | "*")),
        "valid-after" => parse_time(value).is_some_and(|start| start <= now),
        "valid-before" => parse_time(value).is_some_and(|end| now <= end),
        _ => false,
    }
}

/// Reads `YYYYMMDD[HHMM[SS]][Z]`, always as UTC.
fn parse_time(text: &str) -> Option<Time> {
    let digits = format!("{:0<14}", text.trim_end_matches(['Z', 'z']));
    let (date, time) = digits.split_at_checked(8)?;
    Zone::default().instant(&format!("{date}T{time}"))
}
