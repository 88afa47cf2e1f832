//! Many runs, after which the daemon uses no more resources than it did early on.

use serde_json::json;

use crate::http::{answer, client};
use crate::support::*;

const SERVICES: usize = 10;

/// What the daemon uses. `memory`, `disk` and `database` are in KiB.
#[derive(Debug)]
struct Usage {
    memory: u64,
    descriptors: usize,
    threads: u64,
    children: usize,
    files: u64,
    disk: u64,
    database: u64,
}

fn usage(sandbox: &Sandbox, daemon: &Daemon) -> Usage {
    let pid = daemon.child.id();
    let number = |script: &str| sandbox.shell_in("state", script).parse().unwrap();
    Usage {
        memory: daemon.status_of("RssAnon"),
        descriptors: std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        threads: daemon.status_of("Threads"),
        children: sandbox.shell(&format!("cat /proc/{pid}/task/*/children || true")).split_whitespace().count(),
        files: number("find . -path ./workspaces -prune -o -print | wc -l"),
        disk: number("du -sk . | cut -f 1"),
        database: number("belay backup - | tar -xO state.db | wc -c") >> 10,
    }
}

#[test]
fn memory_descriptors_processes_and_disk_stay_flat() {
    let runs = super::length(300, 10_000);
    let mut random = super::random();
    let services: String = (0..SERVICES).map(|number| format!("service: {{name: s{number}}}\n---\n")).collect();
    // Every seventh run fails, and is rolled back.
    let script = "'echo $BELAY_RUN | tee \"$BELAY_RELEASE_DIR/run\"; $BELAY_ROLLBACK || test $(($BELAY_RUN % 7)) != 0'";
    let sandbox = Sandbox::with(&format!(
        "#- ship.yaml\n{services}pipeline: {{on: push, service: all, stages: [{{steps: [{script}]}}]}}"
    ));
    let daemon = sandbox.serve(&["--keep-runs", "1ms", "--keep-releases", "2"]);
    sandbox.settle();

    let http = client();
    let url = sandbox.read("state/url");
    let token = sandbox.read("state/token");
    // Each round makes one run by a commit and nine by hand. Returns the usage after the last round.
    let mut run_some = |count: usize| {
        for _ in 0..count / SERVICES {
            sandbox.commit(&format!("#- loose\n{}", random.u64(..)));
            for number in 1..SERVICES {
                let body = json!({"pipeline": "ship", "services": [format!("s{number}")]});
                let (status, _) = answer(http.post(format!("{url}/api/v1/runs")).bearer_auth(token.trim()).json(&body));
                assert_eq!(status, 202);
            }
            sandbox.settle();
            if random.u8(..10) == 0 {
                sandbox.belay(&["prune"]).ok();
            }
        }
        sandbox.belay(&["prune"]).ok();
        usage(&sandbox, &daemon)
    };
    let early = run_some(runs / 5);
    let late = run_some(runs - runs / 5);

    let newest_run = sandbox.json(&["runs"])[0]["id"].as_u64().unwrap();
    let releases = sandbox.json(&["history", "s1"])[0]["id"].as_u64().unwrap();
    println!("{newest_run} runs and {releases} releases\nafter a fifth: {early:?}\nat the end: {late:?}");
    assert!(newest_run >= runs as u64);
    assert_eq!(late.children, 0);
    assert!(late.memory < early.memory + (8 << 10));
    assert!(late.descriptors < early.descriptors + 6);
    assert!(late.threads < early.threads + 6);
    // SQLite's log takes up to 16 MiB.
    assert!(late.disk < early.disk + (16 << 10) + releases);
    assert!(late.files < early.files + 150);
    // The audit trail and each release's DORA record are never pruned, so allow 1 KiB for each release.
    assert!(late.database < early.database + 256 + releases);
}
