//! A plan that takes jobs over from the one before is the plan that a first reading makes.

use std::sync::Arc;

use super::{Revision, read};

/// Each `(a|b)` is one of those. The first is what it usually is.
const REPOSITORY: &str = r#"#- a/service.yaml
service: {name: a, tags: {team: (x|y)}, variables: {V: (1|2), (ONLY|OTHER): 1}, manifests: [a], paths: [(a/run.sh|free.sh|none.sh)]}
#- a/map.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '${{ (service.name|variable.v|nothing) }}'}}
#- a/run.sh
run (1|2)
#- b/service.yaml
service: {id: b, name: (b|bee), tags: {team: x}, variables: {V: (1|2|[)}, config_files: [b/conf], paths: [b/linked]}
(|--- {service: {name: a}}|--- {variable: {name: v, value: 3}})
#- b/conf
conf (1|2)
#- b/linked -> ../(common|a/run.sh)
#- c.yaml
service: {name: c, variables: {V: "(1|${{ hashFiles['hashed'] }}|${{ inputs.who }})"}, paths: [(c.yaml|hashed)]}
#- common
common (1|2)
#- hashed
(1|2)
#- free.sh
(1|2)
#- (src|elsewhere)/c/main.c
(1|2)
#- live.yaml
environment: {name: live, overrides: {variables: {E: (1|2)}}, service_overrides: {bee: {variables: {V: 9}}}}
---
variable: {name: v, value: (1|2)}
#- template.yaml
template: {id: say, step: {run: echo (1|2)}}
#- pipelines.yaml
pipeline: {id: all, on: push, service: all, environment: live, stages: [{steps: [{if: 'true', run: 'echo ${{ serviceVariables.ONLY }}'}]}]}
---
pipeline: {id: some, on: {push: {paths: ['src/${{ service.name }}/**']}}, stages: [{service: {tags: {team: x}}, steps: [{uses: say}]}, {service: c, steps: [x]}]}
---
pipeline: {id: manual, service: [b, c], stages: [{steps: [x]}]}
---
pipeline: {id: rolling, on: push, stages: [{service: a}]}"#;

fn fixture(choices: &[usize]) -> String {
    let parts = REPOSITORY.split(['(', ')']).enumerate();
    let text = String::from_iter(parts.map(|(index, part)| match Vec::from_iter(part.split('|')) {
        options if index % 2 == 1 => options[choices[index / 2] % options.len()],
        _ => part,
    }));
    text.replace("['hashed']", "('hashed')")
}

fn outcome(revision: &Revision) -> String {
    let jobs = revision.healthy_plans().flat_map(|plan| &plan.jobs);
    let contents =
        jobs.map(|job| job.content.as_ref().map(|content| (content.fingerprint, &content.spec, &content.files)));
    format!("{:#?}", (&revision.diagnostics, &revision.catalog.loose, Vec::from_iter(contents)))
}

#[test]
fn any_edit_gives_the_plan_of_a_first_reading() {
    let (mut random, count) = (fastrand::Rng::with_seed(1), REPOSITORY.matches('(').count());
    assert!(!read(&[&fixture(&vec![0; count])]).diagnostics.iter().any(|found| found.is_error()));
    for _ in 0..300 {
        let mut choices = Vec::from_iter((0..count).map(|_| if random.u8(..8) == 0 { random.usize(..6) } else { 0 }));
        let commits = [(); 3].map(|()| {
            choices[random.usize(..count)] = random.usize(..6);
            fixture(&choices)
        });
        let (last, fresh) = (read(&commits.each_ref().map(String::as_str)), read(&[&commits[2]]));
        // What a file held before it broke is known only after it.
        if last.catalog.remembered.is_empty() {
            assert!(outcome(&last) == outcome(&fresh), "{}", commits.join("\n\nand then\n\n"));
        }
    }
}

#[test]
fn an_edit_may_change_which_other_file_defines_a_service() {
    let twin = |value: u8| {
        format!(
            "#- v{value}.yaml\nservice: {{name: api, variables: {{V: {value}}}}}\n---\npipeline: {{id: p{value}, service: api, stages: [{{steps: [x]}}]}}\n"
        )
    };
    let [before, after] = [1, 2]
        .map(|value| format!("{}{}#- k.yaml\nservice: {{name: k, config_files: [v{value}.yaml]}}", twin(1), twin(2)));
    assert!(outcome(&read(&[&before, &after])) == outcome(&read(&[&after])));
}

#[test]
fn only_the_services_that_an_edit_touches_are_planned_again() {
    let mut objects = crate::base::snapshot::memory::Memory::default();
    let before = fixture(&[0; 40]);
    let [old, new] = [
        &before,
        &before.replace("conf 1", "conf 2").replace("{name: c, variables: {V: \"1", "{name: c, variables: {V: \"2"),
    ]
    .map(|text| objects.add(text));
    let commit = |tree: &crate::base::snapshot::Tree| crate::base::snapshot::Commit::without_history("c", tree.id());
    let first = Revision::read(commit(&old), old, None, &objects).unwrap();
    let second = first.next(commit(&new), new, None, &objects).unwrap();
    let specs = |revision: &Revision| {
        Vec::from_iter(
            revision.plans["all"]
                .iter()
                .flat_map(|plan| &plan.jobs)
                .flat_map(|job| &job.content)
                .map(|content| Arc::as_ptr(&content.spec)),
        )
    };
    assert_eq!(
        Vec::from_iter(specs(&first).into_iter().zip(specs(&second)).map(|(old, new)| old == new)),
        [true, false, false]
    );
}
