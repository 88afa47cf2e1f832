//! Removes the targets of a service that has left Git.

use super::core::Core;
use super::requests::{Acted, RemoveRequest};
use crate::access::Principal;
use crate::catalog::TargetId;
use crate::engine::Event;
use crate::report::{Rejection, RejectionCode};

impl Core {
    /// Only orphans among the targets are removed. Their history stays.
    pub fn remove(
        &mut self,
        RemoveRequest { targets, keep_objects }: &RemoveRequest,
        who: &Principal,
    ) -> Result<Acted, Rejection> {
        let (state, found) = (&self.world.state, self.targets_for(targets, who)?);
        let is_idle = |target: &TargetId| {
            state.jobs().all(|(_, job)| job.outcome().is_some() || job.work.target.as_ref() != Some(target))
        };
        let mut orphans = Vec::new();
        for target in found.into_iter().filter(|target| self.world.is_orphaned(target) && is_idle(target)) {
            let known =
                state.ledger.targets.get(&target).into_iter().flat_map(|known| known.stray.iter().chain(&known.good));
            let in_cluster = known.into_iter().find(|release| release.recipe.manages_cluster() && !keep_objects);
            if let Some(wait) = in_cluster.and_then(|release| state.ledger.freeze_on(&release.recipe, self.world.now)) {
                let message = format!("deleting the objects of {target} must wait for {wait}");
                return Err(
                    RejectionCode::Conflict.because(message, "try again then, or forget it with `--keep-objects`")
                );
            }
            orphans.push((target, in_cluster.is_some()));
        }
        if orphans.is_empty() {
            let message = format!("`{}` is not orphaned there, or a run is still at work on it", targets.service);
            return Err(RejectionCode::Conflict
                .because(message, "remove it from Git first; `belay status` then shows it as orphaned"));
        }
        let mut acted = Acted::default();
        for (target, deletes) in orphans {
            let run = deletes.then_some(self.world.state.next_run);
            self.audit_target(who, "remove", &target, if deletes { "with its objects" } else { "" }).run = run;
            acted.runs.extend(run);
            acted.notes.push(match run {
                Some(run) => format!("run {run} deletes the objects of {target}, and then forgets it"),
                None => format!("forgot {target}; whatever it installed is still there"),
            });
            self.decide(if deletes { Event::Remove(target, who.name.clone()) } else { Event::Forget(target) });
        }
        Ok(acted)
    }
}
