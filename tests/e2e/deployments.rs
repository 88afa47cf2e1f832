//! Commits, deployments and rollbacks.

use crate::support::*;

#[test]
fn a_bad_commit_is_rolled_back_once_and_held_until_it_changes() {
    let sandbox = Sandbox::with(&app("1.10"));
    let _daemon = sandbox.serve(&["--poll", "20ms"]);
    assert_eq!(targets(&sandbox.settle()), ["api default live 1.10"]);
    assert_eq!(targets(&sandbox.deploy(&app("bad"))), ["api default held 1.10"]);
    sandbox.deploy("#- README.md\nnothing to do with it");
    assert_eq!(targets(&sandbox.deploy(&app("0123456"))), ["api default live 0123456"]);
    assert_eq!(sandbox.journal(), ["1.10", "bad", "1.10", "0123456"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "succeeded"]);
}

#[test]
fn a_rollback_runs_the_old_release_with_its_own_files_and_variables() {
    let fixture = |version: &str, exit: u8| {
        format!(
            "#- api.yaml
service: {{name: api, variables: {{V: {version}}}, config_files: [app.conf]}}
#- app.conf
conf-{version}
#- deploy.sh
#!/bin/sh
note script-{version} $V $(cat \"$BELAY_CONFIG_DIR/app.conf\") $(ls \"$BELAY_RELEASE_DIR\") $BELAY_ROLLBACK $BELAY_COMMIT
touch \"$BELAY_RELEASE_DIR/made-{version}\"
exit {exit}
#- ship.yaml
pipeline: {{on: push, service: api, stages: [{{steps: [./deploy.sh]}}]}}"
        )
    };
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&[]);
    let good = sandbox.deploy(&fixture("a", 0))["commit"].as_str().unwrap().to_owned();
    let bad = sandbox.deploy(&fixture("b", 1))["commit"].as_str().unwrap().to_owned();
    let expected = [
        format!("script-a a conf-a false {good}"),
        format!("script-b b conf-b false {bad}"),
        format!("script-a a conf-a made-a true {good}"),
    ];
    assert_eq!(sandbox.journal(), expected);
}

#[test]
fn rollback_steps_see_the_previous_release() {
    let steps = "      rollback:\n        - run: note undo ${{ artifacts.primary.tag }} to ${{ rollback.previous.artifacts.primary.image }} <+rollback.previous.commit>";
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&[]);
    let good = sandbox.deploy(&(app("1") + steps))["commit"].as_str().unwrap().to_owned();
    sandbox.deploy(&(app("bad") + steps));
    assert_eq!(sandbox.journal(), ["1", "bad", &format!("undo bad to shop/api:1 {good}")]);
}

#[test]
fn commits_made_during_a_deployment_collapse_into_the_newest() {
    let sandbox = Sandbox::with(&app("slow"));
    let _daemon = sandbox.serve(&[]);
    sandbox.wait_for_notes(1);
    for tag in ["2", "3"] {
        let commit = sandbox.commit(&app(tag));
        sandbox.wait_for_status("the commit", |status| status["commit"] == commit.as_str());
    }
    sandbox.open("slow");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["slow", "3"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "superseded", "succeeded"]);
}

#[test]
fn a_broken_file_stops_only_what_depends_on_it_even_across_a_restart() {
    let both = |tag: &str| app(tag).replace("service: api", "service: all");
    let web =
        "#- web.yaml\nservice:\n  name: web\n  paths: [web]\n  artifacts: {primary: {tag: w}}\n#- web/index.html\nhi";
    let sandbox = Sandbox::with(&(both("1") + web));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.take_journal();

    let status = sandbox.deploy(&(both("2") + "#- web.yaml\n<<<<<<< HEAD\n  name: [web"));
    assert_eq!(targets(&status), ["api default live 2", "web default broken w"]);
    assert_eq!(status["diagnostics"][0]["file"], "web.yaml");
    assert_eq!(status["diagnostics"][0]["code"], "syntax");
    daemon.stop();
    let _daemon = sandbox.serve(&[]);
    assert_eq!(targets(&sandbox.deploy("#- README.md\nx")), ["api default live 2", "web default broken w"]);
    assert_has(&sandbox.belay(&["remove", "web"]).failed(), "not orphaned");

    assert_eq!(targets(&sandbox.deploy(web)), ["api default live 2", "web default live w"]);
    assert_eq!(sandbox.journal(), ["2"]);
}

#[test]
fn a_service_that_leaves_git_is_orphaned_until_it_is_removed() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.shell("git rm -q api.yaml");
    assert_has(&sandbox.belay(&["plan"]).failed(), "api in default is left running");
    assert_eq!(targets(&sandbox.deploy("")), ["api default orphaned 1"]);
    sandbox.shell("git rm -q ship.yaml");
    assert_eq!(targets(&sandbox.deploy("")), ["api default orphaned 1"]);

    assert_has(&sandbox.belay(&["remove", "api"]).ok(), "forgot api in default");
    assert_eq!(targets(&sandbox.json(&["status"])), [""; 0]);
    assert_eq!(sandbox.json(&["history", "api"])[0]["version"], "1");
    sandbox.deploy(&app("1"));
    assert_eq!(sandbox.journal(), ["1", "1"]);
}

#[test]
fn adopting_deploys_nothing_and_gives_a_release_to_go_back_to() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.once(&["--adopt"]).ok();
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default live 1"]);
    assert_eq!(sandbox.journal(), [""; 0]);
    sandbox.commit(&app("bad"));
    assert_has(&sandbox.once(&["--adopt"]).failed(), "rolled back to release 1 (1)");
    assert_eq!(sandbox.journal(), ["bad", "1"]);
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "exited with status 3");
}

#[test]
fn max_parallel_bounds_the_scripts_that_run_at_once() {
    let services: String = (0..5).map(|n| format!("#- s{n}.yaml\nservice: {{name: s{n}}}\n")).collect();
    let sandbox = Sandbox::with(&format!(
        "{services}#- p.yaml\npipeline: {{on: push, service: all, stages: [{{steps: [note in; hold all]}}]}}"
    ));
    let _daemon = sandbox.serve(&["--max-parallel", "2"]);
    sandbox.wait_for_notes(2);
    let states = targets(&sandbox.json(&["status"]));
    let count = |state: &str| states.iter().filter(|line| line.ends_with(state)).count();
    assert_eq!(count("deploying"), 2);
    assert_eq!(count("queued"), 3);
    sandbox.open("all");
    sandbox.settle();
    assert_eq!(sandbox.journal().len(), 5);
}

#[test]
fn one_infrastructure_rolls_back_alone_and_status_says_so() {
    let fixture = |tag| {
        format!(
            "#- all.yaml
service: {{name: api, artifacts: {{primary: {{tag: {tag}}}}}}}
---
environment: {{name: live, infrastructures: [{{name: eu}}, {{name: us}}]}}
---
pipeline: {{on: push, service: api, environment: live, stages: [{{steps: ['test <+infra.name><+artifact.tag> != us3']}}]}}"
        )
    };
    let sandbox = Sandbox::new();
    let _daemon = sandbox.serve(&[]);
    // Version 3 fails in `us` only.
    for tag in 1..=3 {
        sandbox.deploy(&fixture(tag));
    }
    assert_has(&sandbox.belay(&["status"]).ok(), "api runs different versions in live: 2, 3");
    assert_has(&sandbox.belay(&["rollback", "api", "live", "--wait"]).ok(), "api in live/us stays at");
    assert_eq!(targets(&sandbox.json(&["status"])), ["api live paused 2", "api live held 2"]);
}

#[test]
fn an_adopted_release_is_restored_as_a_push_would_have_deployed_it() {
    let guarded = |tag| app(tag).replace("- run: |", "- if: trigger.type == 'push'\n          run: |");
    let sandbox = Sandbox::with(&guarded("1"));
    sandbox.once(&["--adopt"]).ok();
    sandbox.commit(&guarded("bad"));
    sandbox.once(&[]).failed();
    assert_eq!(sandbox.journal(), ["bad", "1"]);
}
