//! The files in an attempt's folder, which record how far the attempt has come.
//!
//! [`LOCK`] is held from before the supervisor starts until it exits. [`STARTED`] is made once, just before the script.
//! [`RESULT`] is kept until the engine acknowledges it. So a restarted daemon can always tell whether to wait, to
//! collect the result, to launch the script or to give up.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::container;
use super::secrets::is_secret_folder;
use super::workspace::checkout::remove_all;

pub(super) const LOCK: &str = "lock";
/// Exists once the step may have had an effect. A supervisor writes its process id here, which is also its session's.
pub(super) const STARTED: &str = "started";
/// Exists once the attempt has been asked to stop.
pub(super) const STOP: &str = "stop";
/// Exists while newer work is ready to take the attempt's place.
pub(super) const GIVE_WAY: &str = "give-way";
/// The attempt's report, as JSON.
pub(super) const RESULT: &str = "result";
/// Exists if a process of the script has moved to a session of its own, and lives on.
pub(super) const DETACHED: &str = "detached";
/// Says where the attempt's pod is, if it has one.
pub(super) const POD: &str = "pod";
/// The folder of the helper script that is running, such as a health source's.
pub(super) const HELPER: &str = "script";
/// Links to the folder of secret files, in case the supervisor does not live to delete that folder.
const SECRETS_LINK: &str = "secrets";

/// The `KEY=value` lines that the script appends.
pub(super) const OUTPUTS: &str = "outputs";
/// The variables listed under `output`, which are written when the script exits.
pub(super) const CAPTURED: &str = "captured";
/// Like [`OUTPUTS`], for secrets.
pub(super) const MASKED: &str = "masked";
pub(super) const OUTPUT_FILES: [&str; 3] = [OUTPUTS, CAPTURED, MASKED];

/// Writes the report, so that a reader sees either all of it or none.
pub(super) fn write_result(folder: &Path, report_json: &[u8]) -> io::Result<()> {
    let unfinished = folder.join("result.new");
    fs::write(&unfinished, report_json)?;
    fs::rename(&unfinished, folder.join(RESULT))
}

/// Links to `secret_folder`, after deleting any secrets that an earlier try has left.
pub(super) fn link_secrets(folder: &Path, secret_folder: &Path) -> io::Result<()> {
    remove_secrets(folder);
    let link = folder.join(SECRETS_LINK);
    let _ = fs::remove_file(&link);
    symlink(secret_folder, link)
}

/// Deletes an attempt's container, secrets and folder. Whatever is left is swept up at the next start.
pub(super) fn remove(folder: &Path) {
    container::remove(folder);
    remove_secrets(folder);
    remove_secrets(&folder.join(HELPER));
    let _ = remove_all(folder);
}

fn remove_secrets(folder: &Path) {
    let Ok(secret_folder) = fs::read_link(folder.join(SECRETS_LINK)) else { return };
    // The sweep also passes workspaces, where a link of this name could be the repository's and lead anywhere.
    if folder.join(LOCK).exists() && is_secret_folder(&secret_folder) {
        let _ = remove_all(&secret_folder);
    }
}
