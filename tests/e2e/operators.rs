//! The DORA metrics, `/metrics` and JSON logs.

use serde_json::{Value, json};

use crate::api::get;
use crate::support::*;

#[test]
fn the_four_metrics_count_production_and_follow_a_change_through_its_promotion() {
    let sandbox = Sandbox::with(
        "#- all.yaml
environment: {name: live, type: production, approvals: none, infrastructures: [{name: eu}, {name: us}]}
---
environment: {id: staging}
---
pipeline: {name: ship, on: push, service: api, environment: staging,  stages: [{steps: ['true']}]}
---
pipeline: {name: up, stages: [{service: api, environment: live, promote: {from: staging}, steps: ['test ${{ artifacts.primary.tag }} != bad || { note; hold bad; false; }']}]}"
            ,
    );
    let _daemon = sandbox.serve_at("01 09:00");
    // Commits a tag with a given date, lets it reach staging, and promotes it at a given time.
    let release = |tag: &str, committed: &str, promoted: &str| {
        sandbox
            .write(&format!("#- api.yaml\nservice: {{name: api, artifacts: {{primary: {{image: api, tag: {tag}}}}}}}"));
        sandbox.shell(&format!("git add -A; GIT_COMMITTER_DATE='2035-01-{committed}:00Z' git commit -qm {tag}"));
        sandbox.settle();
        sandbox.set_time(promoted);
        sandbox.belay(&["promote", "api", "--to", "live"]).ok();
    };
    for (tag, committed, promoted) in
        [("1", "01T08:00", "01 10:00"), ("2", "02T08:00", "02 12:00"), ("3", "03T08:00", "03 09:00")]
    {
        release(tag, committed, promoted);
        sandbox.settle();
    }

    // Two releases fail. The first is rolled back by hand after 30 minutes, and the second by belay after 10.
    sandbox.set_time("03 09:30");
    sandbox.belay(&["rollback", "api", "live", "--wait"]).ok();
    sandbox.belay(&["resume", "api", "live"]).ok();
    release("bad", "04T08:00", "04 09:00");
    sandbox.wait_for_notes(2);
    sandbox.write_time("04 09:10");
    sandbox.open("bad");
    sandbox.settle();

    let mut metrics = sandbox.json(&["metrics", "--days", "4"]);
    let periods = metrics["periods"].take();
    let expected = json!({
        "days": 4, "environments": ["live"], "from": "2035-01-01T00:00:00.000Z", "periods": null,
        "deployments": 4, "deployments_per_day": 1.0, "lead_time_seconds": 3 * 3600,
        "failures": 2, "change_failure_rate": 0.5, "time_to_restore_seconds": 20 * 60, "unrestored": 0,
    });
    assert_eq!(metrics, expected);
    let failures_by_day: Vec<Value> = list(&periods).iter().map(|day| day["failures"].clone()).collect();
    assert_eq!(failures_by_day, [0, 0, 1, 1]);
    assert_eq!(sandbox.json(&["metrics", "--env", "staging"])["failures"], 0);
    let shown = sandbox.belay(&["metrics", "--days", "4"]).ok();
    assert_has_all(&shown, &["4 days in live", "1 a day", "3h", "50%", "20m"]);
    assert_has(&sandbox.belay(&["metrics", "--service", "apu"]).failed(), "did you mean `api`?");
}

#[test]
fn metrics_name_services_only_to_a_token_and_json_logs_name_runs_and_targets() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&["--log-format", "json"]);
    sandbox.settle();
    sandbox.deploy(&app("bad"));
    let (status, totals) = get(&sandbox, "/metrics", None);
    assert_eq!(status, 200);
    assert!(!totals.contains("\"api\""));
    for line in [
        "belay_targets{state=\"held\"} 1",
        "belay_runs_total{status=\"rolled-back\"} 1",
        "belay_releases_total{status=\"succeeded\"} 1",
    ] {
        assert_has(&totals, line);
    }
    let (_, with_names) = get(&sandbox, "/metrics", Some(&sandbox.read("state/token")));
    assert_has(&with_names, "belay_target_info{service=\"api\"");
    let (status, _) = get(&sandbox, "/metrics", Some("wrong"));
    assert_eq!(status, 401);

    // A second daemon cannot start, and says so in JSON too.
    let refusal = sandbox.belay(&["serve", "--repo", ".", "--log-format", "json"]).failed();
    let log = sandbox.read("daemon.log") + &refusal;
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    let ended = lines.iter().find(|line| line["message"].as_str().unwrap().contains("rolled back to")).unwrap();
    assert_eq!(ended["level"], "INFO");
    assert_eq!(ended["run"], 2);
    assert_eq!(ended["service"], "api");
    assert!(ended["timestamp"].is_string());
    assert_has(lines.last().unwrap()["hint"].as_str().unwrap(), "stop that one");
}
