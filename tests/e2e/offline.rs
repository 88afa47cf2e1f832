//! `validate` and `plan`, which need no daemon.

use expect_test::expect;

use crate::support::*;

#[test]
fn validate_shows_the_line_and_the_next_move() {
    let sandbox = Sandbox::empty();
    sandbox.write(&app("1").replace("artifacts.primary.tag", "artifacts.primry.tag"));
    expect![[r#"
        error[expression]: unknown name `artifacts.primry` for the service `api`
         --> ship.yaml:7:17
          |
        7 |             tag=${{ artifacts.primry.tag }}
          |                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^
          |
          = hint: did you mean `primary`?

        1 service, 1 pipeline: 1 error, 0 warnings
    "#]]
    .assert_eq(&sandbox.belay(&["validate"]).failed());

    let json: serde_json::Value = serde_json::from_str(&sandbox.belay(&["validate", "--json"]).failed()).unwrap();
    expect![[r#"{"diagnostics":[{"code":"expression","column":17,"file":"ship.yaml","hint":"did you mean `primary`?","line":7,"message":"unknown name `artifacts.primry` for the service `api`","severity":"error","snippet":"            tag=${{ artifacts.primry.tag }}"}],"schedules":[]}"#]].assert_eq(&json.to_string());
    sandbox.belay(&["validate", "--syntax-only"]).ok();
}

#[test]
fn a_file_is_checked_within_its_repository() {
    let sandbox =
        Sandbox::with(&(app("1") + "#- other.yaml\nservice: {name: other, variables: 3}\n#- junk.yaml\n[unclosed"));
    assert_eq!(sandbox.belay(&["validate", "ship.yaml"]).ok(), "1 pipeline: 0 errors, 0 warnings\n");
    assert_has(&sandbox.belay(&["validate", "ship.yaml", "other.yaml"]).failed(), "other.yaml:1:");
    assert_has(&sandbox.belay(&["validate", "junk.yaml"]).failed(), "not valid YAML");
    assert_has(&sandbox.belay(&["validate", "absent.yaml"]).failed(), "cannot read absent.yaml");
}

#[test]
fn plan_compares_the_working_tree_or_two_commits() {
    let sandbox = Sandbox::new();
    sandbox.write(&(app("1.9") + "#- manual.yaml\npipeline: {stages: [{steps: [x]}]}\n#- .gitignore\nignored"));
    assert_has(&sandbox.belay(&["plan"]).ok(), "new to this pipeline");

    // An ignored file, a moved file and a comment change nothing.
    sandbox.commit("");
    sandbox.write("#- ignored\nx");
    sandbox.shell("mkdir moved && git mv api.yaml moved/service.yml && echo '# why' >> ship.yaml");
    assert_has(&sandbox.belay(&["plan"]).ok(), "nothing runs");

    sandbox.shell("sed -i s/1.9/1.10/ moved/service.yml && echo x > tool.sh");
    let from = sandbox.shell("git rev-parse --short=7 HEAD");
    expect![[r#"
        Changes from FROM to the working tree
          service api: tag 1.9 -> 1.10

        Runs, if this is pushed to branch main
          manual has no trigger, so it runs only by hand: `belay run manual`
          ship runs for 1 target
            api in default
              tag 1.9 -> 1.10
              loose file tool.sh added

        hint: no entity names a loose file, so any script might read it, and it redeploys them all.
              List it under a service's `paths`, or give the pipeline `on.push.paths` or `paths-ignore`.
    "#]]
    .assert_eq(&sandbox.belay(&["plan"]).ok().replace(&from, "FROM"));

    sandbox.commit("");
    let plan = sandbox.json(&["plan", "HEAD~1", "HEAD"]);
    assert_eq!(
        plan["entities"][0]["changes"][0].to_string(),
        r#"{"field":"artifacts.primary.tag","from":"1.9","kind":"field","to":"1.10"}"#
    );
    assert_eq!(plan["pipelines"][1]["targets"][0]["runs"], true);
    assert_has(&sandbox.belay(&["plan", "nowhere"]).failed(), "`nowhere` names no commit");
}
