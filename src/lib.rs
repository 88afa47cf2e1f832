//! The inside of the `belay` command.
//!
//! This library is internal, and changes without notice. belay's stable interfaces are its command
//! line, its HTTP API and its file formats. docs/architecture.md is the map of these modules.

mod api;
mod backup;
mod base;
mod cli;
mod courier;
mod daemon;
mod doctor;
mod drift;
mod engine;
mod model;
mod notice;
mod registry;
mod report;
mod runner;
#[cfg(test)]
mod simulation;
mod source;
mod steps;
mod store;
mod system;
mod web;

#[doc(hidden)]
pub use cli::main;
