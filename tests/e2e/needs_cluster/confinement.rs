//! What only a deployment can tell of a git connector's repository: ids that are worked out, and the scope of a kind.

use super::{Cluster, pipeline};
use crate::support::{BELAY, assert_has, wait_for};

#[test]
#[ignore = "needs the test cluster"]
fn a_confined_repository_is_refused_until_its_connector_allows_what_it_asks_for() {
    let cluster = Cluster::new();
    cluster.shell_in("", "git init -q -b main team");
    let push = |manifest: &str| {
        std::fs::write(cluster.path("team/app.yaml"), manifest).unwrap();
        cluster.shell_in("team", "git add -A; git commit -qm change");
    };
    let connector = |keys: &str| {
        format!("#- team.yaml\nconnector: {{name: team, type: git, url: 'file://{}', {keys}}}\n", cluster.text("team"))
    };
    let finished_run = |number: usize| {
        wait_for("the run", || (cluster.statuses().len() == number).then_some(()));
        cluster.settle();
        cluster.last_run().to_string()
    };

    // The secret's id is worked out, so only the deployment can tell that it is not allowed.
    push(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: peek}\ndata:\n  x: ${{ secrets.getValue(env.name + '-db') }}\n",
    );
    let service = "#- api.yaml\nservice: {name: api, manifests: [{store: {type: git, spec: {connector: team, paths: [app.yaml]}}}]}\n";
    cluster.commit(&[service, &connector(""), &pipeline("")].concat());
    let mut serve = cluster.command(BELAY);
    serve.env("BELAY_SECRET_LIVE_DB", "hunter22").args(["serve", "--repo", ".", "--poll", "100ms"]);
    let _daemon = cluster.start(&mut serve);
    assert_has(&finished_run(1), "may not read the secret `live-db`");
    assert_eq!(cluster.objects(), [""; 0]);

    cluster.ends(&connector("secrets: [live-db]"), "succeeded");
    assert_eq!(cluster.get("configmap/peek")["data"]["x"], "hunter22");

    // Only the cluster knows that this kind has no namespace.
    let name = &cluster.namespace;
    push(&format!("{{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {{name: {name}}}}}"));
    assert_has(&finished_run(3), "belongs to the whole cluster");
}
