//! Asks a person before a deployment deletes most of a target.

use std::collections::BTreeSet;

use super::other_steps::{SameSource, find_unwanted};
use crate::base::text::count;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::system::progress::Fallible;

/// Fewer than this are no mass deletion, however small the service.
const FEWEST_IN_A_MASS: usize = 3;
const MOST_NAMED: usize = 20;

/// Returns what a person must agree to before the step changes anything.
pub fn question(step: &StepContext, state: &mut StepState) -> Fallible<Option<String>> {
    let operation = step.operation();
    if !operation.renders() || operation.only_reads() || step.launch().is_confirmed {
        return Ok(None);
    }
    let rendered = state.render(step)?.iter().map(Object::key).collect();
    let loss = Loss::foresee(step, state, rendered)?;
    if !loss.rendered.is_empty() {
        let must_ask = !step.is_dry_run() && loss.is_mass_deletion();
        return Ok(must_ask.then(|| format!("it would delete {}", loss.describe())));
    }
    if loss.doomed.is_empty() && !state.manifests().hooks().is_empty() {
        return Ok(None);
    }
    if loss.doomed.is_empty() || operation == Operation::Apply {
        return Err("its manifests render no objects; check `manifests`, and that the files are committed".into());
    }
    if step.is_dry_run() {
        return Ok(None);
    }
    Ok(Some(format!("its manifests render nothing, so it would delete {}", loss.describe())))
}

/// What a deployment would prune, beside what the target has and is to have.
pub struct Loss {
    pub present: BTreeSet<Key>,
    pub rendered: BTreeSet<Key>,
    pub doomed: BTreeSet<Key>,
}

impl Loss {
    /// Leaves `doomed` empty where too little is missing for there to be a question.
    fn foresee(step: &StepContext, state: &StepState, rendered: BTreeSet<Key>) -> Fallible<Self> {
        let hooks: BTreeSet<Key> = state.manifests().hooks().iter().map(Object::key).collect();
        let is_counted = |item: &Item| {
            matches!(item.part, Part::Main | Part::Extra)
                && item.last != step.release()
                && !item.is_inherited
                && !hooks.contains(item.key())
        };
        let counted = state.inventory().items().iter().filter(|item| is_counted(item));
        let present: BTreeSet<Key> = counted.map(|item| item.key().clone()).collect();
        let misses_many = present.difference(&rendered).count() >= FEWEST_IN_A_MASS;

        let mut doomed = BTreeSet::new();
        if step.prunes()? && (rendered.is_empty() || (misses_many && !step.is_dry_run())) {
            let work = state.record().own_work().after(step, state.manifests(), rendered.iter().cloned());
            doomed = find_unwanted(step, state.inventory(), &work, SameSource::MayYetRun, is_counted)?;
        }
        Ok(Self { present, rendered, doomed })
    }

    /// What other steps keep is no part of the whole, or it would hide the loss of all of this one's objects.
    fn whole(&self) -> usize {
        self.present.intersection(&self.rendered).count() + self.doomed.len()
    }

    pub fn is_mass_deletion(&self) -> bool {
        // Kustomize renames configuration whenever it changes, so each new name makes up for a lost one.
        let is_configuration = |key: &&Key| key.is("ConfigMap") || key.is("Secret");
        let added = self.rendered.difference(&self.present).filter(is_configuration).count();
        let dropped = self.doomed.iter().filter(is_configuration).count();
        let lost = self.doomed.len() - added.min(dropped);
        lost >= FEWEST_IN_A_MASS && lost * 2 > self.whole()
    }

    fn describe(&self) -> String {
        let names: Vec<String> = self.doomed.iter().take(MOST_NAMED).map(Key::to_string).collect();
        let more = if self.doomed.len() > MOST_NAMED { ", and more" } else { "" };
        format!("{} of {}: {}{more}", self.doomed.len(), count(self.whole(), "object"), names.join(", "))
    }
}
