//! Takes the steps of one stage from their start to their result.

pub(super) mod asked_inputs;
pub(super) mod failure_message;
pub(super) mod failure_rules;
pub(super) mod interventions;
pub(super) mod launch;
pub(super) mod launching;
pub(super) mod loops;
pub(super) mod outages;
pub(super) mod published;
pub(super) mod reports;
pub(super) mod stalls;
pub(super) mod start;
pub(super) mod step_failures;
pub(super) mod step_run;
pub(super) mod step_tree;
pub(super) mod transitions;
pub(super) mod verification;
pub(super) mod waiting;
