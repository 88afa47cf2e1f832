//! Lists the stored files that a target's steps need, for a delegate to be sent and for clean-up to keep.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::inventory::{Inventory, owner_name};
use crate::base::snapshot::ObjectId;
use crate::engine::{Launch, ReleaseId, Role};
use crate::model::catalog::TargetId;
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

/// What a target's next step may read, beside what its launch names.
#[derive(Default)]
pub struct Holdings {
    pub inventory: PathBuf,
    /// Other targets' inventories, which the step only reads.
    pub related: Vec<PathBuf>,
    /// The releases whose records it may need.
    pub releases: BTreeSet<ReleaseId>,
    pub snapshot: Option<ObjectId>,
}

pub fn holdings(folder: &StateFolder, target: &TargetId) -> Fallible<Holdings> {
    let mut inventory = Inventory::load(folder, target)?;
    inventory.read_predecessors(folder)?;
    Ok(Holdings::of(&inventory, folder))
}

impl Holdings {
    pub fn for_launch(folder: &StateFolder, launch: &Launch) -> Self {
        let Some(target) = launch.target() else { return Self::default() };
        let Ok(inventory) = Inventory::for_launch(folder, launch) else {
            // The step must fail on the damaged file, and not take the target for one that has no objects.
            let inventory = Inventory::path(folder, &owner_name(&target));
            return Self { inventory, related: Inventory::damaged(folder), ..Self::default() };
        };
        let mut holdings = Self::of(&inventory, folder);
        if launch.role == Role::Remove {
            for other in inventory.overlapping(folder) {
                holdings.related.push(Inventory::path(folder, other.owner()));
            }
            // If one of these is the owner's, the step must fail on it, and not find that the object has no owner.
            holdings.related.extend(Inventory::damaged(folder));
        }
        holdings
    }

    fn of(inventory: &Inventory, folder: &StateFolder) -> Self {
        let mut releases = inventory.unsettled_releases().clone();
        releases.extend(inventory.items().iter().map(|item| item.first).chain(inventory.settled_release()));
        Self {
            inventory: Inventory::path(folder, inventory.owner()),
            related: inventory.former_names().map(|owner| Inventory::path(folder, owner)).collect(),
            releases,
            snapshot: inventory.settled_snapshot(),
        }
    }
}
