//! Carries the exact versions that ranges, such as a chart's, were resolved to from one deployment to those after it.
//!
//! A step that resolves a range, such as `web ^1.2`, publishes the version among its outputs. Later steps and the
//! service's later stages find it there. A promotion carries it among the versions that its source has proved.

use std::collections::BTreeMap;

use super::outputs::{CHARTS, STAGE_OUTPUTS};
use crate::model::plan::{DeploymentSpec, Outputs};

/// The version that each range has been resolved to.
pub type PinnedVersions = BTreeMap<String, String>;

/// Starts the name of a chart among a deployment's fields, and among the versions of a promotion.
pub const PINNED_FIELD: &str = "charts.";

/// Returns the output in which a step publishes its charts.
pub fn pinned_versions_output(charts: &PinnedVersions) -> (String, String) {
    (CHARTS.to_owned(), serde_json::json!(charts).to_string())
}

/// Gathers all the charts among a job's outputs, whichever stage has pinned them.
pub fn pinned_versions_in(outputs: &Outputs) -> PinnedVersions {
    outputs.keys().flat_map(|stage| pinned_by_stage(outputs, stage)).collect()
}

fn pinned_by_stage(outputs: &Outputs, stage: &str) -> PinnedVersions {
    let published = outputs.get(stage).into_iter().flat_map(BTreeMap::values).filter_map(|step| step.get(CHARTS));
    published.flat_map(|text| serde_json::from_str::<PinnedVersions>(text).unwrap_or_default()).collect()
}

/// Makes `charts` the only ones among the outputs that a job gets from those before it, which may be other services'.
pub fn hand_on_pinned_versions(outputs: &mut Outputs, charts: &PinnedVersions) {
    outputs.remove(CHARTS);
    for step in outputs.values_mut().flat_map(BTreeMap::values_mut) {
        step.remove(CHARTS);
    }
    if !charts.is_empty() {
        let published = BTreeMap::from([pinned_versions_output(charts)]);
        outputs.insert(CHARTS.to_owned(), BTreeMap::from([(STAGE_OUTPUTS.to_owned(), published)]));
    }
}

/// Merges what earlier jobs have handed on, what a promotion has proved, and what the job's own stages have pinned.
pub fn of_job(spec: &DeploymentSpec, outputs: &Outputs) -> PinnedVersions {
    let mut charts = pinned_by_stage(outputs, CHARTS);
    for (name, version) in &spec.promoted {
        if let Some(range) = name.strip_prefix(PINNED_FIELD) {
            charts.insert(range.to_owned(), version.tag.clone());
        }
    }
    for stage in &spec.stages {
        charts.extend(pinned_by_stage(outputs, &stage.id));
    }
    charts
}
