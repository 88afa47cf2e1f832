//! Takes one job through its stages, to its outcome.
//!
//! `stages::drive` moves a job as far as it can go, and `ending` deals with its failure or its end.
//!
//! A stage has two numbers. Its *position* is its place in `Job::stages`, and its *index* is its place in a spec. They
//! are equal for the job's own stages, and differ for those that are added later, such as a rollback's.

pub(super) mod context;
pub(super) mod deadlines;
pub(super) mod ending;
pub(super) mod failure;
pub(super) mod final_stages;
mod format;
pub(super) mod job;
pub(super) mod lookup;
pub(super) mod marking;
pub(super) mod note;
pub(super) mod phase;
pub(super) mod progress;
pub(super) mod stage_run;
pub(super) mod stages;
pub(super) mod version_pins;
pub(super) mod wait;
