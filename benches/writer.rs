//! What the writer's work grows with: a run's targets, a loop's iterations, and the approvals that wait meanwhile.

use std::time::Duration;

use crate::latency::time_commit;
use crate::measure::{Round, compare, poll};
use crate::shop::Shop;
use crate::support::{Daemon, list};

const TARGETS: usize = 1000;
const ITERATIONS: usize = 1000;
const APPROVALS: usize = 500;
const ROUNDS: usize = 3;
const COMMITS: usize = 50;

pub fn run() {
    let what = format!("the writer's processor time for {TARGETS} targets and {}", 4 * TARGETS);
    compare(&what, ROUNDS, |_| Round { baseline: deploy_targets(TARGETS), subject: deploy_targets(4 * TARGETS) });

    let what = format!("the writer's processor time for a loop of {ITERATIONS} and of {}", 10 * ITERATIONS);
    compare(&what, ROUNDS, |_| Round { baseline: run_loop(ITERATIONS), subject: run_loop(10 * ITERATIONS) });

    measure_commits_beside_approvals();
}

/// Returns what the first deployment of so many targets costs the writer.
fn deploy_targets(targets: usize) -> Duration {
    cost_of_first_run(Shop::of(targets), targets)
}

fn run_loop(iterations: usize) -> Duration {
    let shop = Shop::of(1);
    shop.sandbox.commit(&format!(
        "#- ship.yaml
pipeline: {{on: push, service: all, stages: [{{steps: [{{run: ./deploy.sh, strategy: {{for: {iterations}}}}}]}}]}}"
    ));
    cost_of_first_run(shop, iterations)
}

fn cost_of_first_run(mut shop: Shop, scripts: usize) -> Duration {
    let daemon = shop.sandbox.serve(&[]);
    shop.wait_for_scripts(scripts);
    poll(Duration::from_millis(200), || shop.sandbox.json(&["runs", "--limit", "1"])[0]["status"] == "succeeded");
    writer_time(&daemon)
}

/// Returns the processor time of the daemon's main thread, which is the writer.
fn writer_time(daemon: &Daemon) -> Duration {
    let pid = daemon.child.id();
    let statistics = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/schedstat")).unwrap();
    Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
}

/// Both repositories have the same services. In one, each but `s0` has a run of its own that waits for an approval.
fn measure_commits_beside_approvals() {
    let mut quiet = shop_with_production();
    let mut waiting = shop_with_production();
    let _daemons = [&quiet, &waiting].map(|shop| shop.sandbox.serve(&["--adopt"]));
    quiet.sandbox.settle();
    waiting.sandbox.settle();

    for service in 1..=APPROVALS {
        waiting.set_tag(service, 1);
        waiting.sandbox.shell("git commit -qam change");
        let has_its_run = || waiting.sandbox.json(&["runs", "--limit", "1"])[0]["id"] == service;
        poll(Duration::from_millis(10), has_its_run);
    }
    assert_eq!(list(&waiting.sandbox.json(&["status"])["active_runs"]).len(), APPROVALS);

    // With one service to choose from, each commit edits `s0`.
    compare(&format!("commit to script, with no approval waiting and with {APPROVALS}"), COMMITS, |edit| Round {
        baseline: time_commit(&mut quiet, 1, edit),
        subject: time_commit(&mut waiting, 1, edit),
    });
}

/// Makes a shop whose service `s0` needs no approval, and whose others do.
fn shop_with_production() -> Shop {
    let shop = Shop::of(APPROVALS + 1);
    let others: Vec<String> = (1..=APPROVALS).map(|number| format!("s{number}")).collect();
    let stages = "stages: [{steps: ['./deploy.sh ${{ artifacts.primary.image }}']}]";
    shop.sandbox.commit(&format!(
        "#- ship.yaml\npipeline: {{on: push, service: s0, {stages}}}
#- live.yaml\nenvironment: {{name: live, type: production}}
#- release.yaml\npipeline: {{on: push, service: [{}], environment: live, {stages}}}",
        others.join(", ")
    ));
    shop
}
