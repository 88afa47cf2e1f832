//! A v0 export, with a connector that has the cluster's address and a token.

use super::{Cluster, MANIFESTS};
use crate::support::assert_has;

const EXPORT: &str = "#- harness.yaml
connector:
  identifier: kube
  type: K8sCluster
  spec:
    credential:
      type: ManualConfig
      spec:
        masterUrl: SERVER
        auth: {type: ServiceAccount, spec: {serviceAccountTokenRef: account.token, caCertRef: authority}}
---
environment: {identifier: staging, type: PreProduction}
---
infrastructureDefinition:
  identifier: east
  environmentRef: staging
  deploymentType: Kubernetes
  type: KubernetesDirect
  spec: {connectorRef: kube, namespace: NAMESPACE, releaseName: release-<+INFRA_KEY_SHORT_ID>}
---
service:
  identifier: api
  serviceDefinition:
    type: Kubernetes
    spec:
      variables: [{name: GREETING, type: String, value: one}, {name: REPLICAS, type: Number, value: 2}]
      manifests:
        - manifest: {identifier: all, type: K8sManifest, spec: {store: {type: Harness, spec: {files: [/k8s]}}, skipResourceVersioning: false}}
      artifacts:
        primary: {sources: [{identifier: app, type: DockerRegistry, spec: {imagePath: demo, tag: <+input>}}]}
---
pipeline:
  identifier: ship
  stages:
    - stage:
        identifier: deploy
        type: Deployment
        spec:
          deploymentType: Kubernetes
          service: {serviceRef: api}
          environment: {environmentRef: staging, infrastructureDefinitions: [{identifier: east}]}
          execution:
            steps:
              - stepGroup:
                  identifier: canary
                  steps:
                    - step: {identifier: up, type: K8sCanaryDeploy, spec: {instanceSelection: {type: Count, spec: {count: 1}}, skipDryRun: false}}
                    - step: {identifier: down, type: K8sCanaryDelete, spec: {}}
              - step: {identifier: roll, type: K8sRollingDeploy, timeout: 10m, spec: {skipDryRun: false}}
              - step:
                  identifier: check
                  type: ShellScript
                  spec: {shell: Bash, source: {type: Inline, spec: {script: 'kubectl get service api; [ <+artifact.tag> = 1 ]'}}}
            rollbackSteps:
              - step: {identifier: tidy, type: K8sCanaryDelete, spec: {}}
              - step: {identifier: undo, type: K8sRollingRollback, spec: {}}
        failureStrategies: [{onFailure: {errors: [AllErrors], action: {type: StageRollback}}}]
";

#[test]
#[ignore = "needs the test cluster"]
fn a_v0_canary_deploys_through_its_connector_and_rolls_back() {
    let cluster = Cluster::new();
    let server = cluster.admin(
        r#"command kubectl create namespace $NAMESPACE >&2; kubectl create serviceaccount belay >&2
        kubectl create rolebinding belay --clusterrole admin --serviceaccount $NAMESPACE:belay >&2
        mkdir ../secrets; kubectl create token belay > ../secrets/token; rm ../home/.kube/config live.yaml
        kubectl config view --flatten -o 'jsonpath={.clusters[0].cluster.certificate-authority-data}' > ../secrets/authority
        kubectl config view -o 'jsonpath={.clusters[0].cluster.server}'"#,
    );
    cluster.commit(&[MANIFESTS, &EXPORT.replace("SERVER", &server).replace("NAMESPACE", &cluster.namespace)].concat());
    let _daemon = cluster.serve(&["--secrets-dir", &cluster.text("secrets")]);
    cluster.settle();

    cluster.belay(&["run", "ship", "-i", "tag=1", "--wait"]).ok();
    cluster.serves("1 one");

    assert_has(&cluster.belay(&["run", "ship", "-i", "tag=2", "--wait"]).failed(), "rolled back to release");
    cluster.serves("1 one");
    assert_eq!(cluster.objects(), ["deployment/api", "service/api", "configmap/api", "serviceaccount/belay"]);
}
