//! What belay must leave alone, or give back, when steps, targets and people share a cluster.

use super::helm::{chart, charted};
use super::{Cluster, MANIFESTS, config_map, pipeline, programs_folder, service, with_only};
use crate::delegates::{Site, delegate_token};
use crate::support::{BELAY, Daemon, assert_has};

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, annotations: {harness.io/direct-apply: 'true'}},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}\n";
const TESTED: &str =
    "steps: [{uses: helm-deploy}, {run: 'note $(kubectl get configmaps -o name); test $GREETING != bad'}]";

impl Cluster {
    fn uid(&self, object: &str) -> String {
        self.get(object)["metadata"]["uid"].to_string()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn one_step_does_not_prune_what_another_applies_even_if_that_is_skipped() {
    let (cluster, _daemon) = with_only(&config_map("a"));
    cluster.has_ended("succeeded");
    let steps = "steps: [{uses: k8sRollingDeployStep, if: serviceVariables.GREETING == 'one', with: {manifests: db}}, {uses: k8sRollingDeployStep}]";
    cluster.ends(&[config_map("db").replace("k8s/", "db/"), pipeline(steps)].concat(), "succeeded");
    cluster.ends(&service("1", "two"), "succeeded");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/db"]);

    for with in ["{release: another}", "{select_delete_resources: resources}", "{resources: '${{ \"\" }}'}"] {
        cluster.fails(
            &pipeline(&format!("steps: [{{uses: k8sDeleteStep, with: {with}}}]")),
            "failed",
            &["nothing was changed"],
        );
    }
    cluster.ends(&pipeline("steps: [{uses: k8sRollingDeployStep, with: {dry_run: '${{ 1 < 2 }}'}}]"), "succeeded");
    assert!(cluster.last_run()["jobs"][0]["release"].is_null());
    cluster.ends(&pipeline(""), "succeeded");
    assert_eq!(cluster.objects(), ["configmap/a"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn helm_deletes_nothing_early_and_nothing_that_was_there_before_or_holds_data() {
    let in_chart = |name| config_map(name).replace("k8s/", "k8s/templates/");
    let (cluster, _daemon) = Cluster::serving_chart(TESTED);
    cluster.ends(&in_chart("old"), "succeeded");
    std::fs::write(cluster.path("claim"), format!("#\n{CLAIM}")).unwrap();
    cluster.admin(
        "kubectl apply -f ../claim; kubectl create configmap theirs --from-literal a=b; rm k8s/templates/old.yaml",
    );
    let uids = || ["configmap/old", "configmap/theirs", "pvc/data"].map(|object| cluster.uid(object));
    let before = uids();
    cluster.ends(
        &[&in_chart("theirs"), "#- k8s/templates/claim.yaml\n", CLAIM, &charted("1", "bad")].concat(),
        "rolled-back",
    );
    assert_eq!((uids(), &cluster.get("configmap/theirs")["data"]["a"]), (before, &"b".into()));
    assert!(!cluster.get("configmap/old").to_string().contains("resource-policy"));

    // Only the configuration changes, which Helm alone would not restart the pods for.
    let pods = cluster.admin("kubectl get replicasets -o name").lines().count();
    cluster.ends(&charted("1", "two"), "succeeded");
    assert_eq!(cluster.admin("kubectl get replicasets -o name").lines().count(), pods + 1);
    assert_has(cluster.journal().last().unwrap(), "configmap/old");
    assert!(!cluster.objects().contains(&"configmap/old".to_owned()));

    let (uid, web) = (cluster.uid("configmap/theirs"), "#- web.yaml\nservice: {name: web, manifests: [web]}\n");
    cluster.shell("mkdir web; git mv k8s/templates/theirs.yaml web");
    cluster.ends(&[web, &pipeline("").replace("service: api", "service: all")].concat(), "succeeded");
    cluster.shell("git rm -q api.yaml");
    cluster.deploy("");
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_eq!((cluster.objects(), cluster.uid("configmap/theirs")), (vec!["configmap/theirs".to_owned()], uid));
    assert_eq!(cluster.admin("helm list -q; kubectl get pvc -o name"), "persistentvolumeclaim/data");
}

#[test]
#[ignore = "needs the test cluster"]
fn helm_leaves_an_autoscalers_replicas_and_shows_no_secret_that_it_once_had() {
    let cluster = Cluster::new();
    let secret = "#- k8s/templates/login.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: login}, data: {a: {{ printf \"u:%s\" .Values.token | upper | b64enc }} }}\n";
    let values =
        "#- values.yaml\n{tag: '${{ artifacts.primary.tag }}', greeting: one, token: '${{ secrets.token }}'}\n";
    cluster.commit(&[&chart(), secret, values, &charted("1", "one"), &pipeline("")].concat());
    let _daemon = cluster.start(
        cluster.command(crate::support::BELAY).env("BELAY_SECRET_TOKEN", "dummy-value").args(["serve", "--repo", "."]),
    );
    cluster.has_ended("succeeded");
    assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
    cluster.write(&secret.replace(".Values.token", "\"plain\""));
    assert_has(&cluster.belay(&["diff"]).ok(), "-  a: \"*** (before)\"");

    cluster.admin("kubectl autoscale deployment/api --min 1 --max 9; kubectl scale deployment/api --replicas 3");
    cluster.ends(&charted("2", "one"), "succeeded");
    assert_eq!(cluster.get("deployment/api")["spec"]["replicas"], 3);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_handover_that_fails_gives_the_object_back() {
    let cluster = Cluster::new();
    let web = |tag| {
        service(tag, "one").replace("api.yaml", "web.yaml").replace("name: api", "name: web").replace("[k8s]", "[web]")
    };
    let all = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'test ${{ artifacts.primary.tag }} = 1'}]")
        .replace("service: api", "service: all");
    cluster.commit(
        &[MANIFESTS, &config_map("a"), &config_map("b").replace("k8s/", "web/"), &service("1", "one"), &web("1"), &all]
            .concat(),
    );
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.shell("git mv k8s/app.yaml web");
    cluster.push(&web("2"));
    cluster.belay(&["approve", "2"]).ok();
    cluster.has_ended("rolled-back");
    cluster.serves("1 one");
    assert_eq!(cluster.get("deployment/api")["metadata"]["annotations"]["belay/target"], "api/live/default");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_first_colour_that_fails_leaves_what_kubectl_deployed_as_it_was() {
    let cluster = Cluster::new();
    cluster.commit(
        &[MANIFESTS, &service("1", "one"), &pipeline("steps: [{uses: k8sBlueGreenDeployStep}, {run: exit 1}]")]
            .concat(),
    );
    cluster.admin("kubectl create namespace $NAMESPACE; belay render api | kubectl apply -f -");
    cluster.serves("1 one");
    let state = || (cluster.objects(), cluster.get("service/api")["spec"].take());
    let (before, _daemon) = (state(), cluster.serve(&[]));
    cluster.has_ended("failed");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollout_that_someone_has_paused_is_no_success() {
    let (cluster, _daemon) = Cluster::serving("");
    cluster.admin("kubectl rollout pause deployment/api");
    cluster.fails(&service("2", "one"), "rolled-back", &["someone has paused its rollout"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_job_that_ends_while_the_daemon_is_down_is_judged_and_not_run_again() {
    let job = "#- k8s/job.yaml
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {backoffLimit: 0, ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never,
 containers: [{name: job, image: 'demo:1', args: [sh, -c, 'until timeout 2 wget -qO- http://gate; do sleep 0.3; done; exit 1']}]}}}}\n";
    let (cluster, daemon) = with_only(job);
    cluster.wait_for_log("waiting for Job/migrate");
    drop(daemon);
    cluster.open_gate();
    cluster.admin("kubectl wait job/migrate --for delete --timeout 90s");
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "Job/migrate has failed, and been deleted");
}

const WEB: &str = "#- web.yaml\nservice: {name: web, manifests: [web]}
#- web-ship.yaml\npipeline: {on: push, stages: [{service: web, environment: limited}]}\n";

fn web_config_map(name: &str) -> String {
    let manifest = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{by: web}}}}");
    format!("#- web/{name}.yaml\n{manifest}\n")
}

/// Deploys `api` as a Helm release with the ConfigMap `shared`.
fn with_helm_release() -> (Cluster, Daemon) {
    let chart = "#- k8s/Chart.yaml\n{apiVersion: v2, name: api, version: 1.0.0}\n";
    let (cluster, daemon) = with_only(&[chart, &config_map("shared").replace("k8s/", "k8s/templates/")].concat());
    cluster.has_ended("succeeded");
    (cluster, daemon)
}

impl Cluster {
    fn damage_inventories(&self) {
        self.shell_in("", "for file in state/inventories/*.json; do echo '{' > $file; done");
    }

    /// Makes an account that may do only these to ConfigMaps. Returns the environment `limited`, which uses it.
    fn limited_environment(&self, verbs: &str) -> String {
        self.admin(&format!(
            "kubectl create serviceaccount limited; kubectl create role limited --verb {verbs} --resource configmaps
             kubectl create rolebinding limited --role limited --serviceaccount $NAMESPACE:limited
             until kubectl auth can-i get configmaps --as system:serviceaccount:$NAMESPACE:limited; do sleep 0.1; done
             token=$(kubectl create token limited); unset KUBECONFIG
             command kubectl config set-credentials limited --token $token
             command kubectl config set-context limited --cluster test --user limited"
        ));
        self.environment("", "context: limited").replace("live", "limited")
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn an_account_that_may_not_read_secrets_takes_over_from_helm_but_not_from_another_target() {
    let (cluster, _daemon) = with_helm_release();
    cluster.write("#- old/Chart.yaml\n{apiVersion: v2, name: old, version: 1.0.0}\n");
    cluster.write(&config_map("free").replace("k8s/", "old/templates/"));
    cluster.admin("helm install old old; rm -r old");
    let limited = cluster.limited_environment("get,list,create,patch,delete");
    cluster.ends(&[WEB, &limited, &web_config_map("free")].concat(), "succeeded");
    assert_eq!(cluster.get("configmap/free")["data"]["by"], "web");

    cluster.fails(&web_config_map("shared"), "failed", &["ConfigMap/shared belongs to the target api/live/default"]);
    assert!(cluster.get("configmap/shared")["data"].is_null());
}

#[test]
#[ignore = "needs the test cluster"]
fn an_object_whose_owner_cannot_be_found_out_is_not_overwritten() {
    let (cluster, _daemon) = with_helm_release();
    cluster.damage_inventories();
    let web = WEB.replace("limited", "live");
    cluster.fails(&[web, web_config_map("shared")].concat(), "failed", &["is damaged", "nothing was changed"]);
    assert!(cluster.get("configmap/shared")["data"].is_null());
}

#[test]
#[ignore = "needs the test cluster"]
fn an_object_is_not_deleted_by_an_account_that_may_not_make_it_again() {
    let cluster = Cluster::new();
    cluster.admin(
        r#"kubectl create namespace $NAMESPACE; kubectl create configmap fixed
        kubectl patch configmap fixed -p '{"immutable": true}'"#,
    );
    let before = cluster.uid("configmap/fixed");
    let manifest = web_config_map("fixed").replace("name: fixed", "name: fixed, annotations: {belay/recreate: 'true'}");
    cluster.commit(&[WEB, &cluster.limited_environment("get,list,patch,delete"), &manifest].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "nothing was changed");
    assert_eq!(cluster.uid("configmap/fixed"), before);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_object_that_may_have_moved_to_a_broken_target_is_not_pruned_at_once() {
    let (cluster, _daemon) = with_only(&[config_map("a"), config_map("moving")].concat());
    cluster.has_ended("succeeded");
    cluster.shell("mkdir web; git mv k8s/moving.yaml web");
    let web = WEB.replace("on: push, ", "").replace("limited", "live");
    let note = cluster.ends(&[&web, "#- web/broken.yaml\n{kind: ConfigMap\n"].concat(), "succeeded");
    assert_has(&note, "ConfigMap/moving kept, as it may have moved to web");
    assert_has(&cluster.last_log(), "ConfigMap/moving kept, as it may have moved to web");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/moving"]);

    // A target that stays broken does not hold up pruning for ever.
    cluster.shell("git rm -q web/moving.yaml");
    assert_eq!(cluster.ends(&config_map("b"), "succeeded"), "");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/b"]);
    cluster.ends(&config_map("c"), "succeeded");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/b", "configmap/c"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_removal_does_not_take_a_cluster_that_refuses_to_answer_for_another() {
    let (cluster, _daemon) = with_only(&config_map("a"));
    cluster.has_ended("succeeded");
    // The same server under another address, for an account that may read nothing.
    cluster.admin(
        r#"kubectl create serviceaccount nobody; token=$(kubectl create token nobody)
        server=$(kubectl config view -o 'jsonpath={.clusters[0].cluster.server}'); unset KUBECONFIG
        kubectl config set-cluster alias --server "https://localhost:${server##*:}" --insecure-skip-tls-verify
        kubectl config set-credentials nobody --token $token
        command kubectl config set-context alias --cluster alias --user nobody"#,
    );
    cluster.shell("git rm -q api.yaml ship.yaml");
    let web = WEB.replace("on: push, ", "").replace("[web]", "[k8s]");
    cluster.deploy(&[web, cluster.environment("", "context: alias").replace("live", "limited")].concat());
    assert_has(&cluster.belay(&["remove", "api"]).failed(), "still renders: ConfigMap/a");
    assert_eq!(cluster.objects(), ["configmap/a", "serviceaccount/nobody"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_script_does_not_start_while_its_targets_cluster_is_unknown() {
    let (cluster, _daemon) = with_only(&config_map("a"));
    cluster.has_ended("succeeded");
    cluster.damage_inventories();
    cluster.fails(&pipeline("steps: [{run: note ran}, {uses: k8sRollingDeployStep}]"), "failed", &["is damaged"]);
    assert_eq!(cluster.journal(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_delegate_does_not_take_a_damaged_inventory_for_an_empty_one() {
    let cluster = Cluster::new();
    let site = Site::new();
    let environment = cluster.environment("", "delegate: eu");
    cluster.commit(&[config_map("a"), service("1", "one"), pipeline(""), environment].concat());
    let _daemon = site.serve(&cluster, &[]);
    let mut command = site.command(&cluster, "first", &delegate_token(&cluster, "first", "eu"));
    let _delegate = cluster.spawn(command.env("KUBECONFIG", cluster.text("admin")));
    cluster.has_ended("succeeded");
    cluster.damage_inventories();
    cluster.fails(&config_map("b"), "failed", &["is damaged", "nothing was changed"]);
    assert_eq!(cluster.objects(), ["configmap/a"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_helm_release_of_an_unknown_target_is_taken_over_only_once_it_is_given_up() {
    let cluster = Cluster::new();
    cluster.write("#- old/Chart.yaml\n{apiVersion: v2, name: old, version: 1.0.0}\n");
    cluster.write(&config_map("shared").replace("k8s/", "old/templates/"));
    cluster.admin("helm install old old --create-namespace --labels belay-target=0123abcd; rm -r old");
    cluster.commit(&[WEB.replace("limited", "live"), web_config_map("shared")].concat());
    let _daemon = cluster.serve(&[]);
    let note = cluster.has_ended("failed");
    assert_has(&note, "the Helm release `old` belongs to a target that this belay does not know");
    assert!(cluster.get("configmap/shared")["data"].is_null());

    let hint = note.split('`').find(|part| part.starts_with("kubectl")).unwrap();
    cluster.admin(hint);
    cluster.ends(&web_config_map("another"), "succeeded");
    assert_eq!(cluster.get("configmap/shared")["data"]["by"], "web");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_neighbour_with_a_private_chart_holds_up_pruning_only_until_its_new_chart_is_deployed() {
    let cluster = Cluster::new();
    cluster.write("#- web/Chart.yaml\n{apiVersion: v2, name: web, version: 1.0.0}\n");
    cluster.write(&web_config_map("web").replace("web/", "web/templates/"));
    cluster.admin(
        "for version in 1.0.0 2.0.0 3.0.0; do helm package web -d ../www --version $version; done; rm -r web
         helm repo index ../www; echo /:reader:dummy-password > ../httpd.conf",
    );
    let busybox =
        cluster.shell(&format!("find '{}/../../deb' -type f -name busybox -perm -u+x | head -n 1", programs_folder()));
    let address = format!("127.0.0.1:{}", crate::http::free_port());
    let mut httpd = cluster.command(&busybox);
    httpd.args(["httpd", "-f", "-p", &address, "-h", &cluster.text("www"), "-c", &cluster.text("httpd.conf")]);
    let _server = cluster.spawn(&mut httpd);
    let web = |version: &str, tag: &str| {
        let login = "user: reader, password: '${{ secrets.charts }}'";
        format!(
            "#- web.yaml
service:
  name: web
  artifacts: {{primary: {{type: docker, spec: {{image: demo, tag: {tag}}}}}}}
  manifests: [{{chart: web, url: 'http://{address}', version: {version}, {login}}}]
"
        )
    };
    let web_pipeline = "#- web-ship.yaml\npipeline: {name: web-ship, stages: [{service: web, environment: live}]}\n";
    let manifests = ["a", "b", "c", "d"].map(config_map).concat();
    cluster.commit(&[&manifests, &service("1", "one"), &pipeline(""), &web("1.0.0", "1"), web_pipeline].concat());
    let mut serve = cluster.command(BELAY);
    let _daemon = cluster.start(serve.env("BELAY_SECRET_CHARTS", "dummy-password").args(["serve", "--repo", "."]));
    cluster.has_ended("succeeded");

    cluster.shell("git rm -q k8s/d.yaml");
    assert_eq!(cluster.ends(&web("1.0.0", "2"), "succeeded"), "", "a new tag takes no object");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/b", "configmap/c"]);

    cluster.commit(&web("2.0.0", "2"));
    cluster.settle();
    cluster.belay(&["run", "web-ship", "--wait"]).ok();
    cluster.shell("git rm -q k8s/c.yaml");
    assert_eq!(cluster.ends(&service("1", "two"), "succeeded"), "", "the new chart has been deployed");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/b", "configmap/web"]);

    cluster.shell("git rm -q k8s/b.yaml");
    assert_has(&cluster.ends(&web("3.0.0", "2"), "succeeded"), "ConfigMap/b kept, as it may have moved to web");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/b", "configmap/web"]);

    // A further change of the chart does not renew the doubt.
    assert_eq!(cluster.ends(&[web("1.0.0", "2"), config_map("e")].concat(), "succeeded"), "");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/e", "configmap/web"]);
}
