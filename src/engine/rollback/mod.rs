//! Takes a target back to an earlier release.
//!
//! `undoing` adds a rollback's stages to a job, and `undo_stages` chooses them. A job that has failed comes there from
//! `jobs/ending.rs`. `manual_rollback` and `pipeline_rollback` undo releases that had succeeded.
//!
//! Throughout, `from` is the release that is being undone, and `to` is the one to go back to.

pub(super) mod bars;
pub(super) mod current_secrets;
pub(super) mod first_deployment;
pub(super) mod gates_between;
pub(super) mod leftovers;
pub(super) mod manual_rollback;
pub(super) mod pipeline_rollback;
pub(super) mod undo_stages;
pub(super) mod undoing;
pub(super) mod undone;
