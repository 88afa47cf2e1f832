//! Pod logs as a health source.

use super::{Cluster, pipeline, service};
use crate::support::{assert_has, wait_for};

/// Every pod logs one usual error and a byte that is not UTF-8. One that greets with `bad` adds another error.
/// Each exits without a word once it has the file `/tmp/die`.
const CHATTY: &str = r#"#- k8s/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 2
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: ${{ artifacts.primary.image }}
          env: [{name: GREETING, value: "${{ serviceVariables.GREETING }}"}]
          command: [sh, -c]
          args:
            - |
              while n=$((n + 1)); do
                printf 'INFO served request %s \377\n' $n
                echo "ERROR cache miss for key k$n"
                test $GREETING != bad || echo "ERROR order $n has no column price"
                test ! -e /tmp/die || exit 1
                sleep 0.1
              done
"#;

#[test]
#[ignore = "needs the test cluster"]
fn a_new_error_in_the_logs_fails_a_canary_and_a_rolling_update() {
    let cluster = Cluster::new();
    let verify = "{id: check, verify: {duration: 5s, interval: 250ms}}";
    let rolling = pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {verify}]"));

    // A first deployment has nothing to compare with, so a person decides.
    cluster.commit(&[CHATTY, &service("1", "one"), &rolling].concat());
    let _daemon = cluster.serve(&[]);
    cluster.rest();
    assert_has(&cluster.last_log(), "1 error pattern, and no baseline to say which are usual");
    cluster.belay(&["intervene", "1", "success"]).ok();

    // A rolling update is compared with the previous release.
    cluster.fails(&service("2", "bad"), "rolled-back", &["logs: a new error", "has no column price"]);
    assert_eq!(cluster.samples()["sources"][0]["against"], "previous");

    // A canary is compared with the stable pods.
    let note_pods = "{verify: {duration: 10ms, mode: threshold, health_sources: [{script: 'note ${{ verify.track }} ${{ verify.pods }}; echo 0', max: 1}]}}";
    let canary = pipeline(&format!(
        "steps: [{{uses: k8sCanaryDeployStep}}, {note_pods}, {verify}, {{uses: k8sCanaryDeleteStep}}, {{uses: k8sRollingDeployStep}}]"
    ));
    cluster.fails(&[service("3", "bad"), canary].concat(), "rolled-back", &["logs: a new error"]);
    let source = cluster.samples()["sources"][0].take();
    assert_eq!(source["against"], "stable");
    assert_eq!(source["logs"]["pods"][0], 1);
    assert_eq!(source["logs"]["baseline_pods"][0], 2);
    let noted = &cluster.journal()[0];
    assert!(noted.starts_with("canary api-canary-") && !noted.contains('|'), "{noted}");
    cluster.ends(&service("3", "three"), "succeeded");
    assert_has(cluster.samples()["detail"].as_str().unwrap(), "lines, 1 error pattern");

    // A restart fails a canary, although its log shows nothing new.
    let strict =
        pipeline("steps: [{uses: k8sCanaryDeployStep}, {verify: {duration: 1m, interval: 250ms, sensitivity: high}}]");
    cluster.commit(&[service("3", "dying"), strict].concat());
    wait_for("the verification", || {
        (cluster.last_run()["id"] == 5 && cluster.last_log().contains(" of 240")).then_some(())
    });
    cluster.admin("kubectl exec deployment/api-canary -- sh -c 'mkdir -p /tmp; touch /tmp/die'");
    assert_has(&cluster.has_ended("rolled-back"), "its containers have restarted 1 time");
}
