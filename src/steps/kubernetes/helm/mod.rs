//! Real Helm releases, through the `helm` program. Waiting for health is left to belay, which fails sooner.

pub mod cli;
pub mod definitions;
pub mod deploy;
pub mod guard;
pub mod history;
pub mod named_revision;
pub mod restore;
pub mod revisions;
pub mod uninstall;
