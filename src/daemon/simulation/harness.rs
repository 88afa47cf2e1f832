//! What Harness's input sets, artifacts and names come to in a run.

use super::operator::run_request_with;
use super::waves::waves_or_refusal;

/// Runs `p` with the input set `s`, if there is one.
fn run(repository: &str, inputs: &[(&str, &str)]) -> String {
    let mut request = run_request_with("p", inputs);
    if repository.contains("\n#- s.yaml") {
        request.input_sets.push("s".to_owned());
    }
    waves_or_refusal(repository, request)
}

#[test]
fn an_inputs_own_name_fills_no_other_and_an_optional_one_may_be_left_out() {
    let pipeline = "variables: [{name: url, type: String, value: <+input>}, {name: note, type: String, required: false, value: <+input>}], \
        stages: [{id: x, variables: {url: <+input>.default(own)}, steps: ['<+pipeline.variables.url> <+stage.variables.url> [<+pipeline.variables.note>]']}]";
    assert_eq!(run(pipeline, &[("url", "P")]), "P own [] => succeeded");
    let set = "\n#- s.yaml\ninput_set: {pipeline: p, overlay: {stages: [{id: x, variables: {url: S}}]}}";
    assert_eq!(run(&format!("{pipeline}{set}"), &[("url", "P")]), "P S [] => succeeded");
}

#[test]
fn each_source_and_sidecar_keeps_its_own_tag() {
    let service =
        "stages: [{id: x, service: c, environment: qa, steps: ['((artifact.image)) ((sidecars.side.image))']}]
#- c.yaml
service:
  id: c
  with:
    artifacts:
      primary: <+input>
      sources:
        - {id: open, with: {image: o, tag: <+input>}}
        - {id: fixed, with: {image: f, tag: 9}}
        - {id: side, sidecar: true, with: {image: s, tag: <+input>, digest: ''}}";
    assert_eq!(run(service, &[("source", "fixed"), ("tag", "5")]), "f:9 s:5 => succeeded");
    let given = "{primary: open, sources: [{id: open, with: {tag: 2}}, {id: side, with: {tag: 3}}]}";
    let set = format!(
        "\n#- s.yaml\ninput_set: {{pipeline: p, overlay: {{stages: [{{id: x, service: {{id: c, with: {{artifacts: {given}}}}}}}]}}}}"
    );
    assert_eq!(run(&format!("{service}{set}"), &[]), "o:2 s:3 => succeeded");
}

#[test]
fn an_input_set_chooses_environments_with_their_infrastructures() {
    let choose = |open: &str, given: &str| {
        let stage = |choice| format!("stages: [{{stage: {{identifier: x, type: Deployment, spec: {{{choice}}}}}}}]");
        let whole =
            stage(format!("service: {{serviceRef: a}}, {open}, execution: {{steps: ['((env.id))/((infra.id))']}}"));
        let overlay = stage(given.to_owned());
        run(&format!("{whole}\n#- s.yaml\ninputSet: {{pipeline: {{identifier: p, {overlay}}}}}"), &[])
    };
    let several = "environments: {values: [{environmentRef: qa, deployToAll: true}, {environmentRef: live, infrastructureDefinitions: [{identifier: us}]}]}";
    assert_eq!(choose("environments: {values: <+input>}", several), "qa/default | live/us => succeeded");
    let open = "environment: {environmentRef: live, deployToAll: <+input>, infrastructureDefinitions: <+input>}";
    assert_eq!(choose(open, "environment: {deployToAll: true}"), "live/eu | live/us => succeeded");
}

#[test]
fn a_stage_reads_an_earlier_ones_target_and_a_chain_its_own_pipeline() {
    let stages = "stages: [{id: dev, service: a, environment: qa, steps: [x]}, {steps: ['<+pipeline.stages.dev.spec.artifacts.primary.tag> <+pipeline.stages.dev.spec.env.name>']}]";
    assert_eq!(run(stages, &[]), "x, 1 qa => succeeded");
    let looped = stages.replace("id: dev,", "id: dev, strategy: {for: 1},").replace(".dev.", ".dev_0.");
    assert_eq!(run(&looped, &[]), "x, 1 qa => succeeded");
    let child = "pipeline: {env: {k: outer}, stages: [{env: {k: inner}, steps: ['<+pipeline.identifier> <+pipeline.variables.k> <+stage.variables.k>']}]}";
    assert_eq!(
        run(&format!("stages: [{{chain: child}}]\n#- child.yaml\n{child}"), &[]),
        "child outer inner => succeeded"
    );
}
