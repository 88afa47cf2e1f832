//! Deletes everything that a target has.

pub mod plan;
