//! `belay remove` lists what it deletes, asks first, and spares what Git still renders.

use super::{Cluster, config_map, pipeline, with_only};
use crate::support::{Daemon, Output, assert_has, targets};

/// Deploys `api`, and then takes it out of Git.
fn orphaned() -> (Cluster, Daemon) {
    let kept = "#- k8s/kept.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {belay/prune: 'false'}}}\n";
    let (cluster, daemon) = with_only(&[&config_map("a"), kept].concat());
    cluster.has_ended("succeeded");
    cluster.shell("git rm -q api.yaml ship.yaml");
    assert_eq!(targets(&cluster.deploy("")), ["api live orphaned 1"]);
    (cluster, daemon)
}

/// Runs `belay remove api` with a terminal, into which `answer` is typed.
fn remove_in_terminal(cluster: &Cluster, options: &str, answer: &str) -> Output {
    let script = format!("echo {answer} | script -qec 'belay remove api --wait {options}' /dev/null");
    Output::of(cluster.command("sh").args(["-c", &script]))
}

#[test]
#[ignore = "needs the test cluster"]
fn a_removal_lists_its_objects_and_asks_when_it_has_a_terminal() {
    let (cluster, _daemon) = orphaned();
    let asked = remove_in_terminal(&cluster, "", "n").failed();
    assert_has(&asked, &format!("delete ConfigMap/a in {}", cluster.namespace));
    assert_has(&asked, &format!("keep ConfigMap/kept in {}, as it is annotated `belay/prune`", cluster.namespace));
    assert_has(&asked, "Remove? [y/N]");
    assert_has(&cluster.belay(&["remove", "api", "--dry-run"]).ok(), "delete ConfigMap/a");
    assert_eq!(targets(&cluster.settle()), ["api live orphaned 1"]);
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/kept"]);

    remove_in_terminal(&cluster, "", "y").ok();
    assert_eq!(cluster.objects(), ["configmap/kept"]);

    // With `--yes` it does not ask, so the answer is never read.
    let (cluster, _daemon) = orphaned();
    assert!(!remove_in_terminal(&cluster, "--yes", "n").ok().contains("Remove?"));
    assert_eq!(cluster.objects(), ["configmap/kept"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_removal_spares_what_an_unrelated_or_broken_target_may_render() {
    let (cluster, _daemon) = orphaned();
    // Only a person starts this pipeline, so `web` has not taken the objects over.
    let manual = pipeline("").replace("  on: push\n", "").replace("service: api", "service: web");
    let web = |manifests: &str| format!("#- web.yaml\nservice: {{name: web, manifests: {manifests}}}\n");
    cluster.deploy(&[web("[k8s]"), manual].concat());
    assert_has(&cluster.belay(&["remove", "api"]).failed(), "what web in live still renders: ConfigMap/a");

    // What a broken service renders is not known.
    cluster.deploy(&web("[k8s], varaibles: {}"));
    assert_has(&cluster.belay(&["remove", "api"]).failed(), "cannot tell whether");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/kept"]);

    cluster.deploy(&[web("[web]"), config_map("b").replace("k8s/", "web/")].concat());
    assert_has(&cluster.belay(&["remove", "api", "--wait"]).ok(), "delete ConfigMap/a");
    assert_eq!(cluster.objects(), ["configmap/kept"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_same_names_in_another_namespace_do_not_stop_a_removal() {
    let (cluster, _daemon) = with_only(&config_map("a"));
    let other = format!(
        "#- other.yaml\nenvironment: {{name: other, infrastructures: [{{namespace: {}-2}}]}}\n",
        cluster.namespace
    );
    let manual = "#- manual.yaml\npipeline: {stages: [{service: api, environment: other}]}\n";
    cluster.has_ended("succeeded");
    cluster.deploy(&[&other, manual].concat());
    cluster.shell("git rm -q ship.yaml");
    cluster.deploy("");
    cluster.belay(&["remove", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.objects(), [""; 0]);
}
