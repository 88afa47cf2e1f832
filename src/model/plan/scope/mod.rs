//! The names that expressions can read, and their values.

pub mod outputs;
pub mod pinned_versions;
pub mod run;
pub mod stage;
pub mod upstream_outputs;
