//! Clocks, medians, and what a process uses.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Daemon, Sandbox};

/// No step of a benchmark takes this long.
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// The unit of the processor times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

/// Makes a sandbox with an empty repository, in which Git does no housekeeping.
///
/// It is beside the build, since /tmp is often in memory and would make fsync free.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::within(env!("CARGO_TARGET_TMPDIR").as_ref());
    sandbox.shell_in("", "git init -qb main repo");
    sandbox.shell("git config gc.auto 0; git config maintenance.auto false");
    sandbox
}

pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Times a command that must succeed.
pub fn time_command(command: &mut Command) -> Duration {
    time(|| {
        let status = command.stdout(Stdio::null()).status().unwrap();
        assert!(status.success(), "{command:?}");
    })
}

/// Waits until a condition holds. Unlike the tests' waits it never slows down, as that would add to the time measured.
pub fn poll(interval: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LONGEST_WAIT, "gave up waiting");
        std::thread::sleep(interval);
    }
}

/// One timing of each side of a comparison.
pub struct Round {
    /// Another way to do the job, or belay with a small input.
    pub baseline: Duration,
    pub subject: Duration,
}

/// Times both sides in each round, so that they meet the same machine, and prints how they compare.
pub fn compare(what: &str, rounds: usize, mut time_round: impl FnMut(usize) -> Round) {
    let mut baselines = Vec::new();
    let mut subjects = Vec::new();
    for number in 0..rounds {
        let round = time_round(number);
        baselines.push(round.baseline);
        subjects.push(round.subject);
    }

    let baseline = Percentiles::of(baselines);
    let subject = Percentiles::of(subjects);
    let ratio = subject.median / baseline.median;
    let medians = format!("median {:.1} ms and {:.1} ms, {ratio:.2}x", baseline.median, subject.median);
    let slow = format!("95th percentile {:.1} ms and {:.1} ms", baseline.p95, subject.p95);
    println!("{what}: {medians}; {slow}; {rounds} rounds");
}

/// In milliseconds.
pub struct Percentiles {
    pub median: f64,
    pub p95: f64,
}

impl Percentiles {
    pub fn of(mut samples: Vec<Duration>) -> Self {
        samples.sort();
        let at = |percent: usize| samples[samples.len() * percent / 100].as_secs_f64() * 1000.0;
        Self { median: at(50), p95: at(95) }
    }
}

/// Returns the processor time that a daemon has used, with that of its children that have ended.
pub fn cpu_seconds(daemon: &Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.child.id())).unwrap();
    // The program's name is in brackets, and may have spaces in it.
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    // These are utime, stime, cutime and cstime in proc_pid_stat(5).
    let times = after_name.split(' ').skip(11).take(4);
    let ticks: f64 = times.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    ticks / TICKS_PER_SECOND
}

/// Reads a size such as `VmRSS` from the daemon's status in /proc, in MiB.
pub fn mib(daemon: &Daemon, field: &str) -> f64 {
    daemon.status_of(field) as f64 / 1024.0
}

/// Prints what a daemon uses over a minute with nothing to do.
pub fn idle(what: &str, daemon: &Daemon) {
    // Lets its last work end.
    std::thread::sleep(Duration::from_secs(5));

    let minute = Duration::from_secs(60);
    let before = cpu_seconds(daemon);
    std::thread::sleep(minute);
    let percent = (cpu_seconds(daemon) - before) / minute.as_secs_f64() * 100.0;

    let resident = mib(daemon, "VmRSS");
    let anonymous = mib(daemon, "RssAnon");
    println!(
        "idle, {what}: {resident:.1} MiB resident, {anonymous:.1} of it not the program's file; {percent:.2}% of a core"
    );
}
