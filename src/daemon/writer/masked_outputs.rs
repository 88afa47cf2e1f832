//! Keeps a masked output's ciphertext for as long as its value stays the same.
//!
//! Encrypting a value twice gives two ciphertexts, and the engine sees only those. It would take every run of a step
//! for a change to each target that reads the output.

use crate::base::expr::SEALED;
use crate::engine::{AttemptId, Report, State};
use crate::system::secrets::SecretStore;

/// Replaces each masked output in a report with the target's earlier ciphertext of the same value, if there is one.
pub(super) fn reuse_ciphertexts(state: &State, secret_store: &SecretStore, attempt: AttemptId, report: &mut Report) {
    let Report::Succeeded(outputs) = report else { return };
    let id = attempt.workspace.job;
    let Some(run) = state.runs.get(&id.run) else { return };
    let Some(target) = &run.jobs[id.index].work.target else { return };
    let mark = state.ledger.marks.get(&run.origin.mark_key(Some(target)));
    let live = state.ledger.good(target);
    let value_of = |text: &str| secret_store.unseal(text.strip_prefix(SEALED)?).ok();

    for (name, text) in outputs {
        let Some(value) = value_of(text) else { continue };
        let earlier = mark.map(|mark| &mark.proof.outputs).into_iter().chain(live.map(|live| &live.outputs));
        let mut published = earlier.flat_map(|stages| stages.values()).flat_map(|steps| steps.values());
        let same = published.find_map(|step| step.get(name).filter(|old| value_of(old).as_ref() == Some(&value)));
        if let Some(old) = same {
            text.clone_from(old);
        }
    }
}
