//! Drives the real binary against real repositories.
//!
//! Tests that need more than Git are ignored by plain `cargo test`. They are in modules named
//! `needs_*`, which `tests/run` sets the machine up for.

mod api;
mod commands;
mod crashes;
mod deployments;
mod entities;
mod offline;
mod readme;
mod refs;
mod remotes;
mod scripts;
mod sources;
mod support;
