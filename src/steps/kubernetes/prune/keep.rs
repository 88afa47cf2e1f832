//! Decides whether an object that is due for deletion must stay, from its item and from the object as it was read.

use std::fmt;

use serde_json::Value;

use crate::model::manifest::PRUNE;
use crate::steps::kubernetes::helm::guard::{HELD_FROM_HELM, RESOURCE_POLICY};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};

/// Why an object of the inventory is not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    NotOurs,
    Annotated(&'static str),
    NamespaceInUse,
    HoldsData,
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurs => write!(f, "it is no longer this target's"),
            Self::Annotated(name) => write!(f, "it is annotated `{name}`"),
            Self::NamespaceInUse => write!(f, "the target still has objects in it"),
            Self::HoldsData => write!(f, "it may hold data; delete it by hand if that is wanted"),
        }
    }
}

/// Returns `None` if nothing about the object itself forbids deleting it. Before deleting, ask
/// `Ownership::reason_to_keep`, which also finds out whether another target has taken it.
pub fn reason(inventory: &Inventory, item: &Item, live: &Value) -> Option<Kept> {
    if item.is_replaced_by(live) || !item.is_marked_on(live) {
        return Some(Kept::NotOurs);
    }
    let annotations = &live["metadata"]["annotations"];
    // A canary copies the annotations of its original, and must go all the same.
    if item.part != Part::Canary
        && let Some(name) = protecting_annotation(annotations)
    {
        return Some(Kept::Annotated(name));
    }
    let key = item.key();
    if key.is("Namespace") && inventory.items().iter().any(|other| other.key().namespace == key.name) {
        return Some(Kept::NamespaceInUse);
    }
    if key.holds_data() && annotations[PRUNE] != "true" {
        return Some(Kept::HoldsData);
    }
    None
}

fn protecting_annotation(annotations: &Value) -> Option<&'static str> {
    const SKIP_PRUNING: &str = "harness.io/skipPruning";
    if annotations[PRUNE] == "false" {
        Some(PRUNE)
    } else if annotations[SKIP_PRUNING] == "true" {
        Some(SKIP_PRUNING)
    } else if annotations[RESOURCE_POLICY] == "keep" && annotations[HELD_FROM_HELM].is_null() {
        Some(RESOURCE_POLICY)
    } else {
        None
    }
}
