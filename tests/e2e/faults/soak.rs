//! Many runs, after which the daemon has no more of anything than it had.

use serde_json::{Value, json};

use crate::http::{answer, client};
use crate::support::*;

const SERVICES: usize = 10;

/// Memory and disk are in KiB.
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
    let (pid, number) = (daemon.child.id(), |script: &str| sandbox.shell_in("state", script).parse().unwrap());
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
    let (runs, mut random) = (super::length(300, 10_000), super::random());
    let services = String::from_iter((0..SERVICES).map(|number| format!("service: {{name: s{number}}}\n---\n")));
    let script = "'echo $BELAY_RUN | tee \"$BELAY_RELEASE_DIR/run\"; $BELAY_ROLLBACK || test $(($BELAY_RUN % 7)) != 0'";
    let sandbox = Sandbox::with(&format!(
        "#- ship.yaml\n{services}pipeline: {{on: push, service: all, stages: [{{steps: [{script}]}}]}}"
    ));
    let daemon = sandbox.serve(&["--keep-runs", "1ms", "--keep-releases", "2"]);
    sandbox.settle();
    let (http, url, token) = (client(), sandbox.read("state/url"), sandbox.read("state/token"));
    let mut run_some = |count: usize| {
        for _ in 0..count / SERVICES {
            sandbox.commit(&format!("#- loose\n{}", random.u64(..)));
            for number in 1..SERVICES {
                let body = json!({"pipeline": "ship", "services": [format!("s{number}")]});
                assert_eq!(
                    answer(http.post(format!("{url}/api/v1/runs")).bearer_auth(token.trim()).json(&body)).0,
                    202
                );
            }
            sandbox.settle();
            (random.u8(..10) == 0).then(|| sandbox.belay(&["prune"]).ok());
        }
        sandbox.belay(&["prune"]).ok();
        usage(&sandbox, &daemon)
    };
    let (early, late) = (run_some(runs / 5), run_some(runs - runs / 5));
    let (last, releases) =
        (&sandbox.json(&["runs"])[0]["id"], Value::as_u64(&sandbox.json(&["history", "s1"])[0]["id"]).unwrap());
    println!("{last} runs and {releases} releases\nafter a fifth: {early:?}\nat the end: {late:?}");
    assert!(last.as_u64() >= Some(runs as u64) && late.children == 0);
    assert!(
        late.memory < early.memory + (8 << 10)
            && late.descriptors < early.descriptors + 6
            && late.threads < early.threads + 6
    );
    // SQLite's log takes up to 16 MiB.
    assert!(late.disk < early.disk + (16 << 10) + releases);
    // The audit trail is for good, and each release's figures outlast it.
    assert!(late.files < early.files + 150 && late.database < early.database + 256 + releases);
}
