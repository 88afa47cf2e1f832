//! The step that checks, after a rollback or a heal, that a service's `observe` script prints the right version.

mod format;
mod kind;
mod runner;
