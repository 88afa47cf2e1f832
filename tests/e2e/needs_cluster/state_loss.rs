//! A daemon whose state is new or restored finds out from the cluster what runs there, and deploys no older version.

use super::versions::project;
use super::{Cluster, config_map};
use crate::support::{assert_has, targets, wait_until};

/// A release fails if `k8s/bad.yaml` is there.
const STEPS: &str = "steps: [{uses: k8sRollingDeployStep}, {run: test ! -e k8s/bad.yaml}]";

const OFTEN: [&str; 2] = ["--drift-interval", "500ms"];

impl Cluster {
    /// Returns the image of `api`, and how often its Deployment has changed.
    fn running_in(&self, namespace: &str) -> String {
        let fields = "{.spec.template.spec.containers[0].image} {.metadata.generation}";
        self.admin(&format!("kubectl get deployment api -n {namespace} -o 'jsonpath={fields}'"))
    }

    fn running(&self) -> String {
        self.running_in(&self.namespace)
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_lost_state_downgrades_nothing_and_still_prunes_and_rolls_back() {
    let cluster = Cluster::new();
    let production = format!("{}-2", cluster.namespace);
    let environments = |drift: &str| {
        let promoted = format!(
            "#- production.yaml
environment: {{name: production, type: production, approvals: none, drift: {drift}, infrastructures: [{{namespace: {production}}}]}}
---
pipeline:
  name: promote
  on: {{schedule: ['* * * * * ?']}}
  stages: [{{service: api, environment: production, promote: {{from: live}}}}]
"
        );
        cluster.environment(&format!("drift: {drift}"), "") + &promoted
    };
    cluster.commit(&[project(STEPS), config_map("extra"), environments("heal")].concat());
    let mut daemon = cluster.serve_with_key(&[]);
    cluster.settle();
    cluster.release_version("3");
    cluster.wait_for_status("the promotion", |status| targets(status) == ["api live live 3", "api production live 3"]);
    cluster.settle();
    let before = [cluster.running(), cluster.running_in(&production)];

    for (drift, options) in [("heal", &["--adopt"][..]), ("heal", &[]), ("report", &["--adopt"]), ("report", &[])] {
        cluster.lose_state(daemon);
        cluster.write(&environments(drift));
        cluster.shell("git diff --quiet || git commit -qam drift");
        daemon = cluster.serve_in_doubt_with_key(&[&OFTEN, options].concat());
        let status = cluster.wait_until_all_synced();
        assert_eq!(targets(&status), ["api live live 3", "api production live 3"], "{drift} {options:?}");
        assert_eq!([cluster.running(), cluster.running_in(&production)], before, "{drift} {options:?}");
    }

    // The first thing that the new state does is to go back to a release that it has only read of.
    cluster.commit(&config_map("bad"));
    cluster.wait_for_status("the rollback", |status| targets(status)[0] == "api live held 3");
    assert_eq!(cluster.objects(), ["deployment/api", "configmap/extra"]);

    cluster.shell("git rm -q k8s/bad.yaml k8s/extra.yaml");
    cluster.commit("");
    wait_until("pruning in both", || {
        let in_production = cluster.admin(&format!("kubectl get configmap extra -n {production} --ignore-not-found"));
        in_production.is_empty() && cluster.objects() == ["deployment/api"]
    });
    assert_eq!([cluster.running(), cluster.running_in(&production)], before);
    cluster.admin(&format!("kubectl delete namespace {production} --wait=false"));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_restored_backup_does_not_go_back_to_a_release_that_was_replaced_since() {
    let cluster = Cluster::new();
    cluster.commit(&[project(STEPS), cluster.environment("drift: heal", "")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.release_version("2");
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.ends(&config_map("later"), "succeeded");
    cluster.release_version("3");
    let before = cluster.running();

    cluster.replace_state_by_backup(daemon);
    let _daemon = cluster.serve_in_doubt(&OFTEN);
    cluster.belay(&["unfreeze"]).ok();
    assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live live 3"]);

    cluster.ends(&config_map("bad"), "rolled-back");
    assert_eq!(cluster.objects(), ["deployment/api", "configmap/later"]);
    cluster.shell("git rm -q k8s/bad.yaml k8s/later.yaml");
    cluster.ends(&config_map("last"), "succeeded");
    assert_eq!(cluster.objects(), ["deployment/api", "configmap/last"]);
    assert_eq!(cluster.running(), before);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_stale_summary_is_not_believed_and_without_one_the_version_is_read_from_the_workload() {
    let cluster = Cluster::new();
    cluster.commit(&[project(STEPS), config_map("extra")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.release_version("2");
    let summary = cluster.admin("kubectl get configmaps -l belay/summary -o name");
    cluster.admin(&format!(r#"kubectl patch {summary} -p '{{"immutable": true}}'"#));
    cluster.release_version("3");
    assert_has(&cluster.last_log(), "the target's summary in the cluster is not up to date");
    assert_eq!(cluster.summary_line(), "2 true api,extra");
    let before = cluster.running();

    cluster.lose_state(daemon);
    let daemon = cluster.serve_in_doubt(&[]);
    assert_has(&cluster.first_detail(), "it runs 3");

    cluster.lose_state(daemon);
    cluster.admin(&format!("kubectl delete {summary}"));
    let _daemon = cluster.serve_in_doubt(&[&OFTEN[..], &["--adopt"]].concat());
    assert_eq!(targets(&cluster.wait_until_all_synced()), ["api live live 3"]);
    assert_eq!(cluster.running(), before);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_release_that_is_read_back_is_not_promoted_past_the_tests_that_it_may_have_failed() {
    let cluster = Cluster::new();
    let tested = project(STEPS).replace("#- k8s/api.yaml", "    - {id: smoke, steps: [exit 1]}\n#- k8s/api.yaml");
    let promotion = "#- promote.yaml
environment: {name: next}
---
pipeline:
  stages: [{service: api, environment: next, promote: {from: live}, steps: [note promoted]}]
";
    cluster.commit(&[&tested, promotion, &cluster.environment("", "")].concat());
    let daemon = cluster.serve_with_key(&[]);
    cluster.settle();
    cluster.lose_state(daemon);

    let _daemon = cluster.serve_in_doubt_with_key(&[]);
    cluster.settle();
    assert_has(&cluster.belay(&["promote", "api", "--to", "next"]).failed(), "passed the stage `smoke`");
    assert_eq!(cluster.journal(), [""; 0]);
}
