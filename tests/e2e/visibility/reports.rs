//! The graph, the grid, and the pages of a target and of schedules say what is so.

use serde_json::json;

use crate::dashboard::Visit;
use crate::support::*;

fn two_stages(tag: &str) -> String {
    app(tag) + "    - steps: [echo checked]\n"
}

#[test]
fn the_graph_shows_a_cancelled_run_a_superseded_one_and_a_rollback_as_they_ended() {
    let sandbox = Sandbox::with(&two_stages("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();

    // Run 2 is cancelled, 4 supersedes 3 behind it, 5 is a rollback, and 6 fails.
    sandbox.commit(&two_stages("slow"));
    sandbox.wait_for_notes(2);
    for tag in ["3", "4"] {
        let commit = sandbox.commit(&two_stages(tag));
        sandbox.wait_for_status("the commit", |status| status["commit"] == commit);
    }
    sandbox.belay(&["cancel", "2"]).ok();
    sandbox.settle();
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    sandbox.belay(&["resume", "api"]).ok();
    sandbox.deploy(&two_stages("bad"));

    let visit = Visit::with(&sandbox, &sandbox.read("state/token"));
    for (run, first_stage, second_stage) in [
        ("2", "cancelled", "not-run"),
        ("3", "superseded", "not-run"),
        ("5", "succeeded", "succeeded"),
        ("6", "failed", "not-run"),
    ] {
        let detail = sandbox.json(&["show", run]);
        let statuses: Vec<_> = list(&detail["graph"]).iter().map(|node| &node["statuses"]).collect();
        assert_eq!(json!(statuses), json!([[first_stage], [second_stage]]), "run {run}");
        assert_eq!(detail["jobs"][0]["stages"][0]["status"], first_stage, "run {run}");
        assert_has(&sandbox.belay(&["show", run]).ok(), &format!("in default {first_stage}\n  │"));
        assert_has(&visit.page(&format!("/runs/{run}")), &format!("<title>default: {first_stage}</title>"));
    }

    let page = visit.page("/target?service=api");
    assert_eq!(page.matches("failed in run 6").count(), 1, "the pipeline's reason says why it is held: {page}");
}

#[test]
fn a_broken_freeze_or_scheduled_pipeline_is_called_broken_and_not_absent() {
    const RULES: &str = "#- freeze.yaml
freeze: {name: weekend, windows: [{cron: '0 16 * * FRI', duration: 64h}]}
#- nightly.yaml
pipeline: {on: {schedule: ['0 3 * * *']}, stages: [{steps: [note report]}]}";
    let sandbox = Sandbox::with(RULES);
    let _daemon = sandbox.serve_at("01 09:00");
    assert_eq!(sandbox.settle()["broken_rules"].as_array().map_or(0, Vec::len), 0);
    let visit = Visit::with(&sandbox, &sandbox.read("state/token"));

    let bad_times = RULES.replace("'0 16", "'0 99").replace("'0 3", "'0 99");
    let bad_syntax = RULES.replace("}]}", "}");
    let bad_case = RULES.replace("\nfreeze:", "\nFreeze:").replace("pipeline:", "Pipeline:");
    for broken in [bad_times, bad_syntax, bad_case] {
        sandbox.deploy(&broken);
        let page = visit.page("/schedule");
        assert!(!page.contains("No freeze is on") && !page.contains("No pipeline has"), "{page}");
        let status = sandbox.belay(&["status"]).stdout;
        for text in [page, status] {
            assert_has(&text, "is broken, so the deployments that it might cover wait: freeze.yaml:");
            assert_has(&text, "is broken, so no schedule of it fires: nightly.yaml:");
        }
    }
}

#[test]
fn a_version_that_may_be_running_is_shown_with_what_a_rollback_will_change_and_then_as_barred() {
    let without_rollback = |tag| app(tag) + "      on-failure: {errors: all, action: fail}\n";
    let sandbox = Sandbox::with(&without_rollback("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&without_rollback("2-bad"));
    let visit = Visit::with(&sandbox, &sandbox.read("state/token"));

    let overview = visit.page("/?show=trouble");
    assert_has(&overview, r#">2-bad</span><span class="badge bad">failed<"#);
    assert_has(&overview, ">may be running<");
    let page = visit.page("/target?service=api");
    assert_has(&page, "The last good one is release 1 (1).");
    assert_has(&page, "<del>2-bad</del> → <ins>1</ins>");
    assert_has(&page, "Retry #2");

    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    let page = visit.page("/target?service=api");
    assert_has(&page, "no trigger deploys it here again: version 2-bad.");
    assert!(!page.contains("may be running"), "{page}");
}

#[test]
fn the_grid_shows_that_git_is_ahead_and_a_rollback_says_what_it_cannot_bring_back() {
    let by_hand = |variables: &str| {
        app("latest")
            .replace("  on: push\n", "")
            .replace("  name: api\n", &format!("  name: api\n  variables: {variables}\n"))
    };
    let sandbox = Sandbox::with(&by_hand("{WORKERS: 1}"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["run", "ship", "--wait"]).ok();
    let visit = Visit::with(&sandbox, &sandbox.read("state/token"));
    assert!(!visit.page("/").contains("Git is ahead"));

    sandbox.deploy(&by_hand("{WORKERS: 2}"));
    assert_has(&visit.page("/"), ">Git is ahead<");
    sandbox.belay(&["run", "ship", "--wait"]).ok();
    assert!(!visit.page("/").contains("Git is ahead"));
    assert_has(&visit.page("/target?service=api"), "cannot bring the old image back");
}
