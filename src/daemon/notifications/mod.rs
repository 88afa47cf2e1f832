//! Tells people what has happened.
//!
//! [`content`] puts events into words, the [`outbox`] queues the messages in the writer's transaction, and
//! [`channels`] send them. [`activity`] tells of the same events in the daemon's log, meters and audit trail.

pub(super) mod activity;
pub mod channels;
pub mod content;
pub(super) mod outbox;
