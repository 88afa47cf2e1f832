//! A sandbox with a repository, a state folder and a journal that scripts write to.

mod process;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::process::*;

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
pub const BELAY: &str = env!("CARGO_BIN_EXE_belay");

/// `note TEXT` adds a line to the journal. `hold NAME` waits until the test opens that gate.
const TOOLS: [(&str, &str); 2] = [
    ("note", "printf '%s\\n' \"$*\" >> \"$SANDBOX/journal\""),
    ("hold", "while [ -d \"$SANDBOX\" ] && [ ! -e \"$SANDBOX/open-$1\" ]; do sleep 0.02; done"),
];

/// A service `api` at a tag, deployed to `default` by a script that fails for tags with `bad` in
/// them, and waits at a gate of the tag's name for tags with `slow` in them.
pub fn app(tag: &str) -> String {
    format!(
        "#- api.yaml
service:
  name: api
  artifacts: {{primary: {{type: docker, spec: {{image: shop/api, tag: {tag}}}}}}}
#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - steps:
        - run: |
            tag=${{{{ artifacts.primary.tag }}}}
            note \"$tag\"
            case $tag in *slow*) hold \"$tag\" ;; esac
            case $tag in *bad*) exit 3 ;; esac
"
    )
}

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        // A long wait must leave the machine to what is waited for.
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(15), Duration::from_millis(400)));
    }
}

pub struct Sandbox {
    temporary: tempfile::TempDir,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Returns everything that a command printed on its way to exit code 1.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

impl Sandbox {
    pub fn empty() -> Self {
        Self::within(&std::env::temp_dir())
    }

    pub fn within(folder: &Path) -> Self {
        let sandbox = Self { temporary: tempfile::Builder::new().prefix("belay test ").tempdir_in(folder).unwrap() };
        fs::create_dir(sandbox.path("bin")).unwrap();
        TOOLS.iter().for_each(|(name, script)| sandbox.add_program(name, script));
        sandbox
    }

    /// Starts with a repository that has no commits.
    pub fn new() -> Self {
        let sandbox = Self::empty();
        sandbox.shell_in("", "git init -q -b main repo");
        sandbox
    }

    pub fn with(fixture: &str) -> Self {
        let sandbox = Self::new();
        sandbox.commit(fixture);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.temporary.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    /// Returns a command that sees nothing of the developer's own settings.
    pub fn command(&self, program: &str) -> Command {
        let folders = [self.path("bin"), Path::new(BELAY).parent().unwrap().into()];
        let path =
            std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())))
                .unwrap();
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("HOME", self.path("home")).env("SANDBOX", self.temporary.path());
        command
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("BELAY_LISTEN", "127.0.0.1:0")])
            .env("BELAY_STATE", self.path("state"));
        command.envs(
            ["AUTHOR", "COMMITTER"]
                .map(|role| [(format!("GIT_{role}_NAME"), "Tester"), (format!("GIT_{role}_EMAIL"), "t@belay.invalid")])
                .concat(),
        );
        command.current_dir(if self.path("repo").exists() { self.path("repo") } else { self.path("") });
        command
    }

    #[track_caller]
    pub fn shell_in(&self, folder: &str, script: &str) -> String {
        Output::of(self.command("sh").args(["-ec", script]).current_dir(self.path(folder))).ok().trim().to_owned()
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.shell_in("repo", script)
    }

    /// Writes files that each start with `#- path`. Those that start with `#!` are executable.
    pub fn write(&self, fixture: &str) {
        for file in format!("\n{fixture}").split("\n#- ").skip(1) {
            let (name, text) = file.split_once('\n').unwrap_or((file, ""));
            let path = self.path("repo").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, format!("{}\n", text.trim_end())).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }))
                .unwrap();
        }
    }

    /// Returns the commit's id.
    pub fn commit(&self, fixture: &str) -> String {
        self.write(fixture);
        self.shell("git add -A && git commit -q --allow-empty -m change && git rev-parse HEAD")
    }

    /// Puts a script on the sandbox's `PATH`. One named `belay` is what [`Self::belay`] runs.
    pub fn add_program(&self, name: &str, script: &str) {
        // A file that this process had open for writing could be busy in another test's fork.
        let write = "printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\" && chmod +x \"$0\"";
        Output::of(Command::new("sh").args(["-c", write]).arg(self.path("bin").join(name)).arg(script)).ok();
    }

    pub fn belay(&self, arguments: &[&str]) -> Output {
        Output::of(self.command("belay").args(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.belay(&[arguments, &["--json"]].concat()).ok()).unwrap()
    }

    /// Creates a token, and returns it.
    pub fn token(&self, name: &str, options: &[&str]) -> String {
        self.belay(&[&["token", "create", name], options].concat()).ok().trim().to_owned()
    }

    pub fn belay_as(&self, token: &str, arguments: &[&str]) -> Output {
        Output::of(
            self.command(BELAY).env("BELAY_URL", self.read("state/url")).env("BELAY_TOKEN", token).args(arguments),
        )
    }

    pub fn serve(&self, options: &[&str]) -> Daemon {
        self.serve_from(&self.text("repo"), options)
    }

    /// Serves by a clock that only `set_time` moves.
    pub fn serve_at(&self, time: &str) -> Daemon {
        self.write_time(time);
        self.serve(&["--clock-file", &self.text("clock")])
    }

    /// Moves the clock, and waits until the daemon has done what then falls due.
    pub fn set_time(&self, time: &str) -> Value {
        self.write_time(time);
        self.rest()
    }

    /// Takes a day of January 2035, which starts on a Monday, and a time in UTC: `01 09:00`.
    pub fn write_time(&self, time: &str) {
        fs::write(self.path("clock.new"), format!("2035-01-{}:00Z", time.replace(' ', "T"))).unwrap();
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    /// Waits until the daemon has seen the tip, and all that is left waits at a gate. Returns its status.
    pub fn rest(&self) -> Value {
        let tip = self.shell("git rev-parse HEAD");
        self.wait_for_status("the daemon to rest", |status| {
            let is_waiting = |run: &Value| self.json(&["show", &run.to_string()])["status"] == "waiting";
            status["commit"] == tip && list(&status["active_runs"]).iter().all(is_waiting)
        });
        // That status may be from before a run began to wait.
        self.json(&["status"])
    }

    pub fn push(&self, fixture: &str) -> Value {
        self.commit(fixture);
        self.rest()
    }

    /// Lists the deliveries' verdicts, oldest first.
    pub fn verdicts(&self) -> Vec<String> {
        column(&self.json(&["deliveries"]), "verdict")
    }

    /// Unless the options say otherwise it never polls, so commits must be noticed by watching.
    pub fn serve_from(&self, repo: &str, options: &[&str]) -> Daemon {
        self.start(self.command(BELAY).env("BELAY_POLL", "1h").args(["serve", "--repo", repo]).args(options))
    }

    /// Starts a daemon, and waits until it answers.
    pub fn start(&self, command: &mut Command) -> Daemon {
        let mut daemon = self.spawn(command);
        wait_for("the daemon", || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "the daemon has exited");
            (self.path("state/url").exists() && self.belay(&["status"]).code == Some(0)).then_some(())
        });
        daemon
    }

    pub fn spawn(&self, command: &mut Command) -> Daemon {
        let log = fs::File::options().append(true).create(true).open(self.path("daemon.log")).unwrap();
        Daemon { child: command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap() }
    }

    pub fn once(&self, options: &[&str]) -> Output {
        self.belay(&[&["serve", "--once", "--repo", &self.text("repo")], options].concat())
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn journal(&self) -> Vec<String> {
        self.read("journal").lines().map(str::to_owned).collect()
    }

    /// Returns the journal so far, and empties it.
    pub fn take_journal(&self) -> Vec<String> {
        let journal = self.journal();
        fs::write(self.path("journal"), "").unwrap();
        journal
    }

    pub fn wait_for_notes(&self, count: usize) {
        wait_for(&format!("{count} notes"), || (self.journal().len() >= count).then_some(()));
    }

    pub fn open(&self, gate: &str) {
        fs::write(self.path(&format!("open-{gate}")), "").unwrap();
    }

    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.json(&["status"])).filter(&holds))
    }

    /// Waits until the daemon has seen a commit and has nothing left to do. Returns its status.
    pub fn settle_at(&self, commit: &str) -> Value {
        self.wait_for_status(&format!("commit {commit} to settle"), |status| {
            status["commit"] == commit && status["active_runs"][0].is_null()
        })
    }

    pub fn settle(&self) -> Value {
        self.settle_at(&self.shell("git rev-parse HEAD"))
    }

    pub fn deploy(&self, fixture: &str) -> Value {
        self.settle_at(&self.commit(fixture))
    }

    /// Waits for a diagnostic that mentions `text`, and returns it.
    pub fn wait_for_problem(&self, text: &str) -> Value {
        let find = |status: &Value| {
            status["diagnostics"].as_array().unwrap().iter().find(|found| found.to_string().contains(text)).cloned()
        };
        find(&self.wait_for_status(text, |status| find(status).is_some())).unwrap()
    }

    /// Lists the runs' statuses, oldest first.
    pub fn statuses(&self) -> Vec<String> {
        column(&self.json(&["runs"]), "status")
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Picks one field from a list that is newest first, and returns it oldest first.
pub fn column(rows: &Value, field: &str) -> Vec<String> {
    list(rows).iter().rev().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

/// Lists targets as `service environment state version`.
pub fn targets(status: &Value) -> Vec<String> {
    let line = |target: &Value| {
        ["service", "environment", "state", "version"]
            .iter()
            .filter_map(|field| target[field].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    status["targets"].as_array().unwrap().iter().map(line).collect()
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- daemon\n{}--- journal\n{}", self.read("daemon.log"), self.read("journal"));
        }
    }
}
