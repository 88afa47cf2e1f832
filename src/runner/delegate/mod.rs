//! Runs steps in another network, through a worker that only connects outward.
//!
//! The worker says, again and again, what it holds and how far each attempt has got, and the daemon answers with what
//! it should hold. No message depends on the last, so any may be lost and either side may restart.

mod attachments;
mod hub;
mod link;
pub mod protocol;
mod scheduler;
mod snapshots;
mod starter;
mod worker;

pub use hub::{DelegateView, Hub, Patience};
pub use link::{Link, tls_hint};
pub use snapshots::batch;
pub use worker::{Config, Worker};
