//! Decides which job moves next: walks the graph of each run, and hands out locks and places in queues.

pub(super) mod admission;
pub(super) mod after_failure;
pub(super) mod barriers;
pub(super) mod next_move;
pub(super) mod pass;
pub(super) mod queues;
pub(super) mod replacement;
