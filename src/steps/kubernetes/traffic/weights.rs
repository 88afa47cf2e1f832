//! Changes a route's weights, and puts them back. Other services and people may be changing it too.

use serde_json::{Value, json};

use crate::model::manifest::reroute::Edit;
use crate::model::manifest::routes::{Provider, Root, Route};
use crate::model::manifest::{Object, entries, fields};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::{Detour, label};
use crate::system::cluster::{Address, Objection, Patch};
use crate::system::progress::Fallible;

/// With a target's label after it, this tells whoever owns the route not to heal it.
const MARK: &str = "belay/detour-";
const MOST_CONFLICTS: usize = 16;

pub fn is_detoured(live: &Value) -> bool {
    entries(&live["metadata"]["annotations"]).any(|(name, _)| name.starts_with(MARK))
}

impl Session<'_> {
    /// Undoes the target's earlier detour, and sets `routes` in its place. Returns the route as it then is.
    pub fn set_routes(
        &mut self,
        address: &Address,
        provider: Provider,
        routes: &[Route],
        root: &Root,
        is_detour: bool,
    ) -> Fallible<Value> {
        self.journal.begin_changes()?;
        let earlier = self
            .inventory
            .detours
            .iter()
            .filter(|detour| detour.address == *address)
            .flat_map(|detour| detour.edits.clone());
        let (earlier, mut tries) = (Vec::from_iter(earlier), 0);
        loop {
            let live = self.api.require(address)?;
            let usual = provider.undo(&live["spec"][provider.rules()], &earlier);
            let (rules, edits) =
                provider.reroute(&usual, routes, root).map_err(|why| format!("{}: {why}", address.key))?;
            // Until the patch has landed, either may be what is there.
            self.note_detour(
                address,
                provider,
                [earlier.clone(), edits.clone()].concat(),
                is_detour || !earlier.is_empty(),
            )?;
            let mark =
                json!({format!("{MARK}{}", label(&self.inventory.owner)): is_detour.then_some(&self.inventory.owner)});
            let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"], "annotations": mark});
            tries += 1;
            match self.api.patch(
                address,
                Patch::Merge,
                &json!({"metadata": metadata, "spec": {provider.rules(): rules}}),
                fields::BELAY_PATCH,
            ) {
                Err(fault) if fault.code() == Some(409) && tries < MOST_CONFLICTS => {}
                Err(fault) => return Err(Objection::explain(&Object::new(live, &self.launch.step.at.file), fault)),
                Ok(live) => return self.note_detour(address, provider, edits, is_detour).map(|()| live),
            }
        }
    }

    fn note_detour(&mut self, address: &Address, provider: Provider, edits: Vec<Edit>, stands: bool) -> Fallible<()> {
        self.inventory.detours.retain(|detour| detour.address != *address);
        self.inventory.detours.extend(stands.then(|| Detour { address: address.clone(), provider, edits }));
        self.save_inventory()
    }

    pub fn end_detours(&mut self) -> Fallible<()> {
        for Detour { address, provider, .. } in self.inventory.detours.clone() {
            if self.api.get(&address)?.is_some() {
                self.set_routes(&address, provider, &[], &Root::default(), false)?;
                self.say(&format!("{} has its usual weights again", address.key));
            } else {
                self.note_detour(&address, provider, Vec::new(), false)?;
            }
        }
        Ok(())
    }
}
