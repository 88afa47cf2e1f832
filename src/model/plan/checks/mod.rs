//! Finds the mistakes that show only once a pipeline is planned against its targets.

pub mod expressions;
pub mod input_sets;
pub mod jobs;
pub mod lint;
pub mod triggers;
