//! The inside of the `belay` command.
//!
//! This library is internal, and changes without notice. belay's stable interfaces are its command
//! line, its HTTP API and its file formats. docs/architecture.md is the map of these modules.

mod access;
mod api;
mod calendar;
mod catalog;
mod cli;
mod daemon;
mod diagnostic;
mod engine;
mod expr;
mod plan;
mod policy;
mod process;
mod registry;
mod report;
mod runner;
mod secrets;
#[cfg(test)]
mod simulation;
mod snapshot;
mod source;
mod spec;
mod stack;
mod steps;
mod store;
mod text;
mod time;
mod trigger;

#[doc(hidden)]
pub use cli::main;
