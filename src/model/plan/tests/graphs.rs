//! Which stages a pipeline expands to, and what each waits for.

use expect_test::{Expect, expect};

use super::read;
use crate::model::plan::Plan;

const ENTITIES: &str = "#- entities.yaml
service: {name: a, tags: {team: shop}}
---
service: {name: b, tags: {team: shop}}
---
service: {id: c, name: Cache}
---
environment: {name: dev, infrastructures: [k1]}
---
environment: {name: live, infrastructures: [{name: eu}]}
---
infrastructure: {name: us, environment: live}
---
infrastructure: {name: k1}
";

fn label(plan: &Plan, node: usize) -> Vec<String> {
    let Some(job) = plan.nodes[node].job.map(|job| &plan.jobs[job]) else {
        return plan.nodes[node].after.iter().flat_map(|node| label(plan, *node)).collect();
    };
    let spec = &job.content.as_ref().unwrap().spec;
    let stage = &spec.stages[job.nodes.iter().position(|other| *other == node).unwrap()];
    let service = spec.service.as_ref().map(|service| format!(":{}", service.identity.id)).unwrap_or_default();
    let place = spec.infrastructure.as_ref().map(|place| format!("@{}", place.identity.id)).unwrap_or_default();
    vec![format!("{}{service}{place}", stage.id.replace("stage-", ""))]
}

fn check(pipeline: &str, expected: Expect) {
    let revision = read(&[&format!("{ENTITIES}#- p.yaml\npipeline: {{{}}}", pipeline.replace('*', "steps: [x]"))]);
    assert_eq!(revision.diagnostics, []);
    let plan = revision.plans["p"].as_ref().unwrap();
    let stages = plan.nodes.iter().enumerate().filter(|(_, node)| node.job.is_some());
    let lines = stages.map(|(index, node)| {
        let after: Vec<String> = node.after.iter().flat_map(|node| label(plan, *node)).collect();
        format!("{}{}{}\n", label(plan, index)[0], if after.is_empty() { "" } else { " after " }, after.join(" "))
    });
    expected.assert_eq(&lines.collect::<String>());
}

#[test]
fn the_pipelines_environments_are_outermost_and_services_advance_independently() {
    check(
        "service: {items: [a, b]}, environment: {sequential: true, items: [dev, {name: live, deploy-to: all}]}, stages: [{*}, {*}]",
        expect![[r#"
        1:a@k1
        2:a@k1 after 1:a@k1
        1:b@k1
        2:b@k1 after 1:b@k1
        1:a@eu after 2:a@k1
        2:a@eu after 1:a@eu
        1:a@us after 2:a@k1
        2:a@us after 1:a@us
        1:b@eu after 2:b@k1
        2:b@eu after 1:b@eu
        1:b@us after 2:b@k1
        2:b@us after 1:b@us
    "#]],
    );
}

#[test]
fn sequential_services_and_infrastructures_finish_one_by_one() {
    check(
        "service: {parallel: false, items: [b, Cache]}, environment: {name: live, deploy-to: {sequential: true, items: [us, eu]}}, stages: [{*}, {*}]",
        expect![[r#"
        1:b@us
        2:b@us after 1:b@us
        1:b@eu after 2:b@us
        2:b@eu after 1:b@eu
        1:c@us after 2:b@eu
        2:c@us after 1:c@us
        1:c@eu after 2:c@us
        2:c@eu after 1:c@eu
    "#]],
    );
}

#[test]
fn a_stage_waits_for_its_own_lane_and_for_lanes_that_end() {
    check(
        "stages: [{service: all, environment: dev, *}, {service: {tags: {team: shop}}, environment: live, *}, {service: [a], environment: live, *}]",
        expect![[r#"
        1:a@k1
        1:b@k1
        1:c@k1
        2:a@eu after 1:c@k1 1:a@k1
        2:a@us after 1:c@k1 1:a@k1
        2:b@eu after 1:c@k1 1:b@k1
        2:b@us after 1:c@k1 1:b@k1
        3:a@eu after 2:b@eu 2:b@us 2:a@eu
        3:a@us after 2:b@eu 2:b@us 2:a@us
    "#]],
    );
}

#[test]
fn a_stage_without_a_service_gates_everything() {
    check(
        "service: [account.a, b], stages: [{environment: dev, *}, {service: none, *}, {*}]",
        expect![[r#"
        1:a@k1
        1:b@k1
        2 after 1:a@k1 1:b@k1
        3:a@default after 2
        3:b@default after 2
    "#]],
    );
}
