//! What an HTTP step means. Health sources and notifications make requests too, so `model` parses one.

use serde::{Deserialize, Serialize};

use crate::base::expr::{Condition, Scope, Template};
use crate::model::entities::{Action, Http, SimpleTemplate, read_request};
use crate::model::plan::add_response;
use crate::model::step_kind::{self, AnyStepKind, Registration, StepKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo};

pub(super) const TAG: &str = "http";

inventory::submit! {
    Registration {
        tag: TAG,
        rank: 30,
        load: step_kind::load::<HttpStep>,
        keys: &[],
        templates: || vec![&TEMPLATE],
        default_steps: None,
    }
}

static TEMPLATE: SimpleTemplate = SimpleTemplate {
    names: "httpStep http",
    description: "Sends a request, and checks the answer",
    inputs: "url! method headers:object body:object body_file assertion output_vars:object skip_verify:boolean \
             disable_redirect:boolean proxy client_cert client_key ca_cert",
    read: |with| Some(Action::Execute(AnyStepKind::new(HttpStep(read_request(with)?)))),
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct HttpStep(pub Http);

impl StepKind for HttpStep {
    fn tag(&self) -> &'static str {
        TAG
    }

    fn effects(&self) -> Effects {
        let only_reads = self.0.only_reads();
        Effects {
            changes_target: !only_reads,
            // Any request may have effects, even a GET.
            gating: Gating::InRelease,
            is_repeatable: only_reads,
            is_interruptible: false,
            explains_timeout: false,
            on_outage: OnOutage::Fail,
            occupancy: Occupancy::Slot,
            deploys: Deploys::Nothing,
            undo: Undo::Replay,
        }
    }

    fn reads(&self) -> Reads {
        Reads { manifests: Renders::Nothing, infrastructure: false, workspace: true }
    }

    fn templates(&self) -> Vec<&Template> {
        self.0.templates()
    }

    /// `body_file` is read from the workspace, where an earlier step may have made it.
    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }

    fn result_templates(&self) -> Vec<&Template> {
        self.0.assertion.iter().map(Condition::template).chain(self.0.outputs.values()).collect()
    }

    fn add_result_names(&self, scope: &mut Scope) {
        add_response(scope, None);
    }
}
