//! The kinds of step, a folder each.
//!
//! A folder has a `kind`, which is pure and implements `StepKind`, and a `runner`, which implements `StepRunner`. Both
//! register themselves, so a new kind needs only its line here.

pub mod http;
pub mod kubernetes;
mod script;
mod verify;
