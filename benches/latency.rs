//! From the start of `git commit` to the first line of the script, beside a post-commit hook that runs the same one.
//! Then what that daemon uses while it is idle.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::measure::{self, Percentiles, Round, compare, time};
use crate::shop::Shop;
use crate::support::{Sandbox, list};

const WARM_UP: usize = 5;
const ROUNDS: usize = 100;
const ROUNDS_WITH_A_NEW_FILE: usize = 20;

const INSTALL_HOOK: &str =
    r"printf '#!/bin/sh\n./deploy.sh\n' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit";

pub fn run() {
    measure_commits(10);
    measure_commits(5000);
    measure_fsync();
}

fn measure_commits(services: usize) {
    let mut with_hook = Shop::of(services);
    let mut with_belay = Shop::of(services);
    with_hook.sandbox.shell(INSTALL_HOOK);
    let daemon = with_belay.sandbox.serve(&["--adopt", "--poll", "10s"]);
    with_belay.sandbox.settle();

    let mut time_both = |edit| Round {
        baseline: time_commit(&mut with_hook, services, edit),
        subject: time_commit(&mut with_belay, services, edit),
    };
    for edit in 0..WARM_UP {
        time_both(edit);
    }
    compare(&format!("{services} services, the hook and belay"), ROUNDS, |round| time_both(WARM_UP + round));
    assert_one_target_per_run(&with_belay.sandbox);

    measure::idle(&format!("{services} services"), &daemon);

    // A commit that adds a file has every target planned again.
    compare(&format!("{services} services, and the commit adds a file too"), ROUNDS_WITH_A_NEW_FILE, |round| {
        let time_with_new_file = |shop: &mut Shop| {
            shop.sandbox.shell(&format!("touch {round}.md; git add {round}.md"));
            time_commit(shop, services, WARM_UP + ROUNDS + round)
        };
        Round { baseline: time_with_new_file(&mut with_hook), subject: time_with_new_file(&mut with_belay) }
    });
}

/// Gives one service a new tag, and times its commit until the script has started. `edit` counts the earlier calls.
pub fn time_commit(shop: &mut Shop, services: usize, edit: usize) -> Duration {
    shop.set_tag(edit % services, edit + 1);
    // Lets the last round's work end, so that neither side pays for the other's.
    std::thread::sleep(Duration::from_micros(60_000 + 100 * services as u64));

    let start = Instant::now();
    let mut commit = shop.sandbox.command("git").args(["commit", "-qam", "change"]).spawn().unwrap();
    shop.wait_for_scripts(1);
    let elapsed = start.elapsed();

    assert!(commit.wait().unwrap().success());
    elapsed
}

fn assert_one_target_per_run(sandbox: &Sandbox) {
    let runs = sandbox.json(&["runs", "--limit", &ROUNDS.to_string()]);
    assert_eq!(list(&runs).len(), ROUNDS);
    for run in list(&runs) {
        assert_eq!(list(&run["targets"]).len(), 1, "each commit is to deploy one target");
    }
}

/// belay flushes its state before it starts a script, so its latency cannot be less than this.
fn measure_fsync() {
    let sandbox = measure::sandbox();
    let mut file = File::create(sandbox.path("flushed")).unwrap();
    let mut flushes = Vec::new();
    for _ in 0..ROUNDS {
        flushes.push(time(|| {
            file.write_all(&[1; 4096]).unwrap();
            file.sync_all().unwrap();
        }));
    }
    println!("an fsync of 4 KiB: median {:.1} ms", Percentiles::of(flushes).median);
}
