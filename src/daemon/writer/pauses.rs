//! Pausing and resuming targets.

use super::core::Core;
use super::requests::{Acted, PauseRequest};
use crate::daemon::queries::{Rejection, TargetCondition, Targets};
use crate::engine::{Event, Pause};
use crate::system::access::Principal;

impl Core {
    pub fn pause(&mut self, request: PauseRequest, who: &Principal) -> Result<Acted, Rejection> {
        let mut acted = Acted::default();
        for target in self.targets_for(&request.targets, who)? {
            let under_way = self
                .world
                .state
                .ledger
                .lock_holder(&target)
                .map(|job| format!("; run {} is under way there, and goes on", job.run));
            acted.notes.push(format!("paused {target}{}", under_way.unwrap_or_default()));
            self.audit_target(who, "pause", &target, request.reason.clone().unwrap_or_default());
            self.decide(Event::Pause(
                target,
                Pause { by: who.name.clone(), reason: request.reason.clone(), at: self.world.now },
            ));
        }
        Ok(acted)
    }

    pub fn resume(&mut self, targets: &Targets, who: &Principal) -> Result<Acted, Rejection> {
        let mut acted = Acted::default();
        for target in self.targets_for(targets, who)? {
            let state = self.world.state.ledger.targets.get(&target);
            if state.is_none_or(|state| state.paused.is_none() && state.attention.is_none()) {
                acted.notes.push(format!("{target} was not paused"));
                continue;
            }
            self.audit_target(who, "resume", &target, "");
            self.decide(Event::Resume(target.clone()));
            let view = self.world.target_view(&target);
            let mut note = format!("resumed {target}");
            if let (TargetCondition::Held, Some(why)) = (view.state, view.detail) {
                note += &format!("; it stays held, as {why}; `belay why {}` says what lifts that", target.arguments());
            }
            acted.notes.push(note);
        }
        Ok(acted)
    }
}
