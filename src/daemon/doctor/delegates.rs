//! Warns that the needs of delegates' steps cannot be checked from this machine.

use std::collections::BTreeSet;

use super::Check;
use super::steps::{PlannedStep, PlannedSteps};

const NOT_CHECKED: &str =
    "its steps' tools, secrets and clusters are not checked; `belay delegates` lists those that have connected";

/// Gives one warning for each list of tags that a step asks for.
pub(super) fn check(steps: &PlannedSteps) -> Vec<Check> {
    let tag_lists: BTreeSet<Vec<&str>> =
        steps.all().iter().map(PlannedStep::delegate_tags).filter(|tags| !tags.is_empty()).collect();
    tag_lists.into_iter().map(|tags| Check::warning("delegate", tags.join(", "), NOT_CHECKED)).collect()
}
