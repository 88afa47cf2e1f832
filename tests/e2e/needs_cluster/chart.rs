//! belay's own chart and images, on the cluster.

use super::crashes::gated;
use super::{Cluster, EXTRA, MANIFESTS, link_programs, pipeline, registry_address, service};
use crate::podman::Podman;
use crate::support::{CHECKOUT, Output, Sandbox, assert_has, assert_has_all, wait_for};

/// The chart's releases, in a namespace beside the one that they deploy to.
struct Home<'a> {
    cluster: &'a Cluster,
    namespace: String,
}

impl Home<'_> {
    /// As [`Cluster::admin`], but in this namespace, and in the sandbox's root.
    #[track_caller]
    fn admin(&self, script: &str) -> String {
        let namespace = &self.namespace;
        self.cluster.admin(&format!(
            "kubectl() {{ command kubectl -n {namespace} \"$@\"; }}; export HELM_NAMESPACE={namespace}; cd ..\n{script}"
        ))
    }

    fn image_repository(&self) -> String {
        format!("{}/{}", registry_address(), self.cluster.namespace)
    }

    /// Builds and pushes the images, and makes both namespaces and the Secret `tls`.
    ///
    /// On the way, it checks that the chart and the git-sync example meet the restricted pod security standard.
    fn prepare(&self) {
        let home = &self.namespace;
        let app_namespace = &self.cluster.namespace;
        let repository = self.image_repository();
        let _podman = Podman::with_belay_images(self.cluster);
        self.admin(&format!(
            "for tag in minimal standard; do
                 podman push -q --tls-verify=false localhost/belay:$tag {repository}:$tag
             done
             kubectl create namespace {app_namespace}
             kubectl create namespace {home}
             kubectl label namespace {home} pod-security.kubernetes.io/warn=restricted

             helm template belay '{CHECKOUT}/packaging/chart' --set image.repository=belay,repo=/repo > rendered.yaml
             for file in rendered.yaml '{CHECKOUT}/packaging/git-sync/belay.yaml'; do
                 kubectl apply --dry-run=server --warnings-as-errors -f \"$file\"
             done

             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt \
                 -subj /CN=belay -addext subjectAltName=DNS:belay -addext basicConstraints=critical,CA:FALSE
             kubectl create secret generic tls --from-file tls.key --from-file tls.crt --from-file ca.crt=tls.crt"
        ));
    }

    /// The cluster has no storage class, so each claim is given a folder.
    fn install(&self, release: &str, values: &str) {
        let home = &self.namespace;
        let repository = self.image_repository();
        self.admin(&format!(
            "install -d -o 65532 -g 65532 volume-{release}
             echo \"{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {home}-{release}, labels: {{test: {home}}}}}, spec: {{capacity: {{storage: 10Gi}},
                 accessModes: [ReadWriteOnce], hostPath: {{path: $PWD/volume-{release}}}, claimRef: {{namespace: {home}, name: state-{release}-0}}}}}}\" | kubectl apply -f -
             echo \"{values}\" | helm install {release} '{CHECKOUT}/packaging/chart' --set image.repository={repository} -f -"
        ));
    }

    fn wait_for_pod(&self, release: &str) {
        let ready = format!(
            "kubectl get pod {release}-0 --ignore-not-found -o 'jsonpath={{.status.containerStatuses[0].ready}}'"
        );
        wait_for("belay's pod", || (self.admin(&ready) == "true").then_some(()));
    }

    /// Waits for the daemon that has no volume, and has the test's `belay` commands run in its pod.
    fn use_only_pod_of_deployment(&self) {
        let ready = "kubectl get pods -l app.kubernetes.io/instance=belay -o 'jsonpath={.items[*].status.containerStatuses[0].ready}'";
        wait_for("belay's new pod", || (self.admin(ready) == "true").then_some(()));
        let kubectl = format!(r#"kubectl --kubeconfig "$SANDBOX/admin" -n {}"#, self.namespace);
        self.cluster.add_program("belay", &format!(r#"exec {kubectl} exec deployment/belay -- belay "$@""#));
    }
}

impl Drop for Home<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "kubectl logs --prefix --tail 40 -l app.kubernetes.io/name=belay";
            eprintln!("{}", self.admin(&format!("kubectl get events || true; {logs} || true")));
        }
        let home = &self.namespace;
        self.admin(&format!("kubectl delete --wait=false namespace {home} || true"));
        self.admin(&format!("kubectl delete --wait=false pv -l test={home} || true"));
    }
}

#[test]
#[ignore = "needs the test cluster, podman and mmdebstrap"]
fn the_chart_deploys_from_inside_outlives_its_pod_and_has_a_delegate_mode() {
    let cluster = Cluster::new();
    let home = Home { cluster: &cluster, namespace: format!("{}-home", cluster.namespace) };
    let app_namespace = &cluster.namespace;
    let home_namespace = &home.namespace;
    home.prepare();

    // The daemon deploys and rolls back from its pod, where the commands of this test run too.
    cluster.commit(&[MANIFESTS, &service("1", "one"), &pipeline("")].concat());
    let repo = "repo: /repo, extraVolumes: [{name: repo, hostPath: {path: $PWD/repo}}], extraVolumeMounts: [{name: repo, mountPath: /repo, readOnly: true}]";
    let rbac = format!("rbac: {{namespaces: [{app_namespace}], podNamespaces: [{app_namespace}]}}");
    let rights = format!("{rbac}, args: [--pod-helper-image=busybox:1.36]");
    // The pod is deleted during a rollout that cannot end, and a stopping daemon gives that step its whole grace.
    let grace = "graceSeconds: 6";
    let values = format!("image: {{tag: minimal}}, existingSecrets: {{tls: tls}}, {grace}, {repo}, {rights}");
    home.install("belay", &format!("{{{values}}}"));
    home.wait_for_pod("belay");
    cluster.add_program(
        "belay",
        &format!(r#"exec kubectl --kubeconfig "$SANDBOX/admin" -n {home_namespace} exec belay-0 -- belay "$@""#),
    );
    cluster.has_ended("succeeded");
    cluster.serves("1 one");
    cluster.fails(&[EXTRA, &service("crash", "two")].concat(), "rolled-back", &["rolled back to release 1"]);
    cluster.serves("1 one");

    // A rollout goes on after the pod is replaced.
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
    assert_has(&cluster.belay(&["doctor"]).ok(), &format!("answers, for the namespace `{app_namespace}`"));

    // Its account has no rights beyond those that it was given.
    let account = format!("system:serviceaccount:{home_namespace}:belay");
    let may = |what: &str| home.admin(&format!("kubectl auth can-i {what} --as {account} || true"));
    assert_eq!(may("get secrets"), "no");
    assert_eq!(may(&format!("create roles -n {app_namespace}")), "no");

    // A backup is restored into an empty volume.
    home.admin(
        "belay backup - > belay.tar; helm uninstall belay
         kubectl wait --for delete pod/belay-0 --timeout 120s; rm -r volume-belay/state",
    );
    home.install("belay", &format!("{{{values}, persistence: {{restore: true}}}}"));
    let restore_state = "kubectl get pods -o 'jsonpath={.items[*].status.initContainerStatuses[0].state}'";
    wait_for("the pod to wait", || home.admin(restore_state).contains("running").then_some(()));
    home.admin("kubectl attach -i -c restore belay-0 < belay.tar");
    home.wait_for_pod("belay");
    cluster.belay(&["unfreeze"]).ok();
    assert_eq!(cluster.statuses().len(), 3);

    // A second release is a delegate, whose standard image has the usual tools.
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
    for part in ["on the delegate `edge`", "deployment.apps/api\n", "Read-only file system\n65532"] {
        assert_has(&cluster.last_log(), part);
    }

    check_life_without_a_volume(&home);
}

/// Moves the daemon of the test above from its volume to a record, and then takes its pod and storage away.
///
/// It is no test of its own, since building the images takes longer than all of this.
fn check_life_without_a_volume(home: &Home) {
    let cluster = home.cluster;
    let admin_token = "0123456789abcdef0123456789abcdef";
    home.admin(&format!(
        "git init -q --bare record.git; chown -R 65532:65532 record.git
         belay secret recipient
         kubectl create secret generic age --from-file volume-belay/state/age.key
         kubectl create secret generic admin --from-literal token={admin_token}"
    ));
    let with_record =
        "image: {tag: standard}, record: {url: /record}, existingSecrets: {ageKey: age, adminToken: admin},
        extraVolumes: [{name: repo, hostPath: {path: $PWD/repo}}, {name: record, hostPath: {path: $PWD/record.git}}],
        extraVolumeMounts: [{name: repo, mountPath: /repo, readOnly: true}, {name: record, mountPath: /record}]";
    let upgrade = |options: &str| {
        home.admin(&format!(
            "echo \"{{{with_record}}}\" | helm upgrade belay '{CHECKOUT}/packaging/chart' --reuse-values -f - {options} 2>&1 || true"
        ))
    };
    let no_volume = "--set persistence.enabled=false,persistence.restore=false";
    assert_has(&upgrade(no_volume), "the state is only on the volume");
    assert_has(&upgrade("--set persistence.restore=false"), "has been upgraded");
    let recorded = "git -c safe.directory='*' --git-dir record.git ls-tree -r --name-only belay/record || true";
    wait_for("the record", || home.admin(recorded).contains("targets/live/api/").then_some(()));
    assert_has(&upgrade(no_volume), "has been upgraded");
    home.admin("kubectl wait --for delete pod/belay-0 --timeout 120s; rm -r volume-belay/state");
    home.use_only_pod_of_deployment();
    assert_has(&upgrade("--set persistence.enabled=true,record.url="), "the state is only in the old record");

    cluster.admin("kubectl delete service/gate");
    cluster.commit(&[gated(MANIFESTS), service("2", "four"), pipeline("")].concat());
    cluster.wait_for_log("waiting for Deployment/api");
    home.admin("kubectl delete pod -l app.kubernetes.io/instance=belay --grace-period 1");
    home.use_only_pod_of_deployment();
    cluster.admin("kubectl expose pod gate --port 80 --target-port 8080");
    cluster.has_ended("succeeded");
    cluster.serves("2 four");
    cluster.fails(&[MANIFESTS, &service("crash", "five")].concat(), "rolled-back", &["rolled back to release"]);
    cluster.serves("2 four");
    assert_eq!(home.admin("kubectl exec deployment/belay -- cat /var/lib/belay/state/token"), admin_token);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_chart_refuses_values_that_would_lose_state() {
    let sandbox = Sandbox::empty();
    link_programs(&sandbox);
    let render = |values: &str| {
        let whole = "image.repository=belay,repo=/repo,persistence.enabled=false,record.url=git@git.invalid:a.git,\
            existingSecrets.ageKey=age,existingSecrets.adminToken=admin";
        let chart = format!("{CHECKOUT}/packaging/chart");
        Output::of(sandbox.command("helm").args(["template", "belay", &chart, "--set", whole, "--set", values]))
    };
    assert_has_all(&render("failoverSeconds=7").ok(), &["kind: Deployment", "tolerationSeconds: 7"]);
    let refusals = [
        ("record.url=", "set `record.url`"),
        ("record.url=/tmp/record", "would be lost with the pod"),
        ("existingSecrets.ageKey=", "set `existingSecrets.ageKey`"),
        ("existingSecrets.adminToken=", "set `existingSecrets.adminToken`"),
        ("persistence.existingClaim=old", "need `persistence.enabled`"),
        ("mode=delegate", "needs its volume"),
    ];
    for (values, refusal) in refusals {
        assert_has(&render(values).failed(), refusal);
    }
}
