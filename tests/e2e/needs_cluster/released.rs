//! The part of a released state that needs a cluster, and the making of a new one.

use super::Cluster;
use crate::http::hook;
use crate::released::{TIME, answers, unpack, versions};
use crate::support::{CHECKOUT, list};

const PIPELINES: &str = r#"#- all.yaml
environment: {name: staging}
---
environment: {name: production, type: production, approvals: {minimum: 1, groups: [ops]}}
---
environment: {name: cluster, drift: ignore, infrastructures: [{namespace: belay-released}]}
---
freeze: {name: winter, windows: [{from: 2035-12-20 00:00, to: 2036-01-03 00:00}]}
---
notification: {name: team, uses: webhook, on: [failure, rollback], with: {url: '${{ secrets.unset }}'}}
---
pipeline:
  name: ship
  on: {push: {paths: [none]}}
  service: api
  environment: {sequential: true, items: [staging, production]}
  stages:
    - steps:
        - id: deploy
          run:
            output: [{name: MADE, mask: true}]
            script: |
              note $BELAY_ENVIRONMENT ${{ artifacts.primary.tag }} ${{ secrets.key }} $(cat "$BELAY_CONFIG_DIR/conf" "$BELAY_RELEASE_DIR/note" 2>/dev/null)
              echo kept | tee "$BELAY_RELEASE_DIR/note"; MADE=made-here; test ${{ artifacts.primary.tag }} != bad
        - parallel: {steps: [{run: exit 0, strategy: {matrix: {n: [1, 2]}}}, {run: exit 1, on-failure: {action: ignore}}]}
---
pipeline: {name: apply, on: push, stages: [{service: map, environment: cluster}]}
---
pipeline: {name: chore, on: {webhook: {}, schedule: [{cron: '0 9 * * *'}]}, stages: [{steps: ['echo ${{ trigger.type }}']}]}
"#;

/// Both services at a version.
fn services_at(version: &str) -> String {
    format!(
        "#- api.yaml\nservice: {{name: api, config_files: [conf], artifacts: {{primary: {{image: api, tag: {version}}}}}}}\n#- conf\nconf-{version}
#- map.yaml\nservice: {{name: map, manifests: [k8s]}}
#- k8s/secret.yaml\n{{apiVersion: v1, kind: Secret, metadata: {{name: map}}, stringData: {{version: '{version}'}}}}\n"
    )
}

/// Gives a daemon something of every kind to store, and saves its repository, state and answers in `folder`.
fn record(cluster: &Cluster, folder: &str) {
    cluster.shell("rm live.yaml");
    let daemon = cluster.serve_at("01 08:00");
    cluster.shell("echo hunter22 | belay secret encrypt key > key.yaml");
    let ann = cluster.token("ann", &["--role", "approver", "--group", "ops"]);

    cluster.push(&[PIPELINES, &services_at("1")].concat());
    let waiting_run = cluster.rest()["active_runs"][0].to_string();
    cluster.belay_as(&ann, &["approve", &waiting_run, "--wait", "-m", "fine"]).ok();
    for version in ["2", "bad", "3"] {
        cluster.push(&services_at(version));
    }

    // The schedule fires, and then the webhook.
    cluster.set_time("01 09:00");
    cluster.set_time(TIME);
    let bearer = format!("Bearer {}", cluster.read("state/token").trim());
    hook(cluster, "pipelines/chore", &[("authorization", &bearer), ("idempotency-key", "1")], "{}");
    cluster.belay(&["freeze", "--env", "staging", "--service", "api", "--reason", "a check"]).ok();
    cluster.rest();

    let recorded = answers(cluster);
    daemon.stop();
    cluster.shell_in(
        "",
        &format!(
            "mkdir '{folder}'; git -C repo bundle create -q '{folder}/repo.bundle' main; belay backup - | gzip -9n > '{folder}/backup.tar.gz'
             printf {ann} > state/ann; tar --exclude 'state/workspaces/*' -c state | gzip -9n > '{folder}/state.tar.gz'"
        ),
    );
    std::fs::write(format!("{folder}/answers.json"), format!("{recorded}\n")).unwrap();
}

/// With `RECORD=VERSION`, it first makes that version's folder.
#[test]
#[ignore = "needs the test cluster"]
fn a_released_state_rolls_its_cluster_back() {
    if let Ok(version) = std::env::var("RECORD") {
        record(&Cluster::new(), &format!("{CHECKOUT}/tests/released/{version}"));
    }
    for version in versions() {
        let cluster = Cluster::new();
        unpack(&cluster, &version);
        let _daemon = cluster.serve_at(TIME);
        cluster.rest();
        let oldest = list(&cluster.json(&["history", "map"])).last().unwrap()["id"].to_string();
        cluster.belay(&["rollback", "map", "cluster", "--to", &oldest, "--wait"]).ok();
        let read = "command kubectl -n belay-released get secret map -o jsonpath={.data.version} | base64 -d";
        assert_eq!(cluster.admin(read), "1");
    }
}
