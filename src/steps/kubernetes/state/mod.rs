//! What a step changes besides the cluster.

pub mod inventory;
pub mod manifests;
pub mod record;
pub mod renames;
