//! The engine, the reconciler and the store together in memory, with scripts that only pretend.

mod built_in;
mod failures;
mod flow;
mod gates;
mod harness;
mod properties;
mod reuse;
mod scenarios;
mod script;
mod waves;

use std::collections::BTreeMap;

use self::script::Script;
use crate::catalog::{TargetFilter, TargetId};
use crate::engine::Trigger;
use crate::engine::{AttemptId, Command, Event, Release, ReleaseStatus, Report, Run, RunId, State};
use crate::engine::{Vote, Wait};
use crate::plan::Revision;
use crate::snapshot::memory::Memory;
use crate::snapshot::{Commit, RefName};
use crate::store::Store;
use crate::time::Time;
use crate::trigger::{self, Context, History, Refusal, Request};

struct Simulation {
    store: Store,
    state: State,
    now: Time,
    objects: Memory,
    /// Every commit so far; the last is the tip.
    revisions: Vec<Revision>,
    capacity: usize,
    /// Every script that has been started, in order.
    started: Vec<Script>,
    /// The scripts that are running, and whether each has been told to stop.
    running: BTreeMap<AttemptId, bool>,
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

/// No pipeline here promotes.
struct NoHistory<'a>(&'a Memory);

impl History for NoHistory<'_> {
    fn objects(&self) -> &dyn crate::snapshot::Objects {
        self.0
    }

    fn releases(&self, _: &TargetId) -> Vec<Release> {
        Vec::new()
    }

    fn last_revision(&self, _: &[Release]) -> Option<std::sync::Arc<Revision>> {
        None
    }
}

fn main_branch() -> RefName {
    RefName::Branch("main".to_owned())
}

fn target(service: &str, environment: &str) -> TargetId {
    TargetId { service: service.into(), environment: environment.into(), infrastructure: "default".into() }
}

impl Simulation {
    fn new(capacity: usize) -> Self {
        let store = Store::in_memory().unwrap();
        let mut simulation = Self {
            state: store.load(|recipe| recipe).unwrap(),
            store,
            now: Time(1_800_000_000_000),
            objects: Memory::default(),
            revisions: Vec::new(),
            capacity,
            started: Vec::new(),
            running: BTreeMap::new(),
            results: BTreeMap::new(),
            crash: None,
        };
        simulation.restart();
        simulation
    }

    fn tip(&self) -> &Revision {
        self.revisions.last().unwrap()
    }

    fn commit(&mut self, fixture: &str) {
        let tree = self.objects.add(fixture);
        let commit = Commit::without_history(format!("c{}", self.revisions.len() + 1), tree.id());
        let revision = match self.revisions.last() {
            Some(tip) => tip.next(commit, tree, Some(&main_branch()), &self.objects),
            None => Revision::read(commit, tree, Some(&main_branch()), &self.objects),
        };
        self.revisions.push(revision.unwrap());
        self.transact([]);
    }

    /// Does what the daemon does with a batch of events.
    fn transact(&mut self, events: impl IntoIterator<Item = Event>) {
        self.state.ledger.governance = self.revisions.last().map(|tip| tip.governance.clone()).unwrap_or_default();
        let mut commands: Vec<Command> =
            events.into_iter().flat_map(|event| self.state.decide(self.now, event)).collect();
        self.store.begin().unwrap();
        for round in 0.. {
            assert!(round < 10, "reconciling does not settle");
            let before = self.state.next_run;
            commands.extend(
                self.revisions
                    .last()
                    .into_iter()
                    .flat_map(|tip| trigger::reconcile(&mut self.state, self.now, &main_branch(), tip)),
            );
            let changes = self.state.take_changes();
            self.store.save(&self.state, &changes).unwrap();
            if self.state.next_run == before {
                break;
            }
        }
        let crash = self.crash.take();
        match crash {
            Some(Crash::BeforeCommit) => {
                self.store.abandon();
                commands.clear();
            }
            Some(Crash::AfterCommands(count)) => {
                self.store.commit().unwrap();
                commands.truncate(count);
            }
            None => self.store.commit().unwrap(),
        }
        commands.into_iter().for_each(|command| self.execute(command, false));
        if crash.is_some() {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.state = self.store.load(|recipe| recipe).unwrap();
        // A built-in step keeps no result, and asks again.
        self.results.retain(|_, report| !matches!(report, Report::Unconfirmed(_)));
        self.state.recover().into_iter().for_each(|command| self.execute(command, true));
        let reports: Vec<Event> =
            self.results.iter().map(|(attempt, report)| Event::Finished(*attempt, report.clone())).collect();
        self.transact([Event::Capacity(self.capacity)].into_iter().chain(reports));
    }

    fn execute(&mut self, command: Command, recovering: bool) {
        match command {
            Command::Start(launch)
                if self.started.iter().any(|script| script.attempt == launch.attempt && !script.has_asked) =>
            {
                assert!(recovering, "attempt {} was started twice", launch.attempt);
            }
            Command::Start(launch) => {
                self.started.push(Script::of(&launch));
                self.running.entry(launch.attempt).or_insert(false);
            }
            Command::Stop(attempt) if !self.results.contains_key(&attempt) => drop(self.running.insert(attempt, true)),
            Command::Acknowledge(attempt) => drop(self.results.remove(&attempt)),
            Command::Stop(_) | Command::Release(_) => {}
        }
    }

    fn script(&self, attempt: AttemptId) -> &Script {
        self.started.iter().rfind(|script| script.attempt == attempt).unwrap()
    }

    fn finish(&mut self, attempt: AttemptId, report: Report) {
        self.running.remove(&attempt);
        let script = self.started.iter_mut().rfind(|script| script.attempt == attempt).unwrap();
        script.has_asked = matches!(report, Report::Unconfirmed(_));
        self.results.insert(attempt, report.clone());
        self.transact([Event::Finished(attempt, report)]);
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
            false if text.contains("unreachable") => {
                Report::Refused("no route".into()).because(Some(crate::spec::FailureKind::Connectivity))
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

    fn run(&mut self, pipeline: &str, inputs: &[(&str, &str)], filter: TargetFilter) -> Result<(), Refusal> {
        let inputs = inputs.iter().map(|(name, value)| ((*name).to_owned(), (*value).into())).collect();
        self.fire(Request { inputs, filter, ..Request::new(pipeline, Trigger::Manual, "ops") })
    }

    fn fire(&mut self, request: Request) -> Result<(), Refusal> {
        let context = Context {
            state: &self.state,
            history: &NoHistory(&self.objects),
            git_ref: &main_branch(),
            tip: self.tip(),
            now: self.now,
        };
        let requested = trigger::fire(context, request)?.or_refuse()?;
        self.transact(requested.proposals.into_iter().map(Event::Submit));
        Ok(())
    }

    fn stored_run(&self, id: RunId) -> Run {
        self.store.run(id).unwrap().unwrap()
    }

    fn retry(&mut self, id: RunId) -> Result<(), Refusal> {
        let run = self.stored_run(id);
        let revision = self.revisions.iter().find(|revision| revision.commit == run.origin.commit).unwrap();
        let is_undone = |id| self.store.release(id).unwrap().unwrap().status != ReleaseStatus::Succeeded;
        let requested = trigger::retry(
            &self.state,
            trigger::find_plan(revision, &run.origin.pipeline)?,
            &run,
            "ops".to_owned(),
            is_undone,
        )?;
        self.transact(requested.proposals.into_iter().map(Event::Submit));
        Ok(())
    }

    /// Votes on the oldest approval that is awaited. Returns whether there was one.
    fn vote(&mut self, approves: bool) -> bool {
        let awaited = self.state.jobs().find_map(|(id, job)| {
            if let Some(Wait::Approval { key, .. }) = &job.waiting { Some((id.run, key.clone())) } else { None }
        });
        let vote = Vote { by: "ops".to_owned(), groups: Vec::new(), approves, comment: None, at: self.now };
        awaited.map(|(run, key)| self.transact([Event::Vote(run, vec![key], vote)])).is_some()
    }

    fn cancel(&mut self, run: RunId) {
        self.transact([Event::Cancel { run, by: "ops".to_owned(), force: false }]);
    }

    /// Goes back past `steps` successful releases, if there are that many.
    fn roll_back(&mut self, target: &TargetId, steps: usize) {
        let releases = self.store.releases(target, |_| true).unwrap().into_iter();
        let mut undone: Vec<std::sync::Arc<Release>> = releases
            .filter(|release| release.status == ReleaseStatus::Succeeded)
            .take(steps + 1)
            .map(Into::into)
            .collect();
        if let Some(to) = undone.pop().filter(|_| undone.len() == steps) {
            self.transact([Event::RollBack { to, undone, by: "ops".to_owned() }]);
        }
    }
}
