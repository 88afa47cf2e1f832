//! Backups, retention, `doctor`, and the completions and man pages.

use serde_json::{Value, json};

use crate::support::*;

/// Like `app`, with a script that reads a file of its commit and keeps one in its release's folder.
fn app_with_files(tag: &str) -> String {
    let notes = "note \"$tag\" $(cat api/data \"$BELAY_RELEASE_DIR/kept\" 2>/dev/null); echo kept-$tag | tee \"$BELAY_RELEASE_DIR/kept\"";
    format!("{}\n#- api/data\ndata-{tag}", app(tag).replace("note \"$tag\"", notes))
}

/// Lists the ids of runs or releases, oldest first.
fn ids(rows: &Value) -> Vec<u64> {
    list(rows).iter().rev().map(|row| row["id"].as_u64().unwrap()).collect()
}

#[test]
fn a_backup_of_a_running_daemon_restores_frozen_and_can_roll_back() {
    let sandbox = Sandbox::with(&app_with_files("1"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.deploy(&app_with_files("2"));
    let token = sandbox.token("ann", &["--role", "viewer"]);
    let recipient = sandbox.belay(&["secret", "recipient"]).ok();

    // The backup is taken during a deployment, and with the releases' folder behind a link.
    sandbox.commit(&app_with_files("slow"));
    sandbox.wait_for_notes(3);
    sandbox.shell_in("", "mv state/releases elsewhere; ln -s ../elsewhere state/releases");
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    assert_eq!(
        sandbox.shell_in("", "stat -c %a backup.tar; belay backup - --without-logs | tar -t | grep -c ^logs || true"),
        "600\n0"
    );
    assert_has(&sandbox.belay(&["restore", "../backup.tar"]).failed(), "state.db is there already");
    sandbox.open("slow");
    sandbox.settle();
    daemon.stop();
    sandbox.take_journal();

    // Restoring refuses a folder that has files, and a backup that is damaged.
    sandbox.shell_in("", "rm -r state; head -c -2048 backup.tar > short.tar; echo text > text.tar; sed s/data-2/data-X/ backup.tar > changed.tar; mkdir -p mine/logs/a");
    assert_has(&sandbox.belay(&["restore", "../backup.tar", "--state", "../mine"]).failed(), "logs is there already");
    for broken in ["../short.tar", "../text.tar", "../changed.tar", "../none.tar"] {
        assert_has(&sandbox.belay(&["restore", broken]).failed(), "give it a whole file from `belay backup`");
    }

    assert_has(&sandbox.shell_in("", "belay restore - < backup.tar"), "starts frozen");
    sandbox.commit(&app_with_files("4"));
    let _daemon = sandbox.serve(&[]);
    // The script that was under way may have ended since, so it is not run again.
    let target = sandbox.rest()["targets"][0].clone();
    assert_eq!(target["state"], "needs-attention");
    assert_eq!(target["version"], "slow");
    assert_has(target["detail"].as_str().unwrap(), "backup");
    assert_has(&sandbox.belay_as(&token, &["logs", "2"]).ok(), "kept-2");
    assert_eq!(sandbox.belay(&["secret", "recipient"]).ok(), recipient);
    assert_eq!(sandbox.journal().len(), 0);

    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.take_journal(), ["2 data-2 kept-2"]);
    sandbox.belay(&["resume", "api"]).ok();
    sandbox.belay(&["unfreeze"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 4"]);
}

#[test]
fn a_deadline_that_has_passed_since_a_backup_rolls_nothing_back() {
    let waiting = |tag: &str| app(tag) + "        - wait: 1h\n        - note full";
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve_at("01 06:00");
    sandbox.settle();
    sandbox.commit(&waiting("2"));
    wait_until("the wait", || {
        let run = sandbox.belay(&["show", "2", "--json"]).stdout;
        run.matches("started_at\": \"").count() >= 3
    });
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    daemon.stop();

    sandbox.shell_in("", "rm -r state journal; belay restore backup.tar");
    let _daemon = sandbox.serve_at("09 06:00");
    sandbox.belay(&["unfreeze"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default needs-attention 2"]);
    assert_eq!(sandbox.journal(), [""; 0]);
}

/// Starts a daemon with short retention, at 06:00 on the 1st.
fn serve_keeping_little(sandbox: &Sandbox) -> Daemon {
    sandbox.serve_at("01 06:00").stop();
    let retention = ["--keep-runs", "5d", "--keep-logs", "1d", "--keep-releases", "2"];
    sandbox.serve(&[&retention[..], &["--clock-file", &sandbox.text("clock")]].concat())
}

#[test]
fn old_runs_logs_and_snapshots_go_and_what_a_rollback_or_a_retry_needs_stays() {
    let sandbox = Sandbox::with(&app_with_files("1"));
    let daemon = serve_keeping_little(&sandbox);
    sandbox.settle();
    for tag in ["2", "3", "bad-4", "5", "bad-6"] {
        sandbox.deploy(&app_with_files(tag));
    }
    assert_eq!(sandbox.json(&["prune"]), json!({"runs": 0, "releases": 0, "logs": 0, "objects": 0}));

    sandbox.set_time("03 06:00");
    assert_eq!(sandbox.json(&["prune"])["logs"], 8);
    assert_eq!(sandbox.json(&["prune"])["logs"], 0);
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "this log was deleted after 1d");

    sandbox.set_time("20 06:00");
    let deployments = sandbox.json(&["metrics"])["deployments"].clone();
    assert_has(&sandbox.belay(&["prune"]).ok(), "deleted 2 runs, 2 releases, 0 logs and 4 objects");
    assert_eq!(ids(&sandbox.json(&["runs"])), [3, 4, 5, 6]);
    assert_eq!(ids(&sandbox.json(&["history", "api"])), [3, 4, 5, 6]);
    assert_eq!(
        sandbox.shell_in("state", "echo releases/* logs/*"),
        "releases/3 releases/4 releases/5 releases/6 logs/3 logs/4 logs/5 logs/6"
    );
    assert_eq!(sandbox.json(&["metrics"])["deployments"], deployments);

    daemon.stop();
    sandbox.shell_in("", "rm -rf state/workspaces journal");
    let _daemon = sandbox.serve_at("20 07:00");
    sandbox.belay(&["retry", "6", "--wait"]).failed();
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.take_journal(), ["bad-6 data-bad-6", "5 data-5 kept-5", "3 data-3 kept-3"]);

    // A revert brings back files whose stored copies have gone.
    sandbox.belay(&["resume", "api"]).ok();
    sandbox.deploy(&app_with_files("1"));
    assert_eq!(sandbox.journal().last().unwrap(), "1 data-1");
}

#[test]
fn the_release_that_a_promotion_would_take_stays_however_old() {
    let stage = "steps: ['note $BELAY_ENVIRONMENT $(cat data)']";
    let sandbox = Sandbox::with(&format!(
        "#- data\n1\n#- all.yaml
service: {{name: api, paths: [data]}}
---
environment: {{name: staging}}
---
environment: {{name: live}}
---
pipeline: {{name: ship, on: push, service: api, environment: staging, stages: [{{{stage}}}]}}
---
pipeline: {{name: promote, service: <+input>, environment: live, stages: [{{promote: {{from: staging, soak: 8d}}, {stage}}}]}}"
    ));
    let _daemon = serve_keeping_little(&sandbox);
    sandbox.settle();
    // Only the second release stays in staging for the eight days of the soak.
    for (data, until) in [(2, "10 06:00"), (3, "11 06:00"), (4, "12 06:00"), (5, "18 06:00")] {
        sandbox.push(&format!("#- data\n{data}"));
        sandbox.set_time(until);
    }
    sandbox.belay(&["prune"]).ok();
    assert_eq!(ids(&sandbox.json(&["history", "api"])), [2, 3, 4, 5]);
    sandbox.belay(&["run", "promote", "--input", "service=api", "--wait"]).ok();
    assert_eq!(sandbox.journal().last().unwrap(), "live 2");
}

#[test]
fn doctor_names_what_a_daemon_would_lack_and_changes_nothing() {
    let sandbox = Sandbox::with(
        "#- k8s/map.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n#- all.yaml
service: {name: api, manifests: [k8s]}
---
environment: {name: live, infrastructures: [{context: east, namespace: shop}]}
---
pipeline: {name: ship, on: {webhook: {secret: hook}}, stages: [{service: api, environment: live}]}
---
pipeline:
  name: chores
  stages:
    - steps:
        - run: note ${{ secrets.given }} ${{ secrets.lacking }}
        - run: {shell: pwsh, script: 'exit 0'}
        - {delegate: eu, run: 'note ${{ secrets.theirs }}'}",
    );
    let doctor = |repo: &str| {
        Output::of(
            sandbox.command(BELAY).env("BELAY_SECRET_GIVEN", "hunter22").args(["doctor", "--json", "--repo", repo]),
        )
    };
    let said = doctor(".").failed();
    let report: Value = serde_json::from_str(&said).unwrap();
    let mut checks = Vec::new();
    // The first two checks are of the state and the repository.
    for check in &list(&report["checks"])[2..] {
        let line = ["area", "subject", "result"].map(|field| check[field].as_str().unwrap()).join(" ");
        // Which other tools are installed depends on the machine.
        if !line.starts_with("tool ") || line.starts_with("tool pwsh") {
            checks.push(line);
        }
    }
    let pwsh = if sandbox.shell("command -v pwsh || true").is_empty() { "tool pwsh failed" } else { "tool pwsh ok" };
    assert_eq!(
        checks,
        [
            pwsh,
            "secret given ok",
            "secret hook failed",
            "secret lacking failed",
            "cluster east failed",
            "delegate eu warning"
        ]
    );
    assert!(!said.contains("hunter22"));
    assert!(!sandbox.path("state").exists());
    assert!(sandbox.journal().is_empty());
    assert_has(&doctor("../nowhere").failed(), "nowhere");

    sandbox.commit(&format!("#- all.yaml\n{}", app("1")));
    sandbox.once(&[]).ok();
    assert_has(&doctor(".").ok(), "the database is whole");

    // Overwrite some of the database's pages.
    sandbox.shell_in(
        "state",
        "belay backup - | tar -x state.db; rm -f state.db-*; yes | dd of=state.db bs=4096 seek=2 count=8 iflag=fullblock conv=notrunc",
    );
    assert_has(&doctor(".").failed(), "`belay restore FILE`");
}

#[test]
fn completions_complete_and_each_command_has_a_man_page() {
    let sandbox = Sandbox::empty();
    let complete = r#"source <(belay completions bash); COMP_WORDS=(belay serve --keep-r); COMP_CWORD=2; _belay belay --keep-r serve; echo "${COMPREPLY[@]}""#;
    assert_eq!(Output::of(sandbox.command("bash").args(["-c", complete])).ok(), "--keep-runs --keep-releases\n");
    sandbox.belay(&["man", "pages"]).ok();
    assert_has(&sandbox.read("pages/belay-token-create.1"), r"\-\-role");
    assert!(sandbox.path("pages/belay.1").exists());
    assert!(!sandbox.shell_in("", "ls pages").contains("supervise"));
}
