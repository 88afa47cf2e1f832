//! A rollback names what it has left as it is.

use super::helm::charted;
use super::{Cluster, config_map, pipeline, service};
use crate::support::{assert_has, targets};

/// Only a bound claim of a class that allows it can be enlarged.
const STORAGE: &str = "kubectl apply -f - <<END
#
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NAMESPACE}, provisioner: belay.invalid/none, allowVolumeExpansion: true}
END
kubectl apply -f - <<END
#
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE}, spec: {storageClassName: $NAMESPACE, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /var/lib/$NAMESPACE}}}
END";

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_leaves_an_enlarged_claim_and_names_it() {
    for is_chart in [false, true] {
        let cluster = Cluster::new();
        cluster.admin(STORAGE);
        let folder = if is_chart { "k8s/templates" } else { "k8s" };
        let class = &cluster.namespace;
        let release = |size: &str, greeting: &str| {
            let service = if is_chart { charted("1", greeting) } else { service("1", greeting) };
            format!(
                "{service}#- {folder}/app.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: data}}
spec: {{storageClassName: {class}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: settings}}
data: {{greeting: {greeting}}}
"
            )
        };
        if is_chart {
            cluster.write("#- k8s/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n#- values.yaml\na: b");
        }
        let step = if is_chart { "helm-deploy" } else { "k8sRollingDeployStep" };
        let steps = pipeline(&format!("steps: [{{uses: {step}}}, {{run: 'test $GREETING = good'}}]"));
        cluster.commit(&[release("1Gi", "good"), steps].concat());
        let _daemon = cluster.serve(&["--drift-interval", "500ms"]);
        cluster.has_ended("succeeded");

        // A claim cannot shrink. The second rollback starts with one that is larger than its release already.
        for greeting in ["bad", "worse"] {
            let note = cluster.ends(&release("2Gi", greeting), "rolled-back");
            assert_eq!(cluster.get("pvc/data")["spec"]["resources"]["requests"]["storage"], "2Gi");
            assert_eq!(cluster.get("configmap/settings")["data"]["greeting"], "good");
            assert_has(&note, "PersistentVolumeClaim/data stays at 2Gi, not 1Gi");
        }
        cluster.wait_for_no_drift();
        cluster.admin("kubectl delete storageclass/$NAMESPACE pv/$NAMESPACE --wait=false");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_names_the_stage_of_scripts_that_it_did_not_undo() {
    let stages = "#- ship.yaml
pipeline:
  on: push
  service: api
  environment: live
  stages:
    - {id: objects, steps: [{uses: k8sRollingDeployStep}]}
    - {id: migrate, steps: [{run: 'note $GREETING; test $GREETING != bad'}]}
";
    let cluster = Cluster::new();
    cluster.commit(&[&config_map("a"), &service("1", "one"), stages].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    let note = cluster.ends(&[config_map("b"), service("2", "bad")].concat(), "rolled-back");
    assert_eq!(cluster.objects(), ["configmap/a"]);
    assert_eq!(cluster.journal(), ["one", "bad"]);
    let (_, about_rollback) = note.split_once("rolled back").unwrap();
    assert_has(about_rollback, "`migrate`");
    assert_has(about_rollback, "not undone");
    assert_eq!(targets(&cluster.settle()), ["api live held 1"]);
}
