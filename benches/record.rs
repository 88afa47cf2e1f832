//! What a record costs, beside a daemon without one. It is a bare repository on the same disk.

use std::time::{Duration, Instant};

use crate::http::client;
use crate::latency::time_commit;
use crate::measure::{Round, compare, poll, time};
use crate::shop::Shop;
use crate::support::{Daemon, Sandbox, list};

/// How large each benchmark is.
struct Sizes {
    /// The services of the second comparison from commit to script. The first has 10.
    many_services: usize,
    commits: usize,
    changed_targets: usize,
    starts: usize,
    releases: usize,
    idle_polls: usize,
    skipped_firings: usize,
}

const FULL: Sizes = Sizes {
    many_services: 5000,
    commits: 50,
    changed_targets: 1000,
    starts: 5,
    releases: 30,
    idle_polls: 30,
    skipped_firings: 30,
};
/// For `SIZE=small`, which only shows that the benchmarks work.
const SMALL: Sizes = Sizes {
    many_services: 30,
    commits: 4,
    changed_targets: 30,
    starts: 2,
    releases: 6,
    idle_polls: 6,
    skipped_firings: 6,
};

const WARM_UP: usize = 3;

/// Counts each push, as a line of the sandbox's file `pushes`.
const COUNT_PUSHES: &str = r"printf '#!/bin/sh\necho >> ../pushes\n' > hooks/post-receive; chmod +x hooks/post-receive";

/// Promotes every hour, and so is skipped while staging has nothing new.
const PROMOTION: &str = "#- promote.yaml
environment: {name: live}
---
pipeline:
  on: {schedule: ['0 * * * *']}
  stages: [{service: s0, environment: live, promote: {from: default}, steps: ['true']}]";

pub fn run() {
    let sizes = if std::env::var("SIZE").as_deref() == Ok("small") { SMALL } else { FULL };
    measure_commits(10, sizes.commits);
    measure_commits(sizes.many_services, sizes.commits);
    measure_rebuild(sizes.many_services, sizes.starts);
    measure_growth(&sizes);
    measure_pushes(sizes.changed_targets);
}

/// A shop whose daemon keeps a record, or does not.
struct Side {
    shop: Shop,
    options: Vec<String>,
}

impl Side {
    fn without_record(services: usize) -> Self {
        Self { shop: Shop::of(services), options: Vec::new() }
    }

    fn with_record(services: usize) -> Self {
        let shop = Shop::of(services);
        shop.sandbox.shell_in("", "git init -q --bare record.git; mkdir -p record.git/hooks");
        shop.sandbox.shell_in("record.git", &format!("git config receive.autogc false; {COUNT_PUSHES}"));
        let record = format!("--record={}", shop.sandbox.text("record.git"));
        let key = format!("--age-key={}", shop.sandbox.text("age.key"));
        Self { shop, options: vec![record, key] }
    }

    fn sandbox(&self) -> &Sandbox {
        &self.shop.sandbox
    }

    fn start(&self, more_options: &[&str]) -> Daemon {
        let mut options = self.options.clone();
        options.extend(more_options.iter().map(|option| option.to_string()));
        start(self.sandbox(), &options)
    }

    /// Starts a daemon that takes each of the shop's services as deployed, which saves minutes when there are thousands.
    fn adopt_all(&self) -> Daemon {
        let daemon = self.start(&["--adopt"]);
        self.sandbox().settle();
        self.wait_until_idle();
        daemon
    }

    /// Starts a daemon, and waits until it has deployed each of the shop's services.
    fn deploy_all(&mut self, services: usize, options: &[&str]) -> Daemon {
        let daemon = self.start(options);
        self.shop.wait_for_scripts(services);
        self.wait_until_idle();
        daemon
    }

    /// Waits until every run has ended, and any record has that.
    fn wait_until_idle(&self) {
        poll(Duration::from_millis(20), || {
            let status = self.sandbox().json(&["status"]);
            list(&status["active_runs"]).is_empty() && status["record"]["behind_since"].is_null()
        });
    }

    fn pushes(&self) -> usize {
        self.sandbox().read("pushes").len()
    }

    /// Returns the size of the record once Git has packed it, as a Git host would.
    fn packed_bytes(&self) -> usize {
        let bytes =
            self.sandbox().shell_in("record.git", "git repack -qadF --threads=1; cat objects/pack/*.pack | wc -c");
        bytes.parse().unwrap()
    }

    fn database_bytes(&self) -> usize {
        let sandbox = self.sandbox();
        let database = rusqlite::Connection::open(sandbox.path("state/state.db")).unwrap();
        let in_use = "SELECT (page_count - freelist_count) * page_size
                      FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        database.query_row(in_use, [], |row| row.get::<_, u32>(0)).unwrap() as usize
    }
}

/// Starts a daemon, and returns as soon as it is ready.
fn start(sandbox: &Sandbox, options: &[String]) -> Daemon {
    let http = client();
    let daemon = sandbox.spawn(sandbox.command("belay").args(["serve", "--repo", "."]).args(options));
    poll(Duration::from_millis(1), || {
        let url = format!("{}/readyz", sandbox.read("state/url"));
        http.get(url).send().is_ok_and(|response| response.status() == 200)
    });
    daemon
}

/// From the start of `git commit` to the first line of the script.
fn measure_commits(services: usize, rounds: usize) {
    let mut plain = Side::without_record(services);
    let mut recorded = Side::with_record(services);
    let _plain_daemon = plain.adopt_all();
    let _recorded_daemon = recorded.adopt_all();

    // Each push ends before the other side's turn, which would otherwise pay for it.
    let time_side = |side: &mut Side, edit| {
        let elapsed = time_commit(&mut side.shop, services, edit);
        side.wait_until_idle();
        elapsed
    };
    let mut time_both = |edit| Round { baseline: time_side(&mut plain, edit), subject: time_side(&mut recorded, edit) };
    for edit in 0..WARM_UP {
        time_both(edit);
    }
    let what = format!("commit to script, {services} services, without and with a record");
    compare(&what, rounds, |round| time_both(WARM_UP + round));
}

/// Times a commit that changes every target, until the record has its results, and counts its pushes.
fn measure_pushes(targets: usize) {
    let mut plain = Side::without_record(targets);
    let mut recorded = Side::with_record(targets);
    let _plain_daemon = plain.adopt_all();
    let _recorded_daemon = recorded.adopt_all();

    let time_rollout = |side: &mut Side, tag| {
        for service in 0..targets {
            side.shop.set_tag(service, tag);
        }
        let start = Instant::now();
        side.sandbox().shell("git commit -qam change");
        side.shop.wait_for_scripts(targets);
        side.wait_until_idle();
        start.elapsed()
    };
    let mut pushes = Vec::new();
    compare(&format!("one commit, {targets} targets, without and with a record"), 3, |round| {
        let pushes_before = recorded.pushes();
        let baseline = time_rollout(&mut plain, round + 1);
        let subject = time_rollout(&mut recorded, round + 1);
        pushes.push(recorded.pushes() - pushes_before);
        Round { baseline, subject }
    });
    println!("pushes for each of those commits: {pushes:?}");
}

/// Compares a start on the daemon's own state, without a record, with one on an empty state folder and the record.
fn measure_rebuild(targets: usize, rounds: usize) {
    let mut side = Side::with_record(targets);
    side.deploy_all(targets, &[]).stop();
    let sandbox = side.sandbox();
    sandbox.shell_in("", "mv state deployed");

    let time_start = |options: &[String]| {
        // What earlier rounds wrote would otherwise be flushed during this one.
        sandbox.shell("sync");
        let mut daemon = None;
        let elapsed = time(|| daemon = Some(start(sandbox, options)));
        let status = sandbox.json(&["status"]);
        assert_eq!(list(&status["targets"]).iter().filter(|target| target["state"] == "live").count(), targets);
        daemon.unwrap().stop();
        elapsed
    };
    compare(&format!("{targets} targets, an ordinary start and a rebuild"), rounds, |_| {
        sandbox.shell_in("", "mv deployed state");
        let baseline = time_start(&[]);
        sandbox.shell_in("", "mv state deployed");
        let subject = time_start(&side.options);
        sandbox.shell_in("", "rm -r state");
        Round { baseline, subject }
    });
}

/// Compares the growth of the record with that of the database of a daemon without one.
fn measure_growth(sizes: &Sizes) {
    const SERVICES: usize = 10;
    let poll_interval = Duration::from_millis(100);
    let mut sides = [Side::without_record(SERVICES), Side::with_record(SERVICES)];
    let mut daemons = Vec::new();
    for side in &mut sides {
        side.sandbox().commit(PROMOTION);
        side.sandbox().write_time("01 00:30");
        let options = ["--poll", "100ms", "--clock-file", &side.sandbox().text("clock")];
        daemons.push(side.deploy_all(SERVICES, &options));
    }

    print_growth("release", sizes.releases, &mut sides, |side, number| {
        side.shop.set_tag(number % SERVICES, number + 1);
        side.sandbox().shell("git commit -qam change");
        side.shop.wait_for_scripts(1);
    });
    // Both daemons poll all the time, so each side's turn lasts half an interval.
    print_growth("idle poll", sizes.idle_polls, &mut sides, |_, _| std::thread::sleep(poll_interval / 2));

    // The first firing promotes, and leaves nothing for the others.
    for side in &sides {
        fire(side, 1);
        side.wait_until_idle();
    }
    print_growth("skipped firing", sizes.skipped_firings, &mut sides, |side, number| {
        assert_eq!(fire(side, number + 2), "skipped");
    });
}

/// Does something `count` times on each side, and prints what that adds each time.
fn print_growth(what: &str, count: usize, sides: &mut [Side; 2], mut act: impl FnMut(&mut Side, usize)) {
    let [plain, recorded] = sides;
    let database_before = plain.database_bytes();
    let record_before = recorded.packed_bytes();
    let pushes_before = recorded.pushes();
    for number in 0..count {
        for side in [&mut *plain, &mut *recorded] {
            act(side, number);
            side.wait_until_idle();
        }
    }
    let database = plain.database_bytes().saturating_sub(database_before) / count;
    let record = recorded.packed_bytes().saturating_sub(record_before) / count;
    let pushes = recorded.pushes() - pushes_before;
    println!("each {what}: {database} bytes of database, {record} of the packed record; {pushes} pushes for {count}");
}

/// Moves the clock to this hour of the month, and returns the verdict of the firing.
fn fire(side: &Side, hour: usize) -> String {
    let day = 1 + hour / 24;
    let hour = hour % 24;
    side.sandbox().write_time(&format!("{day:02} {hour:02}:00"));
    let instant = format!("2035-01-{day:02}T{hour:02}:00");
    let last_firing = || side.sandbox().json(&["deliveries", "--limit", "1"])[0].take();
    poll(Duration::from_millis(20), || last_firing()["event"].as_str().is_some_and(|at| at.starts_with(&instant)));
    last_firing()["verdict"].as_str().unwrap().to_owned()
}
