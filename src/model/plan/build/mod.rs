//! Builds the plan of one pipeline: its graph, and then the spec and fingerprint of each job.

pub mod connectors;
pub mod contents;
pub mod pipeline;
pub mod resolve;
pub mod reuse;
pub mod step_kinds;
