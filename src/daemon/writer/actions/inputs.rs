//! Gives a run the inputs that it waits for.

use std::collections::BTreeSet;

use super::first_wait;
use super::permissions::check_reaches_jobs;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, Note};
use crate::engine::trigger::accept_inputs;
use crate::engine::{Event, Job, RunId};
use crate::model::plan::InputValues;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// Answers a run that waits for inputs. With no values, it accepts the defaults, unless a required input has none.
pub(super) fn give(
    transaction: &mut Transaction,
    id: RunId,
    given: &InputValues,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let run = transaction.daemon.run(id)?;
    check_reaches_jobs(who, &run.jobs)?;
    let awaited: BTreeSet<_> = run.jobs.iter().flat_map(Job::awaited_inputs).collect();
    if awaited.is_empty() {
        let hint = format!("`belay show {id}` says how it stands");
        return Err(RejectionCode::Conflict.because(format!("run {id} is not waiting for inputs"), hint));
    }
    let declared =
        || run.jobs.iter().flat_map(|job| job.work.spec.declared_inputs()).filter(|(name, _)| awaited.contains(name));
    let revision = transaction.daemon.revision(&run.origin.commit, &run.origin.git_ref)?;
    transaction.daemon.known_secrets(&revision, &run.origin.pipeline).check(declared(), given)?;
    let values = accept_inputs(declared(), given, &format!("the waiting part of run {id}"))?;
    if values.is_empty()
        && let Some((name, _)) = declared().find(|(_, input)| input.needs_value())
    {
        return Err(RejectionCode::Invalid.because(
            format!("the input `{name}` is required, and was not given"),
            format!("run `belay input {id} {name}=VALUE`"),
        ));
    }
    // An answer is whole: what it leaves out keeps its default.
    let left_out = declared().filter(|(name, input)| !values.contains_key(*name) && !input.needs_value());
    let defaulted = left_out.map(|(name, _)| name.clone()).collect();

    let names: Vec<String> = values.keys().map(|name| format!("`{name}`")).collect();
    let what = if names.is_empty() { "the defaults".to_owned() } else { names.join(", ") };
    transaction.audit(&who.name, "input", &what).run = Some(id);
    transaction.decide(Event::Answer(id, values, defaulted));

    let mut acted = Acted::new([id], [format!("gave run {id} {what}")]);
    if let Some(wait) = first_wait(transaction.daemon, id) {
        acted.notes.push(Note::wait(format!("run {id} still waits for {wait}"), id, wait));
    }
    Ok(acted)
}
