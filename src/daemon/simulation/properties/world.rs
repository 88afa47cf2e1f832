//! The daemon under test, with its oracle: each thing that is done to the daemon is told to the oracle, and checked.
//!
//! Nothing here is random. The campaign and its actors choose what to do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::effects::Effect;
use super::history::{Commit, History};
use super::oracle::{Checked, Fault, Oracle, Step, fault};
use super::repository::{Place, Repository};
use super::shapes::Shape;
use super::situations::Situation;
use crate::base::snapshot::RefName;
use crate::daemon::queries::{self, Status};
use crate::daemon::simulation::Simulation;
use crate::daemon::simulation::source::main_branch;
use crate::daemon::writer::{Acted, Action};
use crate::engine::{AttemptId, Report, RunId};
use crate::system::rejection::Rejection;

pub struct World {
    pub simulation: Simulation,
    pub shape: &'static Shape,
    pub history: History,
    pub oracle: Oracle,
    /// What has happened, for whoever must understand a fault.
    story: Vec<String>,
    /// The runs whose next script fails.
    doomed: BTreeSet<RunId>,
    /// How many of the started scripts the oracle has been told of.
    checked_scripts: usize,
}

impl World {
    /// Starts a daemon that runs `capacity` scripts at once.
    pub fn new(shape: &'static Shape, capacity: usize) -> Self {
        Self {
            simulation: Simulation::new(capacity),
            shape,
            history: History::default(),
            oracle: Oracle::new(shape),
            story: Vec::new(),
            doomed: BTreeSet::new(),
            checked_scripts: 0,
        }
    }

    /// Adds a line to the story.
    pub fn record(&mut self, line: String) {
        self.story.push(line);
    }

    /// Returns the pipeline, and all that happened on the way to a fault.
    pub fn story_of(&self, fault: &Fault) -> String {
        format!("{}\n{}\n{}", self.shape.ship, self.story.join("\n"), fault.message)
    }

    /// Returns what the first branch holds.
    pub fn tip(&self) -> &Repository {
        self.oracle.tip()
    }

    pub fn status(&self) -> Status {
        queries::status(self.simulation.daemon.daemon_state()).unwrap()
    }

    /// Lists the targets that `belay show` has for a run.
    pub fn places_of(&self, run: RunId) -> Vec<Place> {
        let run = self.simulation.stored_run(run);
        run.jobs.iter().filter_map(|job| job.work.target.as_ref()).map(Place::of).collect()
    }

    /// The daemon sees the commit at the next [`Self::fetch`].
    pub fn commit(&mut self, branch: &RefName, author: &'static str, message: &str, repository: Repository) {
        let source = &mut self.simulation.source;
        let parent = source.refs.get(branch).cloned();
        let id = source.commit(branch, author, &repository.fixture(self.shape));
        self.record(format!("{author} commits {id} to {branch}: {message}"));
        if let Some(parent) = &parent {
            self.oracle.bars.committed(&self.history.get(parent).repository, &repository);
        }
        if *branch == main_branch() {
            self.oracle.gates.rules = repository.clone();
        }
        self.history.add(id, Commit { repository, author, parent });
    }

    pub fn fetch(&mut self) -> Checked {
        self.simulation.fetch();
        self.check_scripts()
    }

    pub fn wait(&mut self, duration: Duration) -> Checked {
        self.record(format!("{duration:?} pass"));
        self.simulation.set_time(self.simulation.now.plus(duration));
        self.check_scripts()
    }

    /// Asks as a person would, and tells the oracle of the action if it is accepted.
    pub fn ask(&mut self, who: &'static str, action: Action) -> Result<Result<Acted, Rejection>, Fault> {
        let asked = format!("{who} asks {action:?}");
        let effect = Effect::of(&action, self.simulation.now);
        let answer = self.simulation.act_as(who, action);
        match &answer {
            Ok(acted) => {
                self.record(format!("{asked}: {}", acted.lines().join("; ")));
                self.accept(who, effect, &acted.runs);
            }
            Err(rejection) => self.record(format!("{asked}: refused, as {rejection}")),
        }
        self.check_scripts()?;
        Ok(answer)
    }

    /// `runs` are those that the daemon's answer names.
    fn accept(&mut self, who: &'static str, effect: Effect, runs: &[RunId]) {
        match effect {
            Effect::Run { overrides_freezes } => {
                for &run in runs {
                    let places = self.places_of(run);
                    self.oracle.run_asked(run, who, &places);
                    self.oracle.gates.requests(run).overrides_freezes = overrides_freezes;
                }
            }
            Effect::Approval { overrides_freezes } => {
                let requests = self.oracle.gates.requests(runs[0]);
                requests.approved_by.insert(who);
                requests.overrides_freezes |= overrides_freezes;
            }
            Effect::Rejection => self.oracle.reached.note(Situation::Rejection),
            Effect::Rollback => {
                for &run in runs {
                    let places = self.places_of(run);
                    self.oracle.rollback_asked(run, places);
                }
            }
            Effect::Freeze(stop) => self.oracle.gates.stops.push(stop),
            Effect::Unfreeze => self.oracle.gates.stops.clear(),
            Effect::None => {}
        }
    }

    /// Makes a run's next script fail, if it is left to end naturally.
    pub fn doom(&mut self, run: RunId) {
        self.doomed.insert(run);
    }

    /// Calls off the crash and the failures that are still to come.
    pub fn cancel_mishaps(&mut self) {
        self.simulation.crash = None;
        self.doomed.clear();
    }

    pub fn finish(&mut self, attempt: AttemptId, report: Report) -> Checked {
        if !matches!(report, Report::Succeeded(_)) {
            self.record(format!("  {attempt} ends: {report:?}"));
        }
        self.oracle.finish(attempt, &report, self.simulation.now)?;
        self.simulation.finish(attempt, report);
        self.check_scripts()
    }

    pub fn finish_naturally(&mut self, attempt: AttemptId) -> Checked {
        if self.doomed.remove(&attempt.workspace.job.run) {
            return self.finish(attempt, Report::Failed("flaked".into(), Default::default()));
        }
        self.finish(attempt, self.simulation.runner.natural_report(attempt))
    }

    /// Lets scripts end until none is running. A script that runs in the background ends last.
    pub fn finish_all(&mut self) -> Checked {
        for _ in 0..2000 {
            let runner = &self.simulation.runner;
            let is_in_background = |attempt: &AttemptId| runner.script(*attempt).text == "server";
            let Some(attempt) = runner.running().into_iter().min_by_key(is_in_background) else { return Ok(()) };
            self.finish_naturally(attempt)?;
        }
        fault("progress", "the work never ends".to_owned())
    }

    /// Tells the oracle of the scripts that have started since it was last told.
    pub fn check_scripts(&mut self) -> Checked {
        while let Some(script) = self.simulation.runner.started().get(self.checked_scripts).cloned() {
            self.checked_scripts += 1;
            let Some(step) = Step::of(&script) else { continue };
            let build = &step.build;
            self.record(format!(
                "  {} starts `{}` on {}: {} with setting {}, from {} of {}",
                step.attempt,
                step.text,
                script.target.as_ref().unwrap(),
                build.version,
                build.setting,
                build.pipeline,
                build.commit,
            ));
            self.oracle.start(step, &script.launch, &self.history, self.simulation.now)?;
        }
        Ok(())
    }

    /// Checks what `belay status` says of each target.
    pub fn check_status(&mut self) -> Checked {
        for view in self.status().targets {
            self.oracle.check_view(&view, self.simulation.now)?;
        }
        Ok(())
    }
}
