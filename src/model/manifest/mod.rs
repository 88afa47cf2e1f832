//! Kubernetes objects as data: reading, reshaping, comparing and judging them.
//!
//! Nothing here talks to a cluster or runs a program.

mod backends;
pub mod diff;
mod disguise;
pub mod fields;
mod file_references;
mod gotemplate;
pub mod health;
pub mod hooks;
mod json;
mod key;
mod normalize;
mod object;
pub mod pods;
mod read;
pub mod reroute;
pub mod routes;
mod scalars;
mod sprig;
#[cfg(test)]
mod tests;
pub mod variants;

pub use disguise::Disguise;
pub use file_references::{FileReferences, ManifestSource, is_manifest_file};
pub use gotemplate::GoTemplates;
pub use json::{array, entries, merge, put, shape, text};
pub use key::Key;
pub use object::Object;
pub use read::{Reader, YamlOrigin};

use crate::base::diagnostic::Diagnostic;

pub type Read<T> = Result<T, Box<Diagnostic>>;

/// Names the target that an object belongs to.
pub const OWNER: &str = "belay/target";
/// `"false"` keeps an object from ever being deleted. `"true"` lets one that holds data be.
pub const PRUNE: &str = "belay/prune";
/// `"true"` lets belay delete an object and make it again when an immutable field changes.
pub const RECREATE: &str = "belay/recreate";
/// Names the chart and the version that last wrote a CRD from `crds/`.
pub const WRITTEN_BY: &str = "belay/chart";
/// A hash of the ConfigMaps and Secrets that a workload reads, so that a change to those restarts its pods.
pub const CONFIG_HASH: &str = "belay/config-hash";
/// Lists the fields that were made from secrets, so that they stay hidden after the secret has changed.
pub const SECRET_FIELDS: &str = "belay/secret-fields";
/// `"true"` means that the object is applied and otherwise left alone: not awaited, coloured or copied.
pub const DIRECT_APPLY: &str = "harness.io/direct-apply";
