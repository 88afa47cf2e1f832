//! The paths of the record's files.
//!
//! Only ids and numbers go into a path, so nothing that a step prints or a commit says can name a file.

use crate::base::snapshot::ObjectId;
use crate::engine::{JobId, ReleaseId, RunId};
use crate::model::catalog::TargetId;

pub const HEADER: &str = "record.json";
pub const README: &str = "README.md";
pub const SHARED: &str = "state/shared/shared.json";
pub const SHARED_FOLDER: &str = "state/shared/";
pub const TOKENS: &str = "state/shared/tokens.json.enc";
pub const OVERVIEWS: &str = "targets/";
pub const TARGETS: &str = "state/targets/";
pub const RUNS: &str = "state/runs/";
pub const OBJECTS: &str = "state/files/";

/// The names of the files that a target's folder and a run's always have.
pub const TARGET_FILE: &str = "target.json";
pub const RUN_FILE: &str = "run.json";

/// Ends the name of a file that is encrypted.
pub const SEALED: &str = ".enc";

pub fn overview(target: &TargetId) -> String {
    format!("{OVERVIEWS}{}.yaml", target_path(target))
}

pub fn target_folder(target: &TargetId) -> String {
    format!("{TARGETS}{}/", target_path(target))
}

pub fn release(target: &TargetId, release: ReleaseId) -> String {
    format!("{}release-{release}.json", target_folder(target))
}

/// Returns the path of the encrypted archive of a release's folder.
pub fn release_folder(target: &TargetId, release: ReleaseId) -> String {
    format!("{}release-{release}.tar.gz{SEALED}", target_folder(target))
}

/// Returns the path of the encrypted copy of a kind's own record of a target.
pub fn file_of_kind(target: &TargetId, tag: &str) -> String {
    format!("{}kind-{}{SEALED}", target_folder(target), escape(tag))
}

pub fn run_folder(run: RunId) -> String {
    format!("{RUNS}{run}/")
}

pub fn job(id: JobId) -> String {
    format!("{}job-{}.json", run_folder(id.run), id.index)
}

pub fn object(id: ObjectId) -> String {
    let hex = id.to_string();
    let (first, rest) = hex.split_at(2.min(hex.len()));
    format!("{OBJECTS}{first}/{rest}")
}

/// Returns the id of the object that a file of [`OBJECTS`] holds.
pub fn object_at(path: &str) -> Option<ObjectId> {
    let name = path.strip_prefix(OBJECTS)?;
    let hex = name.strip_suffix(SEALED).unwrap_or(name).replace('/', "");
    ObjectId::try_from(hex).ok()
}

fn target_path(target: &TargetId) -> String {
    format!("{}/{}/{}", escape(&target.environment), escape(&target.service), escape(&target.infrastructure))
}

/// Writes an id as one part of a path. A first dot is escaped too, so no id can be `..` or `.git`.
fn escape(id: &str) -> String {
    let mut escaped = String::new();
    for (position, byte) in id.bytes().enumerate() {
        let is_plain = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_' || byte == b'.' && position > 0;
        if is_plain {
            escaped.push(char::from(byte));
        } else {
            escaped.push_str(&format!("%{byte:02X}"));
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_part_of_a_path() {
        let target =
            TargetId { service: "../a/b".into(), environment: ".git".into(), infrastructure: "eu-1.é".into() };
        assert_eq!(overview(&target), "targets/%2Egit/%2E.%2Fa%2Fb/eu-1.%C3%A9.yaml");
    }
}
