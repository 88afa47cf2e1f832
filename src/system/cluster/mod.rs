//! Talks to Kubernetes. This is the only module that knows the kube crate.
//!
//! Every call blocks, and is safe to repeat. One that gets no answer is repeated until patience runs out.

mod access;
mod api;
mod apply;
mod compare;
mod connection;
mod connector;
mod discovery;
mod exec;
mod gateway;
mod logs;
mod wait;
mod watch;
mod workload;

pub use access::{Access, self_contained};
pub use api::{Address, Api, Patch};
pub use apply::{Autoscalers, Objection};
pub use connector::{is_label, kubeconfig_of};
pub use gateway::{ComingKind, Confined, Gateway, GatewayRules};
pub use logs::Pod;
pub use wait::{FailFast, Waiting, is_claim_without_a_pod};
