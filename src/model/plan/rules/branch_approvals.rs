//! The approvals of environments that the first branch does not have.
//!
//! A release branch may still deploy to an environment that the first branch has since renamed or removed. Its own
//! approvals then hold, so that the rename steps round none.

use std::collections::BTreeMap;

use super::gate_rules::GateRules;
use crate::model::entities::Approvals;

/// By the environment's id.
#[derive(Debug, Default)]
pub struct BranchApprovals(BTreeMap<String, Approvals>);

impl BranchApprovals {
    /// Where refs disagree about an environment, the one that asks for the most votes counts.
    pub fn gather<'a>(first_branch: &GateRules, all_refs: impl Iterator<Item = &'a GateRules>) -> Self {
        let mut strictest: BTreeMap<String, Approvals> = BTreeMap::new();
        for (id, approvals) in all_refs.flat_map(GateRules::approvals) {
            let most_so_far = strictest.get(id).map_or(0, |known| known.approvers.minimum);
            if approvals.approvers.minimum > most_so_far && !first_branch.defines(id) {
                strictest.insert(id.to_owned(), approvals.clone());
            }
        }
        Self(strictest)
    }

    pub(super) fn of(&self, environment: &str) -> Option<&Approvals> {
        self.0.get(environment)
    }
}
