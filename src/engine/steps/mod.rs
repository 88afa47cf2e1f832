//! Takes the steps of one stage from their start to their result.
//!
//! A stage keeps a *record*, a `StepRun`, for each try at a step, a group or a loop. `step_tree` sweeps those records.
//! It hands a pending one to `start`, which has `launching` give it to a runner, and a waiting one to `waiting`.
//! `reports` takes in the runner's result, and `step_failures` applies the `on-failure` rules to a failure.
//!
//! Throughout, `at` is the place of a record, and `position` is the place of a stage in `Job::stages`. A *frame* is the
//! record of a group or a loop.

pub(super) mod asked_inputs;
pub(super) mod failure_message;
pub(super) mod interventions;
pub(super) mod launch;
pub(super) mod launching;
pub(super) mod loops;
pub(super) mod outages;
pub(super) mod published;
pub(super) mod records;
pub(super) mod reports;
pub(super) mod retry_and_failure_rules;
pub(super) mod stalls;
pub(super) mod start;
pub(super) mod step_failures;
pub(super) mod step_run;
pub(super) mod step_tree;
pub(super) mod transitions;
pub(super) mod verification;
pub(super) mod waiting;
