//! What a service's `observe` changes in a plan, and what is said of a wrong one.

use super::read;
use crate::model::plan::{JobContent, Revision};

fn shop(observe: &str) -> String {
    format!(
        "#- shop.yaml
variable: {{name: region, value: eu}}
---
secret: {{name: key, age: \"-----BEGIN AGE ENCRYPTED FILE-----\\nYQ==\\n-----END AGE ENCRYPTED FILE-----\"}}
---
pipeline:
  name: ship
  on: push
  service: api
  inputs: {{port: {{type: string, default: '80'}}}}
  stages: [{{steps: [{{id: deploy, run: echo}}]}}]
---
service:
  name: api
  variables: {{URL: http://api}}
  {observe}
"
    )
}

fn content(revision: &Revision) -> &JobContent {
    revision.plans["ship"].as_ref().unwrap().jobs[0].content.as_ref().unwrap()
}

fn problems(revision: &Revision) -> Vec<String> {
    revision.diagnostics.iter().map(|found| format!("{}: {}", found.at.line, found.message)).collect()
}

#[test]
fn adding_or_editing_the_script_changes_no_fingerprint() {
    let without = read(&[&shop("")]);
    let scripts = [
        "observe: cat version",
        "observe: {script: [cd app, cat version], shell: bash, timeout: 5s, settle: 1m, container: 'tools:1'}",
        "observe: get ${{ secrets.key }} ${{ variable.region }} ${{ inputs.port }} ${{ hashFiles('*.yaml') }}",
        "observe: get ${{ serviceVariables.URL }} ${{ steps.deploy.output.ID }} ${{ infra.name }}",
    ];
    for script in scripts {
        let with = read(&[&shop(""), &shop(script)]);
        assert_eq!(problems(&with), [""; 0]);
        assert!(content(&with).spec.has_observe_script());
        assert_eq!(content(&with).fingerprint, content(&without).fingerprint, "{script}");
        assert_eq!(content(&with).spec.subject, content(&without).spec.subject, "{script}");
    }
}

#[test]
fn a_mistake_is_reported_at_its_line() {
    let slips = [
        ("obsreve: cat version", "unknown key `obsreve`"),
        ("observe: ' '", "the `observe` script is empty"),
        ("observe: {timeout: 5s}", "needs `script`"),
        ("observe: {script: a, timout: 5s}", "unknown key `timout`"),
        ("observe: {script: a, timeout: soon}", "soon"),
        ("observe: get ${{ serviceVariables.ULR }}", "ULR"),
        ("observe: {script: a, container: '${{ secrets.key }}'}", "a secret cannot be read here"),
    ];
    for (slip, expected) in slips {
        let found = problems(&read(&[&shop(slip)]));
        assert!(found.iter().any(|problem| problem.starts_with("15: ") && problem.contains(expected)), "{found:?}");
    }
}

#[test]
fn a_service_with_manifests_is_told_that_it_needs_none() {
    let revision = read(&["#- shop.yaml
service: {name: api, manifests: [api], observe: cat version}
---
environment: {name: dev, infrastructures: [{namespace: shop}]}
---
pipeline: {name: ship, on: push, stages: [{service: api, environment: dev}]}
#- api/api.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: api}}
"]);
    let expected = "1: `observe` has no effect where belay deploys manifests, as it compares those itself";
    assert_eq!(problems(&revision), [expected]);
    assert!(!content(&revision).spec.has_observe_script());
}
