//! What an operator's action means to the oracle, once the daemon has accepted it.

use super::oracle::EmergencyStop;
use super::repository::{Place, first_name};
use super::situations::Situation;
use super::world::Campaign;
use crate::daemon::writer::{Action, FreezeRequest};
use crate::engine::RunId;

pub enum Effect {
    Run { overrides_freezes: bool },
    Approval { overrides_freezes: bool },
    Rejection,
    Rollback,
    Freeze(EmergencyStop),
    Unfreeze,
    None,
}

impl Campaign {
    pub fn effect_of(&self, action: &Action) -> Effect {
        match action {
            Action::Run(request) => Effect::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Promote(request) => Effect::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Retry(_, request) => Effect::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Approve(_, request) => Effect::Approval { overrides_freezes: request.override_freeze.is_some() },
            Action::Reject(..) => Effect::Rejection,
            Action::Rollback(_) => Effect::Rollback,
            Action::Freeze(FreezeRequest { scope, duration, .. }) => Effect::Freeze(EmergencyStop {
                service: scope.services.first().map(|name| first_name(name).to_owned()),
                environment: scope.environments.first().map(|name| first_name(name).to_owned()),
                until: duration.map(|duration| self.simulation.now.plus(duration.0)),
            }),
            // The campaign only ever lifts all of them.
            Action::Unfreeze(_) => Effect::Unfreeze,
            _ => Effect::None,
        }
    }

    /// `runs` are those that the daemon's answer names.
    pub fn accept(&mut self, who: &'static str, effect: Effect, runs: &[RunId]) {
        match effect {
            Effect::Run { overrides_freezes } => {
                for &run in runs {
                    let places = self.places_of(run);
                    self.bars.run_asked(run, &places, &mut self.reached);
                    let requests = self.gates.runs.entry(run).or_default();
                    requests.started_by = Some(who);
                    requests.overrides_freezes = overrides_freezes;
                }
            }
            Effect::Approval { overrides_freezes } => {
                let requests = self.gates.runs.entry(runs[0]).or_default();
                requests.approved_by.insert(who);
                requests.overrides_freezes |= overrides_freezes;
            }
            Effect::Rejection => self.reached.note(Situation::Rejection),
            Effect::Rollback => {
                for &run in runs {
                    self.manual_rollbacks.insert(run);
                    for place in self.places_of(run) {
                        let running = self.machines.latest(&place).expect("only what was deployed is rolled back");
                        self.bars.rollback_asked(run, place, running.clone());
                    }
                }
            }
            Effect::Freeze(stop) => self.gates.stops.push(stop),
            Effect::Unfreeze => self.gates.stops.clear(),
            Effect::None => {}
        }
    }

    /// Lists the targets that `belay show` has for a run.
    pub fn places_of(&self, run: RunId) -> Vec<Place> {
        let run = self.simulation.stored_run(run);
        run.jobs.iter().filter_map(|job| job.work.target.as_ref()).map(Place::of).collect()
    }
}
