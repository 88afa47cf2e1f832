//! What counts as a change to a target, and what does not.

use super::read;
use crate::model::plan::Revision;

const BASE: &str = "#- services/api.yaml
service:
  name: api
  artifacts: {primary: {type: docker, spec: {image: shop/api, tag: 1.10}}}
  variables: {A: 1, B: 2}
  manifests: [k8s/api]
  config_files: [config/app.toml]
#- services/web.yaml
service:
  name: web
  paths: [web/**]
#- env.yaml
environment:
  name: live
  overrides: {variables: {B: 3}}
  service_overrides: {api: {variables: {B: 4}}}
#- ship.yaml
pipeline:
  on: push
  inputs: {flag: {type: boolean, default: true}}
  service: all
  environment: live
  stages:
    - steps: [./deploy.sh]
#- k8s/api/shared -> ../../common
#- common/deployment.yaml
kind: Deployment
#- config/app.toml
port = 1
#- web/é \"x\".html
hello
#- deploy.sh
deploy
#- README.md
readme
";

/// Lists each target that differs between the last two fixtures, with its reasons.
fn changes(fixtures: &[&str]) -> String {
    let (before, after) = (read(&fixtures[..fixtures.len() - 1]), read(fixtures));
    let plan = |revision: &'_ Revision| revision.plans["ship"].as_ref().unwrap().jobs.len();
    assert_eq!(plan(&before), 2);
    let lines = after.plans["ship"].as_ref().unwrap().jobs.iter().filter_map(|job| {
        let target = job.target.as_ref()?;
        let Ok(new) = &job.content else { return Some(format!("{}: broken", target.service)) };
        let old = before.plans["ship"].as_ref().unwrap().job_for(target)?.content.as_ref().ok()?;
        let reasons: Vec<String> = new.changes_since(old).iter().map(ToString::to_string).collect();
        assert_eq!(new.fingerprint == old.fingerprint, reasons.is_empty());
        (!reasons.is_empty()).then(|| format!("{}: {}", target.service, reasons.join(", ")))
    });
    lines.collect::<Vec<_>>().join("; ")
}

fn edit(from: &str, to: &str) -> String {
    assert!(BASE.contains(from), "{from}");
    changes(&[BASE, &BASE.replacen(from, to, 1)])
}

/// If this fails, an upgrade would redeploy everything. Keep the old fields' names and forms.
#[test]
fn the_fingerprint_is_stable() {
    let revision = read(&[BASE]);
    let fingerprint = revision.plans["ship"].as_ref().unwrap().jobs[0].content.as_ref().unwrap().fingerprint;
    expect_test::expect!["v1:365f4afb371a09eebd429fed9fb203a4994373fb51d5030d806ae91efe1d9c14"]
        .assert_eq(&fingerprint.to_string());
}

#[test]
fn text_that_does_not_change_meaning_changes_nothing() {
    for (from, to) in [
        ("  name: api", "  # a comment\n  description: The API\n  name: api"),
        ("{A: 1, B: 2}", "{B: '2', A: \"1\"}"),
        ("{A: 1, B: 2}", "{<<: {A: 1, B: 9}, B: 2}"),
        ("{A: 1, B: 2}", "{A: 1, B: 7}"),
        ("tag: 1.10", "tag: '1.10'"),
        ("#- services/api.yaml", "#- elsewhere/renamed.yml"),
        ("manifests: [k8s/api]", "manifests: [{type: k8s, spec: {store: {type: git, spec: {paths: [k8s/api]}}}}]"),
        ("  name: live", "  name: live\n  approvals: none"),
        ("steps: [./deploy.sh]", "steps: [{run: {script: ./deploy.sh, shell: sh}}]"),
        ("    - steps:", "    - {service: none, steps: [gate]}\n    - steps:"),
        ("readme", "more readme"),
        ("#- README.md", "#- new.yaml\nservice: {name: new, paths: [new]}\n#- new/file\nx\n#- README.md"),
    ] {
        assert_eq!(edit(from, to), "", "{to}");
    }
}

#[test]
fn a_change_reaches_exactly_the_targets_that_it_concerns() {
    for (from, to, expected) in [
        ("tag: 1.10", "tag: 1.1", "api: tag 1.10 -> 1.1"),
        ("B: 4", "B: 5", "api: variables.B 4 -> 5"),
        ("B: 3", "B: ''", "web: variables.B 3 -> \"\""),
        ("port = 1", "port = 2", "api: config/app.toml changed"),
        ("kind: Deployment", "kind: Job", "api: k8s/api/shared/deployment.yaml changed"),
        ("hello", "bye", "web: web/é \"x\".html changed"),
        ("#- web/é", "#- k8s/api/é", "api: k8s/api/é \"x\".html added; web: web/é \"x\".html removed"),
        ("\ndeploy\n", "\nredeploy\n", "api: loose file deploy.sh changed; web: loose file deploy.sh changed"),
        (
            "default: true",
            "default: false",
            "api: pipeline.inputs.flag.default true -> false; web: pipeline.inputs.flag.default true -> false",
        ),
        ("-> ../../common", "-> ../../../outside", "api: broken; web: loose file common/deployment.yaml added"),
    ] {
        assert_eq!(edit(from, to), expected, "{to}");
    }
}

#[test]
fn push_paths_take_the_place_of_loose_files() {
    let with =
        |filter: &str| BASE.replace("on: push", &format!("on: {{push: {{{filter}}}}}")) + "#- src/api/main\nv1\n";
    let edited = |filter, from, to| changes(&[&with(filter), &with(filter).replace(from, to)]);
    assert_eq!(edited("paths: ['src/${{ service.name }}/**']", "\nv1", "\nv2"), "api: src/api/main changed");
    assert_eq!(edited("paths: ['src/${{ service.name }}/**']", "\ndeploy\n", "\nredeploy\n"), "");
    assert_eq!(edited("paths: [src]", "tag: 1.10", "tag: 2"), "api: tag 1.10 -> 2");
    assert_eq!(edited("paths-ignore: [src]", "\nv1", "\nv2"), "");
}

#[test]
fn a_file_that_breaks_does_not_set_its_files_loose() {
    for broken in ["service: [\n  name: web", "servce:\n  name: web", "}{\n  name: web", "service:\nname: web"] {
        let broken = BASE.replace("service:\n  name: web", broken);
        assert_eq!(changes(&[BASE, &broken]), "web: broken", "{broken}");
        assert_eq!(changes(&[BASE, &broken, &broken.replace("hello", "bye")]), "web: broken", "{broken}");
    }
}
