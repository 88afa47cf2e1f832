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
    pub text: String,
    /// Whether it may still ask for confirmation.
    pub may_ask: bool,
    /// Whether it has asked, or met an outage, after which the same attempt is started again.
    pub may_start_anew: bool,
}

impl Script {
    pub fn of(launch: &Launch) -> Self {
        let (Launch { context, step, .. }, scope) = (launch, launch.scope());
        let spec = &context.spec;
        let target = spec.service.as_ref().map(|service| TargetId {
            service: service.identity.id.clone(),
            environment: spec.environment.as_ref().unwrap().identity.id.clone(),
            infrastructure: spec.infrastructure.as_ref().unwrap().identity.id.clone(),
        });
        Self {
            attempt: launch.attempt,
            target,
            launch: launch.clone().into(),
            text: KubernetesStep::of(step)
                .map_or_else(|| scope.render(step.templates().last().unwrap()).unwrap(), |step| word(&step.uses)),
            may_ask: KubernetesStep::of(step).is_some_and(|step| step.uses.renders() && !launch.is_confirmed),
            may_start_anew: false,
        }
    }
}
