//! What the tests of rollouts on a cluster share.

use super::{Script, Simulation, target};
use crate::daemon::queries::TargetView;
use crate::engine::AttemptId;

/// The keys of a pipeline that rolls each push out to production.
pub const ROLLING: &str = "on: push, environment: production, stages: [{name: roll}]";

/// A service `api` with manifests, and a pipeline `ship` for it.
pub fn repository(tag: &str, pipeline: &str) -> String {
    format!(
        "#- k8s/app.yaml
#- api.yaml
service: {{name: api, manifests: [k8s], artifacts: {{primary: {{tag: '{tag}'}}}}}}
#- staging.yaml
environment: {{name: staging}}
#- production.yaml
environment: {{name: production}}
#- ship.yaml
pipeline: {{name: ship, service: api, {pipeline}}}
"
    )
}

fn is_rollout(script: &Script) -> bool {
    ["deploy", "rolling", "canary"].contains(&script.text.as_str())
}

impl Simulation {
    /// Lets scripts end until only rollouts are running, and returns the last of those.
    pub(super) fn reach_rollout(&mut self) -> AttemptId {
        self.settle_except(is_rollout);
        *self.runner.running().last().expect("a rollout is running")
    }

    /// Lets all steps end. Lists those that have started since the first `skipped`, each with its release's version.
    pub(super) fn steps_since(&mut self, skipped: usize) -> String {
        self.settle();
        let mut steps = Vec::new();
        for script in &self.runner.started()[skipped..] {
            let version = script.launch.scope().get(&["artifacts", "primary", "tag"]).unwrap();
            steps.push(format!("{} {}", script.text, version.as_str().unwrap()));
        }
        steps.join(", ")
    }

    /// Returns `api` in production, as `belay status` shows it.
    pub(super) fn production(&self) -> TargetView {
        self.view(&target("api", "production"))
    }
}
