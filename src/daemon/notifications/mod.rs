//! Tells people what has happened.
//!
//! [`content`] puts events into words, the [`outbox`] queues the messages in the writer's transaction, and
//! [`channels`] send them. [`activity`] tells of the same events in the daemon's log, meters and audit trail.
//!
//! A route is one destination of a `notification` entity, such as one of its Slack addresses. Each route has a queue of
//! its own. An alert is trouble that lasts, such as a failed target: one event opens it, and a later event resolves it.

pub(super) mod activity;
pub mod channels;
pub mod content;
pub(super) mod outbox;
