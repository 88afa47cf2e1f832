//! What the tests of a lost state share: a service that shows its version without a pod, and ways to ask for that.

use serde_json::Value;

use super::Cluster;
use crate::support::{Daemon, list, wait_until};

/// The version `unready` never finishes its rollout. The others need no pod.
pub const DEPLOYMENT: &str = r#"#- k8s/api.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: ${{ artifacts.primary.tag == "unready" ? 1 : 0 }}
  minReadySeconds: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: ${{ artifacts.primary.image }}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1}
"#;

/// The pipeline `release` deploys [`DEPLOYMENT`] with the version of an input, whose default is 1.
///
/// `stage` is more keys of its stage, in flow style.
pub fn project(stage: &str) -> String {
    let entities = r#"#- deploy.yaml
service:
  name: api
  artifacts: {primary: {image: demo, tag: "${{ inputs.version }}"}}
  manifests: [k8s]
---
pipeline:
  name: release
  on: push
  inputs: {version: {default: "1"}}
  stages:
"#;
    format!("{entities}    - {{service: api, environment: live, {stage}}}\n{DEPLOYMENT}")
}

impl Cluster {
    /// Starts a daemon that signs its summaries, and has not been told that nothing is deployed yet.
    pub fn serve_in_doubt_with_key(&self, options: &[&str]) -> Daemon {
        self.serve_in_doubt(&[&["--age-key", &self.text("age.key")], options].concat())
    }

    /// Starts a daemon that signs its summaries.
    pub fn serve_with_key(&self, options: &[&str]) -> Daemon {
        self.serve(&[&["--age-key", &self.text("age.key")], options].concat())
    }

    pub fn replace_state_by_backup(&self, daemon: Daemon) {
        self.lose_state(daemon);
        self.belay(&["restore", "../backup.tar"]).ok();
    }

    pub fn release_version(&self, version: &str) {
        self.belay(&["run", "release", "--input", &format!("version={version}"), "--wait"]).ok();
    }

    pub fn start_endless_rollout(&self) {
        self.belay(&["run", "release", "--input", "version=unready"]).ok();
        wait_until("the rollout", || self.image_of_api() == "demo:unready");
    }

    pub fn image_of_api(&self) -> String {
        let deployment = self.get("deployment/api");
        deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
    }

    /// Waits as `settle` does, and returns what the status says of the first target.
    pub fn first_detail(&self) -> String {
        self.settle()["targets"][0]["detail"].as_str().unwrap_or_default().to_owned()
    }

    pub fn wait_until_all_synced(&self) -> Value {
        self.settle();
        self.wait_for_status("every target to be in sync", |status| {
            list(&status["targets"]).iter().all(|target| target["sync"] == "synced")
        })
    }
}
