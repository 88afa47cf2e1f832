//! Targets that only a run's inputs choose. No plan lists them, so belay looks at one when a run first names it.

use crate::engine::{Candidate, Doubt, FirstStart, Ledger, Origin, Run, State, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, InputValues};

/// Tells whether a run's inputs may have chosen a target that runs something of which the state has no release.
pub fn is_in_doubt(ledger: &Ledger, target: &TargetId, origin: &Origin) -> bool {
    ledger.doubts_chosen_targets
        && ledger.good(target).is_none()
        && ledger.other_refs.is_shaped_by(&origin.pipeline, &origin.inputs)
}

/// Tells whether a run's job would first have its target looked at.
pub fn needs_look(ledger: &Ledger, target: &TargetId, spec: &DeploymentSpec, origin: &Origin) -> bool {
    if !is_in_doubt(ledger, target, origin) || !spec.deploys() || !spec.can_be_looked_at() {
        return false;
    }
    let has_been_deployed_to = ledger.targets.get(target).is_some_and(|state| state.unconfirmed_release.is_some());
    ledger.doubt(target).is_none() && !has_been_deployed_to && ledger.lock_holder(target).is_none()
}

/// Has a new run's jobs wait for a look at the targets that it is the first to choose.
pub fn ask_for_looks(ledger: &mut Ledger, run: &Run) {
    for job in &run.jobs {
        if let Some(target) = &job.work.target
            && needs_look(ledger, target, &job.work.spec, &run.origin)
        {
            ledger.targets.edit(target).doubt = Some(Doubt::Unseen(FirstStart::default()));
            ledger.looks.add(target);
        }
    }
}

/// Returns what to compare a chosen target with, if a run is waiting to deploy there.
pub fn candidate_for_chosen(state: &State, target: &TargetId) -> Option<Candidate> {
    let (id, job) = state.jobs().find(|(_, job)| {
        job.work.target.as_ref() == Some(target) && job.outcome().is_none() && job.work.spec.deploys()
    })?;
    let origin = &state.runs[&id.run].origin;
    // The other inputs have passed no gate yet, and say nothing of what is running.
    let mut inputs = origin.inputs.clone();
    inputs.retain(|name, value| {
        state.ledger.other_refs.is_shaped_by(&origin.pipeline, &InputValues::from([(name.clone(), value.clone())]))
    });
    let origin = Origin {
        trigger: Trigger::Adopt,
        actor: String::new(),
        inputs,
        event: Default::default(),
        retry_of: None,
        earlier_actors: Vec::new(),
        ..Origin::clone(origin)
    };
    Candidate::of_work(&job.work, origin)
}
