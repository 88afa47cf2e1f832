//! From the start of `git commit` to the first line of the script, beside a post-commit hook that runs the same one.
//! Then what that daemon uses while it is idle.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::measure::{self, compare, time};
use crate::shop::Shop;
use crate::support::list;

const WARM_UP: usize = 5;
const ROUNDS: usize = 100;

fn time_commit(shop: &mut Shop, services: usize, round: usize) -> Duration {
    shop.set_tag(round % services, round + 1);
    // Lets the last round's work end, so that neither side pays for the other's.
    std::thread::sleep(Duration::from_micros(60_000 + 100 * services as u64));
    let start = Instant::now();
    let mut commit = shop.sandbox.command("git").args(["commit", "-qam", "change"]).spawn().unwrap();
    shop.wait_for_scripts(1);
    let elapsed = start.elapsed();
    assert!(commit.wait().unwrap().success());
    elapsed
}

pub fn run() {
    for services in [10, 5000] {
        let mut shops = [Shop::of(services), Shop::of(services)];
        shops[0]
            .sandbox
            .shell("printf '#!/bin/sh\\n./deploy.sh\\n' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit");
        let daemon = shops[1].sandbox.serve(&["--adopt", "--poll", "10s"]);
        shops[1].sandbox.settle();
        let mut sample = |round| shops.each_mut().map(|shop| time_commit(shop, services, round));
        (0..WARM_UP).for_each(|round| _ = sample(round));
        compare(&format!("{services} services, the hook and belay"), ROUNDS, |round| sample(WARM_UP + round));
        let runs = shops[1].sandbox.json(&["runs", "--limit", &ROUNDS.to_string()]);
        assert_eq!(list(&runs).len(), ROUNDS);
        assert!(list(&runs).iter().all(|run| list(&run["targets"]).len() == 1), "each commit is to deploy one target");
        measure::idle(&format!("{services} services"), &daemon);
        // Such a commit has every target planned again.
        compare(&format!("{services} services, and the commit adds a file too"), 20, |round| {
            shops.each_mut().map(|shop| {
                shop.sandbox.shell(&format!("touch {round}.md; git add {round}.md"));
                time_commit(shop, services, WARM_UP + ROUNDS + round)
            })
        });
    }
    let sandbox = measure::sandbox();
    let mut file = std::fs::File::create(sandbox.path("flushed")).unwrap();
    let flushes = (0..ROUNDS).map(|_| time(|| file.write_all(&[1; 4096]).and_then(|()| file.sync_all()).unwrap()));
    println!("an fsync of 4 KiB: median {:.1} ms", measure::percentiles(flushes)[0]);
}
