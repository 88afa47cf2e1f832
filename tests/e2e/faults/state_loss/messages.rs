//! What the operator asks the daemon, and what it reads in the answers.

use serde_json::Value;

use super::shop::{Target, Version};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// CI's webhook. The version and `key` make up its idempotency key.
    Call {
        version: Version,
        key: u64,
    },
    /// `belay run`, with the version as an input.
    Run(Version),
    Promote,
    RollBack(Target),
    Pause(Target),
    Resume(Target),
    Freeze(Target),
    Unfreeze(Target),
    Approve(Approval),
    Reject(Approval),
}

/// A deployment that waits for a vote.
#[derive(Clone, Copy, Debug)]
pub struct Approval {
    pub run: u64,
    pub target: Target,
    pub version: Version,
}

impl Approval {
    /// Reads `belay show`. Returns `None` if the run waits no longer.
    pub fn of(run: &Value, target: Target) -> Option<Self> {
        let pending = list(&run["approvals"]).iter().find(|approval| approval["pending"] == true)?;
        let comparison = &pending["changes"][0];
        let new_tag = list(&comparison["changes"]).iter().find(|change| change["field"] == "artifacts.primary.tag");
        let version = match new_tag {
            Some(change) => change["to"].as_str().unwrap().parse().unwrap(),
            None => version_of_release(comparison["replaces"].as_str().unwrap()),
        };
        Some(Self { run: run["id"].as_u64().unwrap(), target, version })
    }
}

#[derive(Debug)]
pub enum Answer {
    /// It is done, and must never be lost.
    Acknowledged(Acted),
    /// It is done, but is not in the record yet.
    Unrecorded(Acted),
    Refused(String),
    /// The daemon was killed first, so it may or may not have been done.
    Missing,
}

#[derive(Debug)]
pub struct Acted {
    pub runs: Vec<u64>,
    pub is_duplicate: bool,
    notes: String,
}

impl Answer {
    pub fn of(body: &Value) -> Self {
        if let Some(message) = body["error"]["message"].as_str() {
            return Self::Refused(message.to_owned());
        }
        let acted = Acted {
            runs: list(&body["runs"]).iter().filter_map(Value::as_u64).collect(),
            is_duplicate: body["verdict"] == "duplicate",
            notes: body["notes"].to_string(),
        };
        if acted.notes.contains("this is not in the record yet") {
            Self::Unrecorded(acted)
        } else {
            Self::Acknowledged(acted)
        }
    }
}

impl Acted {
    /// Reads a rollback's `run 7 rolls api in production back to release 3 (19)`.
    pub fn restored_version(&self) -> Version {
        let (_, release) = self.notes.split_once(" back to ").unwrap();
        version_of_release(release)
    }

    /// Reads a rollback's `no trigger deploys version 20 or version 22 there again`.
    pub fn barred_versions(&self) -> Vec<Version> {
        let Some((_, rest)) = self.notes.split_once("no trigger deploys ") else { return Vec::new() };
        let (bars, _) = rest.split_once(" there again").unwrap();
        bars.split(" or ").filter_map(|bar| bar.strip_prefix("version ")?.parse().ok()).collect()
    }
}

/// Reads a text that starts like `release 3 (19)`.
fn version_of_release(text: &str) -> Version {
    text.split(['(', ')']).nth(1).unwrap().parse().unwrap()
}

/// What `belay status` shows.
pub struct Status {
    pub targets: Vec<Shown>,
    /// Whether it says that the record is not behind.
    pub is_recorded: bool,
}

/// One target of a [`Status`].
#[derive(Clone, Debug, PartialEq)]
pub struct Shown {
    pub target: Target,
    pub state: String,
    pub version: Option<Version>,
    pub is_paused: bool,
    pub is_frozen: bool,
    may_be_running: bool,
    active_run: Option<u64>,
    detail: String,
}

impl Status {
    pub fn of(body: &Value) -> Self {
        let targets = list(&body["targets"]).iter().map(|target| Shown::of(target, list(&body["freezes"])));
        Self { targets: targets.collect(), is_recorded: body["record"]["behind_since"].is_null() }
    }

    pub fn of_target(&self, target: Target) -> &Shown {
        self.targets.iter().find(|shown| shown.target == target).unwrap()
    }
}

impl Shown {
    fn of(shown: &Value, freezes: &[Value]) -> Self {
        let text = |field: &str| shown[field].as_str().unwrap_or_default();
        let target = Target::named(text("service"), text("environment"));
        Self {
            target,
            state: text("state").to_owned(),
            version: text("version").parse().ok(),
            is_paused: shown["paused"] == true,
            is_frozen: freezes.iter().any(|freeze| freeze["reason"] == target.to_string()),
            may_be_running: shown["may_be_running"] == true,
            active_run: shown["active_run"].as_u64(),
            detail: text("detail").to_owned(),
        }
    }

    /// Returns the run that waits for an approval, if one does.
    pub fn run_to_approve(&self) -> Option<u64> {
        if self.state == "waiting" && self.detail.contains("approval") { self.active_run } else { None }
    }

    /// Returns the version that is said to be running, unless that is in doubt or may be about to change.
    pub fn settled_version(&self) -> Option<Version> {
        if self.may_be_running || self.active_run.is_some() { None } else { self.version }
    }

    pub fn is_live_at(&self, version: Version) -> bool {
        self.state == "live" && self.settled_version() == Some(version)
    }
}
