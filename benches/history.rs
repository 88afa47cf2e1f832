//! `status`, `runs` and start-up with 100,000 past runs, beside 100.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::http::{answer, client};
use crate::measure::{self, Round, compare, poll, time_command};
use crate::support::{Daemon, Sandbox};

const SERVICES: usize = 20;
const ROUNDS: usize = 50;

pub fn run() {
    let (small, small_daemon) = with_runs(100);
    let (large, large_daemon) = with_runs(100_000);
    for command in ["status", "runs"] {
        compare(&format!("{command}, 100 and 100,000 past runs"), ROUNDS, |_| Round {
            baseline: time_command(small.command("belay").arg(command)),
            subject: time_command(large.command("belay").arg(command)),
        });
    }

    small_daemon.stop();
    large_daemon.stop();
    compare("start-up, 100 and 100,000 past runs", ROUNDS, |_| Round {
        baseline: time_start(&small),
        subject: time_start(&large),
    });

    let bytes = large.path("state/state.db").metadata().unwrap().len();
    println!("the larger database has {} MiB", bytes / (1024 * 1024));
}

/// Serves a state with this many finished runs. Each has deployed one service, by a step that needs no process.
fn with_runs(count: usize) -> (Sandbox, Daemon) {
    let sandbox = measure::sandbox();
    let services: String = (0..SERVICES).map(|number| format!("service: {{name: s{number}}}\n---\n")).collect();
    let pipeline = "pipeline: {service: all, stages: [{steps: [{wait: 1ms}]}]}";
    sandbox.commit(&format!("#- ship.yaml\n{services}{pipeline}"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();

    std::thread::scope(|threads| {
        for number in 0..SERVICES {
            let sandbox = &sandbox;
            threads.spawn(move || start_runs(sandbox, &format!("s{number}"), count / SERVICES));
        }
    });
    sandbox.settle();
    assert_eq!(sandbox.json(&["runs", "--limit", "1"])[0]["id"], count);
    (sandbox, daemon)
}

/// Uses the API, as starting a process for each run would take far longer.
fn start_runs(sandbox: &Sandbox, service: &str, count: usize) {
    let http = client();
    let url = format!("{}/api/v1/runs", sandbox.read("state/url"));
    let token = sandbox.read("state/token");
    let body = json!({"pipeline": "ship", "services": [service]});
    for _ in 0..count {
        let (status, _) = answer(http.post(&url).bearer_auth(token.trim()).json(&body));
        assert_eq!(status, 202);
    }
}

/// Times a daemon from its start until it says that it is ready, and then stops it.
fn time_start(sandbox: &Sandbox) -> Duration {
    let http = client();
    let is_ready = || {
        let url = format!("{}/readyz", sandbox.read("state/url"));
        http.get(url).send().is_ok_and(|response| response.status() == 200)
    };

    let start = Instant::now();
    let daemon = sandbox.spawn(sandbox.command("belay").args(["serve", "--repo", "."]));
    poll(Duration::from_micros(500), is_ready);
    let elapsed = start.elapsed();

    daemon.stop();
    elapsed
}
