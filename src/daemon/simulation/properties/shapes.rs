//! The pipelines that the campaign tries. All take the services through staging to production.
//!
//! `*deploy` installs a version, and `*smoke` fails if that version is bad.

use std::time::Duration;

/// How long a version must have been in staging before it is promoted.
pub const SOAK: Duration = Duration::from_secs(120);

pub struct Shape {
    /// What fires the pipeline `ship`.
    pub on: &'static str,
    /// The other keys of the pipeline `ship`.
    pub ship: &'static str,
    /// What fires a second pipeline, which promotes to production. Without one, `ship` goes all the way.
    pub promotes_on: Option<&'static str>,
    /// Whether production comes after an approval stage, whatever its own rule is.
    pub has_approval_stage: bool,
    /// Without a smoke test, a version has passed staging once it is healthy there.
    pub has_smoke_test: bool,
}

const PLAIN: Shape = Shape { on: "push", ship: "", promotes_on: None, has_approval_stage: false, has_smoke_test: true };
const TO_STAGING: &str = "service: all, environment: staging, stages: [{steps: [*deploy, *smoke]}]";

pub const SHAPES: [Shape; 17] = [
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [*deploy]}, {steps: [*smoke]}]",
        ..PLAIN
    },
    Shape {
        ship: "service: {sequential: true, items: [api, web, cron]}, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [*deploy, *smoke]}]",
        ..PLAIN
    },
    Shape {
        ship: "stages: [{service: all, environment: staging, steps: [*deploy, *smoke]}, {steps: [e2e]}, {service: all, environment: production, steps: [*deploy]}, {steps: [announce]}]",
        ..PLAIN
    },
    // Deployments that hold their locks across a gate.
    Shape {
        ship: "stages: [{service: all, environment: staging, steps: [*deploy]}, {steps: [e2e]}, {service: all, environment: staging, steps: [*smoke]}, {service: all, environment: production, steps: [*deploy]}]",
        ..PLAIN
    },
    Shape {
        ship: "service: all, stages: [{environment: staging, steps: [*deploy, *smoke], rollback: [undo]}, {environment: {name: production, deploy-to: {sequential: true}}, steps: [*deploy]}, {environment: production, release: false, steps: [backup]}]",
        ..PLAIN
    },
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{template: {uses: k8sCanaryDeployStrategy, with: {manifests: k8s}}}, {steps: [*smoke]}]",
        ..PLAIN
    },
    // Groups, loops and steps that wait.
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [{background: server}, {parallel: {steps: [*deploy, {run: part, strategy: {for: {iterations: 3}, max-parallel: 2, fail-fast: true}}]}}, {wait: {duration: 1m}}, {group: {steps: [*smoke]}, strategy: {while: {condition: 'true', iterations: 2}}}, {run: report, if: always()}]}]",
        ..PLAIN
    },
    // Retries, and people who intervene.
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [{group: {steps: [*deploy, *smoke]}, on-failure: [{errors: timeout, action: {retry-step-group: {attempts: 1}}}, {action: {retry: {attempts: 1, failure-action: {manual-intervention: {timeout: 5m}}}}}]}]}, {if: failure(), steps: [tell]}]",
        ..PLAIN
    },
    Shape {
        ship: "on-failure: {action: pipeline-rollback}, stages: [{service: all, environment: staging, steps: [*deploy, *smoke]}, {strategy: {matrix: {x: [1, 2]}, fail-fast: true}, steps: [e2e]}, {service: all, environment: production, steps: [*deploy]}]",
        ..PLAIN
    },
    // Stages that meet and take turns.
    Shape {
        ship: "stages: [{id: s, service: all, environment: staging, steps: [*deploy, {barrier: {name: go}}, *smoke]}, {needs: s, steps: [{approval: {uses: custom, with: {run: S=1, approve: \"output.S == '1'\"}}}]}, {needs: s, steps: [e2e]}, {service: all, environment: production, steps: [{queue: {key: db, scope: stage}}, *deploy]}]",
        ..PLAIN
    },
    Shape {
        ship: "concurrency: {group: ship, cancel-in-progress: true}, stages: [{service: all, environment: staging, steps: [*deploy, *smoke], on-failure: {errors: delegate-restart, action: fail-all}}, {service: all, environment: production, strategy: {max-parallel: 2}, steps: [*deploy]}, {if: always(), steps: [announce]}]",
        ..PLAIN
    },
    // Failures that nothing undoes.
    Shape {
        ship: "on-failure: {errors: all, action: fail}, stages: [{service: all, environment: staging, steps: [*deploy, *smoke]}, {approval: {}}, {service: all, environment: production, steps: [*deploy]}]",
        has_approval_stage: true,
        ..PLAIN
    },
    // Triggers other than a push.
    Shape {
        on: "{push: {}, schedule: ['*/10 * * * *']}",
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [*deploy, *smoke]}]",
        ..PLAIN
    },
    Shape { ship: TO_STAGING, promotes_on: Some("push"), ..PLAIN },
    Shape { ship: TO_STAGING, promotes_on: Some("{schedule: ['*/3 * * * *']}"), ..PLAIN },
    // Rollouts that newer work can take over.
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [{uses: k8sRollingDeployStep, with: {manifests: k8s}}]}, {steps: [*smoke]}]",
        ..PLAIN
    },
    Shape {
        ship: "service: all, environment: {sequential: true, items: [staging, production]}, stages: [{steps: [{uses: k8sRollingDeployStep, with: {manifests: k8s}}]}]",
        has_smoke_test: false,
        ..PLAIN
    },
];
