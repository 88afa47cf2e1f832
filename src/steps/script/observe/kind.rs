//! What the step means. Its script only reads, so it may run any number of times.

use crate::base::expr::Template;
use crate::model::entities::Script;
use crate::model::running_version::ExpectedVersion;
use crate::model::step_kind::{self, AnyStepKind, Registration, StepKind, VersionCheck, VersionCheckKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo};

pub(super) const OBSERVE: &str = "observe";

inventory::submit! {
    Registration {
        tag: OBSERVE,
        rank: 12,
        load: step_kind::load::<ObserveStep>,
        keys: &[],
        templates: Vec::new,
        default_steps: None,
    }
}

inventory::submit! {
    VersionCheckKind(|VersionCheck { script, expected }| AnyStepKind::new(ObserveStep { script, expected }))
}

#[derive(Debug, PartialEq)]
pub(super) struct ObserveStep {
    pub script: Script,
    pub expected: ExpectedVersion,
}

impl StepKind for ObserveStep {
    fn tag(&self) -> &'static str {
        OBSERVE
    }

    fn effects(&self) -> Effects {
        Effects {
            changes_target: false,
            gating: Gating::WhenItChanges,
            is_repeatable: true,
            is_interruptible: false,
            explains_timeout: false,
            on_outage: OnOutage::Fail,
            occupancy: Occupancy::Slot,
            deploys: Deploys::Nothing,
            undo: Undo::Nothing,
        }
    }

    fn reads(&self) -> Reads {
        Reads { manifests: Renders::Nothing, infrastructure: true, workspace: true }
    }

    fn templates(&self) -> Vec<&Template> {
        self.script.templates()
    }

    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }

    fn script(&self) -> Option<&Script> {
        Some(&self.script)
    }
}
