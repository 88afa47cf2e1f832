//! One seed's story: each thing that is done to the daemon is also told to the oracle, and then checked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::history::{Commit, History};
use super::oracle::{Bars, Checked, Fault, Gates, Machines, Order, Step, fault};
use super::repository::{Place, Repository};
use super::shapes::Shape;
use super::situations::{Reached, Situation};
use crate::base::snapshot::RefName;
use crate::daemon::queries::{self, Status, TargetCondition};
use crate::daemon::simulation::Simulation;
use crate::daemon::simulation::source::main_branch;
use crate::daemon::writer::{Acted, Action};
use crate::engine::{AttemptId, Report, RunId, Trigger};
use crate::system::rejection::Rejection;

pub struct Campaign {
    pub simulation: Simulation,
    pub shape: &'static Shape,
    pub random: Rng,
    pub history: History,
    /// What has happened, for whoever must understand a fault.
    pub story: Vec<String>,
    pub reached: Reached,
    pub machines: Machines,
    pub bars: Bars,
    pub gates: Gates,
    pub order: Order,
    /// The runs whose next script fails.
    pub doomed: BTreeSet<RunId>,
    pub manual_rollbacks: BTreeSet<RunId>,
    running: BTreeMap<AttemptId, Step>,
    /// How many of the started scripts the oracle has been told of.
    told: usize,
}

impl Campaign {
    pub fn new(shape: &'static Shape, mut random: Rng) -> Self {
        let mut gates = Gates::default();
        gates.has_approval_stage = shape.has_approval_stage;
        let mut order = Order::default();
        order.has_smoke_test = shape.has_smoke_test;
        Self {
            simulation: Simulation::new(random.choice([1, 2, 16]).unwrap()),
            shape,
            random,
            history: History::default(),
            story: Vec::new(),
            reached: Reached::default(),
            machines: Machines::default(),
            bars: Bars::default(),
            gates,
            order,
            doomed: BTreeSet::new(),
            manual_rollbacks: BTreeSet::new(),
            running: BTreeMap::new(),
            told: 0,
        }
    }

    /// Returns the pipeline, and all that happened on the way to a fault.
    pub fn tell(&self, fault: &Fault) -> String {
        format!("{}\n{}\n{}", self.shape.ship, self.story.join("\n"), fault.message)
    }

    /// Returns what the first branch holds.
    pub fn tip(&self) -> &Repository {
        &self.gates.rules
    }

    pub fn status(&self) -> Status {
        queries::status(self.simulation.daemon.daemon_state()).unwrap()
    }

    /// The daemon sees the commit at the next [`Self::fetch`].
    pub fn commit(&mut self, branch: &RefName, author: &'static str, what: &str, repository: Repository) {
        let source = &mut self.simulation.source;
        let parent = source.refs.get(branch).cloned();
        let id = source.commit(branch, author, &repository.fixture(self.shape));
        self.story.push(format!("{author} commits {id} to {branch}: {what}"));
        if let Some(parent) = &parent {
            self.bars.committed(&self.history.0[parent].repository, &repository);
        }
        if *branch == main_branch() {
            self.gates.rules = repository.clone();
        }
        self.history.0.insert(id, Commit { repository, author, parent });
    }

    pub fn fetch(&mut self) -> Checked {
        self.simulation.fetch();
        self.check_scripts()
    }

    pub fn wait(&mut self, duration: Duration) -> Checked {
        self.story.push(format!("{duration:?} pass"));
        self.simulation.set_time(self.simulation.now.plus(duration));
        self.check_scripts()
    }

    /// Asks as a person would, and tells the oracle of the action if it is accepted.
    pub fn ask(&mut self, who: &'static str, action: Action) -> Result<Result<Acted, Rejection>, Fault> {
        let asked = format!("{who} asks {action:?}");
        let effect = self.effect_of(&action);
        let answer = self.simulation.act_as(who, action);
        match &answer {
            Ok(acted) => {
                self.story.push(format!("{asked}: {}", acted.notes.join("; ")));
                self.accept(who, effect, &acted.runs);
            }
            Err(rejection) => self.story.push(format!("{asked}: refused, as {rejection}")),
        }
        self.check_scripts()?;
        Ok(answer)
    }

    pub fn finish(&mut self, attempt: AttemptId, report: Report) -> Checked {
        let has_succeeded = matches!(report, Report::Succeeded(_));
        if !has_succeeded {
            self.story.push(format!("  {attempt} ends: {report:?}"));
        }
        if let Some(step) = self.running.remove(&attempt) {
            self.machines.finish(&step, &report);
            self.gates.finish(&step, &report);
            if let Report::GaveWay(_) = report {
                self.order.give_way(&step)?;
                self.reached.note(Situation::RolloutGaveWay);
            }
            self.order.finish(&step, &report, self.simulation.now);
            if step.installs && !step.deploys && matches!(report, Report::Failed(..)) {
                let is_manual = self.manual_rollbacks.contains(&step.run);
                self.reached.note(if is_manual {
                    Situation::FailedManualRollback
                } else {
                    Situation::FailedAutomaticRollback
                });
            }
        }
        self.simulation.finish(attempt, report);
        self.check_scripts()
    }

    pub fn finish_naturally(&mut self, attempt: AttemptId) -> Checked {
        if self.doomed.remove(&attempt.workspace.job.run) {
            return self.finish(attempt, Report::Failed("flaked".into(), Default::default()));
        }
        self.finish(attempt, self.simulation.natural_report(attempt))
    }

    /// Lets scripts end until none is running. One that runs in the background ends last.
    pub fn finish_all(&mut self) -> Checked {
        for _ in 0..2000 {
            let simulation = &self.simulation;
            let next = simulation.running.keys().min_by_key(|attempt| simulation.script(**attempt).text == "server");
            let Some(&attempt) = next else { return Ok(()) };
            self.finish_naturally(attempt)?;
        }
        fault("progress", "the work never ends".to_owned())
    }

    /// Tells the oracle of the scripts that have started since it was last told.
    pub fn check_scripts(&mut self) -> Checked {
        while let Some(script) = self.simulation.started.get(self.told).cloned() {
            self.told += 1;
            let Some(step) = Step::of(&script) else { continue };
            let build = &step.build;
            self.story.push(format!(
                "  {} starts `{}` on {}: {} with setting {}, from {} of {}",
                step.attempt,
                step.text,
                script.target.as_ref().unwrap(),
                build.version,
                build.setting,
                build.pipeline,
                build.commit,
            ));
            let now = self.simulation.now;
            let authors = Gates::authors(&self.history, &self.machines, &step.place, &build.commit);
            self.order.start(&step, now)?;
            self.gates.start(&step, &authors, now, &mut self.reached)?;
            self.bars.start(&step, &mut self.reached)?;
            self.machines.start(&step);

            let origin = &script.launch.context.origin;
            let is_promotion = step.deploys && build.pipeline == "promote";
            let situation = match origin.trigger {
                _ if script.launch.is_healing => Some(Situation::Heal),
                _ if step.installs && !step.deploys && !self.manual_rollbacks.contains(&step.run) => {
                    Some(Situation::AutomaticRollback)
                }
                Trigger::Push if is_promotion => Some(Situation::PromotionOnPush),
                Trigger::Schedule if is_promotion => Some(Situation::PromotionOnSchedule),
                _ if step.deploys && origin.git_ref != main_branch() => Some(Situation::DeploymentFromAnotherBranch),
                _ => None,
            };
            if let Some(situation) = situation {
                self.reached.note(situation);
            }
            self.running.insert(step.attempt, step);
        }
        Ok(())
    }

    pub fn check_status(&mut self) -> Checked {
        let now = self.simulation.now;
        for view in self.status().targets {
            let place = Place::of(&view.target);
            // A target under a name that has gone makes no claim about the machine, unless it is called live.
            if view.target != self.tip().target(&place) && view.state != TargetCondition::Live {
                continue;
            }
            self.machines.check(&view)?;

            if view.active_run.is_none() && self.machines.versions(&place).len() > 1 {
                self.reached.note(Situation::UnknownVersion);
            }
            let is_frozen = view.detail.is_some_and(|detail| detail.contains("waits for the end of"));
            if is_frozen && self.gates.is_stopped(&place, now) {
                self.reached.note(Situation::WaitForEmergencyStop);
            } else if is_frozen && self.gates.is_in_freeze_window(&place, now) {
                self.reached.note(Situation::WaitForFreezeWindow);
            }
            if self.shape.promotes_on.is_some() && place.is_production() && !view.paused {
                let version = self.tip().version(&place);
                if self.order.has_soaked(&place, version, now) && self.bars.is_barred(&place, version, "") {
                    self.reached.note(Situation::BarMetPromotion);
                }
            }
        }
        Ok(())
    }
}
