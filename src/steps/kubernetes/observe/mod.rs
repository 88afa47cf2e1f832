//! Reads a cluster, and changes nothing.

pub mod drift;
pub mod pods;
