//! The `run`, `plugin` and `background` steps, and the step that runs a service's `observe` script.
//!
//! Custom approvals and health sources have scripts too. So `model/entities/step/script.rs` parses a script, and
//! `runner/` knows how to start one on this machine, in a container or as a pod.

mod kind;
mod observe;
mod runner;

pub use kind::RunStep;
pub use runner::release_files;
