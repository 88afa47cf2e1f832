//! An attempt that is to run on a delegate, as the daemon sees it.
//!
//! A task is first offered to a delegate, and an offer can be taken back. Once that delegate fetches the assignment it
//! has the lease, and no other delegate ever gets the task.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::attachments::Attachments;
use crate::base::text::printable;
use crate::engine::{Launch, Stall};
use crate::runner::bundle::Digest;
use crate::system::access::Principal;

/// One running delegate. Several may share a token, and so a name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct DelegateId {
    pub name: String,
    pub instance: String,
}

impl DelegateId {
    pub fn new(who: &Principal, instance: &str) -> Self {
        Self { name: who.name.clone(), instance: format!("{:.64}", printable(instance)) }
    }
}

/// Binds a task to a delegate. This is on disk before the delegate has its assignment.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    pub id: String,
    pub holder: DelegateId,
    /// Where the delegate's part of the log starts.
    pub log_start: u64,
    /// The returned files, as they were when both sides last had the same.
    #[serde(rename = "agreed")]
    pub synced_files: Digest,
}

pub(super) struct Task {
    pub launch: Arc<Launch>,
    pub attachments: Arc<Attachments>,
    /// The id that the lease has, or will have.
    pub lease_id: String,
    /// Until there is a lease, this is only an offer.
    pub holder: Option<DelegateId>,
    pub lease: Option<Lease>,
    /// When a delegate that could take the task was last there.
    pub last_had_candidate: Instant,
    pub created_at: Instant,
    pub is_stopped: bool,
    pub is_asked_to_give_way: bool,
    /// Whether the report has been passed on to the engine.
    pub is_reported: bool,
    /// The stall that the delegate has reported.
    pub delegate_stall: Option<Stall>,
    /// The stall that the engine was last told of.
    pub reported_stall: Option<Stall>,
}

impl Task {
    pub fn is_held_by(&self, delegate: &DelegateId) -> bool {
        self.holder.as_ref() == Some(delegate)
    }
}
