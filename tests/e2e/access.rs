//! Tokens and the audit trail.

use crate::support::*;

const TWO_ENVIRONMENTS: &str = "#- all.yaml
service: {name: api}
---
environment: {name: staging}
---
environment: {name: live}
---
pipeline: {name: ship, on: push, service: api, environment: [staging, live], stages: [{steps: [echo $BELAY_ENVIRONMENT]}]}";

#[test]
fn a_token_is_stored_hashed_and_stops_working_when_it_is_revoked() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&[]);
    let token = sandbox.token("ci", &["--role", "viewer"]);
    assert_has(&sandbox.belay(&["token", "create", "CI", "--role", "admin"]).failed(), "is taken");
    drop(daemon);
    let _daemon = sandbox.serve(&[]);
    sandbox.belay_as(&token, &["status"]).ok();
    let secret_part = &token["belay_".len()..];
    assert_eq!(sandbox.shell(&format!("grep -rl {secret_part} ../state ../daemon.log || true")), "");
    sandbox.belay(&["token", "revoke", "ci"]).ok();
    assert_has(&sandbox.belay_as(&token, &["status"]).failed(), "missing or wrong");
    assert!(sandbox.json(&["token", "list"])[0]["revoked_at"].is_string());
}

#[test]
fn a_limited_token_neither_sees_nor_touches_other_environments() {
    let sandbox = Sandbox::with(TWO_ENVIRONMENTS);
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(
        &sandbox.belay(&["token", "create", "x", "--role", "viewer", "--env", "stagign"]).failed(),
        "did you mean",
    );
    let token = sandbox.token("dev", &["--role", "admin", "--env", "staging"]);
    let belay = |line: &str| sandbox.belay_as(&token, &line.split(' ').collect::<Vec<_>>());

    for forbidden in
        ["run ship", "run ship --env live", "pause api", "freeze", "audit", "token create wider --role admin"]
    {
        assert_has(&belay(forbidden).failed(), "is limited to staging");
    }

    belay("run ship --env staging --wait").ok();
    for question in ["status", "runs", "show 1", "logs 1", "history api", "why api"] {
        let answer = belay(&format!("{question} --json")).ok();
        assert!(answer.contains("staging") && !answer.contains(r#""environment": "live""#), "{question}: {answer}");
    }
}

#[test]
fn the_audit_trail_says_who_did_what_to_which_release_and_cannot_be_changed() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&app("2"));
    let token = sandbox.token("ann", &["--role", "deployer"]);
    sandbox.belay_as(&token, &["rollback", "api", "default", "--wait"]).ok();
    sandbox.belay_as(&token, &["resume", "api"]).ok();
    let entries = sandbox.json(&["audit", "--actor", "ann", "--service", "api"]);
    let oldest_first = list(&entries).iter().rev();
    let lines: Vec<String> = oldest_first.map(|entry| format!("{} {}", entry["action"], entry["release"])).collect();
    assert_eq!(lines, [r#""rollback" 2"#, r#""resume" 1"#]);

    // The database itself refuses to change the trail.
    daemon.stop();
    let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
    for statement in ["DELETE FROM audit", "UPDATE audit SET data = '{}'"] {
        assert_has(&database.execute(statement, []).unwrap_err().to_string(), "append-only");
    }
}
