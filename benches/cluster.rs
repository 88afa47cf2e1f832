//! A test cluster of a benchmark's own.

use std::process::Command;

use crate::http::free_port;
use crate::support::{Output, Sandbox};

const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-cluster");

/// Gives the sandbox at `$0` the cluster's kubeconfig and its `kubectl`.
const EQUIP_SANDBOX: &str = r#"mkdir -p "$0/home/.kube"
    cp "$KUBECONFIG" "$0/home/.kube/config"
    ln -s "$(command -v kubectl)" "$0/bin""#;

/// Dropping it takes the cluster down.
pub struct Cluster {
    folder: tempfile::TempDir,
}

impl Cluster {
    /// Starts a cluster for a sandbox. If this machine cannot host one, prints why and returns `None`.
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Option<Self> {
        let cluster = Self { folder: tempfile::tempdir().unwrap() };
        for verb in ["install", "up"] {
            let output = cluster.manage(&[&[verb], options].concat());
            if output.code != Some(0) {
                println!("not measured: {}", output.stderr.trim());
                return None;
            }
        }
        cluster.manage(&["exec", "sh", "-ec", EQUIP_SANDBOX, &sandbox.text("")]).ok();
        Some(cluster)
    }

    /// Runs `tests/test-cluster` on this cluster.
    fn manage(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(TEST_CLUSTER);
        command.env("TEST_CLUSTER_DIR", self.folder.path().join("cluster"));
        command.env("TEST_CLUSTER_API_PORT", free_port().to_string());
        command.env("TEST_CLUSTER_REGISTRY_PORT", free_port().to_string());
        Output::of(command.args(arguments))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.manage(&["down"]);
    }
}
