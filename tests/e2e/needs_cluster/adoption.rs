//! A daemon whose state is lost or out of date gets its releases back from the cluster.

use serde_json::{Value, json};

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

fn versioned(greeting: &str) -> String {
    service("${{ inputs.version }}", greeting)
}

const RELEASE_AND_PROMOTE: &str = "#- ship.yaml
pipeline: {name: release, on: push, inputs: {version: {default: '1'}}, stages: [{service: api, environment: staging}]}
---
pipeline: {name: promote, on: push, stages: [{service: api, environment: live, promote: {from: staging}}]}
";

impl Cluster {
    fn runs_in(&self, environment: &str) -> String {
        self.get(&format!("configmap/{environment}"))["data"]["runs"].as_str().unwrap().to_owned()
    }

    /// The environment `staging`, which shares the namespace of `live`.
    fn staging(&self) -> String {
        let infrastructure = format!("{{namespace: {}}}", self.namespace);
        format!("#- staging.yaml\nenvironment: {{name: staging, drift: heal, infrastructures: [{infrastructure}]}}\n")
    }

    /// Starts with version 3 in `staging`, from an input, and in `live`, from a promotion. The daemon has a key.
    fn with_promoted_version() -> (Self, Daemon) {
        let cluster = Self::new();
        let environments = cluster.staging() + &cluster.environment("drift: heal", "");
        cluster.commit(&[MANIFESTS, &versioned("one"), &environments, RELEASE_AND_PROMOTE].concat());
        let daemon = cluster.serve_with_key(&[]);
        cluster.settle();
        cluster.release_version("3");
        cluster.settle();
        (cluster, daemon)
    }

    /// Returns the summary of `api` in an environment.
    fn summary_of(&self, environment: &str) -> Value {
        let listed = self.get("configmaps -l belay/summary");
        let target = format!("api/{environment}/default");
        list(&listed["items"]).iter().find(|summary| summary["data"]["target"] == target).unwrap().clone()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn versions_from_inputs_and_promotions_outlive_the_state() {
    let (cluster, mut daemon) = Cluster::with_promoted_version();

    // `--fresh` does not overrule what the cluster says.
    for flag in ["--adopt", "--fresh"] {
        cluster.lose_state(daemon);
        daemon = cluster.serve_in_doubt_with_key(&[&OFTEN[..], &[flag]].concat());
        assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live live 3", "api staging live 3"]);
        assert_eq!(cluster.statuses(), [""; 0]);
    }
    assert!(!cluster.belay(&["diff", "api"]).ok().contains("runs:"));

    // A commit that came meanwhile gets the live version, and a rollback has the files from before it.
    cluster.lose_state(daemon);
    cluster.commit(&versioned("two"));
    let daemon = cluster.serve_in_doubt_with_key(&[]);
    assert_eq!([cluster.runs_in("staging"), cluster.runs_in("live")], ["3 two", "3 two"]);
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.runs_in("live"), "3 one");

    // A bar outlasts a deployment that keeps the version, in the summary too.
    cluster.release_version("4");
    cluster.settle();
    cluster.belay(&["rollback", "api", "staging", "--wait"]).ok();
    cluster.belay(&["resume", "api", "staging"]).ok();
    cluster.deploy(&versioned("three"));
    assert_eq!(cluster.runs_in("staging"), "3 three");
    cluster.lose_state(daemon);
    let _daemon = cluster.serve_in_doubt_with_key(&[]);
    assert_eq!(cluster.settle()["targets"][1]["barred"], json!(["version 4"]));
}

#[test]
#[ignore = "needs the test cluster"]
fn the_version_of_an_edited_summary_stays_in_its_own_environment() {
    let (cluster, daemon) = Cluster::with_promoted_version();
    let refusal = || cluster.belay(&["promote", "api", "--to", "live"]).failed();
    cluster.lose_state(daemon);
    let summary = cluster.summary_of("staging");
    let edited = summary["data"]["release"].as_str().unwrap().replace(r#""3""#, r#""4""#);
    std::fs::write(cluster.path("patch"), json!({"data": {"release": edited}}).to_string()).unwrap();
    cluster
        .admin(&format!("kubectl patch configmap {} --type merge --patch-file ../patch", summary["metadata"]["name"]));

    let daemon = cluster.serve_in_doubt_with_key(&OFTEN);
    assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live live 3", "api staging live 4"]);
    assert_has(
        &refusal(),
        "is known only from a summary that belay cannot verify, until `belay adopt api staging` confirms it",
    );
    cluster.settle();
    // The healing has written the summary anew.
    assert_eq!(cluster.statuses(), ["succeeded"]);
    assert_eq!(cluster.summary_of("staging")["data"]["signature"], Value::Null);

    // Neither a deployment that keeps the version vouches for it, nor that deployment's signed summary.
    cluster.deploy(&versioned("two"));
    assert_has(&refusal(), "has its input `version` from a summary that belay cannot verify");
    cluster.lose_state(daemon);
    let _daemon = cluster.serve_in_doubt_with_key(&[]);
    assert_eq!(cluster.settle()["targets"][1]["adoption"], "summarised");
    assert_has(&refusal(), "has its input `version` from a summary that belay cannot verify");
    assert_eq!([cluster.runs_in("staging"), cluster.runs_in("live")], ["4 two", "3 one"]);

    cluster.belay(&["adopt", "api", "staging"]).ok();
    wait_until("the promotion", || cluster.runs_in("live") == "4 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_a_key_nothing_is_deployed_again_but_a_summary_passes_no_gate() {
    let cluster = Cluster::new();
    let stages = "[{environment: staging}, {environment: live}]";
    let ship = format!("#- ship.yaml\npipeline: {{on: push, service: api, stages: {stages}}}\n");
    cluster.commit(&[MANIFESTS, &service("1", "one"), &cluster.staging(), &ship].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.lose_state(daemon);

    cluster.commit(&cluster.environment("drift: heal, approvals: {users: [ann]}", ""));
    let daemon = cluster.serve_in_doubt(&OFTEN);
    assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live live 1", "api staging live 1"]);
    cluster.admin(r#"kubectl patch configmap live -p '{"data": {"runs": "by hand"}}'"#);
    cluster.wait_for_status("the drift", |status| {
        status["targets"][0].to_string().contains("was adopted unverified, and has not passed the approvals")
    });
    assert_eq!(cluster.statuses(), [""; 0]);
    cluster.belay(&["pause", "api", "live"]).ok();
    assert_has(&cluster.belay(&["why", "api", "live"]).ok(), "note: its release is known only from a summary");
    cluster.lose_state(daemon);

    // `live` is owed, and only a summary says that this commit has passed `staging`.
    cluster.admin(&format!("kubectl delete configmap live {}", cluster.summary_of("live")["metadata"]["name"]));
    cluster.commit(&cluster.environment("", ""));
    let _daemon = cluster.serve_in_doubt(&[]);
    let status = cluster.settle();
    assert_eq!(targets(&status), ["api live live 1", "api staging live 1"]);
    assert_eq!(status["targets"][1]["adoption"], Value::Null);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_target_that_inputs_choose_keeps_its_version() {
    let cluster = Cluster::new();
    let release = "#- ship.yaml
pipeline:
  name: release
  inputs: {place: {required: true}, version: {default: '1'}}
  stages: [{service: api, environment: '${{ inputs.place }}'}]
";
    cluster.commit(&[MANIFESTS, &versioned("one"), release].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["run", "release", "--input", "place=live", "--input", "version=3", "--wait"]).ok();
    cluster.lose_state(daemon);

    cluster.commit(&versioned("two"));
    let _daemon = cluster.serve_in_doubt(&[]);
    cluster.belay(&["run", "release", "--input", "place=live", "--wait"]).ok();
    assert_eq!(cluster.runs_in("live"), "3 two");
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.runs_in("live"), "3 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn each_service_gets_the_files_of_its_own_past_commit() {
    let cluster = Cluster::new();
    let named = |name: &str, greeting: &str| service("1", greeting).replace("api", name);
    let all = |greeting: &str| [named("api", greeting), named("db", greeting), named("web", greeting)].concat();
    let by_hand = "#- ship.yaml\npipeline: {service: all, environment: live, stages: [{}]}\n";
    let manifests = MANIFESTS.replace("env.name", "service.name");
    cluster.commit(&[&manifests, &all("one"), by_hand, &cluster.environment("drift: heal", "")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["run", "ship", "--wait"]).ok();
    cluster.deploy(&all("two"));
    cluster.belay(&["run", "ship", "--service", "web", "--wait"]).ok();
    cluster.lose_state(daemon);

    cluster.commit(&all("three"));
    cluster.admin(r#"kubectl patch configmap api db web -p '{"data": {"runs": "by hand"}}'"#);
    let _daemon = cluster.serve_in_doubt(&OFTEN);
    wait_until("the healing", || ["api", "db", "web"].map(|name| cluster.runs_in(name)) == ["1 one", "1 one", "1 two"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_backup_catches_up_with_later_releases_and_rollbacks() {
    let cluster = Cluster::new();
    cluster.commit(&[MANIFESTS, &service("1", "one"), &cluster.environment("drift: heal", ""), &pipeline("")].concat());
    let daemon = cluster.serve(&OFTEN);
    cluster.settle();
    cluster.belay(&["backup", "../at-1.tar"]).ok();
    cluster.deploy(&service("2", "one"));
    cluster.deploy(&service("3", "one"));
    cluster.belay(&["backup", "../at-3.tar"]).ok();
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    // Applying the live release again leaves the rollback in the summary.
    cluster.admin(r#"kubectl patch configmap live -p '{"data": {"runs": "by hand"}}'"#);
    cluster.wait_for_status("the drift", |status| status["targets"][0]["sync"] == "out-of-sync");
    cluster.belay(&["rollback", "api", "live", "--to", "2", "--wait"]).ok();
    assert_eq!(cluster.runs_in("live"), "2 one");
    cluster.lose_state(daemon);

    // One state knows neither 2 nor 3. The other takes 3 to be live.
    for backup in ["../at-1.tar", "../at-3.tar"] {
        cluster.belay(&["restore", backup]).ok();
        let daemon = cluster.serve(&OFTEN);
        cluster.rest();
        cluster.belay(&["unfreeze"]).ok();
        assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live held 2"]);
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
