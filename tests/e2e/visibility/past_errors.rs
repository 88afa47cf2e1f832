//! An error in a hidden file stays hidden once that file has been repaired or deleted.

use crate::dashboard::Visit;
use crate::support::*;

const WITHHELD: &str = "there is an error in a file that this token may not read";

#[test]
fn an_old_run_does_not_quote_a_policy_that_has_been_repaired_or_deleted() {
    let policy = |test: &str| format!("#- guard.rego\npackage belay\n\ndeny contains \"no\" if {test}\n");
    let sandbox = Sandbox::with(&(app("1") + &policy("covert_check(input)")));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("dev", &["--role", "viewer", "--env", "default"]);
    let visit = Visit::with(&sandbox, &token);
    let check = || {
        assert_has(&sandbox.belay(&["show", "1", "--json"]).stdout, "covert_check");
        for answer in [sandbox.belay_as(&token, &["show", "1", "--json"]).stdout, visit.page("/runs/1")] {
            assert!(!answer.contains("covert") && !answer.contains("guard.rego"), "{answer}");
            assert_has(&answer, WITHHELD);
        }
    };
    check();

    sandbox.deploy(&policy("false"));
    check();

    sandbox.shell("git rm --quiet guard.rego");
    sandbox.deploy("");
    check();
}

#[test]
fn a_promotion_does_not_quote_what_a_readable_file_held_at_an_earlier_commit() {
    let sandbox = Sandbox::with(
        "#- api.yaml
service: {id: api, artifacts: {primary: {image: shop/api, tag: '1'}}}
#- qa.yaml
environment: {id: qa}
#- staging.yaml
environment: {id: staging, covert_key: 1}
---
environment: {id: live}
#- ship.yaml
pipeline: {service: api, environment: qa, stages: [{steps: [echo]}]}
#- promote.yaml
pipeline: {service: api, environment: staging, stages: [{promote: {from: qa}, steps: [echo]}]}",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["run", "ship", "--wait"]).ok();
    // qa has not proved the new version, so a promotion is planned at the commit before the repair.
    sandbox.deploy(
        "#- api.yaml
service: {id: api, artifacts: {primary: {image: shop/api, tag: '2'}}}
#- staging.yaml
environment: {id: staging}",
    );
    let token = sandbox.token("dev", &["--role", "deployer", "--env", "staging"]);

    assert_has(&sandbox.belay(&["run", "promote"]).failed(), "covert_key");
    for answer in [
        sandbox.belay_as(&token, &["run", "promote"]).failed(),
        sandbox.belay_as(&token, &["why", "api"]).ok(),
        Visit::with(&sandbox, &token).page("/target?service=api"),
    ] {
        assert!(!answer.contains("covert"), "{answer}");
        assert_has(&answer, WITHHELD);
    }
}

#[test]
fn a_token_reads_the_errors_of_its_own_steps_and_inputs_in_a_shared_file() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {id: api}
---
environment: {id: staging}
---
environment: {id: live}
---
pipeline:
  id: ship
  inputs: {service: {default: api}, count: {default: '1'}}
  stages:
    - service: ${{ inputs.service }}
      environment: staging
      steps: [{run: echo, strategy: {for: {iterations: '${{ int(inputs.count) }}'}}}]",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("dev", &["--role", "deployer", "--env", "staging"]);

    assert_has(&sandbox.belay_as(&token, &["run", "ship", "--input", "service=apj"]).failed(), "`apj`");

    sandbox.belay_as(&token, &["run", "ship", "--input", "count=many", "--wait"]).failed();
    let note = &sandbox.json(&["show", "1"])["jobs"][0]["note"];
    assert_has(note.as_str().unwrap(), "all.yaml:");
    assert_has(&sandbox.belay_as(&token, &["show", "1", "--json"]).stdout, &note.to_string());
}
