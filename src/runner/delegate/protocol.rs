//! What a delegate and its daemon say to each other.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::snapshot::ObjectId;
use crate::engine::{AttemptId, Report, Stall, WorkspaceId};
use crate::model::entities::Frame;
use crate::system::secrets::DelegatedSecrets;

pub const PREFIX: &str = "/delegate/v1";
/// The most that one release's files may come to.
pub const LARGEST_RELEASE_FILES: usize = 32 << 20;
pub const LARGEST_CALL: usize = 64 << 20;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a delegate posts to `sync`, again and again.
#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Names the delegate's state folder. Only that folder knows whether a script has been started.
    pub instance: String,
    pub version: String,
    pub tags: Vec<String>,
    pub max_parallel: usize,
    pub held: Vec<Progress>,
    /// The last answer, if the delegate has nothing to say. The daemon then keeps the call waiting for a different
    /// answer.
    pub known: Option<Answer>,
}

/// How far one attempt has got on a delegate.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub attempt: AttemptId,
    pub lease: String,
    /// Where `log` starts in the delegate's log of the attempt.
    pub offset: u64,
    pub log: Bytes,
    /// An archive of the files that go back, if they have changed.
    pub files: Option<Bytes>,
    pub stall: Option<Stall>,
    /// The report comes only with the end of the log.
    pub report: Option<Report>,
}

/// All that a delegate should have. It drops whatever is not listed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// An attempt stays here until its report is on the daemon's disk.
    pub work: Vec<Work>,
    /// The stages that may have more steps for the delegate.
    pub workspaces: Vec<WorkspaceId>,
}

/// An attempt that is offered or leased to a delegate.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub attempt: AttemptId,
    /// Tells this attempt from one with the same id in another state of the daemon, such as a restored backup.
    pub lease: String,
    pub snapshots: Vec<ObjectId>,
    /// How much of the delegate's log the daemon has.
    pub log_length: u64,
    pub is_stopped: bool,
    #[serde(default)]
    pub is_asked_to_give_way: bool,
    pub is_reported: bool,
}

/// All that it takes to run an attempt.
///
/// Fetching this takes the lease. From then on no other delegate gets the attempt.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub version: String,
    /// Left as JSON, so that an older delegate can tell whether it understands all of it.
    pub launch: Value,
    pub frame: Frame,
    /// The secrets that the step may read. The delegate keeps them in memory only.
    #[serde(rename = "loan")]
    pub secrets: DelegatedSecrets,
    pub seconds_left: u64,
    /// The paths in a state folder that `files` stands for.
    pub carried: Vec<PathBuf>,
    /// The paths in a state folder that go back to the daemon.
    pub returned: Vec<PathBuf>,
    pub files: Bytes,
}

/// Asks for an assignment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fetch {
    pub instance: String,
    pub attempt: AttemptId,
}

/// Asks for the next batch of a snapshot's objects.
#[derive(Serialize, Deserialize)]
pub struct FetchObjects {
    #[serde(flatten)]
    pub of: Fetch,
    pub snapshot: ObjectId,
    /// A snapshot that the delegate has, whose objects are left out.
    pub base: Option<ObjectId>,
    /// How many of the other objects have come in earlier batches.
    pub skip: usize,
}

/// Bytes that travel as base64.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}
