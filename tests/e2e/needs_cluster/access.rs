//! Contexts, logins and rights.

use super::{Cluster, EXTRA, MANIFESTS, pipeline, service};
use crate::support::{BELAY, assert_has};

impl Cluster {
    /// Makes a service account with rights in the test's namespace alone, and writes its token to `token`.
    fn make_account(&self) {
        self.admin(
            "kubectl create namespace $NAMESPACE; kubectl create serviceaccount deployer
             kubectl create role deployer --verb '*' --resource deployments,services,configmaps,serviceaccounts
             kubectl create role observer --verb get,list,watch --resource pods,pods/log,replicasets,events
             for role in deployer observer; do kubectl create rolebinding $role --role $role --serviceaccount $NAMESPACE:deployer; done
             kubectl create token deployer | tr -d '\\n' > ../token",
        );
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_namespace_only_account_deploys_and_rolls_back_through_an_exec_plugin() {
    let cluster = Cluster::new();
    cluster.make_account();
    cluster.shell(
        r#"cat > ../bin/login <<'END'
#!/bin/sh
printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}' "$(cat "$SANDBOX/token")"
END
        chmod +x ../bin/login
        kubectl config set-credentials deployer --exec-command login --exec-api-version client.authentication.k8s.io/v1 --exec-interactive-mode Never
        kubectl config set-context limited --cluster test --user deployer"#,
    );
    let script = "{run: 'note $(kubectl config get-contexts -o name) $(kubectl get deployments -o name) $(kubectl auth can-i list nodes || true)'}";
    let steps = pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {script}, {{run: test $GREETING != bad}}]"));
    cluster.commit(&[MANIFESTS, &service("1", "one"), &steps, &cluster.environment("", "context: limited")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_eq!(cluster.journal(), ["limited deployment.apps/api no"]);

    cluster.ends(&[&service("2", "bad"), EXTRA].concat(), "rolled-back");
    cluster.serves("1 one");
    cluster.wait_for_no_drift();

    let beyond =
        "#- k8s/role.yaml\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: wide}}";
    cluster.fails(beyond, "failed", &["k8s/role.yaml:1: ClusterRole/wide", "forbidden", "nothing was changed"]);

    for place in ["context: limted", "connector: limted"] {
        cluster.fails(
            &cluster.environment("", place),
            "failed",
            &["there is no context `limted`", "did you mean `limited`?"],
        );
    }

    // A script's kubectl does not fall back to the current context either.
    cluster.fails(&pipeline("steps: [{run: kubectl get pods}]"), "rolled-back", &["exited with status 1"]);
    assert_has(&cluster.last_log(), "context was not found");
}

#[test]
#[ignore = "needs the test cluster"]
fn in_a_pod_it_uses_the_pods_own_account() {
    let cluster = Cluster::new();
    cluster.make_account();
    cluster.wait_for_namespace_defaults();
    let server = cluster.admin(
        "mkdir ../account; cp ../token ../account; printf $NAMESPACE > ../account/namespace; rm -r ../home/.kube
         kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\\.crt}' > ../account/ca.crt
         kubectl config view -o 'jsonpath={.clusters[0].cluster.server}'",
    );
    let steps = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'note $(kubectl get deployments -o name)'}]");
    cluster.commit(&[MANIFESTS, &service("1", "one"), &steps, "#- live.yaml\nenvironment: {name: live}"].concat());

    // As the kubelet would, but in a mount namespace of the daemon's own.
    let script = r#"mount -t tmpfs tmpfs /var/run; mkdir -p /var/run/secrets/kubernetes.io
        cp -r "$SANDBOX/account" /var/run/secrets/kubernetes.io/serviceaccount; exec "$0" serve --repo ."#;
    let mut command = cluster.command("unshare");
    let (_, port) = server.rsplit_once(':').unwrap();
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", port);
    let _daemon = cluster.start(command.args(["--mount", "sh", "-ec", script, BELAY]));
    cluster.has_ended("succeeded");
    assert_has(&cluster.last_log(), "context in-cluster");
    assert_eq!(cluster.journal(), ["deployment.apps/api"]);
    cluster.serves("1 one");

    // Nor is the pod's own cluster what kubectl falls back to.
    let elsewhere = cluster.environment("", "context: elsewhere");
    cluster.ends(&[elsewhere, pipeline("steps: [{run: kubectl get pods}]")].concat(), "rolled-back");
    assert_has(&cluster.last_log(), "context was not found");
}
