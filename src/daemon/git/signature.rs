//! Checks a commit's SSH signature against an allowed-signers file, as `ssh-keygen` reads one.

use std::path::Path;

use ssh_key::{PublicKey, SshSig};

use super::SourceError;
use crate::base::calendar::Zone;
use crate::base::time::Time;

/// `signed` is the signature and the bytes that it covers. The file is read each time, so taking a
/// key out of it has effect at once.
pub fn verify(signers: &Path, signed: Option<(Vec<u8>, Vec<u8>)>, now: Time) -> Result<(), SourceError> {
    let refuse = |why: &str| {
        SourceError::new(
            format!("its commit {why}, so it is not deployed"),
            "push a commit that is signed with a key in `--allowed-signers`",
        )
    };
    let text = std::fs::read_to_string(signers).map_err(|error| {
        SourceError::new(format!("cannot read {}: {error}", signers.display()), "check `--allowed-signers`")
    })?;
    let (signature, message) = signed.ok_or_else(|| refuse("has no signature that belay can read"))?;
    let signature =
        SshSig::from_pem(signature.trim_ascii()).map_err(|_| refuse("has a signature that is not an SSH one"))?;
    let mut keys = text.lines().filter_map(|line| allowed_key(line, now));
    if keys.any(|key| key.verify("git", &message, &signature).is_ok()) {
        Ok(())
    } else {
        Err(refuse("is not signed by an allowed key"))
    }
}

/// Reads `principals [options] type key`. An option that is not understood rules the line out.
/// Validity is judged at `now`, since a commit's own date is whatever its author says.
fn allowed_key(line: &str, now: Time) -> Option<PublicKey> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let (at, key) =
        (1..words.len()).find_map(|at| Some((at, PublicKey::from_openssh(&words[at..].join(" ")).ok()?)))?;
    let mut quoted = false;
    let options = words[1..at].join(" ");
    let mut options = options.split(|c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    });
    let instant = |text: &str| {
        let digits = format!("{:0<14}", text.trim_end_matches(['Z', 'z']));
        Zone::default().instant(&format!("{}T{}", digits.get(..8)?, digits.get(8..)?))
    };
    let holds = |option: &str| match option
        .split_once('=')
        .map(|(name, value)| (name.to_lowercase(), value.trim_matches('"')))
    {
        Some((name, list)) if name == "namespaces" => list.split(',').any(|namespace| matches!(namespace, "git" | "*")),
        Some((name, time)) if name == "valid-after" => instant(time).is_some_and(|time| time <= now),
        Some((name, time)) if name == "valid-before" => instant(time).is_some_and(|time| now <= time),
        _ => option.is_empty(),
    };
    (!words[0].starts_with('#') && options.all(holds)).then_some(key)
}
