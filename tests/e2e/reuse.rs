//! `belay templates`, `belay schema` and `belay plan --markdown`.

use crate::support::*;

#[test]
fn templates_of_the_repository_and_built_in_ones_are_listed_and_described() {
    let sandbox = Sandbox::with(
        "#- t/smoke.yaml\ntemplate: {name: smoke, version: 2, description: Asks nicely., inputs: {path: {default: /up, description: Where}}, step: {run: x}}",
    );
    let listed = sandbox.belay(&["templates"]).ok();
    assert_has_all(&listed, &["smoke@2", "t/smoke.yaml", "Asks nicely.", "k8sCanaryDeployStep", "httpStep"]);
    assert_has(&sandbox.belay(&["templates", "smoke"]).ok(), "path   string  /up      Where");
    assert_has(&sandbox.belay(&["templates", "kubernetes-scale"]).ok(), "workload");
    assert_eq!(sandbox.json(&["templates", "smoke@2"])[0]["inputs"][0]["default"], "/up");
    assert_has(&sandbox.belay(&["templates", "smoek"]).failed(), "did you mean `smoke`?");
}

#[test]
fn the_schema_is_json() {
    let schema: serde_json::Value = serde_json::from_str(&Sandbox::empty().belay(&["schema"]).ok()).unwrap();
    assert!(schema["definitions"]["step"]["properties"]["run"]["description"].is_string());
}

#[test]
fn a_plan_in_markdown_keeps_the_repositorys_text_in_code() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.write(&app("'2`@all <b>'"));
    let comment = sandbox.belay(&["plan", "--markdown"]).ok();
    assert!(comment.starts_with("## belay plan: 1 target to deploy\n"), "{comment}");
    assert_has(&comment, "- `ship` runs\n  - `api in default`\n    - `` tag 1 -> 2`@all <b> ``\n");
    sandbox.write("#- ship.yaml\npipeline: {stagse: []}");
    assert_has(&sandbox.belay(&["plan", "--markdown"]).failed(), "- **error** `` ship.yaml:1:12: unknown key `stagse`");
}

#[test]
fn what_an_input_set_gives_is_promoted_and_what_it_chooses_is_no_orphan() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {name: api, artifacts: {primary: {tag: <+input>}}}
---
environment: {name: qa}
---
environment: {name: live}
---
environment: {name: spare}
---
input_set: {name: usual, inputs: {tag: 5, size: big}}
#- pipelines.yaml
x-it: &it {service: api, inputs: {size: {default: small}}, steps: ['note <+env.name> <+artifact.tag> <+inputs.size>']}
pipeline: {name: ship, on: {push: {input_sets: [usual]}}, stages: [{<<: *it, environment: qa}, {<<: *it, environment: live, promote: {from: qa}}]}
---
pipeline: {name: anywhere, stages: [{service: api, environment: <+input>, steps: [note chosen]}]}",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["run", "anywhere", "-i", "environment=spare", "-i", "tag=6", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["qa 5 big", "live 5 big", "chosen"]);
    assert_eq!(
        sandbox.json(&["history", "api", "qa"])[0]["inputs"],
        serde_json::json!({"api.tag": "5", "size": "big"})
    );
    assert_eq!(targets(&sandbox.json(&["status"])), ["api live live 5", "api qa live 5", "api spare live 6"]);
}
