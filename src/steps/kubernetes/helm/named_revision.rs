//! Goes back to a revision that a step names, without bringing back the secrets that it was made with.

use super::deploy::{install_objects, undo_hand_edits};
use super::revisions::RevisionMaker;
use super::{cli, history};
use crate::model::manifest::diff;
use crate::steps::kubernetes::apply::recording::{self, Coverage};
use crate::steps::kubernetes::apply::survey;
use crate::steps::kubernetes::apply::write::Writer;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::rollback::secrets::Rotated;
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::{Entry, Record, awaited, objects_of};
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::progress::Fallible;

pub fn deploy(step: &StepContext, state: &mut StepState, number: u64) -> Fallible<()> {
    let release = step.helm_release()?;
    let mut as_kept = read_revision(step, &release, number)?;
    let StateParts { inventory, record, .. } = state.parts();
    let reference = reference_record(step, inventory, record, &release, number)?;
    let mut as_current = as_kept.clone();
    for (kept, current) in as_kept.iter_mut().zip(&mut as_current) {
        take_secrets(current, &reference);
        kept.object.secret_fields.clone_from(&current.object.secret_fields);
    }
    let has_old_secrets = !have_same_objects(&as_kept, &as_current);
    // If a secret is the only difference, the step is there to undo its rotation.
    let live: Vec<Entry> = state.record().entries_of(&release).cloned().collect();
    let restores_secrets = has_old_secrets && have_same_objects(&as_current, &live);

    let entries = if has_old_secrets && !restores_secrets {
        step.say(&format!("revision {number} gets the current value of each secret"));
        let changes = survey::changes(step, state.inventory(), as_current.clone())?;
        install_objects(step, state, &release, step.release(), &changes)?;
        as_current
    } else {
        RevisionMaker::new(step, state, &release, step.release()).roll_back(number, &objects_of(&as_kept))?;
        let changes = survey::changes(step, state.inventory(), as_kept.clone())?;
        Writer::new(step, state).enlist(&changes)?;
        as_kept
    };
    let StateParts { manifests, inventory, record, .. } = state.parts();
    recording::record_objects(step, manifests, inventory, record, entries.clone(), Coverage::Whole)?;
    record.set_secret_sources(reference.secret_sources().cloned());
    record.set_restored_secrets(restores_secrets);
    undo_hand_edits(step, &mut Writer::new(step, state), &entries)?;
    recording::conclude(step, state, &awaited(&entries))?;
    cli::test(step, &release)
}

fn read_revision(step: &StepContext, release: &HelmRelease, number: u64) -> Fallible<Vec<Entry>> {
    let mut helm = cli::command(step, "get manifest", release)?;
    helm.arg(format!("--revision={number}"));
    let manifest = step.inputs().tools.run(&mut helm)?;
    let mut objects = step.inputs().read_release(&manifest, &release.name)?;
    step.api().assign_namespaces(&mut objects, &release.namespace)?;
    Ok(step.entries_in(Some(release), objects, Part::Main))
}

/// Returns the record of the release that made a revision, with the current value of each secret. For a revision that
/// belay did not make, the live record is the best guide to which fields are secret.
fn reference_record(
    step: &StepContext,
    inventory: &mut Inventory,
    live_record: &Record,
    release: &HelmRelease,
    number: u64,
) -> Fallible<Record> {
    let revision = history::list(step.api(), release)?.into_iter().find(|revision| revision.number == number);
    let labelled = revision.and_then(|revision| revision.made_for());
    let known = &inventory.chart_mut(release).revisions;
    let listed = known.iter().find(|(_, known)| **known == number).map(|(id, _)| *id);
    let own = match listed.or(labelled) {
        Some(id) => Record::load(step.host(), id)?.filter(|record| record.entries_of(release).next().is_some()),
        None => None,
    };
    let record = own.unwrap_or_else(|| live_record.clone());
    let rotated = Rotated::find(step, &record, None, &step.launch().context.spec)?;
    Ok(rotated.map_or(record, |rotated| rotated.record))
}

fn take_secrets(entry: &mut Entry, reference: &Record) {
    let Some(known) = reference.entry(&entry.key()) else { return };
    let secret_fields = &known.object.secret_fields;
    let current = diff::leaves(&known.object.body);
    entry.object.note_secret_fields(secret_fields.clone());
    diff::visit_leaves(&mut entry.object.body, "", &mut |path, leaf| {
        if secret_fields.iter().any(|field| field == path)
            && let Some(value) = current.get(path)
        {
            leaf.clone_from(value);
        }
    });
}

fn have_same_objects(one: &[Entry], other: &[Entry]) -> bool {
    one.len() == other.len() && one.iter().all(|own| other.iter().any(|entry| entry.object.body == own.object.body))
}
