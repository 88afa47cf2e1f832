//! New branches and tags at commits that are older than what is live.

use crate::support::*;

const WATCHED: [&str; 6] = ["--branch", "main", "--branch", "release/*", "--tags", "v*"];

fn everywhere(tag: &str) -> String {
    app(tag).replace("on: push", "on: {push: {branches: ['**'], tags: ['v*']}}")
}

#[test]
fn a_new_ref_at_an_old_commit_deploys_nothing_until_it_changes() {
    let sandbox = Sandbox::with(&everywhere("1"));
    sandbox.once(&WATCHED).ok();
    sandbox.commit(&everywhere("2"));
    sandbox.once(&WATCHED).ok();

    sandbox.shell("git branch release/1 HEAD~1; git tag v1 HEAD~1");
    sandbox.once(&WATCHED).ok();
    assert_eq!(sandbox.take_journal(), ["1", "2"]);
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "was only recorded");

    sandbox.shell("git checkout -q release/1");
    sandbox.commit(&everywhere("1.1"));
    sandbox.once(&WATCHED).ok();
    assert_eq!(sandbox.take_journal(), ["1.1"]);
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "on branch release/1 has replaced it");

    // A branch that is made again is as new.
    sandbox.shell("git checkout -q main; git branch -D release/1");
    sandbox.commit(&everywhere("3"));
    sandbox.once(&WATCHED).ok();
    sandbox.shell("git branch release/1 HEAD~1");
    sandbox.once(&WATCHED).ok();
    assert_eq!(sandbox.take_journal(), ["3"]);
}

#[test]
fn a_release_branch_still_deploys_an_environment_that_main_does_not() {
    let files = |tag: &str| {
        let pipeline = |name, branch| {
            format!(
                "#- {name}.yaml\nenvironment: {{name: {name}}}\n---\npipeline: {{name: to-{name}, on: {{push: {{branches: ['{branch}']}}}}, service: api, environment: {name}, stages: [{{steps: ['note {name} $V']}}]}}\n"
            )
        };
        format!("#- api.yaml\nservice: {{name: api, variables: {{V: {tag}}}}}\n")
            + &pipeline("staging", "main")
            + &pipeline("live", "release/*")
    };
    let sandbox = Sandbox::new();
    for tag in ["1", "2", "3", "4"] {
        sandbox.commit(&files(tag));
    }
    sandbox.once(&WATCHED).ok();

    // The last branch is older than what `live` has by then.
    for (branch, commit) in [("2", "HEAD~2"), ("3", "HEAD~1"), ("1", "HEAD~3")] {
        sandbox.shell(&format!("git branch release/{branch} {commit}"));
        sandbox.once(&WATCHED).ok();
    }
    assert_eq!(sandbox.journal(), ["staging 4", "live 2", "live 3"]);
}

#[test]
fn an_old_ref_neither_displaces_waiting_work_nor_brings_back_a_deleted_service() {
    let files = |tag| {
        format!(
            "#- api.yaml\nservice: {{name: api, variables: {{V: {tag}}}}}
#- places.yaml\nenvironment: {{name: staging}}\n---\nenvironment: {{name: live, type: production}}
#- ship.yaml\npipeline: {{on: {{push: {{branches: ['**']}}}}, service: all, stages: [{{environment: staging, steps: [note staging $V]}}, {{environment: live, steps: [note live $V]}}]}}\n"
        )
    };
    let sandbox = Sandbox::with(&(files(1) + "#- old.yaml\nservice: {name: old}"));
    sandbox.shell("git rm -q old.yaml");
    sandbox.commit(&files(2));
    sandbox.once(&WATCHED).ok();
    sandbox.shell("git branch release/1 HEAD~1");
    sandbox.once(&WATCHED).ok();
    assert_eq!(sandbox.journal(), ["staging 2"]);
    assert_eq!(sandbox.statuses(), ["waiting"]);
}

#[test]
fn a_new_branch_that_sorts_earlier_does_not_become_the_first() {
    let sandbox = Sandbox::with(&everywhere("1"));
    sandbox.commit(&everywhere("2"));
    sandbox.shell("git branch release/2");
    sandbox.once(&["--branch", "release/*"]).ok();
    sandbox.shell("git branch release/1 HEAD~1");
    sandbox.once(&["--branch", "release/*"]).ok();
    assert_eq!(sandbox.json(&["status"])["branch"], "release/2");
    assert_eq!(sandbox.journal(), ["2"]);
}
