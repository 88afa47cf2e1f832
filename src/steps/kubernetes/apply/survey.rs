//! Reads from the cluster what `plan` needs to know.

use super::change::Change;
use super::plan::{self, Observed};
use crate::model::manifest::diff::is_terminating;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{Address, Autoscalers, RefusalKind};
use crate::system::progress::Fallible;

/// Reads what is there, and returns the changes in the order of applying. It tries none of them.
pub fn changes(step: &StepContext, inventory: &Inventory, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
    let mut autoscalers = Autoscalers::new(entries.iter().map(|entry| &entry.object));
    let mut all_observed = Vec::new();
    for entry in entries {
        let object = &entry.object;
        let live = step.api().find(&Address::of(object)).map_err(|fault| RefusalKind::explain(object, fault))?;
        let mut autoscaled = object.clone();
        autoscalers.keep_replicas(step.api(), &mut autoscaled, live.as_ref().filter(|live| !is_terminating(live)))?;
        all_observed.push(Observed { entry, live, autoscaled });
    }
    Ok(plan::changes(inventory, step.release(), all_observed))
}
