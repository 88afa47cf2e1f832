//! Reads typed values out of YAML nodes. The readers of every kind of entity build on this.

pub(super) mod conditions;
pub(super) mod fields;
pub(super) mod item;
pub(super) mod nodes;
pub(super) mod shaped;
pub(super) mod timing;
