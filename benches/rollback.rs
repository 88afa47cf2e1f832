//! From a commit whose pods crash to the old version healthy and alone, on the test cluster, beside
//! the progress deadline after which Kubernetes itself would first call that rollout failed.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const BELAY: &str = env!("CARGO_BIN_EXE_belay");
const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-cluster");
const ROUNDS: usize = 5;

const REPOSITORY: &str = "service: {name: api, manifests: [k8s.yaml]}
---
environment: {name: bench, infrastructures: [{namespace: belay-bench}]}
---
pipeline: {on: push, stages: [{service: api, environment: bench}]}
";

fn manifest(tag: &str, round: usize) -> String {
    format!(
        "apiVersion: apps/v1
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

fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-ec", &format!("eval \"$('{TEST_CLUSTER}' env)\"; {script}"), BELAY]).current_dir(folder);
    command.env("BELAY_STATE", folder.join(".git/state")).env("GIT_CONFIG_GLOBAL", "/dev/null");
    command
}

fn output(folder: &Path, script: &str) -> String {
    let output = shell(folder, script).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn commit(folder: &Path, tag: &str, round: usize) {
    std::fs::write(folder.join("k8s.yaml"), manifest(tag, round)).unwrap();
    output(folder, "git add .; git -c user.name=bench -c user.email=bench commit -qm change");
}

fn wait_for_run(folder: &Path, run: usize, status: &str) {
    let (start, mut show) = (Instant::now(), Command::new(BELAY));
    show.args(["show", "--json", &run.to_string()]).env("BELAY_STATE", folder.join(".git/state"));
    while !serde_json::from_slice(&show.output().unwrap().stdout)
        .is_ok_and(|run: serde_json::Value| run["status"] == status)
    {
        assert!(start.elapsed() < Duration::from_secs(700), "run {run} never became {status}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn main() {
    if !Command::new(TEST_CLUSTER).arg("env").output().is_ok_and(|output| output.status.success()) {
        return println!("not measured: a rollback needs `tests/test-cluster install && tests/test-cluster up`");
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("all.yaml"), REPOSITORY).unwrap();
    output(folder, "git init -qb main");
    commit(folder, "1", 0);
    let mut daemon =
        shell(folder, "exec \"$0\" serve --repo . --listen 127.0.0.1:0").stderr(Stdio::null()).spawn().unwrap();
    wait_for_run(folder, 1, "succeeded");

    let deployment =
        |fields: &str| output(folder, &format!("kubectl -n belay-bench get deployment/api -o 'jsonpath={fields}'"));
    let mut seconds = Vec::from_iter((1..=ROUNDS).map(|round| {
        let start = Instant::now();
        commit(folder, "crash", round);
        wait_for_run(folder, round + 1, "rolled-back");
        let elapsed = start.elapsed().as_secs_f64();
        assert_eq!(deployment("{..image} {.status.replicas} {.status.availableReplicas}"), "demo:1 3 3");
        elapsed
    }));
    let deadline: f64 = deployment("{.spec.progressDeadlineSeconds}").parse().unwrap();
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    output(folder, "kubectl delete namespace belay-bench");

    seconds.sort_by(f64::total_cmp);
    let median = seconds[ROUNDS / 2];
    println!("crash-looping commit to the old version healthy: 3 replicas, {ROUNDS} rounds");
    println!("progress deadline {deadline:6.1} s");
    println!("belay      median {median:6.1} s   slowest {:.1} s (aim: 30)", seconds[ROUNDS - 1]);
    println!("belay takes {:.3}x the deadline", median / deadline);
}
