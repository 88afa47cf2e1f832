//! A look at the cluster after a restore adds to what the state knows, and takes nothing away.

use super::{Cluster, pipeline, service, with_only};
use crate::support::*;

/// No pod is needed to show a version.
const DEPLOYMENT: &str = "#- k8s/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 0
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec: {containers: [{name: api, image: '${{ artifacts.primary.image }}'}]}
";

impl Cluster {
    fn tag_of_api(&self) -> String {
        let deployment = self.get("deployment/api");
        let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
        image.rsplit(':').next().unwrap().to_owned()
    }

    fn replace_state_by_backup(&self, daemon: Daemon) {
        self.lose_state(daemon);
        self.belay(&["restore", "../backup.tar"]).ok();
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn an_image_that_was_set_by_hand_is_still_drift() {
    let cluster = Cluster::new();
    cluster
        .commit(&[DEPLOYMENT, &service("1", "one"), &cluster.environment("drift: heal", ""), &pipeline("")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.replace_state_by_backup(daemon);
    cluster.admin(
        r#"image=$(kubectl get deployment api -o 'jsonpath={.spec.template.spec.containers[0].image}')
        kubectl set image deployment/api "api=${image%:*}:9""#,
    );

    let _daemon = cluster.serve(&["--drift-interval", "200ms"]);
    assert_eq!(cluster.rest()["targets"][0]["version"], "1");
    cluster.belay(&["unfreeze"]).ok();
    wait_until("the healing", || cluster.tag_of_api() == "1");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_summary_waits_for_the_source_and_its_rollback_is_taken_in_once() {
    let (cluster, daemon) = with_only(DEPLOYMENT);
    cluster.settle();
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.deploy(&service("2", "one"));
    cluster.deploy(&service("3", "one"));
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.replace_state_by_backup(daemon);

    cluster.shell("mv .git ../git");
    let daemon = cluster.serve(&["--poll", "200ms"]);
    cluster.wait_for_status("the look to fail", |status| {
        status["targets"][0]["detail"].as_str().is_some_and(|detail| detail.contains("its summary names a commit"))
    });
    cluster.shell("mv ../git .git");
    cluster.wait_for_status("the release", |status| status["targets"][0]["adoption"] == "summarised");

    // The restore's freeze keeps the run waiting. Its hold is newer than the rollback, which must not replace it.
    let run = cluster.push(&service("4", "one"))["active_runs"][0].to_string();
    cluster.belay(&["cancel", &run]).ok();
    cluster.settle();
    cluster.shell_in("", "rm backup.tar");
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.replace_state_by_backup(daemon);
    let _daemon = cluster.serve(&[]);
    assert_eq!(targets(&cluster.rest()), ["api live held 2"]);
}
