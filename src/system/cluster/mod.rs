//! Talks to Kubernetes. This is the only module that knows the kube crate.
//!
//! Every call blocks, and is safe to repeat. One that gets no answer is repeated until patience runs out.

mod access;
mod api;
mod apply;
mod awaited;
mod compare;
mod connection;
mod connector;
mod definitions;
mod discovery;
mod exec;
mod gateway;
mod headway;
mod logs;
mod spells;
mod wait;
mod watch;
mod workload;

pub use access::{Access, self_contained};
pub use api::{Address, Api, Patch};
pub use apply::{Autoscalers, Objection};
pub use awaited::is_claim_without_a_pod;
pub use connector::{is_label, kubeconfig_of};
pub use gateway::{ComingKind, Confined, Gateway, GatewayRules};
pub use logs::Pod;
pub use wait::{FailFast, Waiting};
