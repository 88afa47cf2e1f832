//! Files as Harness exports them.

use crate::http::hook_status;
use crate::support::*;

const EXPORT: &str = r#"#- .harness/api.yaml
service:
  name: Shop API
  identifier: shop_api
  orgIdentifier: default
  projectIdentifier: shop
  serviceDefinition:
    type: Kubernetes
    spec:
      variables:
        - {name: workers, type: Number, value: 2}
        - {name: colour, type: String, value: plain}
      artifacts:
        primary:
          primaryArtifactRef: <+input>
          sources:
            - identifier: app
              type: DockerRegistry
              spec: {connectorRef: account.hub, imagePath: shop/api, tag: <+input>}
#- .harness/places.yaml
environment: {name: Staging, identifier: staging, type: PreProduction, tags: {}, variables: [{name: workers, type: Number, value: 3}]}
---
infrastructureDefinition:
  identifier: east
  environmentRef: staging
  deploymentType: Kubernetes
  type: KubernetesDirect
  spec: {connectorRef: kube, namespace: shop, releaseName: release-<+INFRA_KEY_SHORT_ID>}
  allowSimultaneousDeployments: false
---
serviceOverrides: {environmentRef: staging, serviceRef: shop_api, variables: [{name: colour, type: String, value: teal}]}
---
connector: {identifier: hub, type: DockerRegistry, spec: {dockerRegistryUrl: 'https://registry.belay.invalid/v2/', auth: {type: Anonymous}}}
#- .harness/say.yaml
template:
  identifier: say
  versionLabel: v1
  type: Step
  spec:
    type: ShellScript
    timeout: 10m
    spec:
      shell: Bash
      onDelegate: true
      source: {type: Inline, spec: {script: note "$WORD"}}
      environmentVariables: [{name: WORD, type: String, value: <+input>}]
#- .harness/ship.yaml
pipeline:
  identifier: ship
  allowStageExecutions: true
  variables: [{name: ticket, type: String, value: <+input>.default(none)}]
  stages:
    - stage:
        identifier: ask
        type: Approval
        spec:
          execution:
            steps:
              - step:
                  identifier: ok
                  type: HarnessApproval
                  timeout: 1d
                  spec: {approvalMessage: Ship it?, approvers: {minimumCount: 1, disallowPipelineExecutor: false}, approverInputs: []}
    - stage:
        identifier: deploy
        type: Deployment
        spec:
          deploymentType: Kubernetes
          service: {serviceRef: shop_api, serviceInputs: <+input>}
          environment: {environmentRef: staging, deployToAll: false, infrastructureDefinitions: [{identifier: east}]}
          execution:
            steps:
              - stepGroup:
                  identifier: main
                  steps:
                    - step:
                        identifier: roll
                        type: ShellScript
                        spec:
                          shell: Bash
                          source:
                            type: Inline
                            spec:
                              script: |
                                note <+artifact.image> <+serviceVariables.workers> <+serviceVariables.colour> <+infra.namespace>
                                result=<+pipeline.variables.ticket.toUpperCase()>
                                [ <+artifact.tag> != bad ]
                          outputVariables: [{name: out, type: String, value: result}]
              - step:
                  identifier: tell
                  template:
                    templateRef: say
                    versionLabel: v1
                    templateInputs:
                      type: ShellScript
                      spec:
                        environmentVariables:
                          - {name: WORD, type: String, value: <+execution.steps.main.steps.roll.output.outputVariables.out>}
            rollbackSteps:
              - step: {identifier: undo, type: ShellScript, spec: {shell: Bash, source: {type: Inline, spec: {script: note undo}}}}
        failureStrategies: [{onFailure: {errors: [AllErrors], action: {type: StageRollback}}}]
        when: {pipelineStatus: Success, condition: <+pipeline.variables.ticket> !~ "skip.*"}
#- .harness/set.yaml
inputSet:
  identifier: usual
  pipeline:
    identifier: ship
    variables: [{name: ticket, type: String, value: chg-1}]
    stages:
      - stage:
          identifier: deploy
          type: Deployment
          spec:
            service:
              serviceInputs:
                serviceDefinition:
                  type: Kubernetes
                  spec: {artifacts: {primary: {primaryArtifactRef: app, sources: [{identifier: app, type: DockerRegistry, spec: {tag: "1.10"}}]}}}
#- .harness/hook.yaml
trigger:
  identifier: from_ci
  enabled: true
  pipelineIdentifier: ship
  stagesToExecute: [deploy]
  source:
    type: Webhook
    spec: {type: Custom, spec: {payloadConditions: [{key: <+trigger.payload.kind>, operator: In, value: "release, hotfix"}], headerConditions: []}}
  inputYaml: |
    pipeline:
      identifier: ship
      stages:
        - stage:
            identifier: deploy
            type: Deployment
            spec:
              service:
                serviceInputs:
                  serviceDefinition:
                    type: Kubernetes
                    spec: {artifacts: {primary: {sources: [{identifier: app, type: DockerRegistry, spec: {tag: <+trigger.payload.tag>}}]}}}
"#;

#[test]
fn a_v0_export_deploys_by_input_set_and_by_trigger_and_rolls_back() {
    let sandbox = Sandbox::with(EXPORT);
    assert_eq!(sandbox.json(&["validate"])["diagnostics"], serde_json::json!([]));
    assert_eq!(sandbox.json(&["templates", "say"])[0]["inputs"][0]["name"], "WORD");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "the input `shop_api.tag` is required");
    sandbox.belay(&["run", "ship", "--input-set", "usual"]).ok();
    sandbox.belay(&["approve", "1", "--wait"]).ok();
    assert_eq!(sandbox.take_journal(), ["registry.belay.invalid/shop/api:1.10 3 teal shop", "CHG-1"]);

    sandbox.belay(&["run", "ship", "--stage", "deploy", "-i", "tag=2", "-i", "ticket=skip-me", "--wait"]).ok();
    let token = format!("Bearer {}", sandbox.read("state/token").trim());
    let call = |body| hook_status(&sandbox, "pipelines/ship/from_ci", &[("authorization", &token)], body);
    // The trigger's payload condition lets only the second call start a run.
    assert_eq!(call(r#"{"kind": "draft", "tag": "3"}"#), 200);
    assert_eq!(call(r#"{"kind": "hotfix", "tag": "bad"}"#), 202);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["registry.belay.invalid/shop/api:bad 3 teal shop", "undo"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded", "rolled-back"]);
}

#[test]
fn a_v0_cron_trigger_fires_in_its_zone_unless_a_v0_freeze_covers_the_target() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {name: api}
---
service: {name: web}
---
pipeline: {id: ship, service: all, stages: [{steps: [note <+service.name>]}]}
---
trigger:
  identifier: daily
  pipelineIdentifier: ship
  source: {type: Scheduled, spec: {type: Cron, spec: {type: UNIX, expression: 0 10 * * *, timezone: Europe/Berlin}}}
---
freeze:
  identifier: mondays
  status: Enabled
  entityConfigs: [{name: rule, entities: [{type: Service, filterType: Equals, entityRefs: [api]}, {type: EnvType, filterType: All}]}]
  windows: [{timeZone: UTC, startTime: 2034-12-25 08:00 AM, duration: 4h, recurrence: {type: Weekly}}]",
    );
    let _daemon = sandbox.serve_at("01 08:30");
    sandbox.settle();
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.take_journal(), ["web"]);
    sandbox.set_time("02 09:00");
    let mut deployed = sandbox.journal();
    deployed.sort();
    assert_eq!(deployed, ["api", "web"]);
}
