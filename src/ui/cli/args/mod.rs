//! Groups of flags that several commands share, each with the behaviour that goes with it.
//!
//! A command includes a group with `#[command(flatten)]`. The doc comments on fields are the text of `--help`.

mod connection;
mod daemon;
mod format;
mod freeze_scope;
mod local_state;
mod login;
mod manifests;
mod overrides;
pub mod parsers;
mod record;
mod request;
mod runner;
mod target;
mod vote;

pub use connection::ConnectionArgs;
pub use daemon::{DaemonArgs, DaemonSetup, WhenPortIsBusy};
pub use format::FormatArgs;
pub use freeze_scope::FreezeScopeArgs;
pub use local_state::LocalStateArgs;
pub use manifests::{ManifestArgs, TargetSpecs};
pub use overrides::{FreezeOverrideArgs, GateOverrideArgs};
pub use record::RecordArgs;
pub use request::{ListArgs, RequestArgs, WaitArgs};
pub use runner::RunnerArgs;
pub use target::TargetArgs;
pub use vote::VoteArgs;
