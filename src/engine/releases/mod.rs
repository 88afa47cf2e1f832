//! The record of each deployment, and how two of them compare.
//!
//! `lifecycle` opens and closes a job's release. `contents` flattens one into fields, and `change` compares two by
//! those.

pub(super) mod change;
pub(super) mod contents;
pub(super) mod equivalents;
pub(super) mod late_health;
pub(super) mod lifecycle;
pub(super) mod observation;
pub(super) mod pending_change;
pub(super) mod release;
pub(super) mod restarts;
pub(super) mod test_results;
