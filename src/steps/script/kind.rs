//! What a script step means. belay cannot know what a script does, so it assumes that it changes its target.

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::model::entities::{Script, read_plugin, read_script};
use crate::model::step_kind::{self, AnyStepKind, Registration, StepKey, StepKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo};

pub(super) const RUN: &str = "run";
pub(super) const BACKGROUND: &str = "background";

inventory::submit! {
    Registration {
        tag: RUN,
        rank: 10,
        load: step_kind::load::<RunStep>,
        keys: &[
            StepKey { key: "run", read: |body, options| Some(AnyStepKind::new(RunStep(read_script(body, options)?))) },
            StepKey { key: "plugin", read: |body, options| Some(AnyStepKind::new(RunStep(read_plugin(body, options)?))) },
        ],
        templates: Vec::new,
        default_steps: None,
    }
}

inventory::submit! {
    Registration {
        tag: BACKGROUND,
        rank: 11,
        load: step_kind::load::<BackgroundStep>,
        keys: &[StepKey {
            key: "background",
            read: |body, options| Some(AnyStepKind::new(BackgroundStep(read_script(body, options)?))),
        }],
        templates: Vec::new,
        default_steps: None,
    }
}

/// A script, or a plugin, that runs to its end.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunStep(pub Script);

/// A script that runs until its stage ends.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct BackgroundStep(Script);

const EFFECTS: Effects = Effects {
    changes_target: true,
    gating: Gating::InRelease,
    is_repeatable: false,
    is_interruptible: false,
    explains_timeout: false,
    // A script that runs as a pod needs a cluster.
    on_outage: OnOutage::RetryNewAttempt,
    occupancy: Occupancy::Slot,
    deploys: Deploys::Nothing,
    undo: Undo::Replay,
};

const READS: Reads = Reads { manifests: Renders::Nothing, infrastructure: true, workspace: true };

impl StepKind for RunStep {
    fn tag(&self) -> &'static str {
        RUN
    }

    fn effects(&self) -> Effects {
        EFFECTS
    }

    fn reads(&self) -> Reads {
        READS
    }

    fn templates(&self) -> Vec<&Template> {
        self.0.templates()
    }

    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }

    fn script(&self) -> Option<&Script> {
        Some(&self.0)
    }
}

impl StepKind for BackgroundStep {
    fn tag(&self) -> &'static str {
        BACKGROUND
    }

    fn effects(&self) -> Effects {
        Effects { on_outage: OnOutage::Fail, occupancy: Occupancy::Background, ..EFFECTS }
    }

    fn reads(&self) -> Reads {
        READS
    }

    fn templates(&self) -> Vec<&Template> {
        self.0.templates()
    }

    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }

    fn script(&self) -> Option<&Script> {
        Some(&self.0)
    }
}
