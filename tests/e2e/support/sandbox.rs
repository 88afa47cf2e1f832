//! A test's own folder: its files, its Git repository, and the commands that run in it.
//! `daemon.rs` has the methods that start a daemon, wait for it and query it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{BELAY, Output, wait_until};

/// `note TEXT` adds a line to the journal.
const NOTE: &str = "printf '%s\\n' \"$*\" >> \"$SANDBOX/journal\"";
/// `hold NAME` blocks until the test calls `open(NAME)`, or the sandbox is deleted.
const HOLD: &str = "while [ -d \"$SANDBOX\" ] && [ ! -e \"$SANDBOX/open-$1\" ]; do sleep 0.02; done";

/// A temporary folder, which scripts know as `$SANDBOX`. Dropping it deletes the folder.
///
/// | Path | Holds |
/// |---|---|
/// | `repo/` | the Git repository that belay watches |
/// | `state/` | belay's state folder |
/// | `bin/` | programs that come first on `PATH` |
/// | `journal` | the lines that scripts wrote with `note` |
/// | `daemon.log` | what every background process printed |
/// | `clock` | the time, for a daemon that was started with `serve_at` |
pub struct Sandbox {
    temporary: tempfile::TempDir,
}

impl Sandbox {
    /// Makes a sandbox without a repository.
    pub fn empty() -> Self {
        Self::within(&std::env::temp_dir())
    }

    /// Like [`Self::empty`], inside a given folder.
    pub fn within(folder: &Path) -> Self {
        // The spaces in the name catch any path that is not quoted.
        let temporary = tempfile::Builder::new().prefix("belay test ").tempdir_in(folder).unwrap();
        let sandbox = Self { temporary };
        fs::create_dir(sandbox.path("bin")).unwrap();
        sandbox.add_program("note", NOTE);
        sandbox.add_program("hold", HOLD);
        sandbox
    }

    /// Makes a sandbox whose repository has no commits.
    pub fn new() -> Self {
        let sandbox = Self::empty();
        sandbox.shell_in("", "git init -q -b main repo");
        sandbox
    }

    /// Makes a sandbox whose repository has one commit, of a fixture's files.
    pub fn with(fixture: &str) -> Self {
        let sandbox = Self::new();
        sandbox.commit(fixture);
        sandbox
    }

    /// Returns the full path of a file in the sandbox.
    pub fn path(&self, name: &str) -> PathBuf {
        self.temporary.path().join(name)
    }

    /// Returns [`Self::path`] as a string, to pass as an argument.
    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    /// Returns the contents of a file in the sandbox, or an empty string if it cannot be read.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes a fixture's files into the repository, without committing. A file that starts with `#!` is executable.
    pub fn write(&self, fixture: &str) {
        for file in format!("\n{fixture}").split("\n#- ").skip(1) {
            let (name, text) = file.split_once('\n').unwrap_or((file, ""));
            let path = self.path("repo").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, format!("{}\n", text.trim_end())).unwrap();
            let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
    }

    /// Writes a fixture's files, commits every change in the repository, and returns the commit's id.
    pub fn commit(&self, fixture: &str) -> String {
        self.write(fixture);
        self.shell("git add -A && git commit -q --allow-empty -m change && git rev-parse HEAD")
    }

    /// Puts a shell script on the sandbox's `PATH`. One named `belay` replaces what [`Self::belay`] runs.
    pub fn add_program(&self, name: &str, script: &str) {
        // A child process writes the file. If this process did, another test's fork could inherit the open file, and
        // running it would then fail with "Text file busy".
        let write = "printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\" && chmod +x \"$0\"";
        Output::of(Command::new("sh").args(["-c", write]).arg(self.path("bin").join(name)).arg(script)).ok();
    }

    /// Prepares a command that sees none of the developer's own settings. It runs in the repository, if there is one.
    pub fn command(&self, program: &str) -> Command {
        let mut search_path = vec![self.path("bin"), Path::new(BELAY).parent().unwrap().to_owned()];
        search_path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        let working_folder = if self.path("repo").exists() { self.path("repo") } else { self.path("") };

        let mut command = Command::new(program);
        command
            .current_dir(working_folder)
            .env_clear()
            .env("PATH", std::env::join_paths(search_path).unwrap())
            .env("HOME", self.path("home"))
            .env("SANDBOX", self.temporary.path())
            .env("BELAY_FRESH", "true")
            .env("BELAY_LISTEN", "127.0.0.1:0")
            .env("BELAY_STATE", self.path("state"))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_AUTHOR_NAME", "Tester")
            .env("GIT_AUTHOR_EMAIL", "t@belay.invalid")
            .env("GIT_COMMITTER_NAME", "Tester")
            .env("GIT_COMMITTER_EMAIL", "t@belay.invalid");
        command
    }

    /// Runs a shell script in a folder of the sandbox, asserts that it succeeds, and returns its trimmed output.
    /// The folder `""` is the sandbox itself.
    #[track_caller]
    pub fn shell_in(&self, folder: &str, script: &str) -> String {
        let output = Output::of(self.command("sh").args(["-ec", script]).current_dir(self.path(folder)));
        output.ok().trim().to_owned()
    }

    /// Like [`Self::shell_in`], in the repository.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.shell_in("repo", script)
    }

    /// Runs `belay` as the admin. Call `ok()` or `failed()` on the result to check its exit code.
    pub fn belay(&self, arguments: &[&str]) -> Output {
        Output::of(self.command("belay").args(arguments))
    }

    /// Runs `belay` with another token than the admin's.
    pub fn belay_as(&self, token: &str, arguments: &[&str]) -> Output {
        let url = self.read("state/url");
        Output::of(self.command(BELAY).env("BELAY_URL", url).env("BELAY_TOKEN", token).args(arguments))
    }

    /// Runs `belay` with `--json`, asserts that it succeeds, and parses its output.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = self.belay(&[arguments, &["--json"]].concat()).ok();
        serde_json::from_str(&output).unwrap()
    }

    /// Returns the lines that scripts have written with `note`.
    pub fn journal(&self) -> Vec<String> {
        self.read("journal").lines().map(str::to_owned).collect()
    }

    /// Returns the journal so far, and empties it.
    pub fn take_journal(&self) -> Vec<String> {
        let journal = self.journal();
        fs::write(self.path("journal"), "").unwrap();
        journal
    }

    /// Waits until the journal has at least `count` lines.
    pub fn wait_for_notes(&self, count: usize) {
        wait_until(&format!("{count} notes"), || self.journal().len() >= count);
    }

    /// Lets every script past `hold NAME`, now and later.
    pub fn open(&self, name: &str) {
        fs::write(self.path(&format!("open-{name}")), "").unwrap();
    }
}

impl Drop for Sandbox {
    /// Prints the daemon's log and the journal if the test has failed.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- daemon\n{}--- journal\n{}", self.read("daemon.log"), self.read("journal"));
        }
    }
}
