//! belay's own chart and images, on the cluster.

use super::crashes::gated;
use super::*;
use crate::podman::Podman;

/// The chart's releases, in a namespace beside the one that they deploy to.
struct Home<'a> {
    cluster: &'a Cluster,
    namespace: String,
}

impl Home<'_> {
    #[track_caller]
    fn admin(&self, script: &str) -> String {
        let namespace = &self.namespace;
        self.cluster.admin(&format!(
            "kubectl() {{ command kubectl -n {namespace} \"$@\"; }}; export HELM_NAMESPACE={namespace}; cd ..\n{script}"
        ))
    }

    /// The cluster has no storage class, so each claim is given a folder.
    fn install(&self, release: &str, values: &str) {
        let (home, own, registry) = (&self.namespace, &self.cluster.namespace, &CLUSTER[2]);
        self.admin(&format!(
            "install -d -o 65532 -g 65532 volume-{release}
             echo \"{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {home}-{release}, labels: {{test: {home}}}}}, spec: {{capacity: {{storage: 10Gi}},
                 accessModes: [ReadWriteOnce], hostPath: {{path: $PWD/volume-{release}}}, claimRef: {{namespace: {home}, name: state-{release}-0}}}}}}\" | kubectl apply -f -
             echo \"{values}\" | helm install {release} '{CHECKOUT}/packaging/chart' --set image.repository={registry}/{own} -f -"
        ));
    }

    fn wait_for_pod(&self, release: &str) {
        let ready = format!(
            "kubectl get pod {release}-0 --ignore-not-found -o 'jsonpath={{.status.containerStatuses[0].ready}}'"
        );
        wait_for("belay's pod", || (self.admin(&ready) == "true").then_some(()));
    }
}

impl Drop for Home<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.admin("kubectl get events || true; kubectl logs --prefix --tail 40 -l app.kubernetes.io/name=belay || true"));
        }
        let home = &self.namespace;
        self.admin(&format!("kubectl delete --wait=false namespace {home} || true; kubectl delete --wait=false pv -l test={home} || true"));
    }
}

#[test]
#[ignore = "needs the test cluster, podman and mmdebstrap"]
fn the_chart_deploys_from_inside_outlives_its_pod_and_has_a_delegate_mode() {
    let cluster = Cluster::new();
    let home = Home { cluster: &cluster, namespace: format!("{}-home", cluster.namespace) };
    let (own, near, registry) = (&cluster.namespace, &home.namespace, &CLUSTER[2]);
    let podman = Podman::with_belay_images(&cluster);
    home.admin(&format!(
        "for tag in minimal standard; do podman push -q --tls-verify=false localhost/belay:$tag {registry}/{own}:$tag; done
         kubectl create namespace {own}; kubectl create namespace {near}; kubectl label namespace {near} pod-security.kubernetes.io/warn=restricted
         helm template belay '{CHECKOUT}/packaging/chart' --set image.repository=belay,repo=/repo > rendered.yaml
         for file in rendered.yaml '{CHECKOUT}/packaging/git-sync/belay.yaml'; do kubectl apply --dry-run=server --warnings-as-errors -f \"$file\"; done
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt -subj /CN=belay \
             -addext subjectAltName=DNS:belay -addext basicConstraints=critical,CA:FALSE
         kubectl create secret generic tls --from-file tls.key --from-file tls.crt --from-file ca.crt=tls.crt"
    ));
    drop(podman);

    cluster.commit(&[MANIFESTS, &service("1", "one"), &pipeline("")].concat());
    let repo = "repo: /repo, extraVolumes: [{name: repo, hostPath: {path: $PWD/repo}}], extraVolumeMounts: [{name: repo, mountPath: /repo, readOnly: true}]";
    let rights =
        format!("rbac: {{namespaces: [{own}], podNamespaces: [{own}]}}, args: [--pod-helper-image=busybox:1.36]");
    // The pod is deleted during a rollout that cannot end, and a stopping daemon gives that step its whole grace.
    let grace = "graceSeconds: 6";
    let values = format!("image: {{tag: minimal}}, existingSecrets: {{tls: tls}}, {grace}, {repo}, {rights}");
    home.install("belay", &format!("{{{values}}}"));
    home.wait_for_pod("belay");
    cluster.add_program(
        "belay",
        &format!(r#"exec kubectl --kubeconfig "$SANDBOX/admin" -n {near} exec belay-0 -- belay "$@""#),
    );
    cluster.has_ended("succeeded");
    cluster.serves("1 one");
    cluster.fails(&[EXTRA, &service("crash", "two")].concat(), "rolled-back", &["rolled back to release 1"]);
    cluster.serves("1 one");

    let as_pod =
        "runtime: kubernetes, steps: [{uses: k8sRollingDeployStep}, {run: 'echo in a pod with $(ls k8s/app.yaml)'}]";
    cluster.commit(&[gated(MANIFESTS), service("2", "two"), pipeline(as_pod)].concat());
    cluster.wait_for_log("waiting for Deployment/api");
    home.admin("kubectl delete pod belay-0");
    home.wait_for_pod("belay");
    cluster.open_gate();
    cluster.has_ended("succeeded");
    cluster.serves("2 two");
    assert_eq!(cluster.statuses(), ["succeeded", "rolled-back", "succeeded"]);
    assert_has(&cluster.last_log(), "in a pod with k8s/app.yaml");
    assert_has(&cluster.belay(&["doctor"]).ok(), &format!("answers, for the namespace `{own}`"));
    let may =
        |what: &str| home.admin(&format!("kubectl auth can-i {what} --as system:serviceaccount:{near}:belay || true"));
    assert_eq!([may("get secrets"), may(&format!("create roles -n {own}"))], ["no", "no"]);

    home.admin("belay backup - > belay.tar; helm uninstall belay; kubectl wait --for delete pod/belay-0 --timeout 120s; rm -r volume-belay/state");
    home.install("belay", &format!("{{{values}, persistence: {{restore: true}}}}"));
    wait_for("the pod to wait", || {
        home.admin("kubectl get pods -o 'jsonpath={.items[*].status.initContainerStatuses[0].state}'")
            .contains("running")
            .then_some(())
    });
    home.admin("kubectl attach -i -c restore belay-0 < belay.tar");
    home.wait_for_pod("belay");
    cluster.belay(&["unfreeze"]).ok();
    assert_eq!(cluster.statuses().len(), 3);

    let token = cluster.token("edge", &["--role", "delegate"]);
    home.admin(&format!(
        "ssh-keygen -qt ed25519 -N '' -f key; kubectl create secret generic key --from-file ssh-privatekey=key
         kubectl create secret generic token --from-literal token={token}"
    ));
    let delegate = "mode: delegate, delegate: {server: 'https://belay:7717', tags: [edge]}, existingSecrets: {token: token, tls: tls, ssh: key}";
    home.install("belay-edge", &format!("{{image: {{tag: standard}}, {delegate}, {rights}}}"));
    let tools = "git --version; kustomize version; helm list; ssh-keygen -yf /etc/belay/ssh/ssh-privatekey; kubectl get deployments -o name; touch /etc/x || id -u";
    let steps = pipeline(&format!("delegate: edge, steps: [{{uses: k8sRollingDeployStep}}, {{run: '{tools}'}}]"));
    cluster.ends(&[MANIFESTS, &service("3", "three"), &steps].concat(), "succeeded");
    cluster.serves("3 three");
    ["on the delegate `edge`", "deployment.apps/api\n", "Read-only file system\n65532"]
        .iter()
        .for_each(|part| assert_has(&cluster.last_log(), part));
}
