//! Clocks, medians, and what a process uses.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Daemon, Sandbox};

/// Beside the build, since /tmp is often in memory and would make fsync free.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::within(env!("CARGO_TARGET_TMPDIR").as_ref());
    sandbox.shell_in(
        "",
        "git init -qb main repo; git -C repo config gc.auto 0; git -C repo config maintenance.auto false",
    );
    sandbox
}

pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn time_command(command: &mut Command) -> Duration {
    time(|| assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?}"))
}

/// Looks every `interval`, for as long as a benchmark could take.
pub fn poll(interval: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(900), "gave up waiting");
        std::thread::sleep(interval);
    }
}

/// Takes turns at a baseline and at belay, so that both meet the same machine, and prints how they compare.
pub fn compare(what: &str, rounds: usize, mut sample: impl FnMut(usize) -> [Duration; 2]) {
    let samples = Vec::from_iter((0..rounds).map(&mut sample));
    let [[first, first_slow], [second, second_slow]] =
        [0, 1].map(|side| percentiles(samples.iter().map(|pair| pair[side])));
    println!(
        "{what}: median {first:.1} ms and {second:.1} ms, {:.2}x; 95th percentile {first_slow:.1} ms and {second_slow:.1} ms; {rounds} rounds",
        second / first
    );
}

/// Returns the median and the 95th percentile, in milliseconds.
pub fn percentiles(samples: impl Iterator<Item = Duration>) -> [f64; 2] {
    let mut samples = Vec::from_iter(samples);
    samples.sort();
    [50, 95].map(|percent| samples[samples.len() * percent / 100].as_secs_f64() * 1000.0)
}

/// Counts its children that have ended too.
pub fn cpu_seconds(daemon: &Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.child.id())).unwrap();
    stat.rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(4)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

pub fn mib(daemon: &Daemon, field: &str) -> f64 {
    daemon.status_of(field) as f64 / 1024.0
}

/// Prints what a daemon uses over a minute with nothing to do.
pub fn idle(what: &str, daemon: &Daemon) {
    std::thread::sleep(Duration::from_secs(5));
    let before = cpu_seconds(daemon);
    std::thread::sleep(Duration::from_secs(60));
    let percent = (cpu_seconds(daemon) - before) / 60.0 * 100.0;
    let [all, own] = ["VmRSS", "RssAnon"].map(|field| mib(daemon, field));
    println!("idle, {what}: {all:.1} MiB resident, {own:.1} of it not the program's file; {percent:.2}% of a core");
}
