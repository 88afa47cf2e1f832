//! The daemon's writer, with a store in memory and a source, a clock and scripts that only pretend.

mod built_in;
mod failures;
mod flow;
mod gates;
mod harness;
mod late_health;
mod made_up_kind;
mod operator;
mod outages;
mod properties;
mod renames;
mod replacing;
mod reuse;
mod rollouts;
mod scenarios;
mod script;
mod source;
mod waves;

use std::collections::{BTreeMap, BTreeSet};

use self::script::Script;
use self::source::{Source, main_branch};
use crate::base::time::Time;
use crate::daemon::git::WatchedRefs;
use crate::daemon::store::Store;
use crate::daemon::writer::Acted;
use crate::daemon::writer::test_daemon::{Input, TestDaemon};
use crate::engine::{AttemptId, Command, Event, Report, Run, RunId, State};
use crate::model::catalog::TargetId;
use crate::model::manifest::diff::Drifted;
use crate::model::plan::Revision;
use crate::model::step_kind::OnOutage;
use crate::runner::Condition;
use crate::system::rejection::Rejection;

const START: Time = Time(1_800_000_000_000);

struct Simulation {
    daemon: TestDaemon,
    source: Source,
    now: Time,
    /// Every script that has been started, in order.
    started: Vec<Script>,
    /// The scripts that are running, and whether each has been told to stop.
    running: BTreeMap<AttemptId, bool>,
    asked_to_give_way: BTreeSet<AttemptId>,
    /// Results that the runner keeps until they are acknowledged.
    results: BTreeMap<AttemptId, Report>,
    crash: Option<Crash>,
}

/// Where the next transaction is cut short.
#[derive(Clone, Copy, Debug)]
enum Crash {
    BeforeCommit,
    AfterCommands(usize),
}

fn target(service: &str, environment: &str) -> TargetId {
    TargetId { service: service.into(), environment: environment.into(), infrastructure: "default".into() }
}

impl Simulation {
    /// Starts a daemon that watches every branch, and runs `capacity` scripts at once.
    fn new(capacity: usize) -> Self {
        let refs = WatchedRefs { branches: vec!["*".to_owned()].try_into().unwrap(), ..WatchedRefs::default() };
        Self {
            daemon: TestDaemon::new(refs, capacity, START),
            source: Source::default(),
            now: START,
            started: Vec::new(),
            running: BTreeMap::new(),
            asked_to_give_way: BTreeSet::new(),
            results: BTreeMap::new(),
            crash: None,
        }
    }

    fn state(&self) -> &State {
        &self.daemon.daemon_state().state
    }

    fn store(&self) -> &Store {
        &self.daemon.daemon_state().store
    }

    fn tip(&self) -> &Revision {
        self.daemon.daemon_state().first_tip().unwrap().1
    }

    fn stored_run(&self, id: RunId) -> Run {
        self.store().runs().get(id).unwrap().unwrap()
    }

    fn commit(&mut self, fixture: &str) {
        self.source.commit(&main_branch(), "dev", fixture);
        self.fetch();
    }

    /// Shows the daemon the source's refs as they are now.
    fn fetch(&mut self) {
        self.step(vec![Input::Listed(self.source.list())]);
    }

    /// Moves the clock, and lets the daemon do what has fallen due.
    fn set_time(&mut self, now: Time) {
        self.now = now;
        self.daemon.set_time(now);
        self.step(Vec::new());
    }

    /// Reports that a target differs from its cluster. Returns false if the daemon is not comparing it now.
    fn drift(&mut self, target: &TargetId) -> bool {
        let missing = Drifted {
            object: "Deployment/app".to_owned(),
            namespace: "default".to_owned(),
            field: None,
            expected: Default::default(),
            actual: Default::default(),
        };
        self.report_finding(target, Condition { drifted: vec![missing], ..Condition::default() })
    }

    fn report_finding(&mut self, target: &TargetId, found: Condition) -> bool {
        let Some(number) = self.daemon.drift_watch_number(target) else { return false };
        self.step(vec![Input::Drift(number, Ok(found))]);
        true
    }

    /// Gives events straight to the engine, in one of the daemon's transactions.
    fn transact(&mut self, events: impl IntoIterator<Item = Event>) {
        self.step(events.into_iter().map(Input::Event).collect());
    }

    /// Gives the daemon one batch, and carries out its commands. Returns its answers to any actions.
    fn step(&mut self, mut inputs: Vec<Input>) -> Vec<Result<Acted, Rejection>> {
        let crash = self.crash.take();
        if let Some(Crash::BeforeCommit) = crash {
            inputs.push(Input::FailedCommit);
        }
        let answers = self.daemon.step(inputs);
        let mut commands = self.daemon.take_commands();
        match crash {
            Some(Crash::BeforeCommit) => assert!(commands.is_empty(), "the daemon acted on what it had not stored"),
            Some(Crash::AfterCommands(count)) => commands.truncate(count),
            None => assert_eq!(self.daemon.store_problem(), None),
        }
        for command in commands {
            self.execute(command, false);
        }
        if crash.is_some() {
            self.restart();
        }
        answers
    }

    fn restart(&mut self) {
        self.daemon.restart();
        // A built-in step keeps no result, and asks again.
        self.results.retain(|_, report| !matches!(report, Report::Unconfirmed(_)));
        for command in self.daemon.take_commands() {
            self.execute(command, true);
        }
        let reports = self.results.iter().map(|(attempt, report)| Input::Finished(*attempt, report.clone()));
        self.step(reports.collect());
        self.fetch();
    }

    fn execute(&mut self, command: Command, recovering: bool) {
        match command {
            Command::Start(launch)
                if self.started.iter().any(|script| script.attempt == launch.attempt && !script.may_start_anew) =>
            {
                assert!(recovering, "attempt {} was started twice", launch.attempt);
            }
            Command::Start(launch) => {
                self.started.push(Script::of(&launch));
                self.running.entry(launch.attempt).or_insert(false);
            }
            Command::Stop(attempt) if !self.results.contains_key(&attempt) => drop(self.running.insert(attempt, true)),
            Command::GiveWay(attempt, true) => _ = self.asked_to_give_way.insert(attempt),
            Command::GiveWay(attempt, false) => _ = self.asked_to_give_way.remove(&attempt),
            Command::Acknowledge(attempt) => {
                self.asked_to_give_way.remove(&attempt);
                if self.results.remove(&attempt) == Some(rollouts::outage()) {
                    let script = self.started.iter_mut().rfind(|script| script.attempt == attempt).unwrap();
                    script.may_start_anew = script
                        .launch
                        .step
                        .effects()
                        .is_some_and(|effects| effects.on_outage == OnOutage::RetrySameAttempt);
                }
            }
            Command::Stop(_) | Command::Release(_) => {}
        }
    }

    fn script(&self, attempt: AttemptId) -> &Script {
        self.started.iter().rfind(|script| script.attempt == attempt).unwrap()
    }

    fn finish(&mut self, attempt: AttemptId, report: Report) {
        self.running.remove(&attempt);
        let script = self.started.iter_mut().rfind(|script| script.attempt == attempt).unwrap();
        script.may_start_anew = matches!(report, Report::Unconfirmed(_));
        self.results.insert(attempt, report.clone());
        self.step(vec![Input::Finished(attempt, report)]);
    }

    /// One that says `flaky` fails its first two tries.
    fn is_flaking(&self, text: &str) -> bool {
        text.contains("flaky") && self.started.iter().filter(|script| script.text == text).count() <= 2
    }

    /// A script fails if its text holds `bad`, and publishes `KEY=value` for each such word in it.
    fn natural_report(&self, attempt: AttemptId) -> Report {
        let text = &self.script(attempt).text;
        let outputs = text
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        match self.running[&attempt] {
            true => Report::Stopped,
            false if self.asked_to_give_way.contains(&attempt) => Report::GaveWay("a pod is not ready".into()),
            false if text.contains("unreachable") => {
                Report::Refused("no route".into()).because(Some(crate::model::entities::FailureKind::Connectivity))
            }
            false if text.contains("bad") || self.is_flaking(text) => {
                Report::Failed("exited with status 1".into(), outputs)
            }
            false => Report::Succeeded(outputs),
        }
    }

    /// Lets scripts end, oldest first, until only those that `keep` picks are running.
    fn settle_except(&mut self, keep: impl Fn(&Script) -> bool) {
        for round in 0.. {
            assert!(round < 2000, "the work never ends");
            let Some(attempt) = self
                .started
                .iter()
                .filter(|script| self.running.contains_key(&script.attempt))
                .find(|script| !keep(script))
            else {
                return;
            };
            self.finish(attempt.attempt, self.natural_report(attempt.attempt));
        }
    }

    fn settle(&mut self) {
        self.settle_except(|_| false);
    }
}
