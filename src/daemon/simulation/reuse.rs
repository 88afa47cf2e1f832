//! Templates, chains, inputs, input sets, and groups and filters of environments.

use super::Simulation;
use super::operator::run_request_with;
use super::waves::{check, fixture, waves_or_refusal};
use crate::daemon::writer::RunRequest;

const TEMPLATES: &str = "
#- templates.yaml
template: {id: say, version: '1', inputs: {word: {default: hi}}, step: {run: 'v1 ((inputs.word))'}}
---
template: {id: say, version: '2', inputs: {word: {required: true}}, step: {run: 'v2 ((inputs.word))'}}
---
template: {id: twice, inputs: {to: {}}, stage: {service: a, environment: '((inputs.to))', steps: ['((env.id))', {template: {uses: say@1, with: {word: '((inputs.to))'}}}]}}
---
template: {id: whole, inputs: {to: {default: qa}}, pipeline: {stages: [{template: {uses: twice, with: {to: '((inputs.to))'}}}, {steps: [end]}]}}
---
pipeline: {id: child, inputs: {n: {required: true}}, stages: [{id: c, steps: ['K=((inputs.n))']}, {steps: [more]}]}";

#[test]
fn templates_and_chains_take_inputs_at_every_level() {
    let cases = [
        (
            "stages: [{steps: [{template: {uses: say@1}}, {uses: account.say, with: {word: x}}]}]",
            "v1 hi, v2 x => succeeded",
        ),
        (
            "stages: [{steps: [{id: s, run: K=v}, {template: {uses: say, with: {word: '((steps.s.outputs.K))'}}}]}]",
            "K=v, v2 v => succeeded",
        ),
        ("stages: [{template: {uses: twice, with: {to: qa}}}]", "qa, v1 qa => succeeded"),
        ("template: {uses: whole}", "qa, v1 qa, end => succeeded"),
        (
            "stages: [{id: sub, chain: {uses: org/project/child, with: {inputs: {n: 7}, outputs: [{name: N, value: '((stages.c.outputs.K))'}]}}}, {steps: ['((stages.sub.outputs.N))']}]",
            "K=7, more, 7 => succeeded",
        ),
    ];
    check(&cases.map(|(keys, expected)| (format!("{keys}{TEMPLATES}"), expected)));
}

#[test]
fn editing_a_template_redeploys_exactly_its_users() {
    let user = |service, uses| {
        format!(
            "\n#- {service}-pipeline.yaml\npipeline: {{on: push, service: {service}, environment: qa, stages: [{{steps: [{{uses: {uses}, with: {{word: {service}}}}}]}}]}}"
        )
    };
    let repository = format!("stages: [{{steps: [x]}}]{}{}{TEMPLATES}", user("a", "say@1"), user("b", "say"));
    let mut simulation = Simulation::deployed(&fixture("1", &repository));
    let described =
        repository.replace("id: say,", "id: say, description: new,").replace("steps: [end]", "steps: [other]");
    assert_eq!(simulation.push(&fixture("1", &described)), "");
    assert_eq!(simulation.push(&fixture("1", &repository.replace("'v1 ", "'V1 "))), "V1 a");
    assert_eq!(simulation.push(&fixture("1", &repository.replace("'v1 ", "'V1 ").replace("'v2 ", "'V2 "))), "V2 b");
}

#[test]
fn holes_are_filled_by_values_input_sets_and_overlays() {
    let repository = "stages: [{id: s, service: <+input>, environment: qa, env: {SIZE: '<+input>.default(s).allowedValues(s,l)', ZONE: '<+input>.regex([a-z]+)'}, \
        steps: ['((service.id)) <+stage.variables.SIZE> <+stage.variables.ZONE>']}]
#- sets.yaml
input_set: {id: base, pipeline: p, inputs: {s.service: a, ZONE: eu}}
---
input_set: {id: large, pipeline: p, overlay: {stages: [{id: s, env: {SIZE: l, ZONE: us}}]}}
---
overlayInputSet: {identifier: both, pipelineIdentifier: p, inputSetReferences: [base, large]}";
    let run = |sets: &[&str], inputs: &[(&str, &str)]| {
        let input_sets = sets.iter().map(|id| (*id).to_owned()).collect();
        waves_or_refusal(repository, RunRequest { input_sets, ..run_request_with("p", inputs) })
    };
    assert_eq!(run(&["base"], &[]), "a s eu => succeeded");
    assert_eq!(run(&["both"], &[]), "a l us => succeeded");
    assert_eq!(run(&["large", "base"], &[("s.service", "b")]), "b l eu => succeeded");
    assert_eq!(run(&["both"], &[("ZONE", "asia")]), "a l asia => succeeded");
    assert_eq!(run(&[], &[("ZONE", "eu")]), "the input `s.service` is required");
    assert!(run(&["base"], &[("SIZE", "xl")]).contains("must be one of"));
    assert!(run(&["base"], &[("ZONE", "EU")]).contains("must match"));
    assert!(run(&["base"], &[("service", "c")]).contains("the service `c` is not defined"));
    assert!(run(&["none"], &[]).contains("no input set `none`"));
}

#[test]
fn groups_and_filters_choose_environments() {
    let to = |environment: &str| {
        format!(
            "stages: [{{service: a, environment: {environment}, steps: ['((env.id))/((infra.id))']}}]\n#- g.yaml\nenvironmentGroup: {{identifier: all, envIdentifiers: [qa, live]}}"
        )
    };
    check(&[
        (to("{items: [qa, live], deploy-to: {live: {infrastructure: us}}}"), "qa/default | live/us => succeeded"),
        (to("{group: {id: all}}"), "qa/default | live/eu | live/us => succeeded"),
        (to("{group: {id: all, items: [{id: live, deploy-to: us}]}}"), "live/us => succeeded"),
        (to("{filters: [{environments: [{tags: {in: {tier: test}}}]}]}"), "qa/default => succeeded"),
        (to("{group: {id: all, filters: [{infrastructures: [{tags: {all: {zone: eu}}}]}]}}"), "live/eu => succeeded"),
    ]);
}
