//! The kinds of step. Steps report what happened; only the engine times out and rolls back.

pub mod http;
pub mod kubernetes;
pub mod verify;
