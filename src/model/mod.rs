//! What a repository means: its entities, the catalog of them, and the plan for each target.
//!
//! Everything here is pure. It reads snapshots, and never the clock, the disk or the network.

pub mod analysis;
pub mod catalog;
pub mod entities;
mod format;
pub mod image_tag;
pub mod manifest;
pub mod plan;
pub mod running_version;
pub mod statement;
pub mod step_kind;
