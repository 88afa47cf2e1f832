//! A step that changes a cluster waits for its environment's gates, whatever its stage says.

use super::{Cluster, config_map, pipeline, service};
use crate::support::assert_has;

#[test]
#[ignore = "needs the test cluster"]
fn a_stage_that_is_no_release_still_waits_for_approval_and_for_a_freeze() {
    let cluster = Cluster::new();
    let stage = pipeline("release: false, steps: [{uses: k8sRollingDeployStep}]");
    let production = cluster.environment("type: production", "");
    cluster.commit(&[config_map("a"), service("1", "one"), stage, production].concat());
    let _daemon = cluster.serve(&[]);
    cluster.rest();
    assert_eq!(cluster.objects(), [""; 0]);
    assert_has(&cluster.belay(&["show", "1"]).ok(), "approval");

    cluster.belay(&["freeze", "--env", "live", "--reason", "incident"]).ok();
    cluster.belay(&["approve", "1"]).ok();
    cluster.rest();
    assert_eq!(cluster.last_run()["status"], "waiting");
    assert_eq!(cluster.objects(), [""; 0]);

    cluster.belay(&["unfreeze", "--env", "live"]).ok();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.objects(), ["configmap/a"]);
}
