//! The daemon's writer, with a store in memory and a source, a clock and scripts that only pretend.

mod built_in;
mod claims;
mod failures;
mod flow;
mod gates;
mod harness;
mod healing;
mod large_runs;
mod late_health;
mod made_up_kind;
mod operator;
mod other_repositories;
mod outages;
mod properties;
mod rebuilding;
mod renames;
mod replacing;
mod reuse;
mod rollouts;
mod runner;
mod scenarios;
mod script;
mod sleeping_promotions;
mod source;
mod waves;

use self::runner::FakeRunner;
use self::script::Script;
use self::source::{Source, main_branch};
use crate::base::time::Time;
use crate::daemon::git::WatchedRefs;
use crate::daemon::queries::TargetView;
use crate::daemon::store::Store;
use crate::daemon::writer::Acted;
use crate::daemon::writer::test_daemon::{Input, TestDaemon};
use crate::engine::{AttemptId, Event, Report, Run, RunId, RunStatus, State};
use crate::model::catalog::TargetId;
use crate::model::manifest::diff::Drifted;
use crate::model::plan::Revision;
use crate::runner::Condition;
use crate::system::rejection::Rejection;

const START: Time = Time(1_800_000_000_000);

/// A daemon and everything around it. Nothing happens until a test commits, moves the clock or ends a script.
struct Simulation {
    daemon: TestDaemon,
    source: Source,
    runner: FakeRunner,
    now: Time,
    crash: Option<Crash>,
}

/// Where the next transaction is cut short.
#[derive(Clone, Copy, Debug)]
enum Crash {
    BeforeCommit,
    /// The transaction is stored, but only this many of its commands reach the runner.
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
            runner: FakeRunner::default(),
            now: START,
            crash: None,
        }
    }

    /// Starts a daemon, commits a fixture that has no errors, and lets the scripts that this starts end.
    fn deployed(fixture: &str) -> Self {
        let mut simulation = Self::new(16);
        simulation.commit(fixture);
        assert_eq!(simulation.tip().diagnostics.iter().find(|diagnostic| diagnostic.is_error()), None);
        simulation.settle();
        simulation
    }

    fn state(&self) -> &State {
        &self.daemon.daemon_state().state
    }

    fn store(&self) -> &Store {
        &self.daemon.daemon_state().store
    }

    /// Returns what the daemon has made of the first branch's newest commit.
    fn tip(&self) -> &Revision {
        let (_, revision) = self.daemon.daemon_state().first_tip().unwrap();
        revision
    }

    fn stored_run(&self, id: RunId) -> Run {
        self.store().runs().get(id).unwrap().unwrap()
    }

    fn status(&self, run: RunId) -> RunStatus {
        self.stored_run(run).status()
    }

    /// Returns the note of a run's first job.
    fn note(&self, run: RunId) -> String {
        self.stored_run(run).jobs[0].note.clone().unwrap_or_default()
    }

    /// Returns a target as `belay status` shows it.
    fn view(&self, target: &TargetId) -> TargetView {
        self.daemon.daemon_state().survey().view(target)
    }

    /// Commits to the main branch, and lets the daemon see the commit.
    fn commit(&mut self, fixture: &str) {
        self.source.commit(&main_branch(), "dev", fixture);
        self.fetch();
    }

    /// Commits, and lists the scripts that this leads to, once they have all ended.
    fn push(&mut self, fixture: &str) -> String {
        self.scripts_after(|simulation| simulation.commit(fixture))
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
    fn report_drift(&mut self, target: &TargetId) -> bool {
        let missing = Drifted {
            object: "Deployment/app".to_owned(),
            namespace: "default".to_owned(),
            field: None,
            expected: Default::default(),
            actual: Default::default(),
        };
        self.report_finding(target, Condition { drifted: vec![missing], ..Condition::default() })
    }

    /// Reports that a target is as it was applied, and healthy. Returns false if the daemon is not watching it.
    fn report_health(&mut self, target: &TargetId) -> bool {
        self.report_finding(target, Condition::default())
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
            self.runner.execute(command);
        }
        if crash.is_some() {
            self.restart();
        }
        answers
    }

    /// Restarts the daemon from its store. Scripts go on running meanwhile.
    fn restart(&mut self) {
        self.daemon.restart();
        self.runner.recover(self.daemon.take_commands());
        let mut results = Vec::new();
        for (attempt, report) in self.runner.unacknowledged_results() {
            results.push(Input::Finished(*attempt, report.clone()));
        }
        self.step(results);
        self.fetch();
    }

    /// Loses the state and the running scripts, and rebuilds the daemon from its record.
    fn lose_state(&mut self) {
        self.runner.lose_machine();
        self.daemon.lose_state();
        self.fetch();
    }

    /// Ends a script with the given result.
    fn finish(&mut self, attempt: AttemptId, report: Report) {
        self.runner.finish(attempt, report.clone());
        self.step(vec![Input::Finished(attempt, report)]);
    }

    /// Ends a script with the result that its text calls for.
    fn finish_naturally(&mut self, attempt: AttemptId) {
        self.finish(attempt, self.runner.natural_report(attempt));
    }

    /// Lets scripts end, oldest first, until only those that `keep` picks are running.
    fn settle_except(&mut self, keep: impl Fn(&Script) -> bool) {
        for _ in 0..2000 {
            let may_end = |script: &&Script| self.runner.is_running(script.attempt) && !keep(script);
            let Some(script) = self.runner.started().iter().find(may_end) else { return };
            self.finish_naturally(script.attempt);
        }
        panic!("the work never ends");
    }

    /// Lets scripts end until none is running.
    fn settle(&mut self) {
        self.settle_except(|_| false);
    }

    /// Lists the scripts that `act` leads to, once they have all ended.
    fn scripts_after(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let before = self.runner.started().len();
        act(self);
        self.settle();
        self.runner.texts_since(before).join(", ")
    }
}
