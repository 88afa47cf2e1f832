//! The names by which expressions read what steps and stages have published.
//!
//! A stage's outputs are kept by each step's key, which starts with the ids of its groups.

use std::collections::BTreeMap;

use crate::base::expr::{Datum, SEALED};
use crate::model::entities::WITHIN;
use crate::model::plan::Outputs;

/// The key of what the stage itself publishes.
pub const OWN: &str = "";
/// Stands among a step's outputs for how it ended.
pub const STATUS: &str = "\tstatus";
/// Stands among a stage's own outputs if the stage ran on a target.
pub const OF_TARGET: &str = "\ttarget";

/// Stands among a step's outputs for the charts that it has pinned, and among stages for those that earlier jobs have.
pub const CHARTS: &str = "\tcharts";

type Published = BTreeMap<String, String>;
type StageOutputs = BTreeMap<String, Published>;

/// Returns the key of the outputs that a step publishes under an alias.
pub fn published_as(alias: &str) -> String {
    format!("{WITHIN}{alias}")
}

/// Tells whether a key among outputs is one of belay's own, which no expression reads as an output.
pub fn is_bookkeeping(key: &str) -> bool {
    key == STATUS || key == OF_TARGET || key == CHARTS
}

fn value(text: &str) -> Datum {
    if text.starts_with(SEALED) { Datum::Secret(text.to_owned()) } else { Datum::Outside(text.into()) }
}

pub fn values<'a>(published: impl Iterator<Item = &'a Published>) -> Datum {
    Datum::map(published.flatten().filter(|(key, _)| !is_bookkeeping(key)).map(|(key, text)| (key, value(text))))
}

/// A step, a group or a stage.
#[derive(Default)]
struct Tree<'a> {
    own: Option<&'a Published>,
    inner: BTreeMap<&'a str, Tree<'a>>,
}

impl<'a> Tree<'a> {
    fn of(outputs: &'a StageOutputs) -> Self {
        let mut root = Self { own: outputs.get(OWN), ..Self::default() };
        for (key, published) in outputs.iter().filter(|(key, _)| !key.is_empty() && !key.starts_with(WITHIN)) {
            key.split(WITHIN).fold(&mut root, |tree, id| tree.inner.entry(id).or_default()).own = Some(published);
        }
        root
    }

    fn published(&self) -> Vec<&'a Published> {
        self.inner.values().flat_map(Self::published).chain(self.own).collect()
    }

    /// A step is known by its id from outside its group too, unless a nearer one has that id.
    fn steps(&self, known: bool) -> BTreeMap<&'a str, Datum> {
        let (mut deeper, mut own) = (BTreeMap::new(), Vec::new());
        for (id, tree) in &self.inner {
            let steps = tree.steps(known);
            deeper.extend(steps.clone());
            own.push((*id, tree.datum(Datum::map(steps), known)));
        }
        deeper.extend(own);
        deeper
    }

    fn datum(&self, steps: Datum, known: bool) -> Datum {
        if !known {
            return Datum::map(
                ["outputs", "output", "status", "outcome"]
                    .map(|name| (name, Datum::Later))
                    .into_iter()
                    .chain([("steps", steps)]),
            );
        }
        let outputs = values(self.published().into_iter());
        let Datum::Map(direct) = &outputs else { return outputs };
        let output =
            Datum::map((**direct).clone().into_iter().chain([("outputVariables".to_owned(), outputs.clone())]));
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

/// Lists the steps as one inside `groups` sees them, and those of its own group.
pub fn steps(outputs: Option<&StageOutputs>, groups: &[String], known: bool) -> (Datum, Datum) {
    let root = outputs.map(Tree::of).unwrap_or_default();
    let (mut all, mut tree) = (root.steps(known), Some(&root));
    let mut nearest = all.clone();
    for id in groups {
        tree = tree.and_then(|tree| tree.inner.get(id.as_str()));
        nearest = tree.map(|tree| tree.steps(known)).unwrap_or_default();
        all.extend(nearest.clone());
    }
    (Datum::map(all), Datum::map(nearest))
}

pub fn stages(outputs: &Outputs, known: bool) -> Datum {
    Datum::map(outputs.iter().filter(|(id, _)| !is_bookkeeping(id)).map(|(id, outputs)| {
        let tree = Tree::of(outputs);
        (id, tree.datum(Datum::map(tree.steps(known)), known))
    }))
}

/// By `SCOPE.KEY.NAME`. The stage's own come last, and so win.
pub fn exported(outputs: &Outputs, stage: &str) -> Datum {
    let all = outputs.values().chain(outputs.get(stage)).flatten();
    let aliased = all.filter_map(|(key, published)| Some((key.strip_prefix(WITHIN)?, published)));
    Datum::map(aliased.flat_map(|(alias, published)| {
        published.iter().map(move |(name, text)| (format!("{alias}.{name}"), value(text)))
    }))
}
