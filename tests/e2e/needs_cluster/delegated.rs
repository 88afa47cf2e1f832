//! The built-in steps on delegates, with credentials that the daemon does not have.

use super::{Cluster, EXTRA, MANIFESTS, USUAL_OBJECTS, pipeline, service};
use crate::delegates::{Site, delegate_token};

#[test]
#[ignore = "needs the test cluster"]
fn one_delegate_deploys_and_another_rolls_back_while_the_daemon_has_no_kubeconfig() {
    let cluster = Cluster::new();
    let site = Site::new();
    let secret = "#- k8s/key.yaml\napiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData:\n  key: ${{ secrets.own }}\n";
    let environment = cluster.environment("", "delegate: eu");
    cluster.commit(&[MANIFESTS, secret, &service("1", "one"), &pipeline(""), &environment].concat());
    cluster.shell_in("", "rm -r home/.kube");
    let _daemon = site.serve(&cluster, &[]);
    let start_delegate = |name: &str| {
        let mut command = site.command(&cluster, name, &delegate_token(&cluster, name, "eu"));
        command.envs([("KUBECONFIG", cluster.text("admin")), ("BELAY_AGE_KEY", cluster.text("eu.key"))]);
        cluster.spawn(command.env("BELAY_SECRET_OWN", format!("only-{name}-has-it")))
    };

    let first = start_delegate("first");
    cluster.has_ended("succeeded");
    cluster.serves("1 one");
    first.stop();
    cluster.belay(&["token", "revoke", "first"]).ok();

    let _second = start_delegate("second");
    cluster.ends(&[EXTRA, &service("crash", "two")].concat(), "rolled-back");
    cluster.serves("1 one");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
    assert_eq!(cluster.summary_line(), "1 true api,api,api,key");
    // A rollback keeps the current value of a secret, which is now the second delegate's.
    assert_eq!(cluster.admin("kubectl get secret key -o jsonpath={.data.key} | base64 -d"), "only-second-has-it");

    // Neither value has reached the daemon's state, in plain text or in base64.
    let values = "has-it|$(printf only-first-has-it | base64)|$(printf only-second-has-it | base64)";
    assert_eq!(cluster.shell_in("", &format!("grep -rlE \"{values}\" state || true")), "");
    assert_eq!(cluster.json(&["status"])["targets"][0]["sync_detail"], "only its delegate reaches its cluster");
}
