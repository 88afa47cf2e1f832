//! A daemon whose state is lost or out of date gets its releases back from the cluster.

use super::{Cluster, pipeline};
use crate::support::*;

const OFTEN: [&str; 2] = ["--drift-interval", "200ms"];

/// No pod is needed to show a version. Each environment's objects have its name.
const MANIFESTS: &str = "#- k8s/app.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: '${{ env.name }}'}
data: {runs: '${{ artifacts.primary.tag }} ${{ serviceVariables.GREETING }}'}
";

fn service(tag: &str, greeting: &str) -> String {
    let artifacts = format!("{{primary: {{image: demo, tag: '{tag}'}}}}");
    format!(
        "#- api.yaml\nservice: {{name: api, artifacts: {artifacts}, manifests: [k8s], variables: {{GREETING: {greeting}}}}}\n"
    )
}

impl Cluster {
    fn runs_in(&self, environment: &str) -> String {
        self.get(&format!("configmap/{environment}"))["data"]["runs"].as_str().unwrap().to_owned()
    }

    fn wait_until_all_are_synced(&self) -> Vec<String> {
        let is_synced = |target: &serde_json::Value| target["sync"] == "synced";
        targets(&self.wait_for_status("no drift", |status| list(&status["targets"]).iter().all(is_synced)))
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn versions_from_inputs_and_promotions_outlive_the_state() {
    let cluster = Cluster::new();
    let flow = format!(
        "#- ship.yaml
environment: {{name: staging, drift: heal, infrastructures: [{{namespace: {}}}]}}
---
pipeline: {{name: release, on: push, inputs: {{version: {{default: '1'}}}}, stages: [{{service: api, environment: staging}}]}}
---
pipeline: {{name: promote, on: push, stages: [{{service: api, environment: live, promote: {{from: staging}}}}]}}
",
        cluster.namespace
    );
    let versioned = |greeting| service("${{ inputs.version }}", greeting);
    cluster.commit(&[MANIFESTS, &versioned("one"), &cluster.environment("drift: heal", ""), &flow].concat());
    let mut daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["run", "release", "--input", "version=3", "--wait"]).ok();
    cluster.settle();

    // `--fresh` does not overrule what the cluster says.
    for flag in ["--adopt", "--fresh"] {
        cluster.lose_state(daemon);
        daemon = cluster.serve_in_doubt(&[&OFTEN[..], &[flag]].concat());
        assert_eq!(cluster.wait_until_all_are_synced(), ["api live live 3", "api staging live 3"]);
        assert_eq!(cluster.statuses(), [""; 0]);
    }
    assert!(!cluster.belay(&["diff", "api"]).ok().contains("runs:"));

    // A commit that came meanwhile gets the live version, and a rollback has the files from before it.
    cluster.lose_state(daemon);
    cluster.commit(&versioned("two"));
    let _daemon = cluster.serve_in_doubt(&[]);
    assert_eq!([cluster.runs_in("staging"), cluster.runs_in("live")], ["3 two", "3 two"]);
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.runs_in("live"), "3 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_backup_catches_up_with_later_releases_and_rollbacks() {
    let cluster = Cluster::new();
    cluster.commit(&[MANIFESTS, &service("1", "one"), &cluster.environment("drift: heal", ""), &pipeline("")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["backup", "../at-1.tar"]).ok();
    cluster.deploy(&service("2", "one"));
    cluster.deploy(&service("3", "one"));
    cluster.belay(&["backup", "../at-3.tar"]).ok();
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.lose_state(daemon);

    // One state knows neither 2 nor 3. The other takes 3 to be live.
    for backup in ["../at-1.tar", "../at-3.tar"] {
        cluster.belay(&["restore", backup]).ok();
        let daemon = cluster.serve(&OFTEN);
        cluster.rest();
        cluster.belay(&["unfreeze"]).ok();
        assert_eq!(cluster.wait_until_all_are_synced(), ["api live held 2"]);
        assert_eq!(cluster.settle()["targets"][0]["barred"][0], "version 3");
        assert_eq!(cluster.runs_in("live"), "2 one");
        cluster.lose_state(daemon);
    }

    // A shallow clone lacks the commit of 2, which then keeps only its version.
    cluster.shell_in("", "git clone -q --depth 1 \"file://$PWD/repo\" shallow; rm -rf repo; mv shallow repo");
    let _daemon = cluster.serve_in_doubt(&OFTEN);
    let status = cluster.settle();
    assert_eq!(targets(&status), ["api live held 2"]);
    assert_eq!(status["targets"][0]["adoption"], "version-only");

    // A person's change by hand is compared with the objects, and not with the summary.
    cluster.commit(&service("4", "one"));
    cluster.has_ended("succeeded");
    assert_has(&cluster.belay(&["rollback", "api", "live"]).failed(), "whose files the source no longer has");
    cluster.belay(&["pause", "api", "live"]).ok();
    cluster.deploy(&service("5", "one"));
    assert_has(&cluster.belay(&["adopt", "api", "live"]).failed(), "that is not what api in live runs");
    cluster.admin(r#"kubectl patch configmap live -p '{"data": {"runs": "5 one"}}'"#);
    assert_has(&cluster.belay(&["adopt", "api", "live"]).ok(), "as belay has seen");
}
