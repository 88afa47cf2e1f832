//! The deployment spec: all that one job needs to run.

pub mod definition;
pub mod deployment_spec;
pub mod placement;
