//! Takes the steps of one stage from their start to their result.

pub(super) mod failure_rules;
pub(super) mod launch;
pub(super) mod loops;
pub(super) mod outages;
pub(super) mod reports;
pub(super) mod stalls;
pub(super) mod start;
pub(super) mod step_run;
pub(super) mod step_tree;
pub(super) mod verification;
pub(super) mod waiting;
