//! Checks that the record can be read, or says what having none would lose.

use std::path::Path;

use super::Check;
use crate::base::text::{count, redact};
use crate::daemon::config::Config;
use crate::daemon::git::RemoteBranch;
use crate::daemon::queries::{DaemonState, versions_outside_git};
use crate::daemon::record::branch::BranchConfig;
use crate::daemon::record::{RecordError, check_readable};
use crate::daemon::store::Store;
use crate::system::secrets::LastingKey;
use crate::system::state_folder::StateFolder;

const MOST_TARGETS_NAMED: usize = 5;

pub(super) fn check(config: &Config, folder: &StateFolder, mirrors: &Path) -> Option<Check> {
    let Some(record) = &config.record else { return check_without_record(folder) };
    let subject = format!("{}#{}", redact(&record.location), record.branch);
    let key_file = config.age_key.as_deref().filter(|file| file.exists());
    let is_key_to_be_made =
        config.age_key.as_ref().is_some_and(|file| !file.exists() && !file.starts_with(folder.path()));
    let key = LastingKey::find(key_file, folder.path()).ok().flatten();
    Some(match (describe(config, record, key.as_ref(), mirrors), key) {
        (Err(error), _) => Check::failed("record", subject, format!("{error}; {}", error.hint())),
        (Ok(found), Some(_)) => Check::ok("record", subject, found),
        (Ok(found), None) if is_key_to_be_made => {
            Check::ok("record", subject, format!("{found}; it will also make the age key"))
        }
        (Ok(found), None) => Check::warning(
            "record",
            subject,
            format!(
                "{found}; without an `--age-key` outside the state folder, it is not signed, and lacks API tokens, \
                 masked outputs and releases' folders"
            ),
        ),
    })
}

fn describe(
    config: &Config,
    record: &BranchConfig,
    key: Option<&LastingKey>,
    mirrors: &Path,
) -> Result<String, RecordError> {
    RemoteBranch::check(record)?;
    let mut branch = RemoteBranch::new(record.clone(), mirrors);
    Ok(match check_readable(&mut branch, key, &config.source, mirrors)? {
        Some(claim) => format!("it was last claimed by a daemon on {}, at {}", claim.host, claim.at),
        None => "the repository answers, and the daemon will make the branch".to_owned(),
    })
}

/// A state that cannot be read has its own check.
fn check_without_record(folder: &StateFolder) -> Option<Check> {
    let daemon = Store::open_for_reading(&folder.database()).and_then(DaemonState::load).ok()?;
    let targets = versions_outside_git(&daemon);
    if targets.is_empty() {
        return None;
    }
    let names: Vec<String> = targets.iter().take(MOST_TARGETS_NAMED).map(ToString::to_string).collect();
    let detail = format!(
        "the versions of {}, such as {}, are in the state folder and not in Git; `--record` puts them there",
        count(targets.len(), "target"),
        names.join(", ")
    );
    Some(Check::warning("record", "none", detail))
}
