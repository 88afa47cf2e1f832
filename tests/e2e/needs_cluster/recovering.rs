//! How a target gets over a bad rollout, an outage or a slow start without anyone acting.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::helm::{chart, charted};
use super::link::Link;
use super::{Cluster, EXTRA, MANIFESTS, USUAL_OBJECTS, config_map, pipeline, service, with_only};
use crate::delegates::{Site, delegate_token};
use crate::support::assert_has;

/// It ends once the Service `gate` answers.
const JOB: &str = "#- k8s/job.yaml
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: job, image: 'demo:1', args: [sh, -c, 'until timeout 2 wget -qO- http://gate; do sleep 0.3; done']}
";

impl Cluster {
    /// Commits a release that never becomes ready, and waits until only its health is waited for.
    fn start_bad_rollout(&self, fixture: &str) {
        self.commit(fixture);
        self.wait_for_log("waiting for Deployment/api");
    }

    fn run_of(&self, id: u64) -> Value {
        self.json(&["show", &id.to_string()])
    }

    #[track_caller]
    fn assert_gave_way(&self, id: u64) {
        let run = self.run_of(id);
        assert_eq!(run["status"], "superseded");
        let note = run["jobs"][0]["note"].as_str().unwrap();
        assert_has(note, &format!("it gave way to run {} while it waited for health: Deployment/api", id + 1));
        assert!(run["jobs"][0]["restores"].is_null(), "it was rolled back first");
    }

    /// Waits until the target waits for an outage in the run `id`, and returns what `status` says of it.
    fn wait_for_outage(&self, id: u64) -> String {
        let is_waiting = |status: &Value| {
            let target = &status["targets"][0];
            target["state"] == "waiting" && target["active_run"] == id
        };
        self.wait_for_status("the outage", is_waiting)["targets"][0]["detail"].as_str().unwrap().to_owned()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_fix_replaces_a_rollout_that_is_never_ready_and_the_good_release_stays_the_one_to_restore() {
    let (cluster, daemon) = Cluster::serving("");
    cluster.start_bad_rollout(&[EXTRA, &service("unready", "bad")].concat());
    drop(daemon);
    cluster.shell("rm k8s/extra.yaml");
    cluster.commit(&service("2", "two"));
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.assert_gave_way(2);
    cluster.serves("2 two");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);

    // A fix that fails too goes back to the good release, and not to the one that it replaced.
    cluster.start_bad_rollout(&[EXTRA, &service("unready", "bad")].concat());
    cluster.shell("rm k8s/extra.yaml");
    cluster.fails(&service("crash", "worse"), "rolled-back", &["rolled back to release 3 (2)"]);
    cluster.assert_gave_way(4);
    cluster.serves("2 two");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_revert_replaces_the_rollout_of_a_helm_release() {
    let (cluster, _daemon) = Cluster::serving_chart("");
    cluster.start_bad_rollout(&[EXTRA.replace("k8s/", "k8s/templates/"), charted("unready", "bad")].concat());
    cluster.shell("git revert --no-edit HEAD");
    cluster.has_ended("succeeded");
    cluster.assert_gave_way(2);
    assert_eq!(cluster.revisions(), ["superseded", "superseded", "deployed"]);
    cluster.serves("1 one");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
}

#[test]
#[ignore = "needs the test cluster"]
fn on_a_delegate_a_rollout_gives_way_only_once_its_job_has_ended() {
    let cluster = Cluster::new();
    let site = Site::new();
    let first = [MANIFESTS, JOB, &service("unready", "bad"), &pipeline(""), &cluster.environment("", "delegate: eu")];
    cluster.commit(&first.concat());
    let _daemon = site.serve(&cluster, &[]);
    let mut command = site.command(&cluster, "eu-1", &delegate_token(&cluster, "eu-1", "eu"));
    let _delegate = cluster.spawn(command.env("KUBECONFIG", cluster.text("admin")));

    cluster.wait_for_log("waiting for Job/migrate");
    let fix = cluster.commit(&service("2", "two"));
    cluster.wait_for_status("the fix", |status| status["commit"] == fix);
    cluster.open_gate();
    cluster.has_ended("succeeded");
    cluster.assert_gave_way(1);
    assert_has(&cluster.belay(&["logs", "1"]).stdout, "Job/migrate is ready");
    cluster.serves("2 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_target_waits_for_its_cluster_and_gets_the_newest_commit() {
    let (cluster, daemon) = with_only(&config_map("first"));
    cluster.has_ended("succeeded");
    daemon.stop();

    let link = Link::new(&cluster);
    link.cut();
    let _daemon = cluster.serve(&[]);
    cluster.commit(&config_map("second"));
    assert_has(&cluster.wait_for_outage(2), "keeps trying: cannot reach the cluster `test`");
    cluster.belay(&["cancel", "2"]).ok();
    assert_has(&cluster.has_ended("cancelled"), "nothing was changed");

    // A newer commit replaces the one that waits.
    cluster.commit(&config_map("third"));
    cluster.wait_for_outage(3);
    cluster.shell("rm k8s/third.yaml");
    cluster.commit(&config_map("fourth"));
    cluster.wait_for_outage(4);
    link.mend();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.run_of(3)["status"], "superseded");
    assert_eq!(cluster.objects(), ["configmap/first", "configmap/fourth", "configmap/second"]);
}

/// Serves a folder, or answers 503 until `is_up`.
fn serve_charts(listener: TcpListener, folder: PathBuf, is_up: Arc<AtomicBool>) {
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else { continue };
        let (status, body) = if !is_up.load(Ordering::SeqCst) {
            ("503 Service Unavailable", Vec::new())
        } else if let Ok(body) = std::fs::read(folder.join(path.trim_start_matches('/'))) {
            ("200 OK", body)
        } else {
            ("404 Not Found", Vec::new())
        };
        let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_target_waits_for_its_chart_repository() {
    let cluster = Cluster::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    cluster.write(&chart());
    cluster.shell(&format!("helm package k8s -d ../charts; helm repo index ../charts --url {url}; rm -r k8s"));
    let is_up = Arc::new(AtomicBool::new(false));
    let folder = cluster.path("charts");
    let is_up_for_server = is_up.clone();
    std::thread::spawn(move || serve_charts(listener, folder, is_up_for_server));

    let from_repository = format!("[{{chart: shop, url: '{url}', version: 1.0.0, values: [values.yaml]}}]");
    cluster.commit(&[service("1", "one").replace("[k8s]", &from_repository), pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.wait_for_outage(1), &url);
    is_up.store(true, Ordering::SeqCst);
    cluster.has_ended("succeeded");
    assert_eq!(cluster.statuses(), ["succeeded"]);
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_first_deployment_that_crashes_until_its_database_is_up_becomes_live() {
    let crashing = "          volumeMounts: [{name: tries, mountPath: /tries}]
          command: [sh, -c, 'echo >> /tries/count; [ $(wc -l < /tries/count) -gt 3 ] || exit 1; sleep 9999']
      volumes: [{name: tries, emptyDir: {}}]
";
    let deployment = MANIFESTS.split("          readinessProbe").next().unwrap();
    let cluster = Cluster::new();
    cluster.commit(&[deployment, crashing, &service("1", "one"), &pipeline("")].concat());
    let _daemon = cluster.serve(&["--drift-interval", "500ms"]);
    assert_has(&cluster.has_ended("failed"), "there is nothing to restore");
    assert_has(&cluster.json(&["status"])["targets"][0]["detail"].to_string(), "it becomes live if it turns healthy");

    let target = &cluster.wait_for_no_drift()["targets"][0];
    assert_eq!(target["state"], "live");
    assert_eq!(target["health"], "healthy");
    let restarts = cluster.admin("kubectl get pods -o 'jsonpath={.items[*].status.containerStatuses[*].restartCount}'");
    assert_eq!(restarts, "3 3");
    assert_eq!(cluster.statuses(), ["failed"]);

    // It is now the release to go back to.
    let smoke = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: exit 1}]");
    cluster.fails(&[EXTRA, &smoke].concat(), "rolled-back", &["rolled back to release 1"]);
    assert_eq!(cluster.objects(), ["deployment/api"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_first_deployment_does_not_become_live_while_its_pod_or_its_claim_is_unready() {
    let cluster = Cluster::new();
    let files = "#- slow/map.yaml\n{apiVersion: v1, kind: Pod, metadata: {name: slow}, spec: {terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: 'demo:1', readinessProbe: {httpGet: {path: /healthz, port: 8080}, initialDelaySeconds: 8}}]}}
#- pod/pod.yaml\n{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: app, image: 'demo:missing'}]}}
#- claim/claim.yaml\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: absent, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
#- all.yaml
service: {name: claim, manifests: [claim]}
---
service: {name: pod, manifests: [pod]}
---
service: {name: slow, manifests: [slow]}
---
pipeline:
  on: push
  environment: live
  service: {items: [claim, pod, slow]}
  stages: [{steps: [{uses: k8sRollingDeployStep, with: {steady_state_timeout: 1s}}]}]
";
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.wait_for_namespace_defaults();
    cluster.commit(files);
    let _daemon = cluster.serve(&["--drift-interval", "500ms"]);
    // The slow pod's probation starts later than the others' would.
    let status = cluster.wait_for_status("the slow pod to be live", |status| status["targets"][2]["state"] == "live");
    assert_eq!(status["targets"][0]["state"], "failed", "the claim");
    assert_eq!(status["targets"][1]["state"], "failed", "the pod without an image");
}
