//! What has nothing to do with deployments: text, time, diagnostics, YAML, snapshots, expressions, cron and policies.
//!
//! Everything here is pure, apart from the clock in `time`, which only the impure folders call.

pub mod calendar;
pub mod diagnostic;
pub mod expr;
#[cfg(test)]
pub mod fuzz;
mod hint;
pub mod parallel;
pub mod policy;
pub mod snapshot;
pub mod stack;
pub mod stored;
pub mod sync;
pub mod text;
pub mod time;
pub mod yaml;
