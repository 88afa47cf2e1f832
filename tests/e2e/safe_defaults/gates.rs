//! No kind of step, and no condition, gets a deployment past its gates.

use super::*;
use crate::receiver::Receiver;

#[test]
fn always_does_not_deploy_what_has_failed_before_it() {
    let staging = "{service: api, environment: staging, steps: [DEPLOY]}";
    let test = "{steps: [note test, exit 1]}";
    let cases = [
        ("bad", staging.to_owned(), vec!["staging bad"]),
        ("2", format!("{staging}, {test}"), vec!["staging 2", "test"]),
        ("2", test.to_owned(), vec!["test"]),
    ];
    for (tag, before, journal) in cases {
        for condition in ["always()", "failure()"] {
            let production = format!("{{service: api, environment: production, if: {condition}, steps: [DEPLOY]}}");
            let stages = format!("{before}, {production}").replace("DEPLOY", DEPLOY);
            let sandbox = Sandbox::with(&format!(
                "{ENVIRONMENTS}\n{}\n#- ship.yaml\npipeline: {{on: push, stages: [{stages}]}}",
                api(tag)
            ));
            sandbox.once(&[]).failed();
            assert_eq!(sandbox.journal(), journal, "{stages}");
        }
    }
}

#[test]
fn always_still_cleans_up_and_deploys_other_services() {
    let stages = format!(
        "{{service: api, environment: staging, steps: [{DEPLOY}]}}, \
         {{service: api, environment: production, if: always(), release: false, steps: [note clean up]}}, \
         {{service: banner, environment: production, if: failure(), steps: [note banner]}}"
    );
    let sandbox = Sandbox::with(&format!(
        "{ENVIRONMENTS}\n{}\n#- banner.yaml\nservice: {{name: banner}}\n#- ship.yaml\npipeline: {{on: push, stages: [{stages}]}}",
        api("bad")
    ));
    sandbox.once(&[]).failed();
    assert_eq!(sandbox.journal(), ["staging bad", "clean up", "banner"]);
}

#[test]
fn a_get_waits_for_the_approval_and_the_freeze_unless_its_stage_is_no_release() {
    let receiver = Receiver::start();
    let request = |path: &str| format!("steps: [{{uses: httpStep, with: {{url: '{}/{path}'}}}}]", receiver.url);
    let files = format!(
        "#- production.yaml\nenvironment: {{name: production, type: production, approvals: {{}}}}\n{}
#- probe.yaml\npipeline: {{service: api, environment: production, stages: [{{release: false, {}}}]}}",
        ship(&format!("environment: production, stages: [{{{}}}]", request("deploy"))),
        request("probe"),
    );
    let (sandbox, _daemon) = started("1", &files);
    belay(&sandbox, "freeze --env production").ok();
    belay(&sandbox, "run probe --wait").ok();
    belay(&sandbox, "run ship").ok();
    assert_has(view(&sandbox, "production")["detail"].as_str().unwrap(), "waits for an approval");
    belay(&sandbox, "approve 2").ok();
    assert_has(view(&sandbox, "production")["detail"].as_str().unwrap(), "waits for the end of the freeze");
    assert_eq!(receiver.under("/deploy").len(), 0);

    belay(&sandbox, "unfreeze").ok();
    sandbox.settle();
    assert_eq!([receiver.under("/probe").len(), receiver.under("/deploy").len()], [1, 1]);
}

#[test]
fn a_kubernetes_step_waits_even_in_a_stage_that_is_no_release() {
    let files = format!(
        "#- production.yaml\nenvironment: {{name: production, type: production, approvals: {{}}}}\n{}\n{}
#- k8s/map.yaml\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: api}}}}",
        api_with("1", "manifests: [k8s]"),
        ship("on: push, environment: production, stages: [{release: false, steps: [{uses: k8sRollingDeployStep}]}]"),
    );
    let (sandbox, _daemon) = started("1", &files);
    assert_eq!(view(&sandbox, "production")["detail"], "run 1 waits for an approval");
}

#[test]
fn always_does_not_deploy_a_version_again_on_the_target_where_it_failed() {
    let service =
        |version: &str| api_with(version, &format!("variables: {{TAG: '${{{{ artifact.tag }}}}', PLAIN: {version}}}"));
    for (condition, version) in
        [("always()", "${{ artifact.tag }}"), ("success() || failure()", "$TAG"), ("always()", "$PLAIN")]
    {
        let pipeline = ship(&format!(
            "on: push, environment: production, stages: [{{steps: ['test $TAG = 1']}}, \
             {{name: deploy, if: '{condition}', steps: ['note deploy {version}']}}, \
             {{if: always(), steps: [note clean up]}}, {{if: failure(), steps: [note report $TAG]}}]"
        ));
        let (sandbox, _daemon) = started("1", &format!("{}\n{pipeline}", service("1")));
        assert_eq!(targets(&sandbox.deploy(&service("2"))), ["api production held 1"]);
        let journal = sandbox.journal();
        assert!(journal.ends_with(&["clean up".to_owned(), "report 2".to_owned()]), "{journal:?}");
        assert!(!journal.contains(&"deploy 2".to_owned()), "{journal:?}");
        assert_has(&belay(&sandbox, "show 2").ok(), "the stage `deploy` did not run");
    }
}

#[test]
fn always_does_not_deploy_a_failed_version_that_an_earlier_stage_chose() {
    let pipeline = format!(
        "#- ship.yaml\npipeline: {{on: push, stages: [{{id: build, steps: ['echo tag=bad >> \"$BELAY_OUTPUT\"']}}, \
         {{service: api, environment: staging, steps: [{DEPLOY}]}}, \
         {{service: api, environment: production, if: always(), steps: [{DEPLOY}]}}]}}"
    );
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}\n{}\n{pipeline}", api("${{ stages.build.outputs.tag }}")));
    sandbox.once(&[]).failed();
    assert_eq!(sandbox.journal(), ["staging bad"]);
}

#[test]
fn a_wait_that_never_comes_true_stops_the_deployment() {
    let drain = "{id: drain, run: 'echo left=3 >> $BELAY_OUTPUT', \
                 strategy: {while: {condition: steps.drain.outputs.left > 0, iterations: 2}}}";
    let (sandbox, _daemon) =
        started("1", &ship(&format!("environment: production, stages: [{{steps: [{drain}, DEPLOY]}}]")));
    belay(&sandbox, "run ship --wait");
    assert!(sandbox.journal().is_empty());
    let shown = belay(&sandbox, "show 1").stdout;
    assert_has(&shown, "still had its `while` condition true after 2 iterations; raise its `iterations` or `delay`");
}

#[test]
fn approvals_that_are_left_empty_are_an_error_and_not_an_open_gate() {
    let sandbox = Sandbox::with("#- live.yaml\nenvironment:\n  name: live\n  approvals:\n");
    let output = sandbox.belay(&["validate"]);
    assert_has(&[output.stdout.as_str(), &output.stderr].concat(), "`approvals` is empty");
    output.failed();
}

#[test]
fn a_first_approval_lists_a_request_as_well_as_the_scripts() {
    let request = "{id: announce, uses: httpStep, with: {method: POST, url: 'http://127.0.0.1:1'}}";
    let pipeline = ship(&format!("on: push, environment: production, stages: [{{steps: [DEPLOY, {request}]}}]"));
    let (sandbox, _daemon) =
        started("1", &format!("{pipeline}\n#- production.yaml\nenvironment: {{name: production, type: production}}"));
    assert_has(&belay(&sandbox, "show 1").ok(), "step `announce`");
}
