//! The JSON of what restricts or renames a target: pauses, bars, doubts, freezes and successions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::{ObjectId, RefName};
use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::{
    Bar, Doubt, FirstStart, HoldBasis, ManualFreeze, Pause, PipelineTarget, ReleaseId, RunId, Succession, Undone,
};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::plan::Fingerprint;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pause")]
struct PauseFormat {
    #[serde(rename = "by")]
    by: String,
    #[serde(rename = "reason")]
    reason: Option<String>,
    #[serde(rename = "at")]
    at: Time,
    #[serde(rename = "second_name", default, skip_serializing_if = "std::ops::Not::not")]
    is_for_second_name: bool,
}
stored_as!(Pause, PauseFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bar")]
struct BarFormat {
    #[serde(rename = "release")]
    release: ReleaseId,
    #[serde(rename = "pipeline")]
    pipeline: String,
    #[serde(rename = "what")]
    what: String,
    #[serde(rename = "fields")]
    fields: BTreeMap<String, Option<String>>,
    #[serde(rename = "files")]
    files: BTreeMap<String, Option<ObjectId>>,
    #[serde(rename = "is_on_versions")]
    is_on_versions: bool,
    #[serde(rename = "matches_any_position")]
    matches_any_position: bool,
}
stored_as!(Bar, BarFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ManualFreeze")]
struct ManualFreezeFormat {
    #[serde(flatten)]
    scope: TargetFilter,
    #[serde(rename = "by")]
    by: String,
    #[serde(rename = "reason")]
    reason: String,
    #[serde(rename = "until")]
    until: Option<Time>,
}
stored_as!(ManualFreeze, ManualFreezeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Succession")]
struct SuccessionFormat {
    #[serde(rename = "git_ref")]
    git_ref: RefName,
    #[serde(rename = "old")]
    old: PipelineTarget,
    #[serde(rename = "new")]
    new: PipelineTarget,
    #[serde(rename = "old_basis")]
    old_basis: Option<HoldBasis>,
    #[serde(rename = "new_basis")]
    new_basis: HoldBasis,
    #[serde(rename = "has_new_version")]
    has_new_version: bool,
    #[serde(rename = "moves_releases")]
    moves_releases: bool,
    #[serde(rename = "waits_for")]
    waits_for: Option<RunId>,
}
stored_as!(Succession, SuccessionFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PipelineTarget")]
struct PipelineTargetFormat {
    #[serde(rename = "pipeline")]
    pipeline: String,
    #[serde(rename = "target")]
    target: TargetId,
}
stored_as!(PipelineTarget, PipelineTargetFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "HoldBasis")]
struct HoldBasisFormat {
    #[serde(rename = "fingerprint")]
    fingerprint: Fingerprint,
    #[serde(rename = "gates")]
    gates: Fingerprint,
}
stored_as!(HoldBasis, HoldBasisFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Doubt")]
enum DoubtFormat {
    #[serde(rename = "unseen")]
    Unseen(FirstStart),
    #[serde(rename = "vacant")]
    Vacant,
    #[serde(rename = "unobserved")]
    Unobserved,
    #[serde(rename = "unknown")]
    Unknown {
        #[serde(rename = "why")]
        why: String,
        #[serde(rename = "version")]
        version: Option<String>,
        #[serde(rename = "differs_at_that_version", default, skip_serializing_if = "std::ops::Not::not")]
        differs_at_that_version: bool,
        #[serde(rename = "last_release", default)]
        last_release: ReleaseId,
    },
}
stored_as!(Doubt, DoubtFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FirstStart")]
struct FirstStartFormat {
    #[serde(rename = "adopts")]
    adopts: bool,
    #[serde(rename = "is_fresh")]
    is_fresh: bool,
}
stored_as!(FirstStart, FirstStartFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Undone")]
struct UndoneFormat {
    #[serde(rename = "pipeline")]
    pipeline: String,
    #[serde(rename = "ref")]
    git_ref: RefName,
    #[serde(rename = "fingerprint")]
    fingerprint: Fingerprint,
    #[serde(rename = "is_by_hand")]
    is_by_hand: bool,
    #[serde(rename = "bars")]
    bars: Vec<Bar>,
}
stored_as!(Undone, UndoneFormat);
