//! Decides which job moves next: walks the graph of each run, and hands out locks and places in queues.
//!
//! `advance` is the loop that runs after every event. It has `pass` visit the jobs that `agenda` has woken, and at
//! each stage `next_move` decides what that stage's job does. `admission` hands out the locks. `replacement` and
//! `successor` let newer work take a target from the job that holds it.
//!
//! Jobs and nodes are named by their indexes in `Run::jobs` and `Run::nodes`. A job without a target is called a gate.

pub(super) mod admission;
pub(super) mod advance;
pub(super) mod after_failure;
pub(super) mod agenda;
pub(super) mod barriers;
pub(super) mod earlier_outputs;
mod flows;
#[cfg(test)]
pub(super) mod full_walk;
pub(super) mod input_binding;
mod milestones;
pub(super) mod needless_gates;
pub(super) mod next_move;
pub(super) mod pass;
pub(super) mod pools;
pub(super) mod queues;
pub(super) mod replacement;
mod run_agenda;
pub(super) mod successor;
mod target_index;
pub(super) mod tickets;
mod timers;
