//! The ways to deploy a release.

pub mod blue_green;
pub mod canary;
pub mod rolling;
pub mod swap;
