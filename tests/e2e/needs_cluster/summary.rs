//! The summary that each target keeps in its cluster, and what belay can still do with it when its own files are gone.

use serde_json::{Value, json};

use super::helm::{chart, charted};
use super::{Cluster, MANIFESTS, config_map, pipeline, service};
use crate::support::{Daemon, assert_has, list};

/// Fails if the greeting is `bad`, but first waits at the gate of that name.
const SMOKE_TEST: &str = "{run: 'test $GREETING != bad || { note bad; hold bad; exit 1; }'}";

const GREETING: &str = "#- k8s/greeting.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: greeting}
data:
  text: ${{ serviceVariables.GREETING }}
";

impl Cluster {
    /// Lists the ConfigMaps that are summaries, in a namespace.
    fn summaries_in(&self, namespace: &str) -> Vec<Value> {
        let listed = self.admin(&format!("kubectl get configmaps -n {namespace} -l belay/summary -o json"));
        list(&serde_json::from_str::<Value>(&listed).unwrap()["items"]).to_vec()
    }

    /// Returns the data of the namespace's one summary, with its JSON parsed.
    #[track_caller]
    fn summary(&self) -> Value {
        let summaries = self.summaries_in(&self.namespace);
        assert_eq!(summaries.len(), 1);
        let mut data = summaries[0]["data"].clone();
        for key in ["release", "inventory"] {
            data[key] = data[key].as_str().map_or(Value::Null, |text| text.parse().unwrap());
        }
        data
    }

    /// Says which version the summary names, whether that is current, and which objects it lists.
    #[track_caller]
    pub fn summary_line(&self) -> String {
        let summary = self.summary();
        let items = list(&summary["inventory"]["items"]).iter();
        let mut names: Vec<&str> = items.map(|item| item["address"]["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        let version = summary["release"]["versions"]["primary"]["tag"].as_str().unwrap();
        format!("{version} {} {}", summary["current"].as_str().unwrap(), names.join(","))
    }

    /// Restarts the daemon without its inventories and without what its releases have applied.
    fn restart_without_kubernetes_files(&self, daemon: Daemon) -> Daemon {
        daemon.stop();
        self.shell_in("state", "rm -r inventories releases/*/applied");
        self.serve(&["--drift-interval", "500ms"])
    }

    fn greeting(&self) -> Value {
        self.get("configmap/greeting")["data"]["text"].clone()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_summary_names_only_a_release_that_has_passed_and_follows_its_target() {
    let cluster = Cluster::new();
    let secret =
        "#- k8s/key.yaml\napiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData:\n  key: ${{ inputs.key }}\n";
    let stages = format!(
        "#- ship.yaml
pipeline:
  on: {{push: {{inputs: {{key: chosen, why: '${{{{ trigger.commit.message }}}}'}}}}}}
  inputs: {{key: {{type: secret}}, why: {{}}}}
  stages:
    - {{service: api, environment: live}}
    - {{service: api, environment: live, steps: [{SMOKE_TEST}, {{run: 'echo \"${{{{ inputs.why }}}}\"'}}]}}
"
    );
    cluster.write(&[GREETING, secret, &service("1", "one"), &stages].concat());
    cluster.shell("git add -A; git commit -qm 'the password is swordfish'");
    let mut serve = cluster.command(crate::support::BELAY);
    let _daemon = cluster.start(serve.env("BELAY_SECRET_CHOSEN", "hunter2-hunter2").args(["serve", "--repo", "."]));
    cluster.has_ended("succeeded");
    assert_eq!(cluster.summary_line(), "1 true greeting,key");
    assert_eq!(cluster.summary()["release"]["withheld_inputs"], json!([]));
    cluster.belay(&["run", "ship", "--input", "key=chosen", "--wait"]).ok();
    let first = cluster.summary();
    assert_eq!(first["release"]["commit"], cluster.shell("git rev-parse HEAD"));
    assert_eq!(first["release"]["withheld_inputs"], json!(["key"]));
    for hidden in ["swordfish", "hunter2", "aHVudGVy", "chosen"] {
        assert!(!first.to_string().contains(hidden), "{first}");
    }

    cluster.commit(&[service("2", "bad"), config_map("added")].concat());
    cluster.wait_for_notes(1);
    assert_eq!(cluster.summary_line(), "1 false added,greeting,key");
    cluster.open("bad");
    cluster.has_ended("rolled-back");
    assert_eq!(cluster.summary_line(), "1 true greeting,key");
    assert_eq!(cluster.summary()["release"]["started"], first["release"]["started"]);

    let elsewhere = format!("{}-2", cluster.namespace);
    let moved = cluster.environment("", "").replace(&cluster.namespace, &elsewhere);
    cluster.ends(&[service("3", "three"), moved].concat(), "succeeded");
    assert_eq!(cluster.summaries_in(&cluster.namespace).len(), 0);
    assert_eq!(cluster.summaries_in(&elsewhere)[0]["data"]["current"], "true");

    cluster.shell("git rm -q api.yaml ship.yaml");
    cluster.deploy("");
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_eq!(cluster.summaries_in(&elsewhere).len(), 0);
    cluster.admin(&format!("kubectl delete namespace {elsewhere} --wait=false"));
}

#[test]
#[ignore = "needs the test cluster"]
fn without_its_files_belay_still_heals_rolls_back_and_prunes_only_what_is_its_own() {
    let cluster = Cluster::new();
    let steps = format!(
        "steps: [{{uses: k8sRollingDeployStep}}, {{uses: k8sApplyStep, with: {{manifests: more}}}}, {SMOKE_TEST}]"
    );
    let beside = config_map("beside").replace("k8s/", "more/");
    let healing = cluster.environment("drift: heal", "");
    cluster
        .commit(&[GREETING, &config_map("old"), &beside, &service("1", "one"), &pipeline(&steps), &healing].concat());
    let daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    // Someone edits the summary, to have belay prune an object that is nobody's and one that is another target's.
    cluster.admin(
        "kubectl create configmap theirs; kubectl create configmap webs
         kubectl annotate configmap webs belay/target=web/live/default",
    );
    let mut inventory = cluster.summary()["inventory"].take();
    for name in ["theirs", "webs"] {
        let mut item = list(&inventory["items"]).iter().find(|item| item["address"]["name"] == "old").unwrap().clone();
        item["address"]["name"] = name.into();
        item["uid"] = cluster.get(&format!("configmap/{name}"))["metadata"]["uid"].take();
        item["is_unmarked"] = true.into();
        inventory["items"].as_array_mut().unwrap().push(item);
    }
    std::fs::write(cluster.path("patch"), json!({"data": {"inventory": inventory.to_string()}}).to_string()).unwrap();
    cluster
        .admin("kubectl patch $(kubectl get configmaps -l belay/summary -o name) --type merge --patch-file ../patch");

    let daemon = cluster.restart_without_kubernetes_files(daemon);
    cluster.wait_for_no_drift();
    cluster.admin(r#"kubectl patch configmap beside -p '{"data": {"by": "hand"}}'"#);
    crate::support::wait_until("healing", || cluster.get("configmap/beside")["data"].is_null());
    cluster.settle();
    assert_eq!(cluster.summary_line(), "1 true beside,greeting,old");

    daemon.stop();
    cluster.shell_in("state", "rm -r inventories");
    let _daemon = cluster.serve(&[]);
    cluster.open("bad");
    cluster.shell("git rm -q k8s/old.yaml");
    cluster.ends(&[service("2", "bad"), config_map("added")].concat(), "rolled-back");
    assert_eq!(cluster.greeting(), "one");
    assert_eq!(cluster.objects().join(" ").replace("configmap/", ""), "beside greeting old theirs webs");

    cluster.ends(&service("3", "three"), "succeeded");
    assert_eq!(cluster.objects().join(" ").replace("configmap/", ""), "added beside greeting theirs webs");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_its_files_belay_carries_on_with_helms_revisions_and_with_colours() {
    let without_pods = |manifests: String| manifests.replace("replicas: 2", "replicas: 0");
    let cluster = Cluster::new();
    cluster.open("bad");
    let old = config_map("old").replace("k8s/", "k8s/templates/");
    let steps = pipeline(&format!("steps: [{{uses: helm-deploy}}, {SMOKE_TEST}]"));
    cluster.commit(&[without_pods(chart()), old, charted("1", "one"), steps].concat());
    let daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    let _daemon = cluster.restart_without_kubernetes_files(daemon);
    cluster.shell("git rm -q k8s/templates/old.yaml");
    cluster.ends(&charted("2", "bad"), "rolled-back");
    assert_has(&cluster.admin("helm history api --max 1"), "Rollback to 1");
    assert_eq!(cluster.get("configmap/api")["data"]["greeting"], "one");
    cluster.ends(&charted("3", "three"), "succeeded");
    assert_eq!(cluster.objects(), super::USUAL_OBJECTS);

    let cluster = Cluster::new();
    cluster.open("bad");
    let one_pod = MANIFESTS.replace("${{ serviceVariables.REPLICAS }}", "1");
    let steps = pipeline(&format!("steps: [{{uses: k8sBlueGreenDeployStrategy}}, {SMOKE_TEST}]"));
    cluster.commit(&[one_pod, service("1", "one"), steps].concat());
    let daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    let _daemon = cluster.restart_without_kubernetes_files(daemon);
    cluster.ends(&service("2", "bad"), "rolled-back");
    cluster.serves("1 one");
    assert_eq!(cluster.admin("kubectl get deployments -o name"), "deployment.apps/api-blue");
    cluster.wait_for_no_drift();
}

#[test]
#[ignore = "needs the test cluster"]
fn an_account_that_may_not_keep_a_summary_still_deploys_and_doctor_says_what_is_lost() {
    let cluster = Cluster::new();
    cluster.admin(
        "kubectl create namespace $NAMESPACE; kubectl create serviceaccount narrow
         kubectl create role narrow --verb '*' --resource deployments,pods,serviceaccounts
         kubectl create rolebinding narrow --role narrow --serviceaccount $NAMESPACE:narrow
         until kubectl auth can-i get pods --as system:serviceaccount:$NAMESPACE:narrow; do sleep 0.1; done
         token=$(kubectl create token narrow); unset KUBECONFIG
         command kubectl config set-credentials narrow --token $token
         command kubectl config set-context narrow --cluster test --user narrow",
    );
    let narrow = cluster.environment("", "context: narrow");
    cluster.commit(&[super::EXTRA, &service("1", "one"), &pipeline(""), &narrow].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_has(&cluster.last_log(), "the target's summary in the cluster is not up to date");
    assert_eq!(cluster.objects(), ["serviceaccount/extra", "serviceaccount/narrow"]);
    assert_has(
        &cluster.belay(&["doctor", "--repo", "."]).ok(),
        "if the state folder is lost, the cluster cannot tell it which releases",
    );
}
