//! A rename steps round no pause, hold, bar or freeze, and loses no history.

use super::*;

/// Commits the repository with one id replaced wherever it stands as a name.
fn rename(sandbox: &Sandbox, old: &str, new: &str) -> Value {
    replace_id(sandbox, old, new);
    sandbox.push("")
}

fn replace_id(sandbox: &Sandbox, old: &str, new: &str) {
    sandbox.shell(&format!(r"sed -i -E 's/(name|service|environment): {old}\b/\1: {new}/g' *.yaml"));
}

#[test]
fn a_renamed_environment_stays_paused_frozen_and_barred_and_keeps_its_releases() {
    let (sandbox, _daemon) = released(&["0", "1", "2"]);
    belay(&sandbox, "rollback api production --wait").ok();
    belay(&sandbox, "freeze --env production").ok();
    sandbox.take_journal();

    let status = rename(&sandbox, "production", "live");
    assert_eq!(targets(&status), ["api live paused 1"]);
    assert!(status["targets"][0]["frozen"].is_string(), "{status}");
    belay(&sandbox, "unfreeze --env live").ok();
    belay(&sandbox, "resume api live").ok();
    assert_eq!(targets(&sandbox.deploy(UNRELATED)), ["api live held 1"]);
    assert_eq!(sandbox.journal(), [""; 0]);

    assert_eq!(column(&sandbox.json(&["history", "api", "live"]), "version"), ["0", "1", "2"]);
    belay(&sandbox, "rollback api live --wait").ok();
    assert_eq!(targets(&sandbox.settle()), ["api live paused 0"]);
}

#[test]
fn a_hold_follows_each_kind_of_rename_and_a_restart() {
    let hosts = "#- production.yaml\nenvironment: {name: production, infrastructures: [{name: east}]}";
    for (old, new) in [("ship", "release"), ("api", "backend"), ("production", "live"), ("east", "west")] {
        let (sandbox, daemon) = started("1", &format!("{hosts}\n{}", ship(PUSH_TO_PRODUCTION)));
        sandbox.deploy(&api("bad"));
        sandbox.take_journal();
        daemon.stop();
        replace_id(&sandbox, old, new);
        sandbox.commit("");

        let _daemon = sandbox.serve(&[]);
        let status = sandbox.settle();
        assert_eq!(targets(&status), ["api production held 1".replace(old, new)], "{old}");
        assert_eq!(sandbox.journal(), [""; 0], "{old}");
    }
}

#[test]
fn a_hold_that_was_inherited_has_a_hint_that_works_and_ends_with_a_new_version() {
    let (sandbox, _daemon) = released(&["1"]);
    sandbox.shell_in("", "touch refuse-2");
    sandbox.deploy(&api("2"));
    rename(&sandbox, "production", "live");
    sandbox.shell_in("", "rm refuse-2");
    follow_hint(&sandbox, "live", "ship");
    assert_eq!(targets(&sandbox.settle()), ["api live live 2"]);

    sandbox.deploy(&api("bad"));
    sandbox.write(&api("3"));
    assert_eq!(targets(&rename(&sandbox, "live", "main")), ["api main live 3"]);
}

#[test]
fn a_healthy_target_is_deployed_under_its_new_name_and_can_fall_back_to_its_old_release() {
    let (sandbox, _daemon) = released(&["1"]);
    sandbox.write(&api("bad"));
    assert_eq!(targets(&rename(&sandbox, "production", "live")), ["api live held 1"]);
    assert_eq!(sandbox.journal(), ["live bad", "live 1"]);
}

#[test]
fn old_scripts_run_again_under_the_name_that_was_last_deployed() {
    let (sandbox, _daemon) = released(&["0", "1", "2"]);
    belay(&sandbox, "pause api production").ok();
    rename(&sandbox, "production", "live");
    roll_back(&sandbox);
    belay(&sandbox, "resume api live").ok();
    sandbox.deploy(&api("3"));
    assert!(!roll_back(&sandbox).contains("environment.id"));
    roll_back(&sandbox);
    assert_eq!(sandbox.journal(), ["production 1", "live 3", "live 1", "live 0"]);

    fn roll_back(sandbox: &Sandbox) -> String {
        belay(sandbox, "rollback api live --wait").ok()
    }
}

#[test]
fn a_target_on_another_host_inherits_the_pause_and_no_release() {
    let host = |name: &str| {
        format!(
            "#- production.yaml\nenvironment: {{name: production, infrastructures: [{{name: {name}, host: {name}.test}}]}}"
        )
    };
    let (sandbox, _daemon) = started("1", &format!("{}\n{}", host("old"), ship(PUSH_TO_PRODUCTION)));
    belay(&sandbox, "pause api production").ok();
    sandbox.deploy(&format!("{}\n{}", host("new"), api("bad")));
    assert_eq!(sandbox.journal(), [""; 0]);

    belay(&sandbox, "resume api production").ok();
    assert_eq!(targets(&sandbox.settle()), ["api production failed bad", "api production orphaned 1"]);
    assert_eq!(sandbox.journal(), ["production bad"]);
}

#[test]
fn a_service_that_replaces_another_is_not_rolled_back_to_it() {
    let service = |name: &str| format!("#- site.yaml\nservice: {{name: {name}, variables: {{SITE: {name}}}}}");
    let pipeline =
        "#- ship.yaml\npipeline: {on: push, service: all, stages: [{steps: ['note $SITE; test $SITE = blog']}]}";
    let sandbox = Sandbox::with(&format!("{}\n{pipeline}", service("blog")));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_eq!(targets(&sandbox.deploy(&service("shop"))), ["blog default orphaned", "shop default failed"]);
    assert_eq!(sandbox.journal(), ["blog", "shop"]);
}

#[test]
fn a_stopped_target_that_was_deleted_earlier_pauses_the_one_that_takes_its_place() {
    let (sandbox, _daemon) = released(&["1", "2"]);
    roll_back_and_resume(&sandbox);
    sandbox.take_journal();
    sandbox.shell("git rm -q production.yaml ship.yaml");
    sandbox.deploy("");
    let web = "#- web.yaml\nservice: {name: web, artifacts: {primary: {image: shop/web, tag: '7'}}}";
    let pipeline = ship(PUSH_TO_PRODUCTION).replace("production", "live").replace("service: api", "service: all");
    let status = sandbox.deploy(&format!("#- live.yaml\nenvironment: {{name: live}}\n{web}\n{pipeline}"));
    assert_eq!(targets(&status), ["api live paused", "api production orphaned 1", "web live live 7"]);
    assert_eq!(sandbox.journal(), ["live 7"]);
}

#[test]
fn a_branch_that_has_never_deployed_does_not_keep_the_releases_from_a_successor() {
    let pipeline = ship(&PUSH_TO_PRODUCTION.replace("on: push", "on: {push: {branches: [main, 'release/*']}}"));
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{pipeline}", api("1")));
    sandbox.shell("git branch release/1");
    let _daemon = sandbox.serve(&["--branch", "main", "--branch", "release/*"]);
    sandbox.settle();
    sandbox.deploy(&api("2"));
    rename(&sandbox, "production", "live");
    assert_has(&belay(&sandbox, "rollback api live --wait").ok(), "back to release 1 (1)");
}

#[test]
fn a_branch_keeps_the_approvals_of_an_environment_that_the_first_branch_has_renamed() {
    let environment = "#- production.yaml\nenvironment: {name: production, approvals: {minimum: 2}}";
    let pipeline = ship("on: {push: {branches: [hotfix]}}, environment: production, stages: [{steps: [DEPLOY]}]");
    let sandbox = Sandbox::with(&format!("{environment}\n{}\n{pipeline}", api("1")));
    let _daemon = sandbox.serve(&["--branch", "main", "--branch", "hotfix"]);
    sandbox.settle();
    rename(&sandbox, "production", "live");

    sandbox.shell("git checkout -q -b hotfix HEAD~");
    sandbox.commit(&api("2"));
    sandbox.shell("git checkout -q main");
    let run = wait_for("the branch's run to end or wait", || {
        let run = sandbox.json(&["runs"])[0].clone();
        (run["status"] == "waiting" || run["status"] == "succeeded").then_some(run)
    });
    assert_eq!(run["status"], "waiting");
    belay(&sandbox, &format!("approve {}", run["id"])).ok();
    sandbox.rest();
    assert_eq!(sandbox.statuses(), ["waiting"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

/// A push to `hotfix` deploys `api` to an environment. `main` has renamed one of the two.
fn branch_with_old_name(environment: &str, old: &str, new: &str) -> (Sandbox, Daemon) {
    let pipeline = ship("on: {push: {branches: [hotfix]}}, environment: WHERE, stages: [{steps: [DEPLOY]}]");
    let pipeline = pipeline.replace("WHERE", environment);
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{pipeline}", api("1")));
    sandbox.shell("git branch hotfix");
    let daemon = sandbox.serve(&["--branch", "main", "--branch", "hotfix"]);
    sandbox.settle();
    rename(&sandbox, old, new);
    sandbox.take_journal();
    (sandbox, daemon)
}

/// Commits version 2 to `hotfix`, and returns what has been deployed once the daemon rests.
fn push_hotfix(sandbox: &Sandbox) -> Vec<String> {
    sandbox.shell(
        "git worktree add -q ../hotfix hotfix; cd ../hotfix; sed -i \"s/'1'/'2'/\" api.yaml; git commit -qam fix",
    );
    let commit = sandbox.shell("git rev-parse hotfix");
    wait_for("the branch's run", || (sandbox.json(&["runs"])[0]["commit"] == commit.as_str()).then_some(()));
    sandbox.rest();
    sandbox.take_journal()
}

#[test]
fn a_branch_with_the_old_name_of_a_live_target_deploys_nothing_until_it_has_the_new_one() {
    let hotfix = ship("on: {push: {branches: [hotfix]}}, environment: production, stages: [{steps: [DEPLOY]}]");
    let pipelines = format!(
        "{}\n{}",
        ship(&PUSH_TO_PRODUCTION.replace("push", "{push: {branches: [main]}}")),
        hotfix.replace("ship", "fix")
    );
    for is_made_before_the_rename in [true, false] {
        let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{pipelines}", api("1")));
        let _daemon = sandbox.serve(&["--branch", "main", "--branch", "hotfix"]);
        sandbox.settle();
        sandbox.deploy(&api("2"));
        roll_back_and_resume(&sandbox);
        if is_made_before_the_rename {
            sandbox.shell("git branch hotfix");
            wait_until("the branch to be seen", || sandbox.read("daemon.log").contains("branch hotfix is at"));
        }
        sandbox.take_journal();

        rename(&sandbox, "production", "live");
        sandbox.shell("git branch -f hotfix HEAD~");
        wait_until("the old name to be paused", || sandbox.read("daemon.log").contains("paused api in production"));
        sandbox.settle();
        assert_eq!(sandbox.journal(), [""; 0]);
        assert_has(&belay(&sandbox, "why api production").ok(), "the first branch calls it api in live");

        sandbox.shell("git worktree add -q ../hotfix hotfix; cd ../hotfix; git merge -q main");
        sandbox.shell("cd ../hotfix; sed -i \"s/'2'/'3'/\" api.yaml; git commit -qam fix");
        wait_until("the fix", || sandbox.journal() == ["live 3"]);
        // The old name has gone. `main` still has the barred version, which is why the target is held.
        assert_eq!(targets(&sandbox.settle()), ["api live held 3"]);
    }
}

#[test]
fn the_pause_of_a_branchs_old_name_stays_with_that_name_if_the_rename_has_to_wait() {
    let steps = "on: push, environment: production, stages: [{steps: ['hold ${{ artifacts.primary.tag }}', DEPLOY]}]";
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{}", api("1"), ship(steps)));
    sandbox.open("1");
    let _daemon = sandbox.serve(&["--branch", "main", "--branch", "hotfix"]);
    sandbox.settle();
    sandbox.shell("git branch hotfix");
    wait_until("the branch to be seen", || sandbox.read("daemon.log").contains("branch hotfix is at"));
    sandbox.commit(&api("2"));
    sandbox.wait_for_status("the deployment", |status| status["targets"][0]["incoming"] == "2");
    replace_id(&sandbox, "production", "live");
    let commit = sandbox.commit("");
    sandbox.wait_for_status("the rename", |status| status["commit"] == commit);

    sandbox.open("2");
    sandbox.settle();
    assert_eq!(view(&sandbox, "live")["state"], "live");
    assert_eq!(view(&sandbox, "production")["state"], "paused");
}

#[test]
fn a_branch_that_alone_deploys_a_target_goes_on_through_a_rename() {
    let (sandbox, _daemon) = branch_with_old_name("production", "staging", "qa");
    assert_eq!(push_hotfix(&sandbox), ["production 2"]);
    rename(&sandbox, "production", "live");
    sandbox.shell("cd ../hotfix; sed -i \"s/'2'/'3'/\" api.yaml; git commit -qam fix");
    wait_until("the branch's next version", || sandbox.journal() == ["production 3"]);

    sandbox.shell("cd ../hotfix; git merge -q --no-edit main; sed -i \"s/'3'/'4'/\" api.yaml; git commit -qam fix");
    wait_until("the version after the merge", || sandbox.journal().contains(&"live 4".to_owned()));
}

fn freeze_of(scope: &str) -> String {
    format!("#- freeze.yaml\nfreeze: {{name: always, {scope}, windows: [{{from: 2020-01-01, to: 2999-01-01}}]}}")
}

#[test]
fn a_freeze_on_a_new_name_covers_a_branch_with_the_old_one() {
    for (old, new, scope) in
        [("production", "live", "environments: [live]"), ("api", "shop", "environments: all, services: [shop]")]
    {
        let (sandbox, _daemon) = branch_with_old_name("production", old, new);
        sandbox.push(&freeze_of(scope));
        assert_eq!(push_hotfix(&sandbox), [""; 0], "{scope}");

        sandbox.shell("rm freeze.yaml");
        sandbox.deploy("");
        assert_eq!(sandbox.journal(), ["production 2"], "{scope}");
    }
}

#[test]
fn an_emergency_stop_on_a_new_name_covers_a_branch_with_the_old_one() {
    for (old, new, flag) in [("production", "live", "--env"), ("api", "shop", "--service")] {
        let (sandbox, _daemon) = branch_with_old_name("production", old, new);
        belay(&sandbox, &format!("freeze {flag} {new}")).ok();
        assert_eq!(push_hotfix(&sandbox), [""; 0], "{flag}");

        belay(&sandbox, "unfreeze").ok();
        sandbox.settle();
        assert_eq!(sandbox.journal(), ["production 2"], "{flag}");
    }
}

#[test]
fn an_emergency_stop_covers_a_branch_with_the_old_name_of_a_service_that_its_pipeline_defines() {
    let service = "service: {name: api, artifacts: {primary: {image: shop/api, tag: '1'}}}";
    let stages = format!("stages: [{{environment: production, {service}, steps: [{DEPLOY}]}}]");
    let pipeline = format!("#- api.yaml\npipeline: {{name: ship, on: {{push: {{branches: [hotfix]}}}}, {stages}}}");
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{pipeline}"));
    sandbox.shell("git branch hotfix");
    let _daemon = sandbox.serve(&["--branch", "main", "--branch", "hotfix"]);
    sandbox.settle();
    rename(&sandbox, "api", "shop");

    belay(&sandbox, "freeze --service shop").ok();
    assert_eq!(push_hotfix(&sandbox), [""; 0]);
    belay(&sandbox, "unfreeze").ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["production 2"]);
}

#[test]
fn a_broken_freeze_on_a_new_name_stops_a_branch_with_the_old_one() {
    let (sandbox, _daemon) = branch_with_old_name("staging", "staging", "qa");
    sandbox.push(&freeze_of("environments: [qa]").replace("2999-01-01", "soon"));
    assert_eq!(push_hotfix(&sandbox), [""; 0]);
}

#[test]
fn a_freeze_on_an_environment_that_both_branches_have_is_not_taken_for_a_rename() {
    let (sandbox, _daemon) = branch_with_old_name("production", "production", "live");
    sandbox.push(&freeze_of("environments: [staging]"));
    assert_eq!(push_hotfix(&sandbox), ["production 2"]);
}

#[test]
fn a_rename_that_takes_two_commits_is_followed() {
    let (sandbox, _daemon) = released(&["1", "bad"]);
    sandbox.deploy("#- production.yaml\nenvironment: {name: live}");
    assert_eq!(targets(&rename(&sandbox, "production", "live")), ["api live held 1"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn a_deployment_that_is_under_way_ends_before_its_successor_starts() {
    let steps = "on: push, environment: production, stages: [{steps: ['hold ${{ artifacts.primary.tag }}', DEPLOY]}]";
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{}", api("1"), ship(steps)));
    sandbox.open("1");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.commit(&api("bad"));
    sandbox.wait_for_status("the deployment", |status| status["targets"][0]["incoming"] == "bad");
    replace_id(&sandbox, "production", "live");
    let commit = sandbox.commit("");
    sandbox.wait_for_status("the rename", |status| status["commit"] == commit);

    sandbox.open("bad");
    assert_eq!(targets(&sandbox.settle()), ["api live held 1"]);
    assert_eq!(sandbox.journal(), ["production 1", "production bad", "production 1"]);
}

#[test]
fn new_targets_wait_for_a_person_when_a_stopped_one_has_no_evident_successor() {
    let (sandbox, _daemon) = released(&["1", "bad"]);
    let split = |more: &str| {
        let pipeline = ship("on: push, environment: {items: [eu, us]}, stages: [{steps: [DEPLOY]}]");
        format!("#- production.yaml\nenvironment: {{name: eu, {more}}}\n---\nenvironment: {{name: us}}\n{pipeline}")
    };
    let status = sandbox.push(&split(""));
    assert_eq!(targets(&status), ["api eu paused", "api production orphaned 1", "api us paused"]);
    assert_has(
        status["targets"][0]["detail"].as_str().unwrap(),
        "api in production of `ship` was held when it left Git",
    );

    let status = sandbox.push(&split("renamed_from: production"));
    assert_eq!(targets(&status), ["api eu held 1", "api us paused"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn renamed_from_covers_a_commit_that_renames_several_things() {
    let (sandbox, _daemon) = released(&["1", "bad"]);
    replace_id(&sandbox, "api", "backend");
    replace_id(&sandbox, "production", "live");
    sandbox.shell("sed -i 's/name: backend/&, renamed_from: api/; s/name: live/&, renamed_from: production/' *.yaml");
    assert_eq!(targets(&sandbox.push("")), ["backend live held 1"]);
    assert_eq!(
        targets(&sandbox.push(&api("2").replace("name: api", "name: backend, renamed_from: api"))),
        ["backend live live 2"]
    );
}

#[test]
fn a_pipeline_that_moves_to_another_environment_has_renamed_nothing() {
    let (sandbox, _daemon) = released(&["1"]);
    let status = sandbox.deploy(&ship("on: push, environment: staging, stages: [{steps: [DEPLOY]}]"));
    assert_eq!(targets(&status), ["api production orphaned 1", "api staging live 1"]);
}

#[test]
fn a_successor_that_a_freeze_no_longer_names_is_paused() {
    let freeze =
        "#- freeze.yaml\nfreeze: {name: always, windows: [{from: '2020-01-01 00:00', to: '2099-01-01 00:00'}]}";
    let (sandbox, _daemon) = released(&["1"]);
    sandbox.push(&format!("{freeze}\n{}", api("2")));
    assert_eq!(targets(&rename(&sandbox, "production", "live")), ["api live paused 1"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn a_promotion_that_failed_is_not_repeated_after_a_rename() {
    let stages = "on: push, stages: [{environment: staging, steps: [DEPLOY]}, \
                  {environment: production, promote: {from: staging}, steps: [DEPLOY, 'test ${{ artifacts.primary.tag }} = 1']}]";
    let (sandbox, _daemon) = started("1", &ship(stages));
    sandbox.deploy(&api("2"));
    sandbox.take_journal();
    rename(&sandbox, "production", "live");
    rename(&sandbox, "ship", "release");
    assert_eq!(sandbox.journal(), ["staging 2"]);
}

#[test]
fn plan_says_that_it_sees_a_rename() {
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{}", api("1"), ship(PUSH_TO_PRODUCTION)));
    replace_id(&sandbox, "production", "live");
    let printed = belay(&sandbox, "plan").ok();
    assert_has(&printed, "api in live takes the place of api in production");
    assert!(!printed.contains("orphaned"), "{printed}");
    assert_has(&belay(&sandbox, "plan --markdown").ok(), "api in live takes the place of");
}

#[test]
fn an_edit_that_comes_with_a_pipelines_new_name_is_a_change() {
    let (sandbox, _daemon) = released(&["1", "2"]);
    sandbox.write(&ship("on: push, environment: production, stages: [{steps: [DEPLOY, note wrong]}]"));
    rename(&sandbox, "ship", "release");
    assert_has(&belay(&sandbox, "rollback api production --wait").ok(), "back to release 2 (2)");
}
