//! Changes a route's weights, and puts them back. Other services and people may be changing the route too.
//!
//! A detour is a change of weights that lasts only as long as a canary or an idle colour does.

use serde_json::{Value, json};

use crate::model::manifest::reroute::Edit;
use crate::model::manifest::routes::{Provider, Root, Route};
use crate::model::manifest::{self, Object, fields};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::{Detour, Inventory, owner_label};
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::{Address, Patch, RefusalKind};
use crate::system::progress::{Fallible, Fault};

/// With a target's label after it, this annotation tells whoever owns the route not to heal it.
const MARK: &str = "belay/detour-";
const MOST_CONFLICTS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
    UntilDetourEnds,
    ForGood,
}

pub fn is_detoured(live: &Value) -> bool {
    manifest::entries(&live["metadata"]["annotations"]).any(|(name, _)| name.starts_with(MARK))
}

pub fn is_detoured_by(live: &Value, owner: &str) -> bool {
    live["metadata"]["annotations"][format!("{MARK}{}", owner_label(owner))] == owner
}

pub struct RouteEditor<'a> {
    step: &'a StepContext<'a>,
    journal: &'a mut Journal,
    inventory: &'a mut Inventory,
}

impl<'a> RouteEditor<'a> {
    pub fn new(step: &'a StepContext<'a>, state: &'a mut StepState) -> Self {
        let StateParts { journal, inventory, .. } = state.parts();
        Self { step, journal, inventory }
    }

    /// Undoes the target's earlier detour, and sets `routes` in its place. Returns the route as it then is.
    pub fn set_routes(
        &mut self,
        address: &Address,
        provider: Provider,
        routes: &[Route],
        root: &Root,
        lasting: Lasting,
    ) -> Fallible<Value> {
        self.journal.begin_changes()?;
        let is_detour = lasting == Lasting::UntilDetourEnds;
        let detours = self.inventory.detours().iter().filter(|detour| detour.address == *address);
        let earlier: Vec<Edit> = detours.flat_map(|detour| detour.edits.clone()).collect();
        let owner = self.inventory.owner();
        let mark = json!({format!("{MARK}{}", owner_label(owner)): is_detour.then_some(owner)});
        let mut tries = 0;
        loop {
            let live = self.step.api().require(address)?;
            let usual = provider.undo(&live["spec"][provider.rules()], &earlier);
            let (rules, edits) = provider
                .reroute(&usual, routes, root)
                .map_err(|why| format!("{}: {}", address.key, Fault::from(why)))?;
            // Until the patch has landed, either set of edits may be what is there.
            let either = [earlier.clone(), edits.clone()].concat();
            self.note_detour(address, provider, (is_detour || !earlier.is_empty()).then_some(either))?;

            let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "annotations": mark});
            let patch = json!({"metadata": metadata, "spec": {provider.rules(): rules}});
            tries += 1;
            match self.step.api().patch(address, Patch::Merge, &patch, fields::BELAY_PATCH) {
                Ok(patched) => {
                    self.note_detour(address, provider, is_detour.then_some(edits))?;
                    return Ok(patched);
                }
                Err(fault) if fault.code() == Some(409) && tries < MOST_CONFLICTS => {}
                Err(fault) => return Err(RefusalKind::explain(&Object::new(live, self.step.file()), fault)),
            }
        }
    }

    /// Gives every route that the target has changed its usual weights again.
    pub fn end_detours(&mut self) -> Fallible<()> {
        let detours = self.inventory.detours().to_vec();
        for Detour { address, provider, .. } in detours {
            if self.step.api().get(&address)?.is_some() {
                self.set_routes(&address, provider, &[], &Root::default(), Lasting::ForGood)?;
                self.step.say(&format!("{} has its usual weights again", address.key));
            } else {
                self.note_detour(&address, provider, None)?;
            }
        }
        Ok(())
    }

    /// Stores the edits that are to be undone later, or that there are none.
    fn note_detour(&mut self, address: &Address, provider: Provider, edits: Option<Vec<Edit>>) -> Fallible<()> {
        match edits {
            Some(edits) => self.inventory.set_detour(Detour { address: address.clone(), provider, edits }),
            None => self.inventory.forget_detour(address),
        }
        self.inventory.save(self.step)
    }
}
