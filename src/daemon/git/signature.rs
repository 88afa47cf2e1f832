//! Checks a commit's SSH signature against an allowed-signers file, as `ssh-keygen` reads one.

use std::path::Path;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use ssh_key::{PublicKey, SshSig};

use super::SourceError;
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
    let local_zone = TimeZone::system();
    for line in allowed_signers.lines() {
        if let Some(key) = allowed_key(line, now, &local_zone)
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
fn allowed_key(line: &str, now: Time, local_zone: &TimeZone) -> Option<PublicKey> {
    if line.trim_start().starts_with('#') {
        return None;
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    // Options may hold spaces, so the key starts at the first word from which the rest parses as one.
    for key_start in 1..words.len() {
        if let Ok(key) = PublicKey::from_openssh(&words[key_start..].join(" ")) {
            let options = words[1..key_start].join(" ");
            let is_allowed = split_options(&options).into_iter().all(|option| option_allows(option, now, local_zone));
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

/// Tells whether one option of a key lets it sign commits at `now`. An option that belay does not understand allows
/// nothing.
fn option_allows(option: &str, now: Time, local_zone: &TimeZone) -> bool {
    let Some((name, value)) = option.split_once('=') else { return option.is_empty() };
    let value = value.trim_matches('"');
    match name.to_lowercase().as_str() {
        "namespaces" => value.split(',').any(|namespace| matches!(namespace, "git" | "*")),
        "valid-after" => parse_time(value, local_zone).is_some_and(|start| start <= now),
        "valid-before" => parse_time(value, local_zone).is_some_and(|end| now <= end),
        _ => false,
    }
}

/// Reads `YYYYMMDD[HHMM[SS]]`, which is a local time unless `Z` or `UTC` follows.
fn parse_time(text: &str, local_zone: &TimeZone) -> Option<Time> {
    let text = text.to_ascii_uppercase();
    let utc_digits = text.strip_suffix('Z').or(text.strip_suffix("UTC"));
    let digits = utc_digits.unwrap_or(&text);
    if !matches!(digits.len(), 8 | 12 | 14) {
        return None;
    }
    let written = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
    let offset = if utc_digits.is_some() { Offset::UTC } else { standard_offset(local_zone, written)? };
    Some(Time(offset.to_timestamp(written).ok()?.as_millisecond()))
}

/// Returns a zone's offset at a time, without daylight saving. `ssh-keygen` reads even a summer date that way.
fn standard_offset(zone: &TimeZone, time: DateTime) -> Option<Offset> {
    let instant = zone.to_timestamp(time).ok()?;
    let current = zone.to_offset_info(instant);
    if !current.dst().is_dst() {
        return Some(current.offset());
    }
    let last_standard = zone.preceding(instant).find(|transition| !transition.dst().is_dst())?;
    Some(last_standard.offset())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected times are those at which `ssh-keygen -Y verify` of OpenSSH 9.2 starts to accept a key.
    #[test]
    fn times_are_read_as_ssh_keygen_reads_them() {
        let cases = [
            ("Europe/Berlin", "203001151200", Some("2030-01-15T11:00:00.000Z")),
            ("Europe/Berlin", "203007151200", Some("2030-07-15T11:00:00.000Z")),
            ("Australia/Sydney", "203001151200", Some("2030-01-15T02:00:00.000Z")),
            ("Europe/Berlin", "203001151200Z", Some("2030-01-15T12:00:00.000Z")),
            ("Europe/Berlin", "203001151200z", Some("2030-01-15T12:00:00.000Z")),
            ("Europe/Berlin", "203001151200UTC", Some("2030-01-15T12:00:00.000Z")),
            ("America/New_York", "20300115", Some("2030-01-15T05:00:00.000Z")),
            ("America/New_York", "20300115120030", Some("2030-01-15T17:00:30.000Z")),
            ("UTC", "2030011512", None),
            ("UTC", "20300115ZZ", None),
            ("UTC", "2030", None),
        ];
        for (zone, text, expected) in cases {
            let local_zone = jiff::tz::TimeZoneDatabase::bundled().get(zone).unwrap();
            let time = parse_time(text, &local_zone).map(String::from);
            assert_eq!(time.as_deref(), expected, "{text} in {zone}");
        }
    }
}
