//! Freezes that people put on, lift and override.

use super::core::Core;
use super::requests::{Acted, FreezeRequest};
use crate::daemon::queries::{Rejection, RejectionCode, describe_halt};
use crate::daemon::queries::{or_everywhere, within_reach};
use crate::engine::{Event, ManualFreeze, Run, RunId};
use crate::model::catalog::TargetFilter;
use crate::system::access::{Principal, Role};

impl Core {
    pub fn override_freeze(&mut self, run: RunId, reason: &str, who: &Principal) {
        self.audit(&who.name, "override-freeze", reason).run = Some(run);
        self.decide(Event::OverrideFreeze(run, Some(reason.to_owned())));
    }

    /// Turns names into ids, and refuses any that belay does not deploy.
    pub fn known_scope(&self, mut scope: TargetFilter) -> Result<TargetFilter, Rejection> {
        self.world.first_tip().into_iter().for_each(|(_, tip)| scope.resolve_names(&tip.catalog));
        let checked = scope.check(&Vec::from_iter(self.world.known_targets()));
        checked
            .map(|()| scope)
            .map_err(|(missing, hint)| RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint))
    }

    fn halts_in_force(&self) -> Vec<ManualFreeze> {
        self.world.state.ledger.halts_in_force(self.world.now).cloned().collect()
    }

    pub fn freeze(
        &mut self,
        FreezeRequest { scope, reason, duration }: FreezeRequest,
        who: &Principal,
    ) -> Result<Acted, Rejection> {
        let scope = self.known_scope(scope)?;
        within_reach(who, environments(&scope))?;
        let what = describe_halt(&scope);
        let reason = reason.unwrap_or_else(|| "no reason given".to_owned());
        let length = duration.map_or_else(|| "until `belay unfreeze`".to_owned(), |duration| format!("for {duration}"));
        self.audit(&who.name, "freeze", format!("{what}, {length}: {reason}"));
        let halt = ManualFreeze {
            scope,
            by: who.name.clone(),
            reason,
            until: duration.map(|duration| self.world.now.plus(duration.0)),
        };
        let under_way = self.world.state.jobs().filter(|(_, job)| {
            job.holds_lock()
                && job.release.is_some()
                && job.work.target.as_ref().is_some_and(|target| halt.scope.matches(target))
        });
        let under_way = under_way.map(|(id, job)| {
            format!(
                "run {} has begun to change {}, and goes on; `belay cancel {}` stops it",
                id.run,
                job.label(),
                id.run
            )
        });
        let mut acted = Acted::new([], [format!("froze {what} {length}")].into_iter().chain(under_way));
        // Whoever overrode a freeze before now did not know of this one.
        let is_covered = |run: &&Run| {
            run.progress.freeze_override.is_some() && run.jobs.iter().any(|job| halt.covers(&job.work.spec))
        };
        for id in Vec::from_iter(self.world.state.runs.values().filter(is_covered).map(|run| run.id)) {
            acted.notes.push(format!("run {id} may no longer deploy during a freeze"));
            self.decide(Event::OverrideFreeze(id, None));
        }
        self.decide(Event::ManualFreezes(self.halts_in_force().into_iter().chain([halt]).collect()));
        Ok(acted)
    }

    /// Lifts the freezes that were put on with this very scope, or without one, all of them.
    pub fn unfreeze(&mut self, mut scope: TargetFilter, who: &Principal) -> Result<Acted, Rejection> {
        self.world.first_tip().into_iter().for_each(|(_, tip)| scope.resolve_names(&tip.catalog));
        let (lifted, kept): (Vec<ManualFreeze>, Vec<ManualFreeze>) =
            self.halts_in_force().into_iter().partition(|halt| scope.is_empty() || halt.scope == scope);
        if lifted.is_empty() {
            return Err(RejectionCode::Conflict.because(
                "no freeze was put on with exactly that scope",
                "`belay status` lists them; one from the repository is changed by a commit",
            ));
        }
        within_reach(who, lifted.iter().flat_map(|halt| environments(&halt.scope)))?;
        if let Some(other) = lifted.iter().find(|halt| halt.by != who.name && !who.has(Role::Admin)) {
            return Err(RejectionCode::Forbidden
                .because(format!("only {} or an admin may lift that freeze", other.by), "ask one of them"));
        }
        let names: Vec<String> = lifted.iter().map(|halt| describe_halt(&halt.scope)).collect();
        self.audit(&who.name, "unfreeze", names.join("; "));
        self.decide(Event::ManualFreezes(kept));
        let mut acted = Acted::new([], names.iter().map(|what| format!("unfroze {what}")));
        let ledger = &self.world.state.ledger;
        let mut live = ledger.targets.iter().filter_map(|(target, state)| Some((target, state.good.as_ref()?)));
        let is_still_frozen = live.any(|(target, release)| {
            lifted.iter().any(|halt| halt.scope.matches(target))
                && ledger.freeze_on(&release.spec, self.world.now).is_some()
        });
        if is_still_frozen {
            acted.notes.push("another freeze is still on there; `belay status` lists it".to_owned());
        }
        Ok(acted)
    }
}

fn environments(scope: &TargetFilter) -> Vec<Option<&str>> {
    or_everywhere(scope.environments.iter().map(String::as_str))
}
