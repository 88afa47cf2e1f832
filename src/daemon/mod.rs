//! The process that `belay serve` runs: the one writer, and what it reads, stores and sends.
//!
//! [`serve`] starts the threads, and [`writer`] is the one that changes the state.

pub mod backup;
pub mod clock;
pub mod config;
pub mod container_init;
pub mod doctor;
pub mod drift;
pub mod git;
pub mod keys;
pub mod meters;
pub mod notifications;
mod project_identity;
pub mod queries;
pub mod record;
pub mod registry;
pub mod retention;
pub mod serve;
#[cfg(test)]
pub mod simulation;
pub mod store;
pub mod writer;
