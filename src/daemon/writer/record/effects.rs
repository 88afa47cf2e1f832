//! What a transaction means for the record.

use crate::daemon::notifications::activity::changed_jobs;
use crate::daemon::record::Unrecorded;
use crate::engine::{Changes, JobId, ReleaseStatus, State};

/// It is gathered while the transaction is open, and handed to the recorder once that is on disk.
#[derive(Default)]
pub struct RecordEffects {
    pub unrecorded: Unrecorded,
    /// The jobs whose releases have begun, with versions that Git does not explain.
    pub intents: Vec<JobId>,
    /// The state's new revision, if the record has to be written.
    pub revision: Option<u64>,
}

impl RecordEffects {
    /// Notes what the engine has changed.
    pub fn note(&mut self, state: &State, changes: &Changes) {
        self.unrecorded.note(state, changes);
        for (id, job) in changed_jobs(state, changes) {
            let Some(release) = &job.release else { continue };
            let has_just_begun = changes.releases.contains_key(&release.id)
                && release.status == ReleaseStatus::Deploying
                && release.stages_run.len() == 1;
            let live = state.ledger.good(&release.target).map(|live| &**live);
            if has_just_begun && !release.is_explained_by_git(live) {
                self.intents.push(id);
            }
        }
    }
}
