//! The part of the record that is for people: a YAML file for each target, and the README's grid.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::layout;
use crate::base::snapshot::short;
use crate::base::text::{printable, word};
use crate::base::time::Time;
use crate::base::yaml;
use crate::daemon::queries::TargetCondition;
use crate::engine::{Doubt, Mark, MarkKey, Pause, Release, ReleaseId, ReleaseStatus, TargetState, Trigger};
use crate::model::catalog::{DEFAULT, TargetId};
use crate::model::plan::InputValues;

const KEYS_ALWAYS_SHOWN: [&str; 3] = ["version", "commit", "state"];
const OTHER_KEYS: [&str; 9] =
    ["detail", "release", "deployed_at", "inputs", "pinned_versions", "pause", "hold", "bar", "releases"];

const README_TOP: &str = "# What is live

This branch is written by belay, which rebuilds itself from it after losing its disk. Do not edit it: belay takes an edit back.
`git log` is the history of deployments, and each link leads to a target's details.
";

/// What is live on a target, and what people have decided about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetOverview {
    pub version: Option<String>,
    pub commit: Option<String>,
    pub state: TargetCondition,
    pub detail: Option<String>,
    pub release: Option<ReleaseId>,
    pub deployed_at: Option<Time>,
    pub inputs: InputValues,
    /// By artifact, chart or remote file.
    pub pinned_versions: BTreeMap<String, String>,
    pub pause: Option<Pause>,
    pub hold: Vec<String>,
    pub bar: Vec<String>,
    /// Newest first.
    pub releases: Vec<ReleaseOverview>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseOverview {
    pub id: ReleaseId,
    pub version: Option<String>,
    pub commit: String,
    pub status: ReleaseStatus,
    pub started: Time,
    /// Who asked for it, or for a push who wrote its commit, or else its kind of trigger.
    pub by: String,
}

impl TargetOverview {
    /// `releases` is oldest first.
    pub fn new(state: &TargetState, marks: &[(MarkKey, Mark)], releases: &[Arc<Release>]) -> Self {
        let live = state.good.as_deref();
        let hold = holds(marks, live);
        let bar: Vec<String> = state.bars.iter().map(|bar| bar.explain()).collect();
        let (condition, detail) = condition(state, hold.iter().chain(&bar).next());
        Self {
            version: live.and_then(Release::version).map(str::to_owned),
            commit: live.map(|live| live.origin.commit.id.clone()),
            state: condition,
            detail,
            release: live.map(|live| live.id),
            deployed_at: live.and_then(|live| live.ended),
            inputs: live.map(|live| live.inputs.clone()).unwrap_or_default(),
            pinned_versions: live.map(pinned_versions).unwrap_or_default(),
            pause: state.paused.clone(),
            hold,
            bar,
            releases: releases.iter().rev().map(|release| ReleaseOverview::new(release)).collect(),
        }
    }

    /// Writes the target's readable file, with what matters most at the top.
    pub fn to_yaml(&self) -> String {
        let fields = json!(self);
        let mut text = String::new();
        for key in KEYS_ALWAYS_SHOWN.into_iter().chain(OTHER_KEYS) {
            let value = &fields[key];
            let is_empty = value.is_null() || *value == json!([]) || *value == json!({});
            if !is_empty || KEYS_ALWAYS_SHOWN.contains(&key) {
                text.push_str(&yaml::emit(&json!({ key: value })));
            }
        }
        text
    }

    /// Returns what the grid shows of the target, as Markdown.
    pub fn grid_entry(&self, target: &TargetId) -> String {
        let label = self.version.as_deref().or(self.commit.as_deref().map(short)).unwrap_or("none");
        let address = layout::overview(target).replace('%', "%25");
        let mut entry = format!("[{}]({address})", code(label));
        if target.infrastructure != DEFAULT {
            entry = format!("{}: {entry}", code(&target.infrastructure));
        }
        if self.state != TargetCondition::Live {
            entry = format!("{entry} **{}**", word(&self.state));
        }
        entry
    }
}

impl ReleaseOverview {
    fn new(release: &Release) -> Self {
        let origin = &release.origin;
        let by = match origin.trigger {
            _ if !origin.actor.is_empty() => &origin.actor,
            Trigger::Push if release.promoted_from.is_empty() => &origin.commit.author,
            trigger => trigger.name(),
        };
        Self {
            id: release.id,
            version: release.version().map(str::to_owned),
            commit: origin.commit.id.clone(),
            status: release.status,
            started: release.started,
            by: by.to_owned(),
        }
    }
}

/// Explains each hold that no later deployment has made beside the point.
fn holds(marks: &[(MarkKey, Mark)], live: Option<&Release>) -> Vec<String> {
    let mut holds = Vec::new();
    for (key, mark) in marks {
        let Some(hold) = &mark.hold else { continue };
        let run = mark.run.unwrap_or_default();
        if live.is_none_or(|live| live.run < run || live.run == run && !live.was_cut_off) {
            holds.push(format!("`{}`: {}", key.pipeline, hold.explain(run)));
        }
    }
    holds
}

/// Picks the condition to show, from the target's own state. What Git and the clusters would add is not recorded.
fn condition(state: &TargetState, first_hold: Option<&String>) -> (TargetCondition, Option<String>) {
    if let Some(why) = &state.attention {
        return (TargetCondition::NeedsAttention, Some(why.clone()));
    }
    if let Some(release) = &state.unconfirmed_release {
        return match release.status {
            ReleaseStatus::Deploying => (TargetCondition::Deploying, Some(format!("{} has begun", release.describe()))),
            _ => (TargetCondition::Failed, Some(format!("{} may still be running", release.describe()))),
        };
    }
    if let Some(pause) = &state.paused {
        let reason = pause.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        return (TargetCondition::Paused, Some(format!("by {}{reason}", pause.by)));
    }
    match (first_hold, &state.good) {
        (Some(why), _) => (TargetCondition::Held, Some(why.clone())),
        (None, Some(_)) => (TargetCondition::Live, None),
        (None, None) => match &state.doubt {
            None | Some(Doubt::Vacant) => (TargetCondition::NotDeployed, None),
            Some(doubt) => (TargetCondition::Unknown, Some(doubt.explain().to_owned())),
        },
    }
}

fn pinned_versions(release: &Release) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    for (name, version) in release.versions_with_pins() {
        let parts: Vec<String> = [version.tag, version.digest].into_iter().filter(|part| !part.is_empty()).collect();
        if !parts.is_empty() {
            versions.insert(name, parts.join("@"));
        }
    }
    versions
}

/// Writes the README: a row for each service, and a column for each environment. `entries` has the grid's entries.
pub fn readme(entries: &BTreeMap<TargetId, String>) -> String {
    if entries.is_empty() {
        return format!("{README_TOP}\nNothing has been deployed yet.\n");
    }
    let environments: BTreeSet<&str> = entries.keys().map(|target| target.environment.as_str()).collect();
    let mut rows: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for (target, entry) in entries {
        rows.entry(&target.service).or_default().entry(&target.environment).or_default().push(entry);
    }

    let headings: Vec<String> = environments.iter().map(|environment| code(environment)).collect();
    let mut text =
        format!("{README_TOP}\n| Service | {} |\n|---|{}\n", headings.join(" | "), "---|".repeat(headings.len()));
    for (service, row) in rows {
        text.push_str(&format!("| {} |", code(service)));
        for environment in &environments {
            let cell = row.get(environment).map(|entries| entries.join("<br>")).unwrap_or_default();
            text.push_str(&format!(" {cell} |"));
        }
        text.push('\n');
    }
    text
}

/// Writes outside text as a code span, which can neither end its cell nor hold markup.
fn code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'").replace('|', "\u{a6}"))
}
