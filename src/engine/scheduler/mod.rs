//! Decides which job moves next: walks the graph of each run, and hands out locks and places in queues.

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
