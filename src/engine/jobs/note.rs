//! Builds a job's note, which says clause by clause why the job has ended as it has.

use crate::engine::Job;

pub fn add(job: &mut Job, clause: &str) {
    job.note = Some(match job.note.take() {
        Some(note) => format!("{note}; {clause}"),
        None => clause.to_owned(),
    });
    job.note_before_rollback = None;
}

/// Adds a clause that says no more than that the job has rolled back.
pub fn add_plain_rollback(job: &mut Job, clause: &str) {
    let reason = job.note.clone().unwrap_or_default();
    add(job, clause);
    job.note_before_rollback = Some(reason);
}

/// Returns the note of a job that rolls back, for a place that says already where it has gone back to.
pub fn reason_for_rollback(job: &Job) -> Option<&str> {
    job.undo.as_ref()?;
    job.note_before_rollback.as_deref().or(job.note.as_deref())
}
