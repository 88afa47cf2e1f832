//! What `belay plan` compares, and the changes that a push does not deploy itself.

use crate::support::*;

fn environment(workers: u32) -> String {
    format!(
        "#- live.yaml\nenvironment: {{name: live, type: production, overrides: {{variables: {{WORKERS: {workers}}}}}}}\n"
    )
}

#[test]
fn an_edit_is_listed_whatever_fires_its_pipeline() {
    let promote = "promote: {from: default},";
    for (trigger, stage) in [
        ("on: {schedule: ['0 3 * * *']},", promote),
        ("on: push,", promote),
        ("on: {schedule: ['0 3 * * *']},", ""),
        ("on: {push: {tags: ['v*']}},", ""),
        ("", ""),
    ] {
        let pipeline = format!(
            "#- release.yaml\npipeline: {{{trigger} service: api, environment: live, stages: [{{{stage} steps: [note live]}}]}}\n"
        );
        let sandbox = Sandbox::with(&[app("1"), environment(2), pipeline].concat());
        assert_has(&sandbox.belay(&["plan", "--markdown"]).ok(), "0 targets to deploy");

        sandbox.write(&environment(3));
        let text = sandbox.belay(&["plan"]).ok();
        assert_has(&text, "api in live\n      gets this");
        assert_has(&text, "WORKERS 2 -> 3");
        assert_has(&sandbox.belay(&["plan", "--markdown"]).ok(), "1 target to deploy (1 not by this push)");
        let listed = &sandbox.json(&["plan"])["pipelines"][0]["targets"][0];
        assert_eq!(listed["runs"], false, "{trigger}");
        assert_eq!(listed["later"], true, "{trigger}");
    }
}

#[test]
fn a_branch_that_is_behind_shows_only_its_own_change() {
    let web = |value| format!("#- web.yaml\nservice: {{name: web, variables: {{B: {value}}}}}\n");
    let sandbox = Sandbox::with(&(app("1") + &web(1)));
    sandbox.shell("git branch feature; git branch idle");
    let main = sandbox.commit(&web(2));
    sandbox.shell("git tag v1; git checkout -q feature");
    let feature = sandbox.commit(&app("2"));

    let changed = |arguments: &[&str]| column(&sandbox.json(&[&["plan"], arguments].concat())["entities"], "id");
    let ranges: [&[&str]; 6] =
        [&["main", "HEAD"], &["main...HEAD"], &["main..HEAD"], &["main..."], &["main"], &[&main, &feature]];
    for range in ranges {
        assert_eq!(changed(range), ["api"], "{range:?}");
    }
    assert_eq!(changed(&["main", "idle"]), [""; 0]);

    // These do undo something.
    assert_eq!(changed(&["main", "main~1"]), ["web"]);
    assert_eq!(changed(&["v1", "HEAD"]), ["web", "api"]);

    assert_has(&sandbox.belay(&["plan", "main...HEAD", "HEAD"]).failed(), "names both commits");
    sandbox.shell("git branch -qD idle; git clone -q --no-local --no-single-branch --depth 1 . ../shallow");
    let in_shallow = sandbox.belay(&["plan", "--repo", "../shallow", "origin/main...HEAD"]);
    assert_has(&in_shallow.failed(), "git fetch --unshallow");
}
