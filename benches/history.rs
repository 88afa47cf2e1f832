//! `status`, `runs` and start-up with 100,000 past runs, beside 100.

use std::time::Duration;

use serde_json::json;

use crate::http::{answer, client};
use crate::measure::{self, compare, poll, time, time_command};
use crate::support::{Daemon, Sandbox};

const SERVICES: usize = 20;

/// Each run deploys one service, by a step that needs no process.
fn with_runs(count: usize) -> (Sandbox, Daemon) {
    let sandbox = measure::sandbox();
    let services = String::from_iter((0..SERVICES).map(|number| format!("service: {{name: s{number}}}\n---\n")));
    sandbox
        .commit(&format!("#- ship.yaml\n{services}pipeline: {{service: all, stages: [{{steps: [{{wait: 1ms}}]}}]}}"));
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    let (url, token) = (&format!("{}/api/v1/runs", sandbox.read("state/url")), &sandbox.read("state/token"));
    std::thread::scope(|threads| {
        for number in 0..SERVICES {
            let (http, body) = (client(), json!({"pipeline": "ship", "services": [format!("s{number}")]}));
            let start = move |_| assert_eq!(answer(http.post(url).bearer_auth(token.trim()).json(&body)).0, 202);
            threads.spawn(move || (0..count / SERVICES).for_each(start));
        }
    });
    sandbox.settle();
    assert_eq!(sandbox.json(&["runs", "--limit", "1"])[0]["id"], count);
    (sandbox, daemon)
}

fn time_start(sandbox: &Sandbox) -> Duration {
    let (http, mut daemon) = (client(), None);
    let is_ready =
        || http.get(format!("{}/readyz", sandbox.read("state/url"))).send().is_ok_and(|answer| answer.status() == 200);
    let elapsed = time(|| {
        daemon = Some(sandbox.spawn(sandbox.command("belay").args(["serve", "--repo", "."])));
        poll(Duration::from_micros(500), is_ready);
    });
    daemon.into_iter().for_each(Daemon::stop);
    elapsed
}

pub fn run() {
    let (sandboxes, daemons): (Vec<_>, Vec<_>) = [100, 100_000].map(with_runs).into_iter().unzip();
    for command in ["status", "runs"] {
        compare(&format!("{command}, 100 and 100,000 past runs"), 50, |_| {
            [0, 1].map(|side| time_command(sandboxes[side].command("belay").arg(command)))
        });
    }
    daemons.into_iter().for_each(Daemon::stop);
    compare("start-up, 100 and 100,000 past runs", 50, |_| [0, 1].map(|side| time_start(&sandboxes[side])));
    println!("the larger database has {} MiB", sandboxes[1].path("state/state.db").metadata().unwrap().len() >> 20);
}
