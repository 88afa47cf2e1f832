//! The Kubernetes and Helm steps.
//!
//! Each is safe to run again from its start, as it is after a restart: it checks everything first,
//! writes down what it is about to do, and then sets the cluster to that.
//!
//! Start at `attempt.rs`. An attempt has a `StepContext`, which never changes, and a `StepState`, which holds what it
//! changes besides the cluster. `apply/plan.rs`, `prune/plan.rs`, `prune/keep.rs` and `rollback/plan.rs` decide what
//! is applied, deleted and restored, and need no cluster.

mod apply;
mod attempt;
mod commands;
mod context;
mod doctor;
mod helm;
mod host;
mod kind;
mod observe;
mod ownership;
mod previewer;
mod prune;
mod remove;
mod render;
mod rollback;
mod runner;
mod state;
mod strategies;
mod summary;
#[cfg(test)]
mod tests;
mod traffic;

pub use self::host::Host;
pub use self::kind::KubernetesSpec;
#[cfg(test)]
pub use self::kind::KubernetesStep;
