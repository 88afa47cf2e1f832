//! What a token for one environment gets in place of what it may not see.

use crate::dashboard::Visit;
use crate::support::*;

const REPOSITORY: &str = "#- all.yaml
service: {id: api}
---
environment: {id: staging}
---
environment: {id: live}
---
pipeline:
  id: ship
  on: push
  stages:
    - {id: build, steps: [echo building]}
    - {id: try, service: api, environment: staging, steps: [echo trying]}
    - {id: migrate, environment: live, steps: [echo migrating]}
    - {id: report, steps: [echo reporting]}";

#[test]
fn a_stage_without_a_service_belongs_to_its_environment_or_to_those_that_wait_for_it() {
    let sandbox = Sandbox::with(REPOSITORY);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let lines_visible_to = |environments: &str| {
        let token = sandbox.token(&environments.replace(',', "-"), &["--role", "viewer", "--env", environments]);
        let logs = sandbox.belay_as(&token, &["logs", "1"]).ok();
        let mut lines = vec!["building", "trying", "migrating", "reporting"];
        lines.retain(|line| logs.contains(line));
        lines
    };
    assert_eq!(lines_visible_to("staging"), ["building", "trying"]);

    sandbox.deploy("#- web.yaml\npipeline: {service: api, environment: live, stages: [{steps: [echo]}]}");
    assert_eq!(lines_visible_to("live"), ["building", "migrating"]);
    assert_eq!(lines_visible_to("staging,live"), ["building", "trying", "migrating", "reporting"]);
}

#[test]
fn a_target_that_a_hidden_file_breaks_says_so_without_quoting_it() {
    let sandbox = Sandbox::with(REPOSITORY);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("dev", &["--role", "deployer", "--env", "staging"]);
    sandbox.deploy(&REPOSITORY.replace("id: migrate,", "id: migrate, passwrd: hunter2,"));

    let status = sandbox.belay_as(&token, &["status"]).stdout;
    assert_has(&status, "broken");
    assert_has(&status, "there is an error in a file that this token may not read");
    assert!(!status.contains("passwrd") && !status.contains("hunter2"), "{status}");
    assert_has(&Visit::with(&sandbox, &token).page("/problems"), "The files that this token may read have no errors");
}

#[test]
fn an_action_says_nothing_of_the_hidden_targets_that_it_leaves_out() {
    let repository = "#- all.yaml
service: {id: api, artifacts: {primary: {image: shop/api, tag: '1'}}}
---
environment: {id: staging}
---
environment: {id: covert_east}
---
environment: {id: covert_west}
---
pipeline:
  id: ship
  on: push
  service: api
  stages:
    - {environment: staging, steps: [echo]}
    - {environment: covert_east, steps: [echo]}
    - {environment: covert_west, steps: [echo]}
---
pipeline:
  id: promote
  service: api
  stages:
    - {environment: covert_east, promote: {from: staging}, steps: [echo]}
    - {environment: covert_west, promote: {from: staging}, steps: [echo]}
    - {environment: staging, promote: {from: covert_west}, steps: [echo]}";
    let sandbox = Sandbox::with(repository);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("dev", &["--role", "deployer", "--env", "staging"]);

    assert_has(&sandbox.belay(&["run", "promote"]).failed(), "api in covert_west has release 1 (1) from staging");
    assert_has(
        &sandbox.belay_as(&token, &["run", "promote"]).failed(),
        "there is nothing to run: a target in another environment; api in staging has",
    );
    assert_has(
        &sandbox.belay_as(&token, &["rollback", "api", "staging", "--to", "3"]).failed(),
        "release 3 is of a target in another environment",
    );
}

#[test]
fn a_change_does_not_show_what_another_environments_stage_has_published() {
    let repository = |tag: u32| {
        format!(
            "#- all.yaml
service: {{id: db, artifacts: {{primary: {{image: shop/db, tag: '{tag}'}}}}}}
---
service: {{id: api}}
---
environment: {{id: staging}}
---
environment: {{id: shared}}
---
pipeline:
  id: ship
  on: push
  stages:
    - id: covert_database
      service: db
      environment: shared
      steps: ['echo host=covert-${{{{ artifacts.primary.tag }}}} >> $BELAY_OUTPUT']
    - service: api
      environment: staging
      steps: ['note ${{{{ stages.covert_database.outputs.host }}}}']"
        )
    };
    let sandbox = Sandbox::with(&repository(1));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&repository(2));
    assert_eq!(sandbox.journal(), ["covert-1", "covert-2"]);
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "outputs.host covert-1 -> covert-2");

    let token = sandbox.token("dev", &["--role", "deployer", "--env", "staging"]);
    let visit = Visit::with(&sandbox, &token);
    for answer in [
        sandbox.belay_as(&token, &["why", "api"]).ok(),
        visit.page("/runs/3"),
        visit.page("/target?service=api"),
        sandbox.belay_as(&token, &["rollback", "api", "staging", "--wait"]).ok(),
        sandbox.belay_as(&token, &["status", "--json"]).stdout,
    ] {
        assert_has(&answer, "stages.[restricted].steps.step-1.outputs.host");
        assert!(!answer.contains("covert"), "{answer}");
    }
}

#[test]
fn a_token_follows_its_own_rollback_to_a_release_from_before_a_rename() {
    let repository = |environment: &str, tag: &str| {
        let pipeline = app(tag).replace("  service: api\n", &format!("  service: api\n  environment: {environment}\n"));
        format!("{pipeline}#- environment.yaml\nenvironment: {{id: {environment}}}")
    };
    let sandbox = Sandbox::with(&repository("before", "1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&repository("before", "2"));
    let old_token = sandbox.token("old", &["--role", "deployer", "--env", "before"]);
    sandbox.deploy(&repository("after", "2"));
    let new_token = sandbox.token("new", &["--role", "deployer", "--env", "after"]);

    for environment in ["before", "after"] {
        sandbox.belay_as(&old_token, &["rollback", "api", environment, "--to", "1"]).failed();
    }
    sandbox.belay_as(&new_token, &["rollback", "api", "after", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["1", "2", "2", "1"]);
    assert_has(&sandbox.belay_as(&new_token, &["show", "4"]).ok(), "api in after");
    sandbox.belay_as(&old_token, &["show", "4"]).failed();
}
