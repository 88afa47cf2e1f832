//! The kinds of step. Steps report what happened; only the engine times out and rolls back.

mod command;
pub mod http;
pub mod kubernetes;
pub mod script;
mod shell;
mod splice;
pub mod verify;
