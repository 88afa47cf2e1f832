//! The process that `belay serve` runs: the one writer, and what it reads, stores and sends.

pub mod backup;
pub mod doctor;
pub mod drift;
pub mod git;
pub mod notifications;
pub mod queries;
pub mod registry;
#[cfg(test)]
pub mod simulation;
pub mod store;
pub mod writer;
