//! Talks to Kubernetes. This is the only module that knows the kube crate.
//!
//! [`Api`] is the client: requests and discovery. Applying, comparing, waiting, logs and exec are functions
//! that take it.
//!
//! Every call blocks, and is safe to repeat. A request that gets no answer is repeated until patience runs out.

mod access;
mod address;
mod api;
mod apply;
mod compare;
mod connection;
mod connector;
mod discovery;
mod exec;
mod faults;
mod gateway;
mod logs;
mod wait;
mod watch;
mod workload;

pub use access::{Access, AccessError, self_contained};
pub use address::Address;
pub use api::{Api, Patch};
pub use apply::{Autoscalers, RefusalKind, apply, apply_over, dry_run, dry_run_over, take_over, undo_overwrites};
pub use compare::{compare, drift};
pub use connector::{is_label, kubeconfig_of};
pub use exec::exec;
pub use gateway::{ComingKind, Confined, Gateway, GatewayRules};
pub use logs::{Pod, log_since, running_pods, selected_pods, whole_log_since};
pub use wait::{
    FailFast, WaitOptions, await_deletion, await_health, await_pods_terminating, describe_unready,
    is_claim_without_a_pod,
};
pub use workload::revisions;
