//! The kinds of step. Steps report what happened; only the engine times out and rolls back.

mod command;
pub mod http;
pub mod image;
pub mod kubernetes;
mod plugin;
pub mod script;
mod shell;
mod splice;
pub mod verify;
