//! examples/kubernetes does what its README says.

use super::Cluster;
use crate::support::{CHECKOUT, assert_has, targets, wait_for};

#[test]
#[ignore = "needs the test cluster"]
fn all_three_strategies_deploy_and_roll_back() {
    let cluster = Cluster::new();
    let example = format!("{CHECKOUT}/examples/kubernetes");
    cluster.admin(&format!("rm live.yaml; cp -r '{example}'/. .; sed -i s/belay-example/$NAMESPACE/ environment.yaml"));
    assert_has(&cluster.belay(&["validate"]).ok(), "3 services");
    cluster.commit("");
    let _daemon = cluster.serve(&["--drift-interval", "1s"]);
    assert_eq!(
        targets(&cluster.settle()),
        ["api example live 1.36", "checkout example live 1.36", "web example live 1.36"]
    );

    // The first service gets an image that does not exist, and the others an empty greeting.
    cluster.shell("sed -i -e '1,6s/1.36/absent/' -e '8,$s/GREETING: .*}/GREETING: \"\"}/' services.yaml");
    cluster.deploy("");
    assert_eq!(cluster.statuses()[3..], ["rolled-back"; 3]);
    assert_has(&cluster.belay(&["why", "web"]).ok(), "cannot pull its image");

    // Drift is healed.
    cluster.admin("kubectl scale deployment/web --replicas 0");
    cluster.admin("kubectl wait deployment/web --for 'jsonpath={.spec.replicas}=2' --timeout 120s");
    for (service, greeting) in
        [("web", "welcome to the shop"), ("api", "tea is in stock"), ("checkout", "your basket is empty")]
    {
        wait_for(greeting, || (cluster.answers(service)[0] == greeting).then_some(()));
    }
}
