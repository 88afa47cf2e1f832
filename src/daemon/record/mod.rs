//! The record: a copy in Git of all that the watched repository cannot tell.

pub mod branch;
