//! The inside of the `belay` command.
//!
//! This library is internal, and changes without notice. belay's stable interfaces are its command
//! line, its HTTP API and its file formats. docs/architecture.md is the map of these modules.

mod base;
mod daemon;
mod engine;
mod model;
mod runner;
mod steps;
mod system;
mod ui;

#[doc(hidden)]
pub use ui::cli::main;
