//! Sets what a target should have against what its cluster has, and changes nothing.

pub mod desired;
pub mod diff;
pub mod drift;
pub mod listings;
pub mod look;
mod pods;
mod workloads;

use crate::model::manifest::Object;
use crate::steps::kubernetes::state::record::Entry;

/// Pairs each object with the field manager that it is applied as.
fn with_managers(entries: &[Entry]) -> Vec<(Object, &'static str)> {
    entries.iter().map(|entry| (entry.object.clone(), entry.manager())).collect()
}
