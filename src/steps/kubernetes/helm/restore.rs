//! Brings a Helm release back to the revision that made its objects in a record.

use super::deploy::install_objects;
use super::history;
use super::revisions::RevisionMaker;
use crate::steps::kubernetes::apply::survey;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::{HelmRelease, lacks_kept_object};
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::record::{Entry, Record, objects_of};
use crate::system::progress::Fallible;

pub fn restore_release(
    step: &StepContext,
    state: &mut StepState,
    release: &HelmRelease,
    record: &Record,
) -> Fallible<()> {
    let entries: Vec<Entry> = record.entries_of(release).cloned().collect();
    let holds = record.revision_holder(release);
    let revisions = history::list(step.api(), release)?;
    let chart = state.inventory_mut().chart_mut(release);
    let is_untouched = chart.attempted == 0 && !revisions.is_empty();
    let known = chart.revisions.get(&holds).copied();

    match known.filter(|number| revisions.iter().any(|revision| revision.number == *number)) {
        Some(number) if revisions.last().is_some_and(|latest| latest.number == number && latest.is_deployed()) => {
            return Ok(());
        }
        Some(number) => {
            match RevisionMaker::new(step, state, release, holds).roll_back(number, &objects_of(&entries)) {
                // Helm 3 cannot roll back onto an object that was kept, though it can upgrade onto one.
                Err(fault) if lacks_kept_object(&fault) => {}
                result => return result,
            }
        }
        None if is_untouched => return Ok(()),
        // Helm keeps only its last ten revisions.
        None => {}
    }
    let changes = survey::changes(step, state.inventory(), entries)?;
    install_objects(step, state, release, holds, &changes)
}
