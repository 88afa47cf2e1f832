//! Runs steps in another network, through a worker that only connects outward.
//!
//! The worker says, again and again, which attempts it has and how far each has got, and the daemon answers with the
//! attempts that it should have. No message depends on the last, so any may be lost and either side may restart.
//!
//! - In the daemon: `hub` answers, `scheduler` decides who gets which `task`, and `hub_storage` keeps that on disk.
//! - In the delegate: `worker` calls over the `link`, and `starter` fetches and starts each attempt.
//! - Between them go the `protocol`, an attempt's `attachments` and `secrets`, and `snapshots` of the repository.

mod attachments;
mod hub;
mod hub_storage;
mod link;
mod progress;
pub mod protocol;
mod scheduler;
mod secrets;
mod shutdown;
mod snapshots;
mod starter;
mod task;
mod worker;

pub use hub::{DelegateView, Hub};
pub use link::{Link, tls_hint};
pub use scheduler::DelegateTimeouts;
pub use snapshots::batch;
pub use worker::{Config, Worker};
