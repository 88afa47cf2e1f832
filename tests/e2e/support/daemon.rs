//! The sandbox's daemon: starting it, setting its clock, waiting for it and querying it.
//!
//! There are two ways to wait until it has dealt with a commit:
//!
//! | Waits until | For the current commit | Commits first |
//! |---|---|---|
//! | every run has ended | `settle` | `deploy` |
//! | every run has ended or is `waiting`, as for an approval or a freeze | `rest` | `push` |

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{BELAY, Daemon, Output, Sandbox, column, list, wait_for, wait_until};
use crate::http::{answer, client};

/// Starting a daemon.
impl Sandbox {
    /// Starts `belay serve` on the sandbox's repository, and waits until it answers.
    pub fn serve(&self, options: &[&str]) -> Daemon {
        self.serve_from(&self.text("repo"), options)
    }

    /// Like [`Self::serve`], with a clock that stands at `time` until [`Self::set_time`] moves it.
    pub fn serve_at(&self, time: &str) -> Daemon {
        self.write_time(time);
        self.serve(&["--clock-file", &self.text("clock")])
    }

    /// Like [`Self::serve`], for any path or URL. Unless the options have `--poll`, the daemon polls only once an
    /// hour, so it must notice commits by watching files.
    pub fn serve_from(&self, repo: &str, options: &[&str]) -> Daemon {
        self.start(self.command(BELAY).env("BELAY_POLL", "1h").args(["serve", "--repo", repo]).args(options))
    }

    /// Starts a daemon from a command that the test has built, and waits until it answers.
    pub fn start(&self, command: &mut Command) -> Daemon {
        let mut daemon = self.spawn(command);
        wait_until("the daemon", || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "the daemon has exited");
            self.path("state/url").exists() && self.belay(&["status"]).code == Some(0)
        });
        daemon
    }

    /// Starts any program in the background, with its output in `daemon.log`. It does not wait.
    pub fn spawn(&self, command: &mut Command) -> Daemon {
        let log = fs::File::options().append(true).create(true).open(self.path("daemon.log")).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Daemon { child }
    }

    /// Runs `belay serve --once`, which deploys what is due and exits.
    pub fn once(&self, options: &[&str]) -> Output {
        self.belay(&[&["serve", "--once", "--repo", &self.text("repo")], options].concat())
    }
}

/// Setting its clock.
impl Sandbox {
    /// Moves the clock, and waits as [`Self::rest`] does for whatever is then due. Returns the status.
    pub fn set_time(&self, time: &str) -> Value {
        self.write_time(time);
        self.rest()
    }

    /// Moves the clock without waiting. `time` is a day of January 2035 and a time in UTC, such as `01 09:00`.
    /// The 1st is a Monday.
    pub fn write_time(&self, time: &str) {
        // The file is replaced in one step, because a daemon that finds it empty uses the real time.
        fs::write(self.path("clock.new"), format!("2035-01-{}:00Z", time.replace(' ', "T"))).unwrap();
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }
}

/// Waiting for it.
impl Sandbox {
    /// Waits until the daemon has seen the repository's `HEAD`, and every run has ended. Returns the status.
    pub fn settle(&self) -> Value {
        self.settle_at(&self.shell("git rev-parse HEAD"))
    }

    /// Like [`Self::settle`], for a given commit.
    pub fn settle_at(&self, commit: &str) -> Value {
        self.wait_for_status(&format!("commit {commit} to settle"), |status| {
            status["commit"] == commit && !is_looking(status) && status["active_runs"][0].is_null()
        })
    }

    /// Commits a fixture, and waits as [`Self::settle`] does.
    pub fn deploy(&self, fixture: &str) -> Value {
        self.settle_at(&self.commit(fixture))
    }

    /// Waits until the daemon has seen the repository's `HEAD`, and every run has ended or is `waiting`.
    /// Returns the status.
    pub fn rest(&self) -> Value {
        let tip = self.shell("git rev-parse HEAD");
        let is_waiting = |run_id: &Value| self.json(&["show", &run_id.to_string()])["status"] == "waiting";
        self.wait_for_status("the daemon to rest", |status| {
            status["commit"] == tip && !is_looking(status) && list(&status["active_runs"]).iter().all(is_waiting)
        });
        // That status was read before the runs were, so it may not show them waiting yet.
        self.json(&["status"])
    }

    /// Commits a fixture, and waits as [`Self::rest`] does.
    pub fn push(&self, fixture: &str) -> Value {
        self.commit(fixture);
        self.rest()
    }

    /// Waits until `belay status --json` meets a condition, and returns that status.
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            let status = self.json(&["status"]);
            condition(&status).then_some(status)
        })
    }

    /// Waits for a diagnostic that mentions `text`, and returns it.
    pub fn wait_for_problem(&self, text: &str) -> Value {
        wait_for(text, || {
            let status = self.json(&["status"]);
            list(&status["diagnostics"]).iter().find(|diagnostic| diagnostic.to_string().contains(text)).cloned()
        })
    }

    /// Waits until no notification is waiting to be sent. Returns the outbox.
    pub fn drain(&self) -> Value {
        wait_for("the outbox", || {
            let outbox = self.json(&["notifications"]);
            let is_drained = list(&outbox).iter().all(|message| message["state"] != "waiting");
            is_drained.then_some(outbox)
        })
    }
}

/// Querying it.
impl Sandbox {
    /// Creates an API token with the options of `belay token create`, and returns it.
    pub fn token(&self, name: &str, options: &[&str]) -> String {
        self.belay(&[&["token", "create", name], options].concat()).ok().trim().to_owned()
    }

    /// Lists the runs' statuses, oldest first.
    pub fn statuses(&self) -> Vec<String> {
        column(&self.json(&["runs"]), "status")
    }

    /// Lists the verdicts of `belay deliveries`, oldest first: what became of each webhook call and scheduled firing.
    pub fn verdicts(&self) -> Vec<String> {
        column(&self.json(&["deliveries"]), "verdict")
    }

    /// Returns `belay show --json` for the newest run.
    pub fn newest_run(&self) -> Value {
        let id = self.json(&["runs"])[0]["id"].to_string();
        self.json(&["show", &id])
    }

    /// Returns the samples of the last verification of the newest release of the service `api`.
    /// Asserts that the HTTP API and the release's folder have the same ones.
    pub fn samples(&self) -> Value {
        let release = self.json(&["history", "api"])[0].take();
        let attempt = list(&release["verifications"]).last().unwrap()["attempt"].as_str().unwrap();
        let url = format!("{}/api/v1/runs/{}/verifications/{attempt}", self.read("state/url"), release["run"]);
        let (_, body) = answer(client().get(url).bearer_auth(self.read("state/token").trim()));
        let samples: Value = body.parse().unwrap();
        let stored = self.read(&format!("state/releases/{}/verifications/{attempt}.json", release["id"]));
        assert_eq!(stored.parse::<Value>().unwrap(), samples);
        samples
    }
}

/// Tells whether the daemon has yet to see what runs on some target, and may then start a run.
fn is_looking(status: &Value) -> bool {
    list(&status["targets"]).iter().any(|target| target["looking"] == true)
}
