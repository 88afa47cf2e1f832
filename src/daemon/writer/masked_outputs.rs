//! Keeps a masked output's ciphertext for as long as its value stays the same.
//!
//! Encrypting a value twice gives two ciphertexts, and the engine sees only those. Without this, the engine would
//! take every run of a step for a change to each target that reads the output.

use crate::base::expr::SEALED;
use crate::engine::{AttemptId, Report, State};
use crate::model::plan::Outputs;
use crate::system::secrets::SecretStore;

/// Replaces each masked output in a report with the target's earlier ciphertext of the same value, if there is one.
pub(super) fn reuse_ciphertexts(state: &State, secret_store: &SecretStore, attempt: AttemptId, report: &mut Report) {
    let Report::Succeeded(outputs) = report else { return };
    let id = attempt.workspace.job;
    let Some(run) = state.runs.get(&id.run) else { return };
    let Some(target) = &run.jobs[id.index].work.target else { return };

    let mut earlier_outputs = Vec::new();
    if let Some(mark) = state.ledger.marks.get(&run.origin.mark_key(Some(target))) {
        earlier_outputs.push(&mark.proof.outputs);
    }
    if let Some(live) = state.ledger.good(target) {
        earlier_outputs.push(&live.outputs);
    }

    for (name, ciphertext) in outputs {
        let Some(value) = unseal(secret_store, ciphertext) else { continue };
        let mut earlier_ciphertexts = earlier_outputs.iter().flat_map(|outputs| published_as(outputs, name));
        if let Some(earlier) = earlier_ciphertexts.find(|text| unseal(secret_store, text).as_ref() == Some(&value)) {
            ciphertext.clone_from(earlier);
        }
    }
}

/// Lists the text that each step, of any stage, has published under `name`.
fn published_as<'a>(outputs: &'a Outputs, name: &'a str) -> impl Iterator<Item = &'a String> {
    let steps = outputs.values().flat_map(|steps| steps.values());
    steps.filter_map(move |step| step.get(name))
}

/// Decrypts a masked output. Returns `None` for an output that is not masked, or cannot be decrypted.
fn unseal(secret_store: &SecretStore, text: &str) -> Option<String> {
    secret_store.unseal(text.strip_prefix(SEALED)?).ok()
}
