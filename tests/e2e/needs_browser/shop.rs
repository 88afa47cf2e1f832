//! A repository with enough in it to fill the dashboard.

use crate::support::*;

const SERVICES: [(&str, &str); 6] = [
    ("catalog", "1.14.2"),
    ("checkout", "2.7.0"),
    ("mailer", "0.9.4"),
    ("payments", "3.4.1"),
    ("search", "5.0.2"),
    ("storefront", "8.2.0"),
];

/// A release that is neither a first one nor search's or catalog's waits at a gate of its tag. Search 5.1.0 is slow.
const FILES: &str = r#"#- environments.yaml
environment: {name: staging, type: non-production}
---
environment: {name: production, type: production}
---
environment: {name: wholesale, type: production, approvals: none}
---
freeze: {name: stocktake, environments: [wholesale], windows: [{from: 2099-12-20 00:00, to: 2099-12-27 00:00}]}
#- ship.yaml
pipeline:
  on: push
  service: all
  environment: {sequential: true, items: [staging, production]}
  stages:
    - name: deploy
      steps:
        - name: install
          run: |
            tag=${{ artifacts.primary.tag }}
            echo "installing $BELAY_SERVICE $tag"
            case $tag in 2.8.0 | 3.5.0) hold $tag ;; esac
            echo "$BELAY_SERVICE is up"
    - name: verify
      steps:
        - name: watch
          verify:
            duration: 400ms
            interval: 20ms
            health_sources:
              - {name: latency, max: 900, script: 'case ${{ artifacts.primary.tag }} in 5.1.0) base=205 ;; *) base=120 ;; esac; echo $((base + $$ * $$ % 23))'}
              - {name: errors, max: 0.02, min_change: 0.01, script: 'echo 0.00$(($$ * $$ % 7 + 2))'}
#- promote.yaml
pipeline:
  on: {schedule: [{cron: "0 9 1 1 *", timezone: Europe/Berlin}]}
  inputs: {reason: {type: string, default: routine}, notify: {type: boolean, default: true}}
  stages: [{service: [catalog, checkout, payments], environment: wholesale, promote: {from: staging}, steps: ['true']}]
"#;

fn service(name: &str, tag: &str) -> String {
    format!(
        "#- services/{name}.yaml\nservice: {{name: {name}, artifacts: {{primary: {{image: shop/{name}, tag: {tag}}}}}}}\n"
    )
}

/// Commits the shop, with one misspelt entity for the page of problems.
pub fn opened() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, tag) in SERVICES {
        sandbox.write(&service(name, tag));
    }
    sandbox.write(FILES);
    sandbox.write("#- notes.yaml\npipline: {name: cleanup}");
    sandbox.shell("git add -A; git commit -qm 'Open the shop'");
    sandbox
}

/// Takes the first commit everywhere, then freezes wholesale and pauses one target.
pub fn stock(sandbox: &Sandbox) {
    sandbox.rest();
    sandbox.belay(&["approve", "1", "--wait"]).ok();
    sandbox.belay(&["run", "promote", "--wait", "--override-freeze", "opening"]).ok();
    sandbox.belay(&["freeze", "--env", "wholesale", "--reason", "year-end stocktake", "--for", "2d"]).ok();
    sandbox.belay(&["pause", "mailer", "production", "--reason", "moving to a new provider"]).ok();
}

/// Commits a new version, and returns the id of its run.
pub fn release(sandbox: &Sandbox, name: &str, tag: &str, subject: &str) -> u64 {
    sandbox.write(&service(name, tag));
    let commit = sandbox.shell(&format!("git commit -qam '{subject}'; git rev-parse HEAD"));
    wait_for("its run", || {
        let run = &sandbox.json(&["runs"])[0];
        if run["commit"] == commit { run["id"].as_u64() } else { None }
    })
}
