//! A restore or a heal gives a release's objects the current value of each secret.

use super::{Cluster, pipeline};
use crate::support::{Daemon, assert_has, wait_for};

const PLAIN: &str = "#- k8s/login.yaml
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  login: ${{ artifacts.primary.tag }}:${{ secrets.password }}
";

const CHART: &str = "#- k8s/Chart.yaml
{apiVersion: v2, name: shop, version: 1.0.0}
#- k8s/templates/login.yaml
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  login: {{ printf \"%s:%s\" .Values.tag .Values.password | b64enc }}
#- values.yaml
tag: ${{ artifacts.primary.tag }}
password: ${{ secrets.password }}
";

struct Shop {
    cluster: Cluster,
    manifests: &'static str,
    _daemon: Daemon,
}

impl Shop {
    /// Deploys the tag 1 with the password `revoked`, which is a file of the daemon's.
    fn deploying(files: &str, stage: &str) -> Self {
        let cluster = Cluster::new();
        cluster.shell_in("", "mkdir secrets; echo revoked > secrets/password");
        cluster.write(&[files, &pipeline(stage), &cluster.environment("drift: heal", "")].concat());
        let manifests = if files == CHART { "k8s, {type: values, paths: [values.yaml]}" } else { "k8s" };
        let daemon = cluster.serve(&["--secrets-dir", &cluster.text("secrets"), "--drift-interval", "500ms"]);
        let shop = Self { cluster, manifests, _daemon: daemon };
        shop.deploy("1", "succeeded");
        shop
    }

    fn deploy(&self, tag: &str, status: &str) {
        let artifacts = format!("{{primary: {{image: demo, tag: '{tag}'}}}}");
        let service =
            format!("#- api.yaml\nservice: {{name: api, artifacts: {artifacts}, manifests: [{}]}}", self.manifests);
        self.cluster.ends(&service, status);
    }

    fn rotate(&self, value: &str) {
        // The daemon may read the file at any moment, and must never find it empty.
        self.cluster.shell_in("", &format!("echo {value} > password; mv password secrets"));
    }

    /// Returns what the cluster has, as `TAG:PASSWORD`.
    fn login(&self) -> String {
        self.cluster.admin("kubectl get secret login --ignore-not-found -o 'jsonpath={.data.login}' | base64 -d")
    }

    /// Deletes the Secret, and checks what healing puts in its place.
    fn heals_to(&self, login: &str) {
        self.cluster.admin("kubectl delete secret login");
        let healed = wait_for("healing", || {
            let found = self.login();
            (!found.is_empty()).then_some(found)
        });
        assert_eq!(healed, login);
        self.cluster.wait_for_no_drift();
        self.cluster.settle();
    }
}

/// Fails for the tag `bad`, and while the sandbox has a file `refuse`.
const CHECK: &str = r#"{run: 'test ${{ artifacts.primary.tag }} != bad -a ! -e "$SANDBOX/refuse"'}"#;

#[test]
#[ignore = "needs the test cluster"]
fn a_restore_and_a_heal_keep_the_current_value_unless_it_is_the_only_difference() {
    let cases = [
        (PLAIN, format!("steps: [{{uses: k8sRollingDeployStep}}, {CHECK}]")),
        (
            PLAIN,
            format!("steps: [{{uses: k8sRollingDeployStep}}, {CHECK}], rollback: [{{uses: k8sRollingRollbackStep}}]"),
        ),
        (CHART, format!("steps: [{{uses: helmBasicDeployStep}}, {CHECK}]")),
    ];
    for (files, stage) in cases {
        let shop = Shop::deploying(files, &stage);
        shop.rotate("second");
        shop.deploy("bad", "rolled-back");
        assert_eq!(shop.login(), "1:second");
        if files == CHART {
            // This is `1:second` in base64.
            assert_has(&shop.cluster.admin("helm get manifest api"), "MTpzZWNvbmQ=");
        }
        shop.rotate("third");
        shop.heals_to("1:third");

        // When the new value is all that a failed release changed, the old one comes back.
        shop.deploy("2", "succeeded");
        shop.rotate("mistyped");
        shop.cluster.shell_in("", "touch refuse");
        shop.cluster.belay(&["run", "ship", "--wait"]).failed();
        assert_eq!(shop.login(), "2:third");
        shop.heals_to("2:third");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_step_among_the_steps_keeps_the_current_value() {
    let shop = Shop::deploying(PLAIN, "");
    shop.rotate("current");
    let back = "pipeline: {stages: [{service: api, environment: live, steps: [{uses: k8sRollingRollbackStep}]}]}";
    shop.cluster.write(&format!("#- back.yaml\n{back}"));
    shop.deploy("2", "succeeded");
    shop.cluster.belay(&["run", "back", "--wait"]).ok();
    assert_eq!(shop.login(), "1:current");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_helm_revision_that_a_step_names_gets_the_current_value() {
    let shop = Shop::deploying(CHART, &format!("steps: [{{uses: helmBasicDeployStep}}, {CHECK}]"));
    let step = "{uses: helmRollbackStep, with: {revision: 1}}";
    let back = format!("pipeline: {{stages: [{{service: api, environment: live, steps: [{step}]}}]}}");
    shop.cluster.write(&format!("#- back.yaml\n{back}"));

    // After this rollback, another revision stands for the first release.
    shop.rotate("second");
    shop.deploy("bad", "rolled-back");
    shop.deploy("2", "succeeded");

    shop.rotate("current");
    shop.cluster.belay(&["run", "back", "--wait"]).ok();
    assert_eq!(shop.login(), "1:current");
    shop.heals_to("1:current");
}
