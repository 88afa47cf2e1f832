//! One commit that changes 1,000 targets, beside a shell loop that resets and cleans a checkout and runs the script for each.

use std::time::Duration;

use crate::measure::{compare, poll, time};
use crate::shop::Shop;

const TARGETS: usize = 1000;
const AT_ONCE: usize = 16;

pub fn run() {
    let [mut looped, mut watched] = [Shop::of(TARGETS), Shop::of(TARGETS)];
    looped.sandbox.shell(&format!("for lane in $(seq {AT_ONCE}); do git worktree add -q --detach ../$lane; done"));
    let script = format!(
        "git commit -qam change; for lane in $(seq {AT_ONCE}); do
             (cd ../$lane; for _ in $(seq $lane {AT_ONCE} {TARGETS}); do git reset -q --hard main; git clean -qffdx; ./deploy.sh; done) &
         done; wait"
    );
    let _daemon = watched.sandbox.serve(&["--max-parallel", &AT_ONCE.to_string()]);
    watched.wait_for_scripts(TARGETS);
    watched.sandbox.settle();
    compare("1,000 targets, the loop and belay", 3, |round| {
        (0..TARGETS).for_each(|number| [&looped, &watched].iter().for_each(|shop| shop.set_tag(number, round + 1)));
        let baseline = time(|| {
            looped.sandbox.shell(&script);
            looped.wait_for_scripts(TARGETS);
        });
        let own = time(|| {
            watched.sandbox.shell("git commit -qam change");
            watched.wait_for_scripts(TARGETS);
            poll(Duration::from_millis(20), || {
                watched.sandbox.json(&["runs", "--limit", "1"])[0]["status"] == "succeeded"
            });
        });
        [baseline, own]
    });
}
