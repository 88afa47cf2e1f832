//! Where a rollback goes, what it asks, and what it says that it has left.

use super::*;

#[test]
fn a_rollback_goes_to_before_the_last_change_and_prints_what_will_differ() {
    let (sandbox, _daemon) = released(&["1", "2"]);
    sandbox.deploy(UNRELATED);
    sandbox.deploy("#- notes.txt\nanother");
    sandbox.take_journal();

    let printed = belay(&sandbox, "rollback api production --wait").ok();
    assert_eq!(sandbox.journal(), ["production 1"]);
    assert_has(&printed, "back to release 1 (1)");
    assert_has(&printed, "tag 2 -> 1");
}

#[test]
fn a_variable_and_a_named_file_are_changes_too() {
    let service = |workers: u32| api_with("1", &format!("variables: {{WORKERS: {workers}}}, paths: [api.conf]"));
    let steps = "on: push, environment: production, stages: [{steps: ['note $WORKERS $(cat api.conf)']}]";
    let (sandbox, _daemon) = started("1", &format!("{}\n{}\n#- api.conf\nold", service(1), ship(steps)));
    for commit in [service(2).as_str(), UNRELATED, "#- api.conf\nnew", "#- notes.txt\nunrelated"] {
        sandbox.deploy(commit);
    }
    sandbox.take_journal();

    assert_has(&belay(&sandbox, "rollback api production --wait").ok(), "api.conf changed");
    assert_has(&belay(&sandbox, "rollback api production --wait").ok(), "WORKERS 2 -> 1");
    assert_eq!(sandbox.journal(), ["2 old", "1 old"]);
}

#[test]
fn loose_files_are_the_change_of_a_service_that_has_no_other() {
    let script = |word: &str| format!("#- deploy.sh\n#!/bin/sh\nnote {word}");
    let pipeline = ship("on: push, environment: production, stages: [{steps: [./deploy.sh]}]");
    let (sandbox, _daemon) = started("1", &format!("{pipeline}\n{}", script("good")));
    sandbox.deploy(&script("wrong"));
    assert_has(&roll_back_and_resume(&sandbox), "loose file deploy.sh changed");
    sandbox.deploy(UNRELATED);
    sandbox.deploy(&script("mended"));
    assert_eq!(sandbox.journal(), ["wrong", "good", "mended"]);
}

#[test]
fn a_rollback_that_could_only_repeat_the_live_version_is_refused() {
    let (sandbox, _daemon) = released(&["1"]);
    sandbox.deploy(UNRELATED);
    sandbox.deploy(&api("bad"));
    assert_has(&belay(&sandbox, "rollback api production").failed(), "no good release from before the last change");
}

#[test]
fn a_replay_asks_again_for_each_approval_that_came_before_what_it_repeats() {
    let layouts = [
        "[{steps: [note plan, {approval: {}}, DEPLOY]}]",
        "[{steps: [note plan]}, {steps: [{approval: {}}]}, {steps: [DEPLOY]}]",
    ];
    let own = layouts.map(|stages| ship(&format!("on: push, environment: production, stages: {stages}")));
    let place = "service: api, environment: production";
    let with_gate = format!(
        "#- ship.yaml\npipeline: {{on: push, stages: [{{{place}, steps: [note plan]}}, \
         {{steps: [{{approval: {{}}}}]}}, {{{place}, steps: [{DEPLOY}]}}]}}"
    );
    for pipeline in own.iter().chain([&with_gate]) {
        let (sandbox, _daemon) = started("1", pipeline);
        belay(&sandbox, "approve 1 --wait").ok();
        sandbox.push(&api("bad"));
        sandbox.take_journal();
        belay(&sandbox, "approve 2").ok();
        sandbox.wait_for_notes(2);
        assert_eq!(targets(&sandbox.rest()), ["api production waiting bad"], "{pipeline}");
        assert_eq!(sandbox.take_journal(), ["production bad", "plan"]);

        belay(&sandbox, "approve 2").ok();
        assert_eq!(targets(&sandbox.settle()), ["api production held 1"]);
        assert_eq!(sandbox.journal(), ["production 1"]);
    }
}

#[test]
fn a_replay_that_is_rejected_changes_nothing_more() {
    let (sandbox, _daemon) = released_twice_with_approval();
    belay(&sandbox, "rollback api production").ok();
    sandbox.rest();
    belay(&sandbox, "reject 3").ok();
    assert_eq!(targets(&sandbox.settle()), ["api production needs-attention 2"]);
    assert_eq!(sandbox.journal(), ["production 1", "production 2"]);
}

#[test]
fn a_rollback_says_that_a_moving_tag_does_not_bring_the_old_image_back() {
    let (sandbox, _daemon) = released(&["latest"]);
    sandbox.deploy(&api_with("latest", "variables: {BUILD: 2}"));
    let warning = "cannot bring the old image back, as `shop/api:latest` may have moved";
    assert_has(&belay(&sandbox, "rollback api production --wait").ok(), warning);
    assert_has(sandbox.json(&["show", "3"])["jobs"][0]["note"].as_str().unwrap(), warning);

    let (sandbox, _daemon) = released(&["1.0", "1.1"]);
    assert!(!belay(&sandbox, "rollback api production --wait").ok().contains("cannot bring"));
}

#[test]
fn a_rollback_names_a_new_stage_that_nothing_undoes() {
    let stages =
        |more: &str| ship(&format!("on: push, environment: production, stages: [{more}{{id: up, steps: [DEPLOY]}}]"));
    let (sandbox, _daemon) = started("1", &stages(""));
    sandbox.deploy(&format!("{}\n{}", api("bad"), stages("{id: migrate, steps: [note migrate]}, ")));
    assert_eq!(sandbox.journal(), ["migrate", "production bad", "production 1"]);
    let run = sandbox.json(&["show", "2"]);
    assert_has(run["jobs"][0]["note"].as_str().unwrap(), "the stage `migrate` are not undone");
}

#[test]
fn an_edit_to_a_file_that_a_step_names_is_a_change() {
    let script = |word: &str| format!("#- deploy.sh\n#!/bin/sh\nnote $1 {word} $(cat sql/schema.sql)");
    let pipeline = ship("on: push, environment: production, stages: [{steps: ['./deploy.sh ${{ artifact.tag }}']}]");
    let (sandbox, _daemon) = started("1", &format!("{pipeline}\n{}\n#- sql/schema.sql\nold", script("good")));
    sandbox.deploy(&api("2"));
    for commit in [script("wrong").as_str(), "#- sql/schema.sql\nnew"] {
        sandbox.deploy(commit);
        sandbox.deploy(&format!("#- notes.txt\n{commit}"));
        sandbox.take_journal();
        roll_back_and_resume(&sandbox);
        sandbox.deploy(UNRELATED);
        assert_eq!(sandbox.journal(), ["2 good old"]);
        let status = sandbox.deploy(&format!("{}\n#- sql/schema.sql\nold", script("good")));
        assert_eq!(targets(&status), ["api production live 2"]);
    }
}

#[test]
fn loose_files_stay_the_change_after_a_failed_first_release_and_past_housekeeping() {
    let steps = |run: &str| ship(&format!("on: push, environment: production, stages: [{{steps: ['{run}']}}]"));
    let page = |text: &str| format!("#- site/index.html\n{text}");
    let (sandbox, _daemon) = started("1", &format!("{}\n{}", steps("mistyped"), page("one")));
    sandbox.deploy(&steps("cd site && note $(cat index.html)"));
    sandbox.deploy(&page("two"));
    sandbox.deploy(&format!("{}\n{UNRELATED}", page("wrong")));
    sandbox.deploy("#- .github/dependabot.txt\nweekly");
    sandbox.take_journal();

    roll_back_and_resume(&sandbox);
    sandbox.deploy("#- .gitignore\n*.tmp");
    sandbox.deploy(&page("three"));
    assert_eq!(sandbox.journal(), ["two", "three"]);
}

#[test]
fn a_run_of_another_pipeline_is_no_change() {
    let (sandbox, _daemon) = restarted("");
    sandbox.deploy(&api("2"));
    belay(&sandbox, "run restart --wait").ok();
    assert_has(&roll_back_and_resume(&sandbox), "back to release 1 (1)");

    sandbox.deploy(&api("3"));
    sandbox.deploy(&ship("on: push, environment: production, stages: [{steps: [DEPLOY, note wrong]}]"));
    belay(&sandbox, "run restart --wait").ok();
    sandbox.take_journal();
    belay(&sandbox, "rollback api production --wait").ok();
    assert_eq!(sandbox.journal(), ["production 3"]);
}

#[test]
fn a_wrong_secret_is_rolled_back_past_an_unrelated_commit() {
    let steps = "on: push, environment: production, stages: [{steps: ['note ${{ secrets.password }}']}]";
    let (sandbox, _daemon) = started("1", "");
    let secret = |value: &str| {
        let entity = sandbox.shell(&format!("echo {value} | belay secret encrypt password"));
        format!("#- password.yaml\n{entity}")
    };
    sandbox.deploy(&format!("{}\n{}", secret("right"), ship(steps)));
    sandbox.deploy(&secret("wrong"));
    sandbox.deploy(UNRELATED);
    belay(&sandbox, "rollback api production --wait").ok();
    assert_eq!(sandbox.journal(), ["right", "wrong", "wrong", "right"]);
}

#[test]
fn a_helper_beside_the_script_and_a_deleted_file_are_changes_too() {
    let files = "#- bin/deploy.sh\n#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\nnote $1 $word $(ls site/)
#- bin/lib.sh\nword=good\n#- site/a\na\n#- site/b\nb";
    let pipeline = ship("on: push, environment: production, stages: [{steps: ['bin/deploy.sh ${{ artifact.tag }}']}]");
    for edit in ["echo word=wrong > bin/lib.sh", "rm site/b"] {
        let (sandbox, _daemon) = started("1", &format!("{pipeline}\n{files}"));
        sandbox.deploy(&api("2"));
        sandbox.shell(edit);
        sandbox.deploy("");
        sandbox.take_journal();
        roll_back_and_resume(&sandbox);
        sandbox.deploy(UNRELATED);
        assert_eq!(sandbox.journal(), ["2 good a b"], "{edit}");
    }
}

const RESTART: &str =
    "#- restart.yaml\npipeline: {service: api, environment: production, stages: [{steps: [note restart]}]}";

/// Production has version 1 from the pipeline `ship`, and has been restarted since.
fn restarted(more: &str) -> (Sandbox, Daemon) {
    let (sandbox, daemon) = started("1", &format!("{RESTART}\n{}\n{more}", ship(PUSH_TO_PRODUCTION)));
    belay(&sandbox, "run restart --wait").ok();
    sandbox.take_journal();
    (sandbox, daemon)
}

#[test]
fn an_automatic_rollback_installs_the_old_version_and_does_not_repeat_a_restart() {
    let (sandbox, daemon) = restarted("");
    sandbox.deploy(&api("bad"));
    assert_eq!(sandbox.take_journal(), ["production bad", "production 1"]);
    assert_has(&belay(&sandbox, "show 3").stdout, "rolled back to release 1 (1)");

    // A new daemon finds the same release in the history.
    sandbox.deploy(&api("2"));
    belay(&sandbox, "run restart --wait").ok();
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.take_journal();
    sandbox.deploy(&api("bad-too"));
    assert_eq!(sandbox.journal(), ["production bad-too", "production 2"]);
}

#[test]
fn a_restart_does_not_make_live_what_only_git_has() {
    let (sandbox, daemon) = restarted("");
    sandbox.deploy(&api_with("bad", "variables: {POOL: 2}"));
    assert_has(&belay(&sandbox, "run restart --wait").ok(), "it makes no release");
    assert_eq!(view(&sandbox, "production")["version"], "1");
    assert_eq!(column(&sandbox.json(&["history", "api", "production"]), "version"), ["1", "1", "bad"]);
    sandbox.take_journal();
    sandbox.deploy(&api_with("bad-too", "variables: {POOL: 3}"));
    assert_eq!(sandbox.take_journal(), ["production bad-too", "production 1"]);

    // A new daemon finds in the history which pipeline installed the live version.
    belay(&sandbox, "run restart --wait").ok();
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    belay(&sandbox, "run restart --wait").ok();
    assert_eq!(view(&sandbox, "production")["version"], "1");
    sandbox.take_journal();
    sandbox.deploy(&api("bad-again"));
    assert_eq!(sandbox.journal(), ["production bad-again", "production 1"]);
}

#[test]
fn a_pipeline_that_gets_the_version_through_other_variables_is_no_restart() {
    let variables = "variables: {TAG: '${{ artifact.tag }}', IMAGE: 'shop/api:${{ serviceVariables.TAG }}'}";
    let request = "{uses: httpStep, with: {method: POST, url: 'http://127.0.0.1:1/${{ serviceVariables.IMAGE }}'},
        on-failure: {errors: all, action: ignore}}";
    for step in ["printenv", request] {
        let (sandbox, _daemon) = restarted("");
        sandbox.shell("sed -i 's/on: push, //' ship.yaml");
        sandbox.deploy(&format!("{}\n{}", RESTART.replace("note restart", step), api_with("2", variables)));
        belay(&sandbox, "run restart --wait").ok();
        assert_eq!(view(&sandbox, "production")["version"], "2", "{step}");
    }
}

#[test]
fn a_pipeline_that_runs_on_push_is_no_restart_when_it_is_retried() {
    let finds_it =
        ship("on: push, environment: production, stages: [{steps: ['grep -vq bad api.yaml && note installed']}]");
    let other = ship("environment: production, stages: [{steps: [DEPLOY]}]").replace("ship", "other");
    let (sandbox, _daemon) = started("1", &format!("{finds_it}\n{other}"));
    sandbox.deploy(&api("bad"));
    belay(&sandbox, "retry 2 --wait").failed();
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "rolled-back"]);
}

#[test]
fn a_run_that_is_given_a_version_is_no_restart() {
    let service = api_with("${{ inputs.tag }}", "inputs: {tag: {default: '1'}}");
    let (sandbox, _daemon) = restarted(&service);
    belay(&sandbox, "run restart --input tag=2 --wait").ok();
    assert_eq!(view(&sandbox, "production")["version"], "2");
}

#[test]
fn a_restart_before_the_first_deployment_makes_nothing_live() {
    let by_hand = ship("environment: production, stages: [{steps: [DEPLOY]}]");
    let (sandbox, _daemon) = started("2", &format!("{RESTART}\n{by_hand}"));
    belay(&sandbox, "run restart --wait").ok();
    assert_eq!(sandbox.journal(), ["restart"]);
    assert_eq!(view(&sandbox, "production")["version"], Value::Null);
}

#[test]
fn a_bar_stops_no_restart_and_its_approval_lists_no_change() {
    let hooked = RESTART.replace("service:", "on: webhook, service:").replace("[note", "[{approval: {}}, note");
    let (sandbox, _daemon) = started("1", &format!("{hooked}\n{}", ship(PUSH_TO_PRODUCTION)));
    sandbox.deploy(&api("2"));
    roll_back_and_resume(&sandbox);
    sandbox.take_journal();

    let authorization = format!("Bearer {}", sandbox.read("state/token").trim());
    crate::http::hook(&sandbox, "pipelines/restart", &[("authorization", &authorization)], "{}");
    let run = sandbox.rest()["active_runs"][0].to_string();
    let shown = belay(&sandbox, &format!("show {run}")).stdout;
    assert_has(&shown, "approval");
    assert!(!shown.contains("1 -> 2"), "{shown}");
    belay(&sandbox, &format!("approve {run} --wait")).ok();
    assert_eq!(sandbox.journal(), ["restart"]);
    assert_eq!(view(&sandbox, "production")["version"], "1");
}

#[test]
fn a_restart_does_not_make_live_a_variable_that_has_failed() {
    let (sandbox, _daemon) = restarted("");
    sandbox.deploy(&ship("on: push, environment: production, stages: [{steps: [DEPLOY, 'test -z \"$POOL\"']}]"));
    sandbox.deploy(&api_with("1", "variables: {POOL: 2}"));
    let live = view(&sandbox, "production")["release"].clone();
    assert!(live.is_number());
    belay(&sandbox, "run restart --wait").ok();
    assert_eq!(view(&sandbox, "production")["release"], live);
}

#[test]
fn a_restart_leaves_a_version_that_was_not_undone_to_be_rolled_back() {
    let (sandbox, _daemon) = restarted("");
    let leaves_it = ship("on: push, environment: production, stages: [{steps: [DEPLOY], on-failure: {action: fail}}]");
    sandbox.deploy(&format!("{leaves_it}\n{}", api("bad")));
    belay(&sandbox, "run restart --wait").ok();
    assert_eq!(view(&sandbox, "production")["may_be_running"], true);

    sandbox.take_journal();
    belay(&sandbox, "rollback api production --wait").ok();
    assert_eq!(sandbox.journal(), ["production 1"]);
}

#[test]
fn a_pipeline_that_finds_the_version_by_itself_is_no_restart_on_push_or_when_it_is_the_only_one() {
    let own = |trigger: &str| {
        format!(
            "#- own.yaml\npipeline: {{{trigger} service: api, environment: production, stages: [{{steps: [grep tag api.yaml]}}]}}"
        )
    };
    let (sandbox, _daemon) = released(&["1"]);
    sandbox.shell("sed -i 's/on: push, //' ship.yaml");
    sandbox.deploy(&format!("{}\n{}", own("on: push,"), api("2")));
    assert_eq!(view(&sandbox, "production")["version"], "2");

    let (sandbox, _daemon) = released(&["1"]);
    sandbox.shell("rm ship.yaml");
    sandbox.deploy(&format!("{}\n{}", own(""), api("2")));
    belay(&sandbox, "run own --wait").ok();
    assert_eq!(view(&sandbox, "production")["version"], "2");
}

#[test]
fn another_pipeline_that_is_given_the_version_makes_it_live() {
    for stage in ["steps: [DEPLOY]", "env: {TAG: '${{ artifact.tag }}'}, steps: [printenv]"] {
        let hotfix = ship(&format!("environment: production, stages: [{{{stage}}}]")).replace("ship", "hotfix");
        let (sandbox, _daemon) = restarted(&hotfix);
        sandbox.shell("sed -i 's/on: push, //' ship.yaml");
        sandbox.deploy(&api("2"));
        belay(&sandbox, "run hotfix --wait").ok();
        assert_eq!(view(&sandbox, "production")["version"], "2", "{stage}");
    }
}

#[test]
fn a_third_pipeline_is_rolled_back_with_the_one_that_installed_the_old_version() {
    let hotfix = "#- hotfix.yaml
pipeline: {service: api, environment: production, stages: [{steps: [note hotfix, exit 1]}]}";
    let (sandbox, _daemon) = restarted(hotfix);
    belay(&sandbox, "run hotfix --wait");
    assert_eq!(sandbox.journal(), ["hotfix", "production 1"]);
}

#[test]
fn a_pipeline_rollback_does_not_repeat_a_restart() {
    let (sandbox, _daemon) = restarted("");
    let gate = "{steps: [exit 1], on-failure: {action: pipeline-rollback}}";
    let pipeline = format!(
        "#- ship.yaml\npipeline: {{name: ship, on: push, stages: [{{service: api, environment: production, steps: [{DEPLOY}]}}, {gate}]}}"
    );
    sandbox.deploy(&format!("{}\n{pipeline}", api("2")));
    assert_eq!(sandbox.journal(), ["production 2", "production 1"]);
}

#[test]
fn a_rollback_that_names_a_restart_installs_its_version() {
    let (sandbox, _daemon) = restarted("");
    sandbox.deploy(&api("2"));
    let printed = belay(&sandbox, "rollback api production --to 2 --wait").ok();
    assert_has(&printed, "release 1 is the same version");
    assert_eq!(sandbox.journal(), ["production 2", "production 1"]);
}
