//! What belay finds on a target when its own state may not know what is there.

use std::collections::BTreeMap;

use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::engine::Pins;
use crate::model::plan::{Fingerprint, InputValues, Promoted};

/// How a target compares with a candidate: the release that belay would take to be live there.
#[derive(Clone, Debug)]
pub enum Sighting {
    /// Nothing of the candidate is there.
    Nothing,
    /// belay has deployed there before, and has left a summary of what it made live.
    Summarised(Box<Summary>),
    /// It runs what the candidate would deploy.
    Matches,
    /// It runs something else. `version` is the primary artifact's, if that can be seen.
    Differs { version: Option<String>, detail: String },
    /// Its kind of deployment cannot be observed.
    Unobservable,
}

/// What a target itself keeps of its live release. It holds no secret.
#[derive(Clone, Debug)]
pub struct Summary {
    pub pipeline: String,
    pub git_ref: RefName,
    pub commit: Commit,
    pub fingerprint: Fingerprint,
    pub inputs: InputValues,
    pub pins: Pins,
    /// The version of each artifact, and whatever else a promotion of it would carry.
    pub versions: BTreeMap<String, Promoted>,
    pub is_promotion: bool,
    /// When the release began. With its commit, this tells one release from another, whatever their numbers.
    pub started: Time,
    /// When it last became live, by succeeding or by a rollback to it.
    pub live_since: Time,
    /// Whether the target still runs it, with no later deployment half done.
    pub is_current: bool,
}
