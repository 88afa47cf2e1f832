//! 1,000 applications of four objects, beside `kubectl apply --server-side`. Each side gets a new control plane.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::measure::{self, poll, time};
use crate::support::{Daemon, Sandbox};

const APPS: usize = 1000;

/// The seconds from the start of a deployment until the cluster has got so far.
struct Progress {
    /// The API server has every Deployment and Ingress.
    accepted: f64,
    /// The controller has seen every Deployment.
    observed: f64,
}

pub fn run() {
    let Some(kubectl) = measure_kubectl() else { return };
    println!("kubectl: accepted in {:.1} s, observed in {:.1} s", kubectl.accepted, kubectl.observed);

    for at_once in ["1000", "16"] {
        let Some((sandbox, _cluster)) = with_apps() else { return };
        measure_belay(&sandbox, at_once, &kubectl);
    }
}

fn measure_kubectl() -> Option<Progress> {
    let (sandbox, _cluster) = with_apps()?;
    let watches = Watches::start(&sandbox);
    sandbox.shell("kubectl apply --server-side -f k8s");
    Some(watches.finish())
}

/// Deploys `at_once` applications at a time, and prints how that compares with kubectl.
fn measure_belay(sandbox: &Sandbox, at_once: &str, kubectl: &Progress) {
    let daemon = sandbox.serve(&["--max-parallel", at_once]);
    sandbox.settle();

    let watches = Watches::start(sandbox);
    let until_healthy = time(|| {
        sandbox.commit("#- ship.yaml\npipeline: {on: push, stages: [{service: all}]}");
        poll(Duration::from_millis(500), || sandbox.json(&["runs"])[0]["ended_at"].is_string());
    });
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    let accepted = watches.finish().accepted;

    let healthy = until_healthy.as_secs_f64();
    let peak_memory = measure::mib(&daemon, "VmHWM");
    let processor = measure::cpu_seconds(&daemon);
    println!(
        "belay, {at_once} at once: accepted in {accepted:.1} s, {:.2}x; healthy in {healthy:.1} s, {:.2}x; \
         at most {peak_memory:.0} MiB; {processor:.1} s of processor",
        accepted / kubectl.accepted,
        healthy / kubectl.observed,
    );
}

/// Commits the applications without a pipeline, and starts an empty control plane.
fn with_apps() -> Option<(Sandbox, Cluster)> {
    let sandbox = measure::sandbox();
    let apps: String = (0..APPS).map(app).collect();
    sandbox.commit(&apps);
    let cluster = Cluster::start(&sandbox, &["--control-plane"])?;
    Some((sandbox, cluster))
}

fn app(number: usize) -> String {
    let name = format!("app-{number:04}");
    let labels = format!("{{app: {name}}}");
    format!(
        "#- services/{name}.yaml\nservice: {{name: {name}, manifests: [k8s/{name}.yaml]}}
#- k8s/{name}.yaml
# Without this line, kubectl would take the file for JSON.
{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}
---
{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{selector: {labels}, ports: [{{port: 80}}]}}}}
---
{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: {name}}}, spec: {{defaultBackend: {{service: {{name: {name}, port: {{number: 80}}}}}}}}}}
---
{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}}}, spec: {{replicas: 0, selector: {{matchLabels: {labels}}},
  template: {{metadata: {{labels: {labels}}}, spec: {{containers: [{{name: app, image: demo}}]}}}}}}}}
"
    )
}

/// Follows a deployment from the cluster's side, so that kubectl and belay are timed alike.
struct Watches {
    ingresses: JoinHandle<Instant>,
    deployments: JoinHandle<Instant>,
    observed_deployments: JoinHandle<Instant>,
    started_at: Instant,
}

impl Watches {
    fn start(sandbox: &Sandbox) -> Self {
        let is_observed = |line: &str| line.ends_with(" 1");
        Self {
            ingresses: watch(sandbox, "ingresses", "", |_| true),
            deployments: watch(sandbox, "deployments", "", |_| true),
            observed_deployments: watch(sandbox, "deployments", "{.status.observedGeneration}", is_observed),
            started_at: Instant::now(),
        }
    }

    /// Waits until each watch has seen every application.
    fn finish(self) -> Progress {
        let seconds = |watch: JoinHandle<Instant>| (watch.join().unwrap() - self.started_at).as_secs_f64();
        let ingresses = seconds(self.ingresses);
        let deployments = seconds(self.deployments);
        Progress { accepted: ingresses.max(deployments), observed: seconds(self.observed_deployments) }
    }
}

/// Has kubectl print each object's name and `fields` as it changes. The thread returns the moment at which every
/// application has had a line that counts.
fn watch(sandbox: &Sandbox, kind: &str, fields: &str, is_counted: fn(&str) -> bool) -> JoinHandle<Instant> {
    let output = format!("jsonpath={{.metadata.name}} {fields}{{\"\\n\"}}");
    let mut command = sandbox.command("kubectl");
    command.args(["get", kind, "--watch", "-o", &output]).stdout(Stdio::piped());
    let mut kubectl = Daemon { child: command.spawn().unwrap() };

    std::thread::spawn(move || {
        let mut seen = HashSet::new();
        for line in BufReader::new(kubectl.child.stdout.take().unwrap()).lines() {
            let line = line.unwrap();
            if is_counted(&line) {
                seen.insert(line);
            }
            if seen.len() == APPS {
                return Instant::now();
            }
        }
        panic!("the watch has ended");
    })
}
