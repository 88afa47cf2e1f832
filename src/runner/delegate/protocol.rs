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
pub const LARGEST_BAGGAGE: usize = 32 << 20;
pub const LARGEST_CALL: usize = 64 << 20;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// Names its state folder. Only that folder knows whether a script has been started.
    pub instance: String,
    pub version: String,
    pub tags: Vec<String>,
    pub max_parallel: usize,
    pub held: Vec<Progress>,
    /// The last answer, if it has nothing to say until there is another.
    pub known: Option<Answer>,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub attempt: AttemptId,
    pub lease: String,
    /// Where `log` starts.
    pub offset: u64,
    pub log: Bytes,
    /// An archive of the files that go back, if they have changed.
    pub files: Option<Bytes>,
    pub stall: Option<Stall>,
    /// It comes only with the end of the log.
    pub report: Option<Report>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// An attempt stays here until its report is on the daemon's disk.
    pub work: Vec<Work>,
    /// The stages that may have more steps for it.
    pub workspaces: Vec<WorkspaceId>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub attempt: AttemptId,
    /// Tells it from an attempt of the same name that another state, such as a restored one, had.
    pub lease: String,
    pub snapshots: Vec<ObjectId>,
    pub log_length: u64,
    pub is_stopped: bool,
    #[serde(default)]
    pub is_asked_to_give_way: bool,
    pub is_reported: bool,
}

/// Fetching this takes the lease. From then on no other delegate gets the attempt.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub version: String,
    pub launch: Value,
    pub frame: Frame,
    pub loan: DelegatedSecrets,
    pub seconds_left: u64,
    /// Paths in a state folder: those that `files` stands for, and those that go back.
    pub carried: Vec<PathBuf>,
    pub returned: Vec<PathBuf>,
    pub files: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct Fetch {
    pub instance: String,
    pub attempt: AttemptId,
}

#[derive(Serialize, Deserialize)]
pub struct FetchObjects {
    #[serde(flatten)]
    pub of: Fetch,
    pub snapshot: ObjectId,
    /// A snapshot that it has, and how many of the other objects.
    pub base: Option<ObjectId>,
    pub skip: usize,
}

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
