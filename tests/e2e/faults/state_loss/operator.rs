//! Plays the developers, CI and the operators. It chooses by what `belay status` shows, as they would.

use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::Moment;
use super::machine::Machine;
use super::messages::{Answer, Approval, Request, Shown, Status};
use super::oracle::Oracle;
use super::shop::{API_PRODUCTION, API_STAGING, Shop, TARGETS, Target, Version};
use crate::http::client;
use crate::support::*;

pub struct Operator<'a> {
    pub oracle: Oracle<'a>,
    shop: &'a Shop,
    random: fastrand::Rng,
    http: Client,
    url: String,
    token: String,
    newest: Version,
    /// The newest version of `api`, which CI may offer again.
    newest_of_api: Version,
    /// The versions whose webhook calls have been acknowledged as accepted.
    accepted_calls: Vec<Version>,
    /// The versions that [`Self::deliver_everywhere`] has taken to every target.
    delivered: Vec<Version>,
    /// Counts up, for values and keys that have to be new.
    serial: u64,
    minute: u64,
}

/// Reaching the daemon.
impl<'a> Operator<'a> {
    pub fn new(shop: &'a Shop, oracle: Oracle<'a>, random: fastrand::Rng) -> Self {
        Self {
            oracle,
            shop,
            random,
            http: client(),
            url: String::new(),
            token: String::new(),
            newest: 0,
            newest_of_api: 0,
            accepted_calls: Vec::new(),
            delivered: Vec::new(),
            serial: 0,
            minute: 0,
        }
    }

    pub fn start_daemon(&mut self) -> Machine {
        Machine::start(&self.shop.sandbox, self.oracle.daemon())
    }

    /// Returns whether the daemon has become ready.
    pub fn wait_until_ready_unless(&mut self, is_lost: impl Fn() -> bool) -> bool {
        wait_for("the daemon to be ready", || {
            if is_lost() {
                return Some(false);
            }
            self.url = self.shop.sandbox.read("state/url");
            let response = self.http.get(format!("{}/readyz", self.url)).send().ok()?;
            self.token = self.shop.sandbox.read("state/token").trim().to_owned();
            response.status().is_success().then_some(true)
        })
    }

    /// Returns `None` if the daemon has gone.
    fn status(&mut self) -> Option<Status> {
        self.oracle.read_journal();
        let status = Status::of(&self.get("status")?);
        self.oracle.check_status(&status);
        Some(status)
    }

    /// Returns what a target's run asks to have approved.
    fn approval(&self, shown: &Shown) -> Option<Approval> {
        let run = self.get(&format!("runs/{}", shown.run_to_approve()?))?;
        Approval::of(&run, shown.target)
    }

    fn get(&self, path: &str) -> Option<Value> {
        let request = self.http.get(format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token);
        request.send().ok()?.error_for_status().ok()?.json().ok()
    }

    fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url)).bearer_auth(&self.token).json(body)
    }

    fn ask(&mut self, request: Request) -> Answer {
        let of_target = |verb: &str, target: Target| {
            let body = json!({"service": target.service, "environment": target.environment});
            self.post(&format!("/api/v1/targets/{verb}"), &body)
        };
        let scope = |target: Target| json!({"services": [target.service], "environments": [target.environment]});
        let http_request = match request {
            Request::Call { version, key } => {
                let body = json!({"tag": version.to_string()});
                self.post("/hooks/pipelines/release", &body).header("idempotency-key", format!("{version}-{key}"))
            }
            Request::Run(version) => {
                self.post("/api/v1/runs", &json!({"pipeline": "release", "inputs": {"version": version.to_string()}}))
            }
            Request::Promote => of_target("promote", API_PRODUCTION),
            Request::RollBack(target) => of_target("rollback", target),
            Request::Pause(target) => of_target("pause", target),
            Request::Resume(target) => of_target("resume", target),
            Request::Freeze(target) => {
                let mut body = scope(target);
                body["reason"] = target.to_string().into();
                self.post("/api/v1/freeze", &body)
            }
            Request::Unfreeze(target) => self.post("/api/v1/unfreeze", &scope(target)),
            Request::Approve(approval) => self.post(&format!("/api/v1/runs/{}/approve", approval.run), &json!({})),
            Request::Reject(approval) => self.post(&format!("/api/v1/runs/{}/reject", approval.run), &json!({})),
        };
        self.oracle.note_request(request, self.newest);
        let body = http_request.send().and_then(|response| response.json::<Value>());
        let answer = body.map_or(Answer::Missing, |body| Answer::of(&body));
        self.oracle.note_answer(request, &answer, self.newest);
        answer
    }
}

/// Acting at random.
impl Operator<'_> {
    /// Does one thing, and then lets a little time pass.
    pub fn act(&mut self, moment: Moment) {
        if let Some(status) = self.status() {
            match self.choose_reaction(&status) {
                Some(request) => drop(self.ask(request)),
                None => self.take_initiative(moment),
            }
        }
        let longest_pause = if moment == Moment::LongOutage { 600 } else { 120 };
        std::thread::sleep(Duration::from_millis(self.random.u64(..longest_pause)));
    }

    /// Clears the way now and then, as deployments would otherwise soon stop.
    fn choose_reaction(&mut self, status: &Status) -> Option<Request> {
        let mut reactions = Vec::new();
        for shown in &status.targets {
            if let Some(approval) = self.approval(shown) {
                reactions.extend([Request::Approve(approval); 3]);
                reactions.push(Request::Reject(approval));
            }
            if shown.is_paused {
                reactions.push(Request::Resume(shown.target));
            }
            if shown.is_frozen {
                reactions.push(Request::Unfreeze(shown.target));
            }
            if shown.state == "needs-attention" && self.random.u8(..3) == 0 {
                reactions.extend([Request::RollBack(shown.target), Request::Resume(shown.target)]);
            }
        }
        reactions.get(self.random.usize(..reactions.len() + 4)).copied()
    }

    fn take_initiative(&mut self, moment: Moment) {
        let target = TARGETS[self.random.usize(..TARGETS.len())];
        let one_in = if moment == Moment::RollingBack { 2 } else { 6 };
        let is_failing = self.random.u8(..one_in) == 0;
        let request = match self.random.u8(..24) {
            0..4 => return self.commit_web(self.next_version(is_failing)),
            4..6 => return self.commit_workers(),
            6..8 => return self.pass_a_minute(),
            8..12 => return self.call_webhook(self.next_version(is_failing)),
            12 => {
                self.newest = self.next_version(is_failing);
                self.newest_of_api = self.newest;
                Request::Run(self.newest)
            }
            // CI has missed an answer, and calls again.
            13 => match self.random.choice(self.accepted_calls.iter().rev().take(5)) {
                Some(&version) => Request::Call { version, key: 0 },
                None => return,
            },
            14 => Request::Call { version: self.newest_of_api, key: 0 },
            // CI builds the same version again, which may be barred by now.
            15 => Request::Call { version: self.newest_of_api, key: self.next_serial() },
            16..18 => Request::Promote,
            18..21 => Request::RollBack(target),
            21 => Request::Pause(target),
            22 => Request::Freeze(target),
            _ => Request::Resume(target),
        };
        self.ask(request);
    }

    fn next_version(&self, is_failing: bool) -> Version {
        let next_good = self.newest / 2 * 2 + 2;
        if is_failing { next_good + 1 } else { next_good }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn commit_web(&mut self, version: Version) {
        self.newest = version;
        self.oracle.note_commit(&format!("web {version}"));
        self.shop.commit_web(version);
    }

    fn commit_workers(&mut self) {
        self.oracle.note_commit("a variable of staging");
        self.shop.commit_workers(self.next_serial());
    }

    fn pass_a_minute(&mut self) {
        self.minute += 1;
        self.shop.set_minute(self.minute);
    }

    fn call_webhook(&mut self, version: Version) {
        self.newest = version;
        self.newest_of_api = version;
        let answer = self.ask(Request::Call { version, key: 0 });
        if matches!(answer, Answer::Acknowledged(acted) if !acted.runs.is_empty()) {
            self.accepted_calls.push(version);
        }
    }
}

/// Acting with a purpose, on a daemon that is not about to be lost.
impl Operator<'_> {
    /// Takes a new good version to every target, and waits until the record has that.
    pub fn deliver_everywhere(&mut self) {
        let version = self.next_version(false);
        self.commit_web(version);
        self.wait_for_targets("the targets to be free", Self::clear_the_way, |shown| {
            !shown.is_paused && !shown.is_frozen
        });
        self.call_webhook(version);
        let move_on = |operator: &mut Self, status: &Status| {
            for shown in &status.targets {
                if let Some(approval) = operator.approval(shown)
                    && approval.version == version
                {
                    operator.ask(Request::Approve(approval));
                }
            }
            // It is refused while that promotion is under way.
            if status.of_target(API_STAGING).is_live_at(version)
                && !status.of_target(API_PRODUCTION).is_live_at(version)
            {
                operator.ask(Request::Promote);
            }
        };
        self.wait_for_targets(&format!("{version} to be live"), move_on, |shown| shown.is_live_at(version));
        self.wait_for_record();
        self.oracle.check_all_run(version);
        self.delivered.push(version);
    }

    /// Rolls every target back from the last version that was delivered, and checks that each runs the one before.
    pub fn roll_back_everywhere(&mut self) {
        let previous = self.delivered[self.delivered.len() - 2];
        for target in TARGETS {
            self.ask(Request::RollBack(target));
        }
        let is_restored = |shown: &Shown| shown.settled_version() == Some(previous);
        self.wait_for_targets(&format!("{previous} to be restored"), |_, _| {}, is_restored);
        self.oracle.check_all_run(previous);
    }

    fn clear_the_way(&mut self, status: &Status) {
        for shown in &status.targets {
            if shown.is_paused {
                self.ask(Request::Resume(shown.target));
            }
            if shown.is_frozen {
                self.ask(Request::Unfreeze(shown.target));
            }
        }
    }

    fn wait_for_targets(&mut self, what: &str, act: impl Fn(&mut Self, &Status), is_done: impl Fn(&Shown) -> bool) {
        wait_until(what, || {
            let status = self.status().expect("the daemon answers");
            act(self, &status);
            status.targets.iter().all(&is_done)
        });
    }

    fn wait_for_record(&mut self) {
        wait_until("the record", || self.status().is_some_and(|status| status.is_recorded));
    }
}
