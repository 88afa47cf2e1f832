//! A look at the cluster after a restore adds to what the state knows, and takes nothing away.

use super::versions::DEPLOYMENT;
use super::{Cluster, pipeline, service, with_only};
use crate::support::*;

#[test]
#[ignore = "needs the test cluster"]
fn an_image_that_was_set_by_hand_is_still_drift() {
    let cluster = Cluster::new();
    cluster
        .commit(&[DEPLOYMENT, &service("1", "one"), &cluster.environment("drift: heal", ""), &pipeline("")].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.replace_state_by_backup(daemon);
    cluster.admin(
        r#"image=$(kubectl get deployment api -o 'jsonpath={.spec.template.spec.containers[0].image}')
        kubectl set image deployment/api "app=${image%:*}:9""#,
    );

    let _daemon = cluster.serve(&["--drift-interval", "200ms"]);
    assert_eq!(cluster.rest()["targets"][0]["version"], "1");
    cluster.belay(&["unfreeze"]).ok();
    wait_until("the healing", || cluster.image_of_api().ends_with(":1"));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_summary_waits_for_the_source_and_its_rollback_is_taken_in_once() {
    let (cluster, daemon) = with_only(DEPLOYMENT);
    cluster.settle();
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.deploy(&service("2", "one"));
    cluster.deploy(&service("3", "one"));
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.replace_state_by_backup(daemon);

    cluster.shell("mv .git ../git");
    let daemon = cluster.serve(&["--poll", "200ms"]);
    cluster.wait_for_status("the look to fail", |status| {
        status["targets"][0]["detail"].as_str().is_some_and(|detail| detail.contains("its summary names a commit"))
    });
    cluster.shell("mv ../git .git");
    cluster.wait_for_status("the release", |status| status["targets"][0]["adoption"] == "claimed");

    // The restore's freeze keeps the run waiting. Its hold is newer than the rollback, which must not replace it.
    let run = cluster.push(&service("4", "one"))["active_runs"][0].to_string();
    cluster.belay(&["cancel", &run]).ok();
    cluster.settle();
    cluster.shell_in("", "rm backup.tar");
    cluster.belay(&["backup", "../backup.tar"]).ok();
    cluster.replace_state_by_backup(daemon);
    let _daemon = cluster.serve(&[]);
    assert_eq!(targets(&cluster.rest()), ["api live held 2"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_schedule_that_has_waited_for_the_look_leaves_out_what_the_summary_holds() {
    let cluster = Cluster::new();
    let nightly = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'note $GREETING; test $GREETING != bad'}]")
        .replace("on: push", "on: {push: {}, schedule: ['0 9 * * *']}");
    cluster.commit(&[DEPLOYMENT, &service("1", "one"), &nightly].concat());
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.ends(&service("2", "bad"), "rolled-back");
    cluster.lose_state(daemon);

    // No summary can be judged while the key cannot be read.
    cluster.shell_in("", "echo damaged > age.key");
    cluster.write_time("01 08:59");
    let _daemon = cluster.serve_in_doubt_with_key(&["--clock-file", &cluster.text("clock")]);
    cluster.write_time("01 09:00");
    wait_until("the firing to be put off", || cluster.read("daemon.log").contains("a schedule that is due waits"));
    cluster.write_time("01 09:06");
    wait_until("the firing", || cluster.statuses() == ["waiting"]);

    cluster.shell_in("", "rm age.key");
    let mut minutes = 7..60;
    wait_until("the run to end", || {
        cluster.write_time(&format!("01 09:{:02}", minutes.next().unwrap_or(59)));
        cluster.json(&["status"])["active_runs"][0].is_null()
    });
    assert_eq!(cluster.journal(), [""; 0]);
    assert_has(
        &cluster.last_run()["jobs"][0]["note"].to_string(),
        "the target is held: it failed, and was rolled back",
    );
    assert_eq!(targets(&cluster.settle()), ["api live held 1"]);
}
