//! The kinds of step. Steps report what happened; only the engine times out and rolls back.

pub mod script;
mod shell;
mod splice;
