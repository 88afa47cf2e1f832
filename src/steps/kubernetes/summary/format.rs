//! The content of a summary's ConfigMap. docs/kubernetes.md describes it, and its keys never change.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::LABEL;
use crate::base::expr::{SEALED, text_of};
use crate::base::snapshot::{Commit, ObjectId, RefName};
use crate::base::time::Time;
use crate::engine::{Bar, Pins, Release, ReleaseId, Undone};
use crate::model::entities::InputType;
use crate::model::manifest::text;
use crate::model::plan::{Fingerprint, InputValues, Promoted};
use crate::runner::Summary;
use crate::steps::kubernetes::state::inventory::{ClusterCopy, owner_label};
use crate::system::progress::Observer;

/// Raised only for a change that an older belay would misread. It ignores a summary of any other format.
const FORMAT: &str = "1";

/// A ConfigMap may hold 1 MiB. The rest is for the small keys.
const MOST_BYTES: usize = 1_000_000;

/// A longer input, such as a whole document, is left out.
const LONGEST_INPUT: usize = 16 << 10;

/// All that a target's ConfigMap holds.
#[derive(Clone, Debug)]
pub struct StoredSummary {
    /// `None` until a first deployment has succeeded.
    pub release: Option<StoredRelease>,
    /// Whether the target runs that release, with no later deployment half done.
    pub is_current: bool,
    /// `None` if it was too large.
    pub inventory: Option<ClusterCopy>,
    /// Whether belay vouches for the release. Such a summary is signed when it is written, if there is a key.
    pub is_trusted: bool,
}

/// What a target keeps of its live release. It has no outputs, and of the commit no author or message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRelease {
    /// Its number in the state that wrote the summary, as in the inventory beside it.
    pub number: ReleaseId,
    pipeline: String,
    #[serde(rename = "ref")]
    git_ref: RefName,
    commit: String,
    tree: ObjectId,
    committed: Option<Time>,
    fingerprint: Fingerprint,
    inputs: InputValues,
    /// The inputs that a run gave it, and whose values are left out.
    withheld_inputs: BTreeSet<String>,
    pins: Pins,
    versions: BTreeMap<String, Promoted>,
    is_promotion: bool,
    pub started: Time,
    pub live_since: Time,
    /// What the rollback that made it live again took back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
    /// The target's bars on versions. They outlast a deployment that brings no new version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bars: Vec<Bar>,
}

impl StoredSummary {
    /// Returns `None` unless the ConfigMap is a summary of `owner` that this belay can read. It checks no signature.
    pub fn parse(config_map: &Value, owner: &str) -> Option<Self> {
        let data = &config_map["data"];
        if data["format"] != FORMAT || data["target"] != owner {
            return None;
        }
        let release = parse_json(&data["release"]);
        let is_current = release.is_some() && data["current"] == "true";
        Some(Self { release, is_current, inventory: parse_json(&data["inventory"]), is_trusted: false })
    }

    /// Returns the ConfigMap to apply. It has no inventory if that would not fit.
    pub fn to_config_map(&self, owner: &str, namespace: &str, now: Time) -> Value {
        let mut data = json!({
            "format": FORMAT,
            "target": owner,
            "current": self.is_current.to_string(),
            // This makes each write a change, so that the server notes its time.
            "written": now,
        });
        let mut room = MOST_BYTES;
        for (key, content) in [("release", json!(self.release)), ("inventory", json!(self.inventory))] {
            let encoded = content.to_string();
            if !content.is_null() && encoded.len() <= room {
                room -= encoded.len();
                data[key] = encoded.into();
            }
        }
        let metadata = json!({
            "name": super::address(owner, namespace).key.name,
            "namespace": namespace,
            "labels": {LABEL: owner_label(owner), "app.kubernetes.io/managed-by": "belay"},
        });
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    }
}

fn parse_json<T: DeserializeOwned>(encoded: &Value) -> Option<T> {
    serde_json::from_str(text(encoded)).ok()
}

impl StoredRelease {
    /// `log` knows the secrets that the step has met.
    pub fn of(release: &Release, live_since: Time, log: &dyn Observer) -> Self {
        let mut inputs = InputValues::new();
        let mut withheld_inputs = BTreeSet::new();
        for (name, value) in &release.inputs {
            if !is_withheld(release, name, &text_of(value), log) {
                inputs.insert(name.clone(), value.clone());
                continue;
            }
            // What a push trigger gives can be worked out again from the commit.
            let is_from_push = release.spec.presets.contains_key(name) && !release.origin.inputs.contains_key(name);
            if release.spec.read_inputs.contains(name) && !is_from_push {
                withheld_inputs.insert(name.clone());
            }
        }
        let mut pins = release.pins.clone();
        for pin in pins.values_mut() {
            pin.inputs.retain(|name, _| !withheld_inputs.contains(name));
            pin.values.retain(|name, _| !withheld_inputs.contains(name));
        }
        let commit = &release.origin.commit;
        Self {
            number: release.id,
            pipeline: release.origin.pipeline.clone(),
            git_ref: release.origin.git_ref.clone(),
            commit: commit.id.clone(),
            tree: commit.tree,
            committed: commit.time,
            fingerprint: release.fingerprint,
            inputs,
            withheld_inputs,
            pins,
            versions: release.versions_with_pins(),
            is_promotion: !release.promoted_from.is_empty() || !release.spec.promoted.is_empty(),
            started: release.started,
            live_since,
            undone: None,
            bars: Vec::new(),
        }
    }

    /// Tells whether it describes `release`, which may have another number by now.
    pub fn is(&self, release: &Release) -> bool {
        self.started == release.started && self.commit == release.origin.commit.id
    }

    /// Returns the primary artifact's tag, or else its digest.
    pub fn primary_version(&self) -> Option<&str> {
        let version = self.versions.get("primary")?.tag_or_digest();
        (!version.is_empty()).then_some(version)
    }

    /// Returns what the daemon is told. `is_running` says whether the target still runs the release.
    ///
    /// A release whose inputs are not all known could not be deployed again as it was, so it does not count as current.
    pub fn into_summary(self, candidate: &Release, is_running: bool) -> Summary {
        let has_all_inputs = self.withheld_inputs.is_empty() || self.is(candidate);
        let commit = Commit { time: self.committed, ..Commit::without_history(self.commit, self.tree) };
        let mut summary = Summary {
            pipeline: self.pipeline,
            git_ref: self.git_ref,
            commit,
            fingerprint: self.fingerprint,
            inputs: self.inputs,
            pins: self.pins,
            versions: self.versions,
            is_promotion: self.is_promotion,
            started: self.started,
            live_since: self.live_since,
            undone: self.undone,
            bars: self.bars,
            is_current: is_running && has_all_inputs,
            is_signed: false,
        };
        summary.drop_inputs_refused_by(&candidate.spec);
        summary
    }
}

/// The id of a secret is left out too. If it were read back, an edit could make belay deploy any other secret.
fn is_withheld(release: &Release, name: &str, value: &str, log: &dyn Observer) -> bool {
    let spec = &release.spec;
    let names_secret = spec.declared_inputs().any(|(other, input)| other == name && input.kind == InputType::Secret);
    let is_from_message = spec.presets.get(name).is_some_and(|preset| preset.source().contains("message"));
    names_secret || is_from_message || value.len() > LONGEST_INPUT || value.contains(SEALED) || log.hides_any_of(value)
}
