//! From the start of `git commit` to the first line of the script, beside a post-commit hook that runs the same one.
//! Then what that daemon uses while it is idle.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::measure::{self, Percentiles, Round, compare, time};
use crate::shop::Shop;
use crate::support::{Daemon, Sandbox, list};

struct Sizes {
    many_services: usize,
    /// Commits before the first that is timed. Under promotion, each leaves one more service soaking.
    warm_up: usize,
    edits: usize,
    additions: usize,
    measures_idling: bool,
}

const FULL: Sizes = Sizes { many_services: 5000, warm_up: 50, edits: 100, additions: 20, measures_idling: true };
/// For `SIZE=small`, which only shows that the benchmarks work.
const SMALL: Sizes = Sizes { many_services: 12, warm_up: 2, edits: 3, additions: 2, measures_idling: false };
const FLUSHES: usize = 100;

const INSTALL_HOOK: &str =
    r"printf '#!/bin/sh\n./deploy.sh\n' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit";

pub fn run() {
    let sizes = if std::env::var("SIZE").as_deref() == Ok("small") { SMALL } else { FULL };
    for services in [10, sizes.many_services] {
        let with_belay = Shop::of(services);
        let daemon = with_belay.sandbox.serve(&["--adopt", "--poll", "10s"]);
        with_belay.sandbox.settle();
        measure_commits(&format!("{services} services"), Shops::new(services, with_belay), &daemon, &sizes);
    }
    measure_promotions(&sizes);
    measure_fsync();
}

fn measure_promotions(sizes: &Sizes) {
    let services = sizes.many_services;
    let with_belay = Shop::with_promotion(services);
    let sandbox = &with_belay.sandbox;
    sandbox.write_time("01 00:00");
    let daemon = sandbox.serve(&["--adopt", "--poll", "10s", "--clock-file", &sandbox.text("clock")]);
    sandbox.settle();
    // What was adopted has soaked by then. The clock stands from there on, so every later release keeps soaking.
    sandbox.set_time("01 02:00");
    sandbox.settle();
    let what = format!("{services} services with promotion on push, {} or more soaking", sizes.warm_up);
    measure_commits(&what, Shops::new(services, with_belay), &daemon, sizes);
}

/// Two repositories that get the same commits.
struct Shops {
    with_hook: Shop,
    with_belay: Shop,
    services: usize,
    edits: usize,
}

impl Shops {
    fn new(services: usize, with_belay: Shop) -> Self {
        let with_hook = Shop::of(services);
        with_hook.sandbox.shell(INSTALL_HOOK);
        Self { with_hook, with_belay, services, edits: 0 }
    }

    fn time_both(&mut self, time: impl Fn(&mut Shop) -> Duration) -> Round {
        Round { baseline: time(&mut self.with_hook), subject: time(&mut self.with_belay) }
    }

    /// Times an edit to the next service, together with whatever `prepare` has staged.
    fn time_edit(&mut self, prepare: impl Fn(&Shop)) -> Round {
        let Self { services, edits, .. } = *self;
        self.edits += 1;
        self.time_both(|shop| {
            prepare(shop);
            time_commit(shop, services, edits)
        })
    }
}

fn measure_commits(what: &str, mut shops: Shops, daemon: &Daemon, sizes: &Sizes) {
    for _ in 0..sizes.warm_up {
        shops.time_edit(|_| {});
    }
    compare(&format!("{what}, an edit, the hook and belay"), sizes.edits, |_| shops.time_edit(|_| {}));
    if sizes.measures_idling {
        measure::idle(what, daemon);
    }

    // Any other file that no service names would be a change to every service whose script might read it.
    compare(&format!("{what}, an edit and an added file"), sizes.additions, |round| {
        shops.time_edit(|shop| {
            shop.sandbox.shell(&format!("touch {round}.md; git add {round}.md"));
        })
    });

    let services = shops.services;
    compare(&format!("{what}, a new service"), sizes.additions, |round| {
        shops.time_both(|shop| {
            shop.add_service(services + round);
            shop.sandbox.shell(&format!("git add services/s{}", services + round));
            time_until_script(shop, services)
        })
    });
    assert_one_target_per_run(&shops.with_belay.sandbox, sizes.edits + 2 * sizes.additions);
}

/// Gives one service a new tag, and times its commit until the script has started. `edit` counts the earlier calls.
pub fn time_commit(shop: &mut Shop, services: usize, edit: usize) -> Duration {
    shop.set_tag(edit % services, edit + 1);
    time_until_script(shop, services)
}

fn time_until_script(shop: &mut Shop, services: usize) -> Duration {
    // Lets the last round's work end, so that neither side pays for the other's.
    std::thread::sleep(Duration::from_micros(60_000 + 100 * services as u64));

    let start = Instant::now();
    let mut commit = shop.sandbox.command("git").args(["commit", "-qam", "change"]).spawn().unwrap();
    shop.wait_for_scripts(1);
    let elapsed = start.elapsed();

    assert!(commit.wait().unwrap().success());
    elapsed
}

fn assert_one_target_per_run(sandbox: &Sandbox, count: usize) {
    let runs = sandbox.json(&["runs", "--limit", &count.to_string()]);
    assert_eq!(list(&runs).len(), count);
    for run in list(&runs) {
        assert_eq!(list(&run["targets"]).len(), 1, "each commit is to deploy one target");
    }
}

/// belay flushes its state before it starts a script, so its latency cannot be less than this.
fn measure_fsync() {
    let sandbox = measure::sandbox();
    let mut file = File::create(sandbox.path("flushed")).unwrap();
    let mut flushes = Vec::new();
    for _ in 0..FLUSHES {
        flushes.push(time(|| {
            file.write_all(&[1; 4096]).unwrap();
            file.sync_all().unwrap();
        }));
    }
    println!("an fsync of 4 KiB: median {:.1} ms", Percentiles::of(flushes).median);
}
