//! A renamed target carries on with its objects, and removing the old name does not touch them.

use super::helm::{chart, charted};
use super::{Cluster, MANIFESTS, config_map, pipeline, service};
use crate::delegates::{Site, delegate_token};
use crate::support::{assert_has, targets};

/// Fails for the greeting `bad`.
const CHECK: &str = "{run: 'test $GREETING != bad'}";

const SETTINGS: &str = "#- k8s/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  greeting: ${{ serviceVariables.GREETING }}
";

impl Cluster {
    /// Renames `live` to `prod`, and does not commit.
    fn rename_environment(&self) {
        self.shell(
            "sed -i 's/name: live/name: prod/' live.yaml; sed -i 's/environment: live/environment: prod/' ship.yaml",
        );
    }

    fn greeting_in_settings(&self) -> String {
        self.get("configmap/settings")["data"]["greeting"].as_str().unwrap().to_owned()
    }

    fn uids(&self) -> String {
        self.admin(
            "kubectl get deployments,services,configmaps -l '!belay/summary' -o 'jsonpath={.items[*].metadata.uid}'",
        )
    }

    fn approve_last(&self) {
        self.belay(&["approve", &self.last_run_id(), "--wait"]).ok();
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn renaming_an_environment_that_needs_approval_never_lets_remove_delete_production() {
    let cluster = Cluster::new();
    let production = cluster.environment("type: production", "");
    cluster.commit(&[SETTINGS, &service("1", "one"), &pipeline(""), &production].concat());
    let daemon = cluster.serve(&[]);
    cluster.rest();
    cluster.approve_last();
    let before = cluster.uids();

    cluster.rename_environment();
    assert_has(&cluster.push("").to_string(), "`belay remove api live");
    let refusal = cluster.belay(&["remove", "api", "live", "--wait"]).failed();
    assert_has(&refusal, "would delete what api in prod still renders: ConfigMap/settings");
    assert_eq!(cluster.uids(), before);

    // Once the new name is approved and live, removing the old one keeps the object.
    daemon.stop();
    let _daemon = cluster.serve(&[]);
    cluster.rest();
    cluster.approve_last();
    assert_has(&cluster.belay(&["remove", "api", "live", "--wait"]).ok(), "keep ConfigMap/settings");
    assert_eq!(cluster.uids(), before);
    assert_eq!(targets(&cluster.settle()), ["api prod live 1"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_successor_rolls_back_to_what_the_old_name_deployed() {
    let plain = [SETTINGS, &config_map("dropped")].concat();
    let templates =
        plain.replace("k8s/", "k8s/templates/").replace("${{ serviceVariables.GREETING }}", "{{ .Values.greeting }}");
    let chart = templates
        + "#- k8s/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n#- values.yaml\ngreeting: ${{ serviceVariables.GREETING }}\n";
    for (files, step) in [(plain, "k8sRollingDeployStep"), (chart, "helm-deploy")] {
        let service = if step == "helm-deploy" { charted } else { service };
        let cluster = Cluster::new();
        let steps = pipeline(&format!("steps: [{{uses: {step}}}, {CHECK}]"));
        cluster.commit(&[files, service("1", "one"), steps, cluster.environment("drift: heal", "")].concat());
        let _daemon = cluster.serve(&["--drift-interval", "500ms"]);
        cluster.has_ended("succeeded");
        let uid = cluster.get("configmap/settings")["metadata"]["uid"].take();

        cluster.rename_environment();
        cluster.shell("find k8s -name dropped.yaml -delete");
        cluster.ends(&service("2", "bad"), "rolled-back");
        assert_eq!(cluster.greeting_in_settings(), "one");
        cluster.belay(&["remove", "api", "live"]).failed();

        // What only the old name had stays until that name is removed.
        cluster.ends(&service("3", "three"), "succeeded");
        assert_eq!(cluster.objects(), ["configmap/dropped", "configmap/settings"]);
        assert_has(&cluster.belay(&["remove", "api", "live", "--wait"]).ok(), "delete ConfigMap/dropped");
        assert_eq!(cluster.objects(), ["configmap/settings"]);
        assert_eq!(cluster.greeting_in_settings(), "three");

        // Its release is still there to go back to.
        cluster.belay(&["rollback", "api", "prod", "--wait"]).ok();
        assert_eq!(cluster.greeting_in_settings(), "one");
        let status = cluster.wait_for_no_drift();
        assert_eq!(targets(&status), ["api prod paused 1"]);
        assert_eq!(cluster.get("configmap/settings")["metadata"]["uid"], uid);

        cluster.belay(&["resume", "api", "prod"]).ok();
        cluster.ends(&service("4", "four"), "succeeded");
        assert_eq!(cluster.objects(), ["configmap/settings"]);
        assert!(!cluster.json(&["runs"]).to_string().contains("\"heal\""));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_renamed_service_keeps_the_old_objects_until_its_own_are_live() {
    let named = SETTINGS.replace("{name: settings}", "{name: '${{ service.name }}'}");
    let cluster = Cluster::new();
    let steps = pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {CHECK}]"));
    cluster.commit(&[named, service("1", "one"), steps.clone()].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    let web = |greeting| service("1", greeting).replace("name: api", "name: web");
    cluster.ends(&[web("bad"), steps.replace("service: api", "service: web")].concat(), "rolled-back");
    assert_has(&cluster.belay(&["remove", "api"]).failed(), "its objects are what is live for web in live");
    assert_eq!(cluster.objects(), ["configmap/api"]);

    cluster.ends(&web("two"), "succeeded");
    assert_eq!(cluster.objects(), ["configmap/api", "configmap/web"]);
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_eq!(cluster.objects(), ["configmap/web"]);
    assert_eq!(targets(&cluster.settle()), ["web live live 1"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_renamed_service_moves_its_objects_to_a_helm_release_of_the_new_name() {
    let cluster = Cluster::new();
    let steps = pipeline(&format!("steps: [{{uses: helm-deploy}}, {CHECK}]"));
    cluster.commit(&[chart(), charted("1", "one"), steps.clone()].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let before = cluster.uids();

    let web = |greeting| charted("2", greeting).replace("name: api", "name: web");
    cluster.ends(&[web("bad"), steps.replace("service: api", "service: web")].concat(), "rolled-back");
    cluster.serves("1 one");
    assert_eq!(cluster.admin("helm list -q"), "api");

    cluster.ends(&web("two"), "succeeded");
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_eq!(cluster.admin("helm list -q"), "web");
    assert_eq!(cluster.uids(), before);
    cluster.serves("2 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn removing_the_old_name_leaves_the_colour_that_a_successor_would_swap_back_to() {
    let cluster = Cluster::new();
    let steps = pipeline("steps: [{uses: k8sBlueGreenDeployStep}, {uses: k8sBlueGreenSwapServicesSelectorsStep}]");
    cluster.commit(&[MANIFESTS, &service("1", "one"), &steps].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    cluster.rename_environment();
    cluster.ends(&service("2", "two"), "succeeded");

    let before = cluster.uids();
    cluster.belay(&["remove", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.uids(), before);
    cluster.belay(&["rollback", "api", "prod", "--wait"]).ok();
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_delegate_carries_on_across_a_rename() {
    let cluster = Cluster::new();
    let site = Site::new();
    let steps = pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {CHECK}]"));
    cluster.commit(&[SETTINGS, &service("1", "one"), &steps, &cluster.environment("", "delegate: eu")].concat());
    cluster.shell_in("", "rm -r home/.kube");
    let _daemon = site.serve(&cluster, &[]);
    let mut command = site.command(&cluster, "first", &delegate_token(&cluster, "first", "eu"));
    let _delegate = cluster.spawn(command.env("KUBECONFIG", cluster.text("admin")));
    cluster.has_ended("succeeded");

    cluster.rename_environment();
    cluster.ends(&service("2", "bad"), "rolled-back");
    assert_eq!(cluster.greeting_in_settings(), "one");
    assert_has(&cluster.belay(&["remove", "api", "live"]).failed(), "still renders: ConfigMap/settings");
    cluster.ends(&service("3", "three"), "succeeded");
    cluster.belay(&["remove", "api", "live", "--wait"]).ok();
    assert_eq!(cluster.greeting_in_settings(), "three");
    assert_eq!(targets(&cluster.settle()), ["api prod live 3"]);
}
