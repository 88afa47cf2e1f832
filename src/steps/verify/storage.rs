//! Keeps a verification's samples on disk, for a restart and for the next release to compare with.

use std::{fs, io};

use crate::engine::Launch;
use crate::model::analysis::Verification;
use crate::runner::Attempt;
use crate::system::files::{read_json, write_durably};

/// Returns what this attempt had saved before a restart.
pub(super) fn load(attempt: &Attempt) -> Option<Verification> {
    read_json(&attempt.state_folder().verification(attempt.id))
}

/// Saves the rounds so far. They are not synced, as losing them only makes the window begin again.
pub(super) fn save_progress(attempt: &Attempt, verification: &Verification) -> io::Result<()> {
    let unfinished = attempt.folder.join("samples");
    fs::write(&unfinished, serde_json::to_string(verification)?)?;
    fs::rename(unfinished, attempt.state_folder().verification(attempt.id))
}

/// Saves a verification that has its verdict. The step's release gets a copy, which lasts as long as the release does.
pub(super) fn save_finished(attempt: &Attempt, launch: &Launch, verification: &Verification) -> io::Result<()> {
    let folder = attempt.state_folder();
    let json = serde_json::to_string(verification)?;
    if let Some(release) = launch.release
        && release.is_own
    {
        write_durably(&folder.kept_verification(release.id, attempt.id), &json)?;
    }
    write_durably(&folder.verification(attempt.id), &json)
}

/// Lists the verifications of the release that was live before, newest first.
pub(super) fn of_live_release(attempt: &Attempt, launch: &Launch) -> Vec<Verification> {
    let Some(live) = &launch.live else { return Vec::new() };
    let folder = attempt.state_folder();
    let attempts = live.verifications.iter().rev().filter_map(|note| note.attempt.parse().ok());
    attempts.filter_map(|id| read_json(&folder.kept_verification(live.id, id))).collect()
}
