//! Steps that do what one `kubectl` command does.

pub mod patch;
pub mod rollout;
