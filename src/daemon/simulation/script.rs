//! A step as the simulation sees it start.

use std::sync::Arc;

use crate::base::text::word;
use crate::engine::{AttemptId, Launch};
use crate::model::catalog::TargetId;
use crate::steps::kubernetes::KubernetesStep;

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub attempt: AttemptId,
    pub target: Option<TargetId>,
    pub launch: Arc<Launch>,
    /// What tests know the step by: a script's rendered command, or the name of a Kubernetes step, such as `deploy`.
    pub text: String,
    /// Whether the step may still ask for confirmation.
    pub may_ask: bool,
    /// Whether the step has asked, or met an outage, after which the same attempt is started again.
    pub may_start_anew: bool,
}

impl Script {
    pub fn of(launch: &Launch) -> Self {
        let kubernetes_step = KubernetesStep::of(&launch.step);
        let text = match kubernetes_step {
            Some(step) => word(&step.uses),
            None => launch.scope().render(launch.step.templates().last().unwrap()).unwrap(),
        };
        Self {
            attempt: launch.attempt,
            target: target_of(launch),
            launch: Arc::new(launch.clone()),
            text,
            may_ask: kubernetes_step.is_some_and(|step| step.uses.renders() && !launch.is_confirmed),
            may_start_anew: false,
        }
    }
}

fn target_of(launch: &Launch) -> Option<TargetId> {
    let spec = &launch.context.spec;
    let service = spec.service.as_ref()?;
    Some(TargetId {
        service: service.identity.id.clone(),
        environment: spec.environment.as_ref().unwrap().identity.id.clone(),
        infrastructure: spec.infrastructure.as_ref().unwrap().identity.id.clone(),
    })
}
