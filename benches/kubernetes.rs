//! 1,000 applications of four objects, beside `kubectl apply --server-side`. Each side gets a new control plane.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::measure::{self, poll};
use crate::support::{Daemon, Sandbox};

const APPS: usize = 1000;

fn app(number: usize) -> String {
    let (name, labels) = (format!("app-{number:04}"), format!("{{app: app-{number:04}}}"));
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

/// Returns the seconds from the start of `deploy` until the server has every Deployment and Ingress, and until each Deployment is observed.
fn watch_while(sandbox: &Sandbox, deploy: impl FnOnce()) -> [f64; 2] {
    let follow = |kind: &str, fields: &str, is_counted: fn(&str) -> bool| {
        let mut command = sandbox.command("kubectl");
        command.args(["get", kind, "--watch", "-o", &format!("jsonpath={{.metadata.name}} {fields}{{\"\\n\"}}")]);
        let mut watcher = Daemon { child: command.stdout(Stdio::piped()).spawn().unwrap() };
        std::thread::spawn(move || {
            let (mut names, lines) =
                (std::collections::HashSet::new(), BufReader::new(watcher.child.stdout.take().unwrap()).lines());
            let counted = lines.map(Result::unwrap).filter(|line| is_counted(line));
            counted
                .into_iter()
                .find(|line| names.insert(line.clone()) && names.len() == APPS)
                .expect("the watch has ended");
            Instant::now()
        })
    };
    let watchers = [
        follow("ingresses", "", |_| true),
        follow("deployments", "", |_| true),
        follow("deployments", "{.status.observedGeneration}", |line| line.ends_with(" 1")),
    ];
    let start = Instant::now();
    deploy();
    let [ingresses, deployments, observed] = watchers.map(|watcher| (watcher.join().unwrap() - start).as_secs_f64());
    [ingresses.max(deployments), observed]
}

fn with_apps() -> Option<(Sandbox, Cluster)> {
    let sandbox = measure::sandbox();
    sandbox.commit(&String::from_iter((0..APPS).map(app)));
    Cluster::start(&sandbox, &["--control-plane"]).map(|cluster| (sandbox, cluster))
}

pub fn run() {
    let apply = |(sandbox, _cluster): (Sandbox, Cluster)| {
        watch_while(&sandbox, || _ = sandbox.shell("kubectl apply --server-side -f k8s"))
    };
    let Some([accepted, observed]) = with_apps().map(apply) else { return };
    println!("kubectl: accepted in {accepted:.1} s, observed in {observed:.1} s");
    for at_once in ["1000", "16"] {
        let Some((sandbox, _cluster)) = with_apps() else { return };
        let (daemon, mut healthy) = (sandbox.serve(&["--max-parallel", at_once]), Duration::ZERO);
        sandbox.settle();
        let [own, _] = watch_while(&sandbox, || {
            healthy = measure::time(|| {
                sandbox.commit("#- ship.yaml\npipeline: {on: push, stages: [{service: all}]}");
                poll(Duration::from_millis(500), || sandbox.json(&["runs"])[0]["ended_at"].is_string());
            });
            assert_eq!(sandbox.statuses(), ["succeeded"]);
        });
        let (healthy, peak) = (healthy.as_secs_f64(), measure::mib(&daemon, "VmHWM"));
        println!(
            "belay, {at_once} at once: accepted in {own:.1} s, {:.2}x; healthy in {healthy:.1} s, {:.2}x; at most {peak:.0} MiB; {:.1} s of processor",
            own / accepted,
            healthy / observed,
            measure::cpu_seconds(&daemon)
        );
    }
}
