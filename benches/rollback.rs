//! From a commit whose pods crash to the old version healthy and alone, on the test cluster, beside
//! the progress deadline after which Kubernetes itself would first call that rollout failed. Also
//! from a fix, pushed during a rollout that never becomes ready, until that fix is live.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::measure::{self, Round, compare, poll, time};
use crate::support::Sandbox;

const ROUNDS: usize = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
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

/// The round is a label of the pods, so that each round commits something new.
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

    measure_crash_loop(&sandbox);
    measure_fix(&sandbox);
}

fn measure_crash_loop(sandbox: &Sandbox) {
    let seconds = read_deployment(sandbox, "{.spec.progressDeadlineSeconds}");
    let progress_deadline = Duration::from_secs(seconds.parse().unwrap());
    compare("a crash loop, the progress deadline and belay", ROUNDS, |round| {
        let elapsed = time(|| {
            let commit = sandbox.commit(&manifest("crash", round + 1));
            poll(POLL_INTERVAL, || {
                let run = &sandbox.json(&["runs"])[0];
                run["commit"] == commit && run["status"] == "rolled-back"
            });
        });
        assert_runs_only(sandbox, "demo:1");
        Round { baseline: progress_deadline, subject: elapsed }
    });
}

fn measure_fix(sandbox: &Sandbox) {
    let has_bad_pod = || read_deployment(sandbox, "{..image} {.status.unavailableReplicas}") == "demo:unready 1";
    let mut slowest = Duration::ZERO;
    compare("a fix during a rollout that is never ready, the health timeout and belay", ROUNDS, |round| {
        sandbox.commit(&manifest("unready", round));
        poll(POLL_INTERVAL, has_bad_pod);

        let elapsed = time(|| {
            let commit = sandbox.commit(&manifest("2", round));
            poll(POLL_INTERVAL, || {
                let target = &sandbox.json(&["status"])["targets"][0];
                target["commit"] == commit && target["state"] == "live"
            });
        });
        assert_runs_only(sandbox, "demo:2");
        slowest = slowest.max(elapsed);
        Round { baseline: HEALTH_TIMEOUT, subject: elapsed }
    });
    println!("the slowest fix took {:.1} s, and the goal is {} s", slowest.as_secs_f64(), GOAL_FOR_A_FIX.as_secs());
}

fn read_deployment(sandbox: &Sandbox, json_path: &str) -> String {
    sandbox.shell(&format!("kubectl -n belay-bench get deployment/api -o 'jsonpath={json_path}'"))
}

/// Checks that the Deployment has this image and exactly three pods, all of them available.
#[track_caller]
fn assert_runs_only(sandbox: &Sandbox, image: &str) {
    let found = read_deployment(sandbox, "{..image} {.status.replicas} {.status.availableReplicas}");
    assert_eq!(found, format!("{image} 3 3"));
}
