//! Takes a target back to an earlier release.

pub(super) mod bars;
pub(super) mod current_secrets;
pub(super) mod first_deployment;
pub(super) mod gates_between;
pub(super) mod leftovers;
pub(super) mod manual_rollback;
pub(super) mod pipeline_rollback;
pub(super) mod undo_stages;
pub(super) mod undoing;
