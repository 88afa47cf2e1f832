//! Deletes what a target no longer wants.

pub mod delete;
pub mod plan;
