//! From the start of `git commit` to the first line of the deployment script, beside a bare
//! post-commit hook that runs the same script. Also the disk's fsync time and the idle daemon's memory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const BELAY: &str = env!("CARGO_BIN_EXE_belay");
const SERVICES: usize = 10;
const WARM_UP: usize = 5;
const ROUNDS: usize = 100;
/// Lets the previous round's work end, so that neither side pays for the other's.
const REST: Duration = Duration::from_millis(60);

struct Repository {
    root: PathBuf,
    /// The script's first line writes to this pipe.
    signal: BufReader<File>,
}

impl Repository {
    fn new(root: PathBuf) -> Self {
        let pipe = root.with_extension("pipe");
        fs::create_dir_all(root.join("services")).unwrap();
        run(Command::new("mkfifo").arg(&pipe));
        fs::write(root.join("deploy.sh"), format!("#!/bin/sh\necho > '{}'\n", pipe.display())).unwrap();
        fs::write(root.join("ship.yaml"), "pipeline: {on: push, service: all, stages: [{steps: [./deploy.sh]}]}\n")
            .unwrap();
        // Opened for writing too, so that it never reads as ended.
        let repository =
            Self { signal: BufReader::new(File::options().read(true).write(true).open(pipe).unwrap()), root };
        (0..SERVICES).for_each(|service| repository.set_tag(service, 0));
        run(repository
            .command("sh")
            .args(["-ec", "chmod +x deploy.sh; git init -qb main; git add .; git commit -qm start"]));
        repository
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        command.envs(
            ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"]
                .map(|name| (format!("GIT_{name}"), "bench")),
        );
        command
    }

    fn set_tag(&self, service: usize, tag: usize) {
        let yaml = format!(
            "service:\n  name: s{service}\n  artifacts:\n    primary: {{type: docker, spec: {{image: s{service}, tag: {tag}}}}}\n"
        );
        fs::write(self.root.join(format!("services/s{service}.yaml")), yaml).unwrap();
    }

    fn wait_for_script(&mut self) {
        self.signal.read_line(&mut String::new()).unwrap();
    }

    fn time_commit(&mut self, round: usize) -> Duration {
        self.set_tag(round % SERVICES, round + 1);
        std::thread::sleep(REST);
        let start = Instant::now();
        let mut commit = self.command("git").args(["commit", "-qam", "change"]).spawn().unwrap();
        self.wait_for_script();
        let elapsed = start.elapsed();
        assert!(commit.wait().unwrap().success());
        elapsed
    }
}

struct Daemon(Child);

impl Daemon {
    fn resident_mib(&self) -> f64 {
        std::thread::sleep(Duration::from_secs(1));
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

fn time_fsync(folder: &Path) -> Duration {
    let mut file = File::options().append(true).create(true).open(folder.join("fsync")).unwrap();
    file.write_all(&[1; 4096]).unwrap();
    let start = Instant::now();
    file.sync_all().unwrap();
    start.elapsed()
}

/// Prints a line for the samples, and returns their median in milliseconds.
fn report(name: &str, samples: &mut [Duration]) -> f64 {
    samples.sort();
    let percentile = |percent: usize| samples[samples.len() * percent / 100].as_secs_f64() * 1000.0;
    println!("{name:<18} median {:6.2} ms   p95 {:6.2} ms", percentile(50), percentile(95));
    percentile(50)
}

fn main() {
    // Beside the build, since /tmp is often in memory and would make fsync free.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut hooked = Repository::new(folder.path().join("hooked"));
    run(hooked.command("sh").args([
        "-ec",
        "printf '#!/bin/sh\\n./deploy.sh\\n' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit",
    ]));
    let mut watched = Repository::new(folder.path().join("watched"));
    let serve = ["serve", "--repo", ".", "--state", "../state", "--listen", "127.0.0.1:0"];
    let daemon = Daemon(watched.command(BELAY).args(serve).stderr(Stdio::null()).spawn().unwrap());
    (0..SERVICES).for_each(|_| watched.wait_for_script());
    let memory_at_start = daemon.resident_mib();

    let (mut hook, mut belay, mut fsync) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..WARM_UP + ROUNDS {
        hook.push(hooked.time_commit(round));
        belay.push(watched.time_commit(round));
        fsync.push(time_fsync(folder.path()));
    }
    println!("`git commit` to the script's first line: {SERVICES} services, one changed, {ROUNDS} rounds");
    let hook = report("post-commit hook", &mut hook[WARM_UP..]);
    let belay = report("belay", &mut belay[WARM_UP..]);
    report("fsync of 4 KiB", &mut fsync[WARM_UP..]);
    println!("belay takes {:.2}x the hook's time (aim: 3x)", belay / hook);
    println!(
        "idle memory: {memory_at_start:.1} MiB after the first deployment, {:.1} MiB after the last (aim: 25)",
        daemon.resident_mib()
    );
}
