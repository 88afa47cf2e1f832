//! Goes back to a revision that a step names, without bringing back the secrets that it was made with.

use crate::model::manifest::diff;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::system::progress::Fallible;

pub fn deploy_revision(session: &mut Session, number: u64) -> Fallible<()> {
    let release = session.named_release()?;
    let mut as_kept = session.revision_entries(&release, number)?;
    let reference = with_current_secrets(session, &release, number)?;
    let mut as_current = as_kept.clone();
    for (kept, current) in as_kept.iter_mut().zip(&mut as_current) {
        take_secrets(current, &reference);
        kept.object.secret_fields.clone_from(&current.object.secret_fields);
    }
    let has_old_secrets = !have_same_objects(&as_kept, &as_current);
    // If a secret is the only difference, the step is there to undo its rotation.
    let live = Vec::from_iter(session.record.entries_of(&release).cloned());
    let restores_secrets = has_old_secrets && have_same_objects(&as_current, &live);

    let entries = if has_old_secrets && !restores_secrets {
        session.say(&format!("revision {number} gets the current value of each secret"));
        let changes = session.prepare(as_current.clone())?;
        session.install_objects(&release, session.release, &changes)?;
        as_current
    } else {
        let objects = Vec::from_iter(as_kept.iter().map(|entry| entry.object.clone()));
        let holds = session.release;
        session.guarded(&release, &objects, |session, rules| session.roll_back_to(&release, number, holds, rules))?;
        session.enlist(&session.prepare(as_kept.clone())?)?;
        as_kept
    };
    session.record_applied(entries.clone(), true)?;
    session.record.secret_sources = reference.secret_sources;
    session.record.has_restored_secrets = restores_secrets;
    session.undo_hand_edits(&entries)?;
    session.conclude(&awaited(&entries))?;
    session.test(&release)
}

/// Returns the record of the release that made a revision. For one that belay did not make, the live record is the
/// best guide to which fields are secret.
fn with_current_secrets(session: &mut Session, release: &HelmRelease, number: u64) -> Fallible<Record> {
    let labelled = session.history(release)?.into_iter().find(|revision| revision.number == number);
    let revisions = &session.inventory.chart(release).revisions;
    let listed = revisions.iter().find(|(_, holder)| **holder == number).map(|(id, _)| *id);
    let own = match listed.or(labelled.and_then(|revision| revision.made_for())) {
        Some(id) => Record::load(session.host, id)?.filter(|record| record.entries_of(release).next().is_some()),
        None => None,
    };
    let record = own.unwrap_or_else(|| session.record.clone());
    let rotated = session.rotated(&record, None, &session.launch.setting.spec)?;
    Ok(rotated.map_or(record, |rotated| rotated.record))
}

fn take_secrets(entry: &mut Entry, reference: &Record) {
    let key = entry.object.key();
    let Some(known) = reference.entries.iter().find(|other| other.object.key() == key) else { return };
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
