//! Whom `self-approval: false` rules out.

use super::{approve_as, commit_as, ruled_out, waiting_run};
use crate::approvals::production;
use crate::support::*;

pub const NO_SELF_APPROVAL: &str = "approvals: {self-approval: false}";
const PEOPLE: [&str; 4] = ["ann", "bo", "cy", "di"];

/// Starts a daemon, and makes live what `di` has written.
fn with_live(fixture: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::new();
    commit_as(&sandbox, "di", fixture);
    let daemon = sandbox.serve(&[]);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["di"]);
    approve_as(&sandbox, "reviewer").ok();
    sandbox.settle();
    (sandbox, daemon)
}

fn service(name: &str, tag: &str) -> String {
    format!(
        "#- {name}.yaml\nservice: {{name: {name}, artifacts: {{primary: {{type: docker, spec: {{image: shop/{name}, tag: {tag}}}}}}}}}\n"
    )
}

#[test]
fn an_unrelated_commit_neither_frees_the_author_nor_rules_out_its_own() {
    let (sandbox, _daemon) = with_live(&(app("1") + &production(NO_SELF_APPROVAL)));
    commit_as(&sandbox, "ann", &app("2"));
    sandbox.rest();
    commit_as(&sandbox, "bo", "#- .gitignore\ntarget");
    assert_has(&approve_as(&sandbox, "ann").failed(), "wrote its commits");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann"]);
    approve_as(&sandbox, "bo").ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);

    // With nothing else to approve, the loose file is the change.
    commit_as(&sandbox, "cy", "#- .gitignore\nbuild");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["cy"]);
}

#[test]
fn commits_that_were_never_a_tip_count_also_in_a_retry() {
    let (sandbox, daemon) = with_live(&(app("1") + &production(NO_SELF_APPROVAL)));
    daemon.stop();
    commit_as(&sandbox, "ann", &app("2"));
    commit_as(&sandbox, "bo", &app("3"));
    commit_as(&sandbox, "cy", &service("web", "1"));
    let _daemon = sandbox.serve(&[]);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo"]);

    let run = waiting_run(&sandbox);
    sandbox.belay(&["reject", &run]).ok();
    sandbox.belay(&["retry", &run]).ok();
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo"]);
}

#[test]
fn a_merge_rules_out_the_branchs_authors_and_a_squash_its_co_authors() {
    let (sandbox, _daemon) = with_live(&(app("1") + &production(NO_SELF_APPROVAL)));
    sandbox.shell("git checkout -qb feature");
    commit_as(&sandbox, "ann", &app("2"));
    sandbox.shell("git checkout -q main");
    commit_as(&sandbox, "bo", "#- README.md\nnews");
    sandbox.shell("GIT_AUTHOR_NAME=cy git merge -q --no-ff -m merge feature");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann"]);

    sandbox.write(&app("3"));
    sandbox.shell("git commit -qam squashed -m 'Co-authored-by: Bo Li <17+bo@users.noreply.belay.invalid>'");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo"]);
}

#[test]
fn an_edit_to_the_script_or_one_that_broke_the_file_is_a_change() {
    let files = |tag| app(tag).replace("note \"$tag\"", "sh tools/deploy.sh");
    let (sandbox, _daemon) = with_live(&(files("1") + "#- tools/deploy.sh\ntrue\n" + &production(NO_SELF_APPROVAL)));
    commit_as(&sandbox, "ann", "#- tools/deploy.sh\nnote changed");
    commit_as(&sandbox, "bo", &files("2").replace("name: api", "name: api\n  variables: 3"));
    commit_as(&sandbox, "cy", &files("2"));
    commit_as(&sandbox, "di", "#- notes.txt\nnothing");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo", "cy"]);
}

#[test]
fn a_force_push_rules_out_only_who_wrote_what_differs() {
    let (sandbox, daemon) = with_live(&(app("1") + &production(NO_SELF_APPROVAL)));
    daemon.stop();
    sandbox.shell("git commit -q --amend -m reworded && git reflog expire --expire=now --all && git gc -q --prune=now");
    commit_as(&sandbox, "ann", &app("2"));
    commit_as(&sandbox, "bo", "#- README.md\nnews");
    let _daemon = sandbox.serve(&[]);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann"]);
}

#[test]
fn approval_stages_and_steps_rule_out_the_same_people() {
    let approval = "approval: {self-approval: false}";
    for stages in [
        format!("[{{{approval}}}, {{service: api, steps: [note api]}}]"),
        format!("[{{service: api, steps: [{{{approval}}}, note api]}}]"),
        format!("[{{service: api, steps: [note canary, {{{approval}}}, note api]}}]"),
        format!("[{{service: api, steps: [note api]}}, {{{approval}}}]"),
    ] {
        let pipeline = format!("#- ship.yaml\npipeline: {{on: push, stages: {stages}}}");
        let (sandbox, daemon) = with_live(&(service("api", "1") + &pipeline));
        daemon.stop();
        commit_as(&sandbox, "ann", &service("api", "2"));
        commit_as(&sandbox, "bo", "#- README.md\nnews");
        let _daemon = sandbox.serve(&[]);
        assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann"], "{stages}");
    }
}

#[test]
fn a_pipeline_without_targets_counts_from_its_last_success() {
    let pipeline =
        "#- apply.yaml\npipeline: {on: push, stages: [{steps: [{approval: {self-approval: false}}, ls infra]}]}\n";
    let (sandbox, _daemon) = with_live(&format!("{pipeline}#- infra/main.tf\none"));
    commit_as(&sandbox, "ann", "#- infra/main.tf\ntwo");
    sandbox.rest();
    commit_as(&sandbox, "bo", "#- README.md\nnews");
    assert_eq!(ruled_out(&sandbox, ["ann", "di"]), ["ann"]);
}

#[test]
fn an_authors_vote_on_an_earlier_stage_does_not_count_for_the_environment() {
    let pipeline = "#- ship.yaml\npipeline: {on: push, stages: [{approval: {}}, {service: api, steps: [note api]}]}\n";
    let sandbox = Sandbox::new();
    commit_as(&sandbox, "ann", &(service("api", "1") + pipeline + &production(NO_SELF_APPROVAL)));
    commit_as(&sandbox, "bo", "#- README.md\nnews");
    let _daemon = sandbox.serve(&[]);
    assert_has(&approve_as(&sandbox, "ann").ok(), "still waits");
    approve_as(&sandbox, "bo").ok();
    sandbox.settle();

    // Anyone else's vote still counts for both.
    commit_as(&sandbox, "ann", &service("api", "2"));
    approve_as(&sandbox, "bo").ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn a_promotion_rules_out_who_chose_its_version_or_edited_production() {
    let staging = |tag, color| {
        format!(
            "#- staging.yaml\nenvironment: {{name: staging, overrides: {{variables: {{TAG: {tag}, COLOR: {color}}}}}}}\n"
        )
    };
    let live = |workers| {
        format!(
            "#- live.yaml\nenvironment: {{name: live, type: production, {NO_SELF_APPROVAL}, overrides: {{variables: {{WORKERS: {workers}}}}}}}\n"
        )
    };
    let files = "#- api.yaml
service:
  name: api
  variables: {TAG: 0}
  artifacts: {primary: {type: docker, spec: {image: shop/api, tag: '${{ serviceVariables.TAG }}'}}}
#- ship.yaml
pipeline: {on: push, service: api, environment: staging, stages: [{steps: [note staging]}]}
#- promote.yaml
pipeline: {on: push, service: api, environment: live, stages: [{promote: {from: staging}, steps: [note live]}]}
";
    let (sandbox, daemon) = with_live(&[files, &staging(1, "red"), &live(1)].concat());
    daemon.stop();
    commit_as(&sandbox, "ann", &staging(2, "red"));
    commit_as(&sandbox, "bo", &live(2));
    commit_as(&sandbox, "cy", &staging(2, "blue"));
    let _daemon = sandbox.serve(&[]);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo"]);
}

#[test]
fn a_service_that_an_input_chooses_has_its_authors_too() {
    let pipeline = "#- ship.yaml\npipeline: {stages: [{service: <+input>, steps: [note it]}]}\n";
    let sandbox = Sandbox::new();
    commit_as(&sandbox, "di", &[pipeline, &production(NO_SELF_APPROVAL)].concat());
    commit_as(&sandbox, "ann", &service("api", "1"));
    commit_as(&sandbox, "bo", &service("web", "1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    sandbox.belay(&["run", "ship", "--input", "service=api"]).ok();
    assert_eq!(ruled_out(&sandbox, ["ann", "bo"]), ["ann"]);
}

#[test]
fn the_authors_in_a_connectors_repository_count() {
    let sandbox = Sandbox::new();
    sandbox.shell_in("", "git init -q -b main team");
    let edit = |author: &str, file: &str| {
        sandbox.shell_in(
            "team",
            &format!("echo {author} > {file}; git add -A; GIT_AUTHOR_NAME={author} git commit -qm edit"),
        )
    };
    edit("cy", "api.toml");
    let files = format!(
        "#- api.yaml
service: {{name: api, config_files: [{{store: {{type: github, spec: {{connector: team, branch: main, paths: [api.toml]}}}}}}]}}
#- team.yaml
connector: {{name: team, type: git, url: 'file://{}'}}
#- ship.yaml
pipeline: {{on: push, service: api, stages: [{{steps: [note api]}}]}}
",
        sandbox.text("team")
    );
    commit_as(&sandbox, "di", &(files + &production(NO_SELF_APPROVAL)));

    let serve_until_run = |run: u64| {
        let daemon = sandbox.serve(&[]);
        sandbox.wait_for_status("the run", |status| status["active_runs"][0] == run);
        daemon
    };
    let daemon = serve_until_run(1);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["cy", "di"]);
    approve_as(&sandbox, "reviewer").ok();
    sandbox.settle();
    daemon.stop();

    edit("ann", "api.toml");
    edit("bo", "web.toml");
    let _daemon = serve_until_run(2);
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann"]);
}

#[test]
fn whoever_gave_a_version_as_an_input_is_ruled_out_in_every_run_that_carries_it() {
    let staging = "{environment: staging, steps: [note staging]},";
    let promoted = "promote: {from: staging},";
    for (first_stage, promote) in [("", ""), (staging, ""), (staging, promoted)] {
        let fixture = format!(
            "{}#- places.yaml
environment: {{name: staging}}
---
environment: {{name: live, type: production, {NO_SELF_APPROVAL}}}
#- ship.yaml
pipeline:
  on: push
  service: api
  inputs: {{version: {{default: '1'}}}}
  stages: [{first_stage} {{environment: live, {promote} steps: [note live]}}]",
            service("api", "'${{ inputs.version }}'")
        );
        let (sandbox, _daemon) = with_live(&fixture);

        let token = sandbox.token("eve", &["--role", "deployer", "--role", "approver"]);
        sandbox.belay_as(&token, &["run", "ship", "--input", "version=5"]).ok();
        sandbox.rest();
        commit_as(&sandbox, "bo", "#- .gitignore\ntarget");
        sandbox.rest();
        let refusal = sandbox.belay_as(&token, &["approve", &waiting_run(&sandbox)]).failed();
        assert_has(&refusal, "gave its inputs");
        approve_as(&sandbox, "reviewer").ok();
        assert!(targets(&sandbox.settle()).contains(&"api live live 5".to_owned()));
    }
}

#[test]
fn an_unrelated_program_does_not_free_the_author_of_a_loose_file() {
    let (sandbox, _daemon) = with_live(&(app("1") + &production(NO_SELF_APPROVAL)));
    commit_as(&sandbox, "ann", "#- site/index.html\nnew");
    commit_as(&sandbox, "bo", "#- unrelated.sh\n#!/bin/sh\ntrue");
    assert_eq!(ruled_out(&sandbox, PEOPLE), ["ann", "bo"]);
}

#[test]
fn having_given_the_same_input_long_ago_rules_out_nobody() {
    let pipeline = "#- scale.yaml\npipeline: {service: api, inputs: {workers: {default: '1'}}, stages: [{steps: ['note ${{ inputs.workers }}']}]}\n";
    let (sandbox, _daemon) = with_live(&(app("1") + pipeline + &production(NO_SELF_APPROVAL)));
    let [eve, fay] = ["eve", "fay"].map(|name| sandbox.token(name, &["--role", "deployer", "--role", "approver"]));
    for (giver, workers, voter) in [(&eve, "workers=4", &fay), (&fay, "workers=2", &eve), (&fay, "workers=4", &eve)] {
        sandbox.belay_as(giver, &["run", "scale", "--input", workers]).ok();
        sandbox.belay_as(voter, &["approve", &waiting_run(&sandbox), "--wait"]).ok();
    }
    assert_eq!(sandbox.journal(), ["1", "4", "2", "4"]);
}
