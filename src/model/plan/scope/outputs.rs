//! The names by which expressions read what steps and stages have published.
//!
//! A stage's outputs are kept by each step's key, which starts with the ids of its groups.

use std::collections::BTreeMap;

use super::Phase;
use crate::base::expr::{Datum, SEALED};
use crate::model::entities::WITHIN;
use crate::model::plan::Outputs;

/// The key of what the stage itself publishes.
pub const STAGE_OUTPUTS: &str = "";
/// Stands among a step's outputs for how it ended.
pub const STATUS: &str = "\tstatus";
/// Stands among a stage's own outputs if the stage ran on a target.
pub const OF_TARGET: &str = "\ttarget";
/// Stands among a step's outputs for the charts that it has pinned, and among stages for those that earlier jobs have.
pub const CHARTS: &str = "\tcharts";

/// One step's outputs, by name.
type Published = BTreeMap<String, String>;
/// One stage's outputs, by the key of the step.
pub type StageOutputs = BTreeMap<String, Published>;

/// Returns the key of the outputs that a step publishes under an alias.
pub fn published_as(alias: &str) -> String {
    format!("{WITHIN}{alias}")
}

/// Tells whether a key among outputs is one of belay's own, which no expression reads as an output.
pub fn is_bookkeeping(key: &str) -> bool {
    key == STATUS || key == OF_TARGET || key == CHARTS
}

/// Merges the outputs of several steps. Of two with one name, the later counts.
pub fn values<'a>(published: impl IntoIterator<Item = &'a Published>) -> Datum {
    let outputs = published.into_iter().flatten().filter(|(name, _)| !is_bookkeeping(name));
    Datum::map(outputs.map(|(name, text)| (name, value(text))))
}

fn value(text: &str) -> Datum {
    if text.starts_with(SEALED) { Datum::Secret(text.to_owned()) } else { Datum::Outside(text.into()) }
}

/// The steps whose outputs one step can read.
pub struct VisibleSteps {
    pub all: Datum,
    pub of_own_group: Datum,
}

/// Lists the steps as a step inside `groups` sees them.
pub fn steps(outputs: Option<&StageOutputs>, groups: &[String], phase: Phase) -> VisibleSteps {
    let root = outputs.map(OutputTree::of).unwrap_or_default();
    let mut all = root.steps(phase);
    let mut of_own_group = all.clone();
    let mut group = Some(&root);
    for id in groups {
        group = group.and_then(|outer| outer.children.get(id.as_str()));
        of_own_group = group.map(|group| group.steps(phase)).unwrap_or_default();
        all.extend(of_own_group.clone());
    }
    VisibleSteps { all: Datum::map(all), of_own_group: Datum::map(of_own_group) }
}

/// Returns what `stages` reads.
pub fn stages(outputs: &Outputs, phase: Phase) -> Datum {
    let stages = outputs.iter().filter(|(id, _)| !is_bookkeeping(id));
    Datum::map(stages.map(|(id, outputs)| {
        let tree = OutputTree::of(outputs);
        (id, tree.datum(Datum::map(tree.steps(phase)), phase))
    }))
}

/// Returns what `exportedVariables` reads, by `SCOPE.KEY.NAME`. The stage's own come last, and so win.
pub fn exported(outputs: &Outputs, stage: &str) -> Datum {
    let mut exported = Vec::new();
    for (key, published) in outputs.values().chain(outputs.get(stage)).flatten() {
        let Some(alias) = key.strip_prefix(WITHIN) else { continue };
        for (name, text) in published {
            exported.push((format!("{alias}.{name}"), value(text)));
        }
    }
    Datum::map(exported)
}

/// The outputs of a step, a group or a stage.
#[derive(Default)]
struct OutputTree<'a> {
    own: Option<&'a Published>,
    children: BTreeMap<&'a str, OutputTree<'a>>,
}

impl<'a> OutputTree<'a> {
    fn of(outputs: &'a StageOutputs) -> Self {
        let mut root = Self { own: outputs.get(STAGE_OUTPUTS), ..Self::default() };
        for (key, published) in outputs {
            let is_alias = key.starts_with(WITHIN);
            if key == STAGE_OUTPUTS || is_alias {
                continue;
            }
            let mut tree = &mut root;
            for id in key.split(WITHIN) {
                tree = tree.children.entry(id).or_default();
            }
            tree.own = Some(published);
        }
        root
    }

    fn published(&self) -> Vec<&'a Published> {
        self.children.values().flat_map(Self::published).chain(self.own).collect()
    }

    /// A step is known by its id from outside its group too, unless a nearer step has that id.
    fn steps(&self, phase: Phase) -> BTreeMap<&'a str, Datum> {
        let mut all = BTreeMap::new();
        let mut nearest = Vec::new();
        for (id, child) in &self.children {
            let inner = child.steps(phase);
            all.extend(inner.clone());
            nearest.push((*id, child.datum(Datum::map(inner), phase)));
        }
        all.extend(nearest);
        all
    }

    fn datum(&self, steps: Datum, phase: Phase) -> Datum {
        if phase == Phase::Checking {
            let later = ["outputs", "output", "status", "outcome"].map(|name| (name, Datum::Later));
            return Datum::map(later.into_iter().chain([("steps", steps)]));
        }
        let outputs = values(self.published());
        let Datum::Map(by_name) = &outputs else { return outputs };
        let harness_name = [("outputVariables".to_owned(), outputs.clone())];
        let output = Datum::map(BTreeMap::clone(by_name).into_iter().chain(harness_name));
        let status = self.own.and_then(|own| own.get(STATUS)).map_or("RUNNING", String::as_str);
        let outcome = match status {
            "SUCCEEDED" => "success",
            "SKIPPED" => "skipped",
            "RUNNING" => "running",
            _ => "failure",
        };
        Datum::map([
            ("outputs", outputs),
            ("output", output),
            ("status", Datum::text(status)),
            ("outcome", Datum::text(outcome)),
            ("steps", steps),
        ])
    }
}
