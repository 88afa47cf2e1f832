//! Carries the versions that a chart's ranges have turned out to mean from one deployment to those that rest on it.
//!
//! A step that resolves a range, such as `web ^1.2`, publishes the version among its outputs. Later steps and the
//! service's later stages find it there. A promotion carries it among the versions that its source has proved.

use std::collections::BTreeMap;

use super::outputs::{CHARTS, OWN};
use super::{DeploymentSpec, Outputs, Promoted};

/// By range, the version.
pub type PinnedCharts = BTreeMap<String, String>;

/// Starts the name of a chart among a deployment's fields, and among the versions of a promotion.
pub const CHART_FIELD: &str = "charts.";

/// Returns the output in which a step publishes its charts.
pub fn charts_output(charts: &PinnedCharts) -> (String, String) {
    (CHARTS.to_owned(), serde_json::json!(charts).to_string())
}

/// Gathers all the charts among a job's outputs, whichever stage has pinned them.
pub fn charts_in(outputs: &Outputs) -> PinnedCharts {
    outputs.keys().flat_map(|stage| charts_of_stage(outputs, stage)).collect()
}

fn charts_of_stage(outputs: &Outputs, stage: &str) -> PinnedCharts {
    let published = outputs.get(stage).into_iter().flat_map(BTreeMap::values).filter_map(|step| step.get(CHARTS));
    published.flat_map(|text| serde_json::from_str::<PinnedCharts>(text).unwrap_or_default()).collect()
}

/// Makes `charts` the only ones among the outputs that a job gets from those before it, which may be other services'.
pub fn hand_on_charts(outputs: &mut Outputs, charts: &PinnedCharts) {
    outputs.remove(CHARTS);
    for step in outputs.values_mut().flat_map(BTreeMap::values_mut) {
        step.remove(CHARTS);
    }
    if !charts.is_empty() {
        outputs.insert(CHARTS.to_owned(), [(OWN.to_owned(), [charts_output(charts)].into())].into());
    }
}

impl DeploymentSpec {
    /// Returns the charts that a job with these outputs must use, or has used.
    pub fn pinned_charts(&self, outputs: &Outputs) -> PinnedCharts {
        let mut charts = charts_of_stage(outputs, CHARTS);
        for (name, version) in &self.promoted {
            charts.extend(name.strip_prefix(CHART_FIELD).map(|range| (range.to_owned(), version.tag.clone())));
        }
        for stage in &self.stages {
            charts.extend(charts_of_stage(outputs, &stage.id));
        }
        charts
    }

    /// Returns its charts as a promotion carries them.
    pub fn promoted_charts(&self, outputs: &Outputs) -> impl Iterator<Item = (String, Promoted)> {
        let promoted = |(range, tag)| (format!("{CHART_FIELD}{range}"), Promoted { tag, digest: String::new() });
        self.pinned_charts(outputs).into_iter().map(promoted)
    }
}
