//! Writes the logs of steps, with secrets masked.

pub(super) mod bounded;
pub(super) mod copier;
pub(super) mod deferred;
pub(super) mod in_process;
