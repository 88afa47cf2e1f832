//! Freezes and schedules that cannot be read, so that their absence from a list is not taken for "there are none".

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::catalog::Problem;
use crate::model::entities::{Entity, Kind};
use crate::model::plan::Revision;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BrokenRule {
    pub kind: BrokenKind,
    /// The freeze, pipeline or trigger, if its name could be read.
    pub name: Option<String>,
    /// The first error, with its file and line.
    pub problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BrokenKind {
    Freeze,
    /// A pipeline or trigger that has a schedule, or that is too broken to tell.
    Schedule,
    /// A file that stops every deployment. It may have been meant as either of the others.
    File,
}

impl BrokenRule {
    fn new(kind: BrokenKind, name: Option<&str>, problem: &Problem) -> Self {
        Self { kind, name: name.map(str::to_owned), problem: problem.to_string() }
    }
}

impl fmt::Display for BrokenRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (noun, consequence) = match self.kind {
            BrokenKind::Freeze => ("freeze", "the deployments that it might cover wait"),
            BrokenKind::Schedule => ("pipeline or trigger", "no schedule of it fires"),
            BrokenKind::File => ("file", "nothing is deployed and no schedule fires"),
        };
        match &self.name {
            Some(name) if self.kind == BrokenKind::Schedule => write!(f, "`{name}`")?,
            Some(name) => write!(f, "the {noun} `{name}`")?,
            None => write!(f, "a {noun}")?,
        }
        write!(f, " is broken, so {consequence}: {}", self.problem)
    }
}

/// Lists the broken rules at the tip of the first branch.
pub(super) fn broken_rules(tip: &Revision) -> Vec<BrokenRule> {
    let mut broken = Vec::new();
    if let Some(problem) = &tip.catalog.blocker {
        broken.push(BrokenRule::new(BrokenKind::File, None, problem));
    }
    for (freeze, problem) in &tip.gate_rules.freezes {
        if let Some(problem) = problem {
            let name = freeze.as_ref().map(|freeze| freeze.identity.name.as_str());
            broken.push(BrokenRule::new(BrokenKind::Freeze, name, problem));
        }
    }
    for (id, plan) in &tip.plans {
        if let Err(problem) = plan
            && may_have_schedule(tip, id)
        {
            broken.push(BrokenRule::new(BrokenKind::Schedule, Some(id), problem));
        }
    }
    for (key, slot) in tip.catalog.of_kind(Kind::Trigger) {
        if let Err(problem) = &slot.entity {
            broken.push(BrokenRule::new(BrokenKind::Schedule, Some(&key.id), problem));
        }
    }
    add_shadowed_entities(tip, &mut broken);
    broken
}

/// Adds the broken entities that are not listed yet, because a valid entity has the same id.
fn add_shadowed_entities(tip: &Revision, broken: &mut Vec<BrokenRule>) {
    let kinds = [
        (Kind::Freeze, BrokenKind::Freeze),
        (Kind::Pipeline, BrokenKind::Schedule),
        (Kind::Trigger, BrokenKind::Schedule),
    ];
    for (entity_kind, rule_kind) in kinds {
        for entity in tip.catalog.broken(entity_kind) {
            let rule = BrokenRule::new(rule_kind, None, &entity.problem);
            if !broken.iter().any(|listed| listed.problem == rule.problem) {
                broken.push(rule);
            }
        }
    }
}

fn may_have_schedule(tip: &Revision, pipeline: &str) -> bool {
    let entity = tip.catalog.find(Kind::Pipeline, pipeline).and_then(|(_, slot)| slot.entity.as_ref().ok());
    match entity.and_then(Entity::as_pipeline) {
        Some(pipeline) => !pipeline.events.schedules.is_empty(),
        // The error may be in the schedule itself.
        None => true,
    }
}
