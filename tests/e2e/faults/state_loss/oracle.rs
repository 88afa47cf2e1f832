//! Judges the daemons by their answers and by what their scripts did. It never reads a state folder or the record.
//!
//! It allows the losses under "What can be lost" in docs/record.md, and no others.

use std::collections::{BTreeMap, BTreeSet};

use super::messages::{Acted, Answer, Request, Status};
use super::shop::{API_PRODUCTION, API_STAGING, Shop, TARGETS, Target, Version};
use super::target_facts::{Script, Stop, TargetFacts};

const LINES_OF_STORY_SHOWN: usize = 150;

pub struct Oracle<'a> {
    shop: &'a Shop,
    /// The number of the current daemon.
    daemon: u64,
    targets: BTreeMap<Target, TargetFacts>,
    /// The highest run that an acknowledged answer has named.
    last_run: u64,
    /// The runs whose approvals an acknowledged vote has decided.
    decided_runs: BTreeSet<u64>,
    /// The idempotency keys of the calls that were acknowledged, and started a run.
    spent_keys: BTreeSet<(Version, u64)>,
    /// Each firing of the schedule, and whether it went ahead before the record knew of it.
    firings: BTreeMap<String, bool>,
    journal_read: usize,
    /// Where the current daemon's part of the log starts.
    log_start: usize,
    story: Vec<String>,
    counts: BTreeMap<&'static str, usize>,
}

impl<'a> Oracle<'a> {
    pub fn new(shop: &'a Shop) -> Self {
        Self {
            shop,
            daemon: 1,
            targets: TARGETS.into_iter().map(|target| (target, TargetFacts::default())).collect(),
            last_run: 0,
            decided_runs: BTreeSet::new(),
            spent_keys: BTreeSet::new(),
            firings: BTreeMap::new(),
            journal_read: 0,
            log_start: 0,
            story: Vec::new(),
            counts: BTreeMap::new(),
        }
    }

    pub fn daemon(&self) -> u64 {
        self.daemon
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn counts(&self) -> &BTreeMap<&'static str, usize> {
        &self.counts
    }

    fn facts(&mut self, target: Target) -> &mut TargetFacts {
        self.targets.get_mut(&target).unwrap()
    }

    pub fn note_commit(&mut self, change: &str) {
        self.read_journal();
        self.count("commits");
        self.story.push(format!("commit {change}"));
    }

    /// Notes what may follow from a request from now on, whether or not it is answered.
    pub fn note_request(&mut self, request: Request, newest: Version) {
        self.read_journal();
        self.story.push(format!("ask {request:?}"));
        match request {
            Request::RollBack(target) => self.facts(target).note_rollback_request(newest),
            Request::Pause(target) => self.facts(target).note_pause_request(),
            Request::Resume(target) => self.facts(target).pause = Stop::Unknown,
            Request::Freeze(target) => self.facts(target).freeze.note_request(),
            Request::Unfreeze(target) => self.facts(target).freeze = Stop::Unknown,
            Request::Approve(approval) => {
                self.facts(approval.target).note_vote(approval.version);
                self.facts(approval.target).approved.insert(approval.version);
            }
            Request::Reject(approval) => self.facts(approval.target).note_vote(approval.version),
            Request::Call { version, .. } | Request::Run(version) => self.facts(API_STAGING).note_offer(version),
            Request::Promote => {}
        }
    }

    pub fn note_answer(&mut self, request: Request, answer: &Answer, newest: Version) {
        self.read_journal();
        self.story.push(format!("    {answer:?}"));
        if let Answer::Acknowledged(acted) | Answer::Unrecorded(acted) = answer {
            self.check_nothing_is_done_twice(request, acted);
        }
        match (answer, request) {
            (Answer::Acknowledged(acted), _) => self.note_acknowledgement(request, acted, newest),
            (Answer::Unrecorded(_), _) => self.count("answers that were not in the record yet"),
            (Answer::Missing, _) => self.count("requests with no answer"),
            (Answer::Refused(message), Request::RollBack(target)) if message.contains("nothing to restore") => {
                assert_eq!(self.facts(target).oldest_good, 0, "{target} has lost the release to roll back to");
            }
            (Answer::Refused(_), _) => {}
        }
    }

    fn check_nothing_is_done_twice(&self, request: Request, acted: &Acted) {
        match request {
            Request::Approve(approval) | Request::Reject(approval) => {
                assert!(!self.decided_runs.contains(&approval.run), "the vote on run {} was lost", approval.run);
            }
            Request::Call { version, key } if self.spent_keys.contains(&(version, key)) => {
                assert!(acted.is_duplicate, "the key of the call for {version} was lost");
            }
            _ if acted.is_duplicate => {}
            _ => assert!(acted.runs.iter().all(|run| *run > self.last_run), "a run's number was used again"),
        }
    }

    fn note_acknowledgement(&mut self, request: Request, acted: &Acted, newest: Version) {
        self.note_all_recorded();
        self.last_run = acted.runs.iter().copied().fold(self.last_run, u64::max);
        let daemon = self.daemon;
        let stop = Stop::On { daemon, newest };
        let kind = match request {
            Request::Call { version, key } => {
                if !acted.runs.is_empty() {
                    self.spent_keys.insert((version, key));
                }
                if !acted.runs.is_empty() && !acted.is_duplicate {
                    self.facts(API_STAGING).note_promise(version);
                }
                "acknowledged webhook calls"
            }
            Request::Run(version) => {
                self.facts(API_STAGING).note_promise(version);
                "acknowledged runs by hand"
            }
            Request::Promote => "acknowledged promotions",
            Request::RollBack(target) => {
                self.facts(target).pause.turn_on(stop);
                self.facts(target).note_rollback(target, acted, daemon);
                "acknowledged rollbacks"
            }
            Request::Pause(target) => {
                self.facts(target).pause.turn_on(stop);
                "acknowledged pauses"
            }
            Request::Resume(target) => {
                self.facts(target).pause = Stop::Off;
                "acknowledged resumes"
            }
            Request::Freeze(target) => {
                self.facts(target).freeze.turn_on(stop);
                "acknowledged emergency stops"
            }
            Request::Unfreeze(target) => {
                self.facts(target).freeze = Stop::Off;
                "acknowledged ends of emergency stops"
            }
            Request::Approve(approval) => {
                self.decided_runs.insert(approval.run);
                "acknowledged approvals"
            }
            Request::Reject(approval) => {
                self.decided_runs.insert(approval.run);
                self.facts(approval.target).rejected.insert(approval.version);
                "acknowledged rejections"
            }
        };
        self.count(kind);
    }

    /// The record is written in order, so it has all that this daemon has shown or answered so far.
    fn note_all_recorded(&mut self) {
        for facts in self.targets.values_mut() {
            facts.note_recorded();
        }
    }

    /// Call [`Self::read_journal`] before the daemon is asked for the status.
    pub fn check_status(&mut self, status: &Status) {
        assert_eq!(status.targets.len(), TARGETS.len());
        let changed_meanwhile = self.read_journal();
        for shown in &status.targets {
            if self.facts(shown.target).last_shown.as_ref() != Some(shown) {
                self.story.push(format!("        {shown:?}"));
            }
            let facts = self.facts(shown.target);
            facts.check_status(shown);
            if !changed_meanwhile.contains(&shown.target) {
                facts.check_claim(shown);
            }
        }
        if status.is_recorded {
            self.note_all_recorded();
        }
    }

    pub fn check_all_run(&mut self, version: Version) {
        self.read_journal();
        for (target, facts) in &self.targets {
            assert_eq!(facts.running(), Some(version), "{target}");
        }
    }

    /// Judges what the scripts have done since the last call. Returns the targets that they did it to.
    pub fn read_journal(&mut self) -> BTreeSet<Target> {
        let journal = self.shop.sandbox.read("journal");
        let whole_lines = journal.rfind('\n').map_or(0, |end| end + 1);
        let start = std::mem::replace(&mut self.journal_read, whole_lines);
        let mut targets = BTreeSet::new();
        for line in journal[start..whole_lines].lines() {
            self.story.push(format!("script: {line}"));
            targets.extend(self.judge_note(line));
        }
        targets
    }

    fn judge_note(&mut self, line: &str) -> Option<Target> {
        let words: Vec<&str> = line.split(' ').collect();
        let daemon = words[1].parse().unwrap();
        let run = words[2].parse().unwrap();
        assert_eq!(daemon, self.daemon, "a script has outlived its machine");
        if words[0] == "fired" {
            self.count("firings");
            let earlier = self.firings.insert(words[3].to_owned(), self.has_gone_ahead(run));
            assert_ne!(earlier, Some(false), "the schedule has fired twice for {}", words[3]);
            return None;
        }

        let target = Target::named(words[3], words[4]);
        let script = Script { daemon, run, version: words[5].parse().unwrap() };
        match words[0] {
            "deploy" => {
                self.count("deployments");
                if self.has_gone_ahead(run) {
                    self.count("deployments that went ahead after 10 seconds");
                    self.facts(target).has_unrecorded_change = true;
                }
                self.facts(target).check_deployment(target, script);
            }
            "restore" => {
                self.count("rollbacks");
                if target == API_STAGING
                    && let Some(undone) = self.facts(target).running()
                {
                    self.facts(API_PRODUCTION).note_rollback_in_staging(undone, script.version);
                }
                self.facts(target).check_restore(target, script);
            }
            "succeeded" => self.facts(target).note_success(script.version),
            _ => self.facts(target).note_failure(),
        }
        Some(target)
    }

    /// Tells whether the daemon has warned that a run waits for the record no longer.
    fn has_gone_ahead(&self, run: u64) -> bool {
        let warning = format!("run {run}: deploying, although the record does not know of it yet");
        self.shop.sandbox.read("daemon.log")[self.log_start..].contains(&warning)
    }

    /// Call this once the daemon and all its scripts have ended.
    pub fn note_loss(&mut self) {
        self.read_journal();
        self.story.push(format!("---------- daemon {} is lost", self.daemon));
        self.count("states lost in all");
        for target in TARGETS {
            if self.facts(target).is_mid_script {
                self.count("scripts cut off");
            }
            self.facts(target).note_loss();
        }
        self.daemon += 1;
        self.log_start = self.shop.sandbox.read("daemon.log").len();
    }
}

impl Drop for Oracle<'_> {
    /// Prints the end of the story if the test has failed.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let start = self.story.len().saturating_sub(LINES_OF_STORY_SHOWN);
            eprintln!("--- story\n{}", self.story[start..].join("\n"));
        }
    }
}
