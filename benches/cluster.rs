//! A test cluster of a benchmark's own.

use std::process::Command;

use crate::http::free_port;
use crate::support::{Output, Sandbox};

const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-cluster");

pub struct Cluster {
    folder: tempfile::TempDir,
}

impl Cluster {
    /// Gives the sandbox its kubeconfig and a `kubectl`. Says why if this machine cannot host it.
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Option<Self> {
        let cluster = Self { folder: tempfile::tempdir().unwrap() };
        for verb in ["install", "up"] {
            let output = cluster.manage(&[&[verb], options].concat());
            if output.code != Some(0) {
                println!("not measured: {}", output.stderr.trim());
                return None;
            }
        }
        let script = r#"mkdir -p "$0/home/.kube"; cp "$KUBECONFIG" "$0/home/.kube/config"; ln -s "$(command -v kubectl)" "$0/bin""#;
        cluster.manage(&["exec", "sh", "-ec", script, &sandbox.text("")]).ok();
        Some(cluster)
    }

    fn manage(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(TEST_CLUSTER);
        command
            .envs(["API", "REGISTRY"].map(|server| (format!("TEST_CLUSTER_{server}_PORT"), free_port().to_string())));
        Output::of(command.env("TEST_CLUSTER_DIR", self.folder.path().join("cluster")).args(arguments))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.manage(&["down"]);
    }
}
