//! From a commit whose pods crash to the old version healthy and alone, on the test cluster, beside
//! the progress deadline after which Kubernetes itself would first call that rollout failed. Also
//! from a fix, pushed during a rollout that never becomes ready, until that fix is live.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::measure::{self, compare, poll, time};

const ROUNDS: usize = 5;
/// How long belay waits for a rollout that makes no progress, and so how long a fix would queue behind it.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(300);
const GOAL_FOR_A_FIX: Duration = Duration::from_secs(15);

const REPOSITORY: &str = "#- all.yaml
service: {name: api, manifests: [k8s.yaml]}
---
environment: {name: bench, infrastructures: [{namespace: belay-bench}]}
---
pipeline: {on: push, stages: [{service: api, environment: bench}]}
";

fn manifest(tag: &str, round: usize) -> String {
    format!(
        "#- k8s.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {{name: api}}
spec:
  replicas: 3
  selector: {{matchLabels: {{app: api}}}}
  template:
    metadata: {{labels: {{app: api, round: r{round}}}}}
    spec:
      containers: [{{name: app, image: 'demo:{tag}', readinessProbe: {{httpGet: {{path: /healthz, port: 8080}}, periodSeconds: 1}}}}]
"
    )
}

pub fn run() {
    let sandbox = measure::sandbox();
    let Some(_cluster) = Cluster::start(&sandbox, &[]) else { return };
    sandbox.commit(&[REPOSITORY, &manifest("1", 0)].concat());
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let deployment =
        |fields: &str| sandbox.shell(&format!("kubectl -n belay-bench get deployment/api -o 'jsonpath={fields}'"));
    let deadline = Duration::from_secs(deployment("{.spec.progressDeadlineSeconds}").parse().unwrap());
    compare("a crash loop, the progress deadline and belay", ROUNDS, |round| {
        let elapsed = time(|| {
            let commit = sandbox.commit(&manifest("crash", round + 1));
            let is_undone = |run: &serde_json::Value| run["commit"] == commit && run["status"] == "rolled-back";
            poll(Duration::from_millis(100), || is_undone(&sandbox.json(&["runs"])[0]));
        });
        assert_eq!(deployment("{..image} {.status.replicas} {.status.availableReplicas}"), "demo:1 3 3");
        [deadline, elapsed]
    });

    let mut slowest = Duration::ZERO;
    compare("a fix during a rollout that is never ready, the health timeout and belay", ROUNDS, |round| {
        sandbox.commit(&manifest("unready", round));
        let has_bad_pod = || deployment("{..image} {.status.unavailableReplicas}") == "demo:unready 1";
        poll(Duration::from_millis(100), has_bad_pod);
        let elapsed = time(|| {
            let commit = sandbox.commit(&manifest("2", round));
            let is_live = |target: &serde_json::Value| target["commit"] == commit && target["state"] == "live";
            poll(Duration::from_millis(100), || is_live(&sandbox.json(&["status"])["targets"][0]));
        });
        assert_eq!(deployment("{..image} {.status.replicas} {.status.availableReplicas}"), "demo:2 3 3");
        slowest = slowest.max(elapsed);
        [HEALTH_TIMEOUT, elapsed]
    });
    println!("the slowest fix took {:.1} s, and the goal is {} s", slowest.as_secs_f64(), GOAL_FOR_A_FIX.as_secs());
}
