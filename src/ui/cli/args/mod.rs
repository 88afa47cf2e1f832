//! Groups of flags that several commands share.

pub mod login;
pub mod manifests;
pub mod runner;
