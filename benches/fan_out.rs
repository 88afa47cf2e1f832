//! One commit that changes 1,000 targets, beside a shell loop that resets and cleans a checkout and runs the script
//! for each.

use std::time::Duration;

use crate::measure::{Round, compare, poll, time};
use crate::shop::Shop;

const TARGETS: usize = 1000;
const AT_ONCE: usize = 16;
const ROUNDS: usize = 3;

pub fn run() {
    let mut with_loop = Shop::of(TARGETS);
    let mut with_belay = Shop::of(TARGETS);
    // The loop has a checkout for each script that may run at once.
    with_loop.sandbox.shell(&format!("for lane in $(seq {AT_ONCE}); do git worktree add -q --detach ../$lane; done"));

    // The first deployment is not timed.
    let _daemon = with_belay.sandbox.serve(&["--max-parallel", &AT_ONCE.to_string()]);
    with_belay.wait_for_scripts(TARGETS);
    with_belay.sandbox.settle();

    compare("1,000 targets, the loop and belay", ROUNDS, |round| {
        for service in 0..TARGETS {
            with_loop.set_tag(service, round + 1);
            with_belay.set_tag(service, round + 1);
        }
        Round { baseline: time_loop(&mut with_loop), subject: time_belay(&mut with_belay) }
    });
}

fn time_loop(shop: &mut Shop) -> Duration {
    let script = format!(
        "git commit -qam change
         for lane in $(seq {AT_ONCE}); do
             (
                 cd ../$lane
                 for _ in $(seq $lane {AT_ONCE} {TARGETS}); do
                     git reset -q --hard main; git clean -qffdx; ./deploy.sh
                 done
             ) &
         done
         wait"
    );
    time(|| {
        shop.sandbox.shell(&script);
        shop.wait_for_scripts(TARGETS);
    })
}

fn time_belay(shop: &mut Shop) -> Duration {
    time(|| {
        shop.sandbox.shell("git commit -qam change");
        shop.wait_for_scripts(TARGETS);
        let has_succeeded = || shop.sandbox.json(&["runs", "--limit", "1"])[0]["status"] == "succeeded";
        poll(Duration::from_millis(20), has_succeeded);
    })
}
