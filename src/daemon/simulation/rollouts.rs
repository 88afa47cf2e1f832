//! What the tests of rollouts on a cluster share.

use super::{Script, Simulation, target};
use crate::daemon::queries::TargetView;
use crate::engine::{AttemptId, Report};
use crate::model::entities::FailureKind;
use crate::runner::Condition;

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

pub fn outage() -> Report {
    Report::Refused("cannot reach the cluster".into()).because(Some(FailureKind::Connectivity))
}

fn is_rollout(script: &Script) -> bool {
    ["deploy", "rolling", "canary"].contains(&script.text.as_str())
}

impl Simulation {
    /// Lets scripts end until only rollouts are running, and returns the last of those.
    pub(super) fn reach_rollout(&mut self) -> AttemptId {
        self.settle_except(is_rollout);
        *self.running.keys().next_back().expect("a rollout is running")
    }

    /// Lets all steps end. Lists those that have started since the first `skipped`, each with its release's version.
    pub(super) fn steps_since(&mut self, skipped: usize) -> String {
        self.settle();
        let describe = |script: &Script| {
            let version = script.launch.scope().get(&["artifacts", "primary", "tag"]).unwrap();
            format!("{} {}", script.text, version.as_str().unwrap())
        };
        Vec::from_iter(self.started[skipped..].iter().map(describe)).join(", ")
    }

    pub(super) fn production(&self) -> TargetView {
        self.daemon.daemon_state().survey().view(&target("api", "production"))
    }

    pub(super) fn note(&self, run: u64) -> String {
        self.stored_run(run).jobs[0].note.clone().unwrap_or_default()
    }

    /// Reports that a target is as it was applied, and healthy. Returns false if the daemon is not watching it.
    pub(super) fn report_health(&mut self, target: &crate::model::catalog::TargetId) -> bool {
        self.report_finding(target, Condition::default())
    }
}
