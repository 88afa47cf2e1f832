//! Runs: how they come into being, and what operators do to them.

pub(super) mod interrupted;
pub(super) mod maintenance;
pub(super) mod operator_actions;
pub(super) mod origin;
pub(super) mod run;
pub(super) mod submission;
