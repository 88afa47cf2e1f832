//! The freezes that people put on by hand. Those that the repository declares are among the gate rules.
//!
//! `Ledger::freeze_on` checks both kinds, and `gates/clearance.rs` makes a job wait.

use crate::base::time::Time;
use crate::model::catalog::TargetFilter;
use crate::model::plan::DeploymentSpec;

/// A freeze that a person has put on with `belay freeze`.
#[derive(Clone, Debug)]
pub struct ManualFreeze {
    pub scope: TargetFilter,
    pub by: String,
    pub reason: String,
    pub until: Option<Time>,
}

impl ManualFreeze {
    /// A stage without a target is covered only by a freeze on its whole environment.
    pub fn covers(&self, spec: &DeploymentSpec) -> bool {
        let Some(environment) = spec.changed_environment() else { return false };
        if let Some(target) = spec.target() {
            return self.scope.matches(&target);
        }
        let TargetFilter { services, environments, .. } = &self.scope;
        services.is_empty() && (environments.is_empty() || environments.iter().any(|id| id == environment))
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
