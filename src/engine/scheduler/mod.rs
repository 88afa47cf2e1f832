//! Decides which job moves next: walks the graph of each run, and hands out locks and places in queues.
//!
//! `advance` is the loop that runs after every event. It has `pass` walk each run's graph, and at each stage
//! `next_move` decides what that stage's job does. `admission` hands out the locks. `replacement` and `successor` let
//! newer work take a target from the job that holds it.
//!
//! Jobs and nodes are named by their indexes in `Run::jobs` and `Run::nodes`. A job without a target is called a gate.

pub(super) mod admission;
pub(super) mod advance;
pub(super) mod after_failure;
pub(super) mod barriers;
pub(super) mod earlier_outputs;
pub(super) mod input_binding;
pub(super) mod needless_gates;
pub(super) mod next_move;
pub(super) mod pass;
pub(super) mod pools;
pub(super) mod queues;
pub(super) mod replacement;
pub(super) mod successor;
pub(super) mod tickets;
