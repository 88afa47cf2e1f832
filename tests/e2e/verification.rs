//! The `verify` step, with scripts and probes as its sources.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

use crate::dashboard::Visit;
use crate::receiver::serve;
use crate::support::*;

/// Returns the paragraph under the title of a callout on a run's page.
fn callout(sandbox: &Sandbox, run: u64, class: &str) -> String {
    let token = sandbox.token("reader", &["--role", "viewer"]);
    let page = Visit::with(sandbox, &token).page(&format!("/runs/{run}"));
    let (_, callout) = page.split_once(class).unwrap();
    let (_, paragraph) = callout.split_once("<p>").unwrap();
    paragraph.split_once("</p>").unwrap().0.to_owned()
}

/// Returns a pipeline that deploys by writing its tag to the file `live`, and then verifies.
/// `step` is the keys of the verifying step, in flow style.
pub fn verified(tag: &str, step: &str) -> String {
    format!(
        "#- api.yaml
service: {{name: api, artifacts: {{primary: {{image: api, tag: '{tag}'}}}}}}
#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - steps:
        - run: echo ${{{{ artifacts.primary.tag }}}} > \"$SANDBOX/live.new\"; mv \"$SANDBOX/live.new\" \"$SANDBOX/live\"
        - {{id: check, {step}}}
"
    )
}

/// Returns a `verify` step whose only source is a script that prints the live tag, and noise on standard error.
/// `window` adds keys to the step, each followed by a comma. `source` adds keys to the source.
fn script_step(window: &str, source: &str) -> String {
    format!(
        "verify: {{duration: 200ms, interval: 10ms, {window} health_sources: [{{name: load, script: 'cat \"$SANDBOX/live\"; echo noise 9 >&2', {source}}}]}}"
    )
}

#[test]
fn a_release_that_is_worse_than_the_previous_one_rolls_back_early_and_keeps_its_samples() {
    let step = script_step("", "max: 1000");
    let sandbox = Sandbox::with(&verified("100", &step));
    let _daemon = sandbox.serve(&[]);
    assert_eq!(sandbox.settle()["targets"][0]["verified"], "passed");
    sandbox.deploy(&verified("110", &step));
    assert_has(sandbox.samples()["detail"].as_str().unwrap(), "110 against 100 (1.10x)");

    sandbox.deploy(&verified("300", &step));
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded", "rolled-back"]);
    assert_eq!(sandbox.read("live"), "110\n");

    let samples = sandbox.samples();
    let job = sandbox.newest_run()["jobs"][0].take();
    assert_eq!(samples["verdict"], "failed");
    assert_eq!(samples["done"], 8);
    assert_eq!(list(&samples["sources"][0]["series"]).len(), 1);
    assert_eq!(samples["sources"][0]["series"][0]["baseline"][19], 110.0);
    assert_has(job["note"].as_str().unwrap(), "failed: load: 300 against 110 (2.73x)");
    assert_eq!(job["stages"][1]["steps"][1]["status"], "skipped", "a restored release is not verified again");
    assert_has(job["note"].as_str().unwrap(), "; rolled back to release");
    let reason = callout(&sandbox, sandbox.newest_run()["id"].as_u64().unwrap(), "callout bad reason");
    assert_has(&reason, "failed: load: 300 against 110 (2.73x)");
    assert!(!reason.contains("rolled back to"), "the title has said that: {reason}");

    // The baseline is the release that is live, and not the one that failed.
    sandbox.deploy(&verified("290", &step));
    assert_eq!(sandbox.newest_run()["status"], "rolled-back");
}

#[test]
fn missing_data_waits_for_a_person_or_fails_and_never_passes() {
    let sandbox = Sandbox::with(&verified("1", &script_step("", "max: 5")));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let status = sandbox.push(&verified("none", &script_step("", "max: 5")));
    assert_has(status["targets"][0]["detail"].as_str().unwrap(), "the step `check` is inconclusive");
    assert_has(
        &sandbox.belay(&["show", "2"]).ok(),
        "it has given no data (its script printed no line that is a number",
    );
    let reason = callout(&sandbox, 2, "callout wary");
    assert_has(&reason, "has given no data");
    assert!(!reason.to_lowercase().contains("inconclusive"), "the title has said that: {reason}");

    std::fs::write(sandbox.path("live"), "1\n").unwrap();
    sandbox.belay(&["intervene", "2", "retry"]).ok();
    sandbox.settle();
    assert_eq!(column(&sandbox.json(&["history", "api"])[0]["verifications"], "verdict"), ["passed", "inconclusive"]);

    sandbox.push(&verified("nil", &script_step("", "max: 5")));
    sandbox.belay(&["intervene", "3", "stage-rollback"]).ok();
    sandbox.settle();
    sandbox.deploy(&verified("nix", &script_step("fail_no_data: true,", "max: 5")));
    let rule = ", on-failure: {errors: verification, action: ignore}";
    sandbox.deploy(&verified("9", &(script_step("mode: threshold,", "max: 5") + rule)));
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded", "rolled-back", "rolled-back", "succeeded"]);
    assert_eq!(sandbox.json(&["status"])["targets"][0]["verified"], "failed");
}

#[test]
fn a_series_that_goes_missing_is_noticed_and_another_measure_starts_afresh() {
    let step = script_step("fail_no_data: true,", "max: 1000");
    let fixture = |lines: &str, step: &str| {
        verified(lines, step).replace("echo ${{ artifacts.primary.tag }}", "printf '${{ artifacts.primary.tag }}\\n'")
    };
    let sandbox = Sandbox::with(&fixture(r"a 1\nb 1", &step));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    for lines in ["a 1", r"a 1\nb 1\nc NaN"] {
        sandbox.deploy(&fixture(lines, &step));
        assert_has(sandbox.samples()["detail"].as_str().unwrap(), ": it has given no data");
    }

    // A changed script measures something else, so the old baseline does not count against it.
    sandbox.deploy(&fixture("a 900", &step.replace("noise 9", "now in milliseconds")));
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "rolled-back", "succeeded"]);
}

#[test]
fn a_first_release_with_nothing_to_be_held_against_asks_once() {
    let sandbox = Sandbox::with(&verified("100", &script_step("", "")));
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    assert_has(&sandbox.belay(&["show", "1"]).ok(), "it has no `max` or `min`, and no baseline");
    sandbox.belay(&["intervene", "1", "success"]).ok();
    sandbox.settle();
    sandbox.deploy(&verified("101", &script_step("", "")));
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded"]);
}

#[test]
fn probes_and_scripts_compare_a_canary_with_the_stable_release() {
    let sandbox = Sandbox::new();
    let live = sandbox.path("live");
    let canary = async move || {
        if std::fs::read_to_string(&live).unwrap().contains("bad") { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    };
    let url = serve(Router::new().route("/canary", get(canary)).route("/stable", get(async || "ok")));
    let step = format!(
        "uses: aiVerifyStep, with: {{duration: 200ms, interval: 10ms, mode: canary, sensitivity: Medium, health_sources: [
          {{name: up, http: '{url}/${{{{ verify.track }}}}', min_change: 5000}},
          {{name: queue, script: 'grep -q slow \"$SANDBOX/live\" && echo depth=50 || echo depth=5', baseline: echo depth 5}}]}}"
    );
    sandbox.commit(&verified("1", &step));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&verified("bad", &step));
    assert_eq!(
        sandbox.samples()["detail"],
        "up: failures: 3 of 3 samples are above 0 (the latest is 1), and 2 may be (got status 502)"
    );
    sandbox.deploy(&verified("slow", &step));
    assert_has(sandbox.samples()["detail"].as_str().unwrap(), "queue: depth: 50 against 5 (10.00x)");
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "rolled-back"]);
}

#[test]
fn a_window_takes_no_slot_goes_on_after_a_crash_and_ends_on_a_cancel() {
    // Each sample notes its process id. The first one fails, and the third blocks.
    let script = "note $$; test $(wc -l < \"$SANDBOX/journal\") != 3 || hold never; echo ${{ secrets.key }} >&2; test $(wc -l < \"$SANDBOX/journal\") != 1; echo 1";
    let step = format!("verify: {{duration: 50ms, interval: 10ms, health_sources: [{{script: '{script}', max: 1}}]}}");
    let sandbox = Sandbox::with(&(verified("1", &step) + "#- other.yaml\npipeline: {stages: [{steps: ['true']}]}"));
    let serve = || {
        let arguments = ["serve", "--max-parallel", "1", "--repo", "."];
        sandbox.start(sandbox.command(BELAY).env("BELAY_SECRET_KEY", "hunter22").args(arguments))
    };
    let daemon = serve();
    sandbox.wait_for_notes(3);
    sandbox.belay(&["run", "other", "--wait"]).ok();
    drop(daemon);
    let _daemon = serve();
    sandbox.settle();
    assert_eq!(sandbox.journal().len(), 6);
    assert!(!is_alive(&sandbox.journal()[2]));
    let source = sandbox.samples()["sources"][0].take();
    assert_eq!(source["series"][0]["samples"], serde_json::json!([null, 1.0, 1.0, 1.0, 1.0]));
    assert_eq!(source["problem"], "its script exited with status 1: ***");

    sandbox.take_journal();
    sandbox.commit(&verified("2", &step));
    sandbox.wait_for_notes(3);
    sandbox.belay(&["cancel", "3"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.read("live"), "1\n");
    assert!(!is_alive(&sandbox.journal()[2]));
}

#[test]
fn steps_without_sources_read_the_services_in_every_spelling() {
    let sandbox = Sandbox::with(
        "#- api.yaml
service: {name: api, variables: {LIMIT: 3}, health_sources: [{name: a, script: note a; echo 1, max: '${{ serviceVariables.LIMIT }}'}, {name: b, script: note b; echo 1, max: 3}]}
#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - steps:
        - 'true'
        - verify: {duration: 10ms, health_sources: b}
        - template: {uses: Verify, with: {duration: 0.0002}}
        - step: {identifier: v0, type: Verify, spec: {type: Auto, monitoredService: {type: Default}, spec: {sensitivity: HIGH, duration: 10ms, deploymentTag: x}}}",
    );
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["b", "a", "b", "a", "b"]);
}

#[test]
fn a_step_that_could_never_give_a_verdict_is_refused() {
    let sandbox = Sandbox::new();
    for (step, expected) in [
        ("template: {uses: Verify}", "this step has nothing to verify"),
        ("verify: {health_sources: [erors]}", "the service has no health source `erors`"),
        ("verify: {mode: threshold, health_sources: [{script: a}]}", "has no limit to be held to"),
        ("verify: {mode: canary, health_sources: [{script: a}]}", "cannot tell the canary from the stable release"),
        ("verify: {duration: 5s, health_sources: [{script: a}]}", "gets 5 samples, and a comparison needs 8"),
        ("verify: {health_sources: [{http: 'http://a'}]}, timeout: 5m", "so it would always time out"),
        ("verify: {health_sources: [{logs: {}}]}", "has no pods to read"),
        ("verify: {health_sources: [{logs: {selector: a, ignore: '('}}]}", "not a regular expression"),
        ("verify: {health_sources: [{script: a, http: b}]}", "has one of `prometheus`"),
        ("verify: {health_sources: [{script: a, max: 5%}]}", "a limit is a number"),
        ("verify: {health_sources: [{script: '${{ verify.trak }}'}]}", "did you mean `track`"),
        ("verify: {sensitivity: some}", "`some` is not one of low, medium, high"),
        ("verify: {duration: 1d, interval: 1s}", "this makes 86400 samples"),
    ] {
        sandbox.write(&verified("1", step));
        let said = sandbox.belay(&["validate"]).failed();
        assert_has_all(&said, &[expected, "ship.yaml:7"]);
    }
}
