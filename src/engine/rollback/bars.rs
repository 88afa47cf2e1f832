//! A manual rollback bars what it undid, so that no trigger deploys that to the target again.
//!
//! A hold is on one fingerprint, and any commit may lift it. A bar is on a version, or on a change, whatever else
//! comes with it.
//!
//! This file only makes bars, and says what one covers. They are kept in `TargetState::bars`, and enforced in four
//! places:
//! - `trigger/assessment/pauses_and_bars.rs` leaves a barred target out of a push, a schedule, a webhook or a new tag.
//! - `trigger/promotion/objections.rs` leaves it out of a promotion. Both ask `Ledger::bar_on`.
//! - `check_bars` in `releases/lifecycle.rs` stops a job whose version or outputs were not known until it ran.
//! - `scheduler/earlier_outputs.rs` keeps a version range at its live version, through [`pins_kept_back`].
//!
//! `TargetState::lift_bars_for` lifts them when a release succeeds, and `manual_rollback` when it goes back to what
//! they bar.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::snapshot::{ObjectId, Tree};
use crate::engine::releases::contents;
use crate::engine::{Contents, Release, ReleaseId, TargetState, Targets, differing};
use crate::model::catalog::TargetId;
use crate::model::plan::{PINNED_FIELD, PinnedVersions};

/// A target keeps the newest bars only.
pub const MOST_BARS: usize = 20;

/// A version, or a change, that triggers must not deploy to a target.
#[derive(Clone, Debug, PartialEq)]
pub struct Bar {
    /// The release that was undone.
    pub release: ReleaseId,
    /// The pipeline that had made it.
    pub pipeline: String,
    /// Names it for people, as in "version 2.0".
    pub what: String,
    /// A deployment is barred if it has all of these values, and all of `files`. The keys are fields of [`Contents`],
    /// and `None` stands for a field that is absent.
    pub fields: BTreeMap<String, Option<String>>,
    /// The content of each file that is part of the barred change, by path. `None` stands for a file that is absent.
    pub files: BTreeMap<String, Option<ObjectId>>,
    /// Whether `fields` holds only versions.
    pub is_on_versions: bool,
    /// Whether a field of a list's item is matched by the same field of any item.
    pub matches_any_position: bool,
}

impl Bar {
    /// Bars the versions in which `undone` differs from `restored`.
    ///
    /// If the primary artifact is among them, only that is barred. Its next version then goes out with the same sidecars.
    pub fn on_versions(undone: &Release, restored: &Release) -> Vec<Self> {
        let bad = undone.contents();
        let good = restored.contents();
        let mut bars = Vec::new();
        for (artifact, fields) in changed_artifacts(&bad, &good) {
            let fields = values_of(&bad, fields.into_iter());
            let parts: Vec<&str> = fields.values().flatten().map(String::as_str).collect();
            let version = parts.join(", ");
            if version.is_empty() {
                continue;
            }
            let what = match artifact.strip_prefix("artifacts.sidecars.") {
                Some(sidecar) => format!("version {version} of the sidecar `{sidecar}`"),
                None => format!("version {version}"),
            };
            bars.push(Self {
                release: undone.id,
                pipeline: undone.origin.pipeline.clone(),
                what,
                fields,
                files: BTreeMap::new(),
                is_on_versions: true,
                matches_any_position: false,
            });
        }
        bars
    }

    /// Bars the settings in which `undone` differs from `restored`, together with `files` as `undone` had them.
    pub fn on_change(undone: &Release, restored: &Release, files: BTreeMap<String, Option<ObjectId>>) -> Option<Self> {
        let bad = undone.contents();
        let good = restored.contents();
        let mut changed = bad.differing_settings(&good, undone.has_pipeline_of(restored));
        changed.extend(bad.differing_outputs(&good));
        if changed.is_empty() && files.is_empty() {
            // It came from another pipeline, whose steps are then the change.
            changed.extend(differing(&bad.settings, &good.settings));
        }
        // An item that is new to a list, such as a step, shifts the others. It is barred wherever it comes to stand.
        let is_new_item = |field: &String| {
            contents::is_in_list(field) && bad.get(field).is_some_and(|value| !good.has_in_list(field, value))
        };
        let has_new_items = changed.iter().any(|field| is_new_item(field));
        if has_new_items {
            changed.retain(|field| !contents::is_in_list(field) || is_new_item(field));
        }

        let names: Vec<&String> = changed.iter().copied().chain(files.keys()).collect();
        let more = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        let what = format!("the change to {}{more}", names.first()?);
        Some(Self {
            release: undone.id,
            pipeline: undone.origin.pipeline.clone(),
            what,
            // With the versions among its fields, the bar does not keep a new version out.
            fields: values_of(&bad, changed.into_iter().chain(bad.versions.keys())),
            files,
            is_on_versions: false,
            matches_any_position: has_new_items,
        })
    }

    pub fn explain(&self) -> String {
        format!("{} was rolled back by hand", self.what)
    }

    /// Tells whether a deployment has the barred values, whatever its files.
    pub fn covers_fields(&self, contents: &Contents) -> bool {
        self.fields.iter().all(|(field, value)| match value {
            Some(value) if self.matches_any_position && contents::is_in_list(field) => {
                contents.has_in_list(field, value)
            }
            _ => contents.get(field) == value.as_ref(),
        })
    }

    pub fn covers_files(&self, tree: &Tree) -> bool {
        self.files.iter().all(|(path, content)| file_at(tree, path) == *content)
    }
}

/// Groups the version fields that differ by their artifact. If the primary artifact is among them, it stands alone.
fn changed_artifacts<'a>(bad: &'a Contents, good: &'a Contents) -> BTreeMap<&'a str, Vec<&'a String>> {
    let mut by_artifact: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    for field in differing(&bad.versions, &good.versions) {
        let artifact = field.rsplit_once('.').map_or(field.as_str(), |(artifact, _)| artifact);
        by_artifact.entry(artifact).or_default().push(field);
    }
    if by_artifact.contains_key("artifacts.primary") {
        by_artifact.retain(|artifact, _| *artifact == "artifacts.primary");
    }
    by_artifact
}

fn values_of<'a>(contents: &Contents, fields: impl Iterator<Item = &'a String>) -> BTreeMap<String, Option<String>> {
    fields.map(|field| (field.clone(), contents.get(field).cloned())).collect()
}

/// Returns the content of the file at a path, through any links.
pub fn file_at(tree: &Tree, path: &str) -> Option<ObjectId> {
    let files = tree.select_link(Path::new(path)).ok()?;
    Some(files.get(Path::new(path))?.id)
}

/// Returns the live release's version for each version range that a bar names.
///
/// Resolving such a range again would give the barred version, so it stays at the live one while the bar stands.
pub fn pins_kept_back(targets: &Targets, target: &TargetId) -> PinnedVersions {
    let Some(TargetState { good: Some(live), bars, .. }) = targets.get(target) else {
        return PinnedVersions::new();
    };
    let mut pinned = live.spec.pinned_versions(&live.outputs);
    pinned.retain(|range, _| bars.iter().any(|bar| bar.fields.contains_key(&format!("{PINNED_FIELD}{range}"))));
    pinned
}
