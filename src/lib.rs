//! The inside of the `belay` command.
//!
//! This library is internal, and changes without notice. belay's stable interfaces are its command
//! line, its HTTP API and its file formats. docs/architecture.md is the map of these modules.

mod access;
mod analysis;
mod api;
mod backup;
mod calendar;
mod catalog;
mod cli;
mod cluster;
mod courier;
mod daemon;
mod delegate;
mod diagnostic;
mod doctor;
mod drift;
mod engine;
mod expr;
#[cfg(test)]
mod fuzz;
mod manifest;
mod notice;
mod plan;
mod policy;
mod process;
mod progress;
mod registry;
mod render;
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
mod sync;
mod text;
mod time;
mod trigger;
mod web;
mod yaml;

#[doc(hidden)]
pub use cli::main;
