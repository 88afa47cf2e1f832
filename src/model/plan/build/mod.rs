//! Builds the plan of one pipeline: its graph, and then the spec and fingerprint of each job.

mod connectors;
mod contents;
pub mod observe;
mod pipeline;
mod resolve;
mod reuse;
mod step_kinds;

pub use pipeline::Planner;
pub use reuse::{JobSources, PreviousPlan};
