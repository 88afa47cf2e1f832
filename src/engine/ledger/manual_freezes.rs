//! The freezes that people put on by hand. Those that the repository declares are among the gate rules.
//!
//! `Ledger::freeze_on` checks both kinds, and `gates/clearance.rs` makes a job wait.

use crate::base::time::Time;
use crate::model::catalog::TargetFilter;
use crate::model::plan::{DeploymentSpec, OtherRefs};

/// A freeze that a person has put on with `belay freeze`.
#[derive(Clone, Debug)]
pub struct ManualFreeze {
    pub scope: TargetFilter,
    pub by: String,
    pub reason: String,
    pub until: Option<Time>,
}

/// No token may have this name.
const BY_BELAY: &str = "belay";

impl ManualFreeze {
    /// Returns the freeze on everything with which a restored state starts.
    pub fn after_restore() -> Self {
        let reason = "the state was restored from a backup; `belay unfreeze` goes on".to_owned();
        Self { scope: TargetFilter::default(), by: BY_BELAY.to_owned(), reason, until: None }
    }

    pub fn is_after_restore(&self) -> bool {
        self.by == BY_BELAY
    }

    /// Tells whether the freeze applies to a job with this spec. A stage without a target is covered only by a freeze
    /// that names no service.
    ///
    /// Another ref may know a service or an environment by another id, and `other_refs` says which ids may be the same.
    pub fn covers(&self, spec: &DeploymentSpec, other_refs: &OtherRefs) -> bool {
        let Some(environment) = spec.changed_environment() else { return false };
        let TargetFilter { services, environments, infrastructures } = &self.scope;
        let has_environment = environments.is_empty()
            || environments.iter().any(|id| id == environment || other_refs.environment_may_be(spec, id));
        let Some(target) = spec.target() else { return has_environment && services.is_empty() };

        let has_service = services.is_empty()
            || services.iter().any(|id| *id == target.service || other_refs.service_may_be(spec, id));
        let has_infrastructure = infrastructures.is_empty()
            || infrastructures.contains(&target.infrastructure)
            || other_refs.has_unknown_infrastructure(spec);
        has_environment && has_service && has_infrastructure
    }
}

/// All manual freezes, including any that have run out.
#[derive(Debug, Default)]
pub struct ManualFreezes {
    freezes: Vec<ManualFreeze>,
    has_changed: bool,
}

impl ManualFreezes {
    pub fn new(freezes: Vec<ManualFreeze>) -> Self {
        Self { freezes, has_changed: false }
    }

    pub fn as_slice(&self) -> &[ManualFreeze] {
        &self.freezes
    }

    pub fn iter(&self) -> impl Iterator<Item = &ManualFreeze> {
        self.freezes.iter()
    }

    pub(crate) fn replace(&mut self, freezes: Vec<ManualFreeze>) {
        self.freezes = freezes;
        self.has_changed = true;
    }

    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}
