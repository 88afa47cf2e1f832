//! Finds the outputs that a target reads from other targets' stages. They are part of what it deploys.

use std::collections::BTreeMap;

use super::outputs::{OF_TARGET, STAGE_OUTPUTS, is_bookkeeping};
use crate::base::expr::Template;
use crate::model::plan::{DeploymentSpec, Outputs};

/// An expression's reference to what other stages have published.
struct OutputReference<'a> {
    /// `None` if it may be any stage.
    stage: Option<&'a str>,
    /// The rest of the path, which names the output if it goes that far.
    rest: &'a [String],
}

impl<'a> OutputReference<'a> {
    fn of(path: &'a [String]) -> Option<Self> {
        let in_stages = match path {
            [root] if root == "pipeline" => &[],
            [root, field, rest @ ..] if root == "pipeline" && field == "stages" => rest,
            [root, rest @ ..] if root == "stages" => rest,
            [root, rest @ ..] if root == "exportedVariables" => return Some(Self { stage: None, rest }),
            _ => return None,
        };
        Some(Self { stage: in_stages.first().map(String::as_str), rest: in_stages.get(1..).unwrap_or_default() })
    }

    fn reads(&self, stage: &str, output: &str) -> bool {
        if self.stage.is_some_and(|wanted| wanted != stage) {
            return false;
        }
        let is_container = |part: &String| ["outputs", "output", "outputVariables", "steps"].contains(&part.as_str());
        match self.rest {
            [] => true,
            [.., last] if is_container(last) => true,
            [.., container, _step] if container == "steps" => true,
            path => path.iter().any(|part| part == output),
        }
    }
}

/// Tells whether an expression's path leads to what stages have published.
pub fn is_about_stages(path: &[String]) -> bool {
    OutputReference::of(path).is_some()
}

/// Picks what a spec's expressions read of other targets' stages, under keys like `stages.network.outputs.database`.
pub fn read_by(spec: &DeploymentSpec, outputs: &Outputs) -> BTreeMap<String, String> {
    let mut read = BTreeMap::new();
    let mut upstream = Vec::new();
    for (stage, steps) in outputs {
        if !spec.has_stage(stage) && steps.get(STAGE_OUTPUTS).is_some_and(|own| own.contains_key(OF_TARGET)) {
            upstream.push((stage, steps));
        }
    }
    if upstream.is_empty() {
        return read;
    }

    let references = spec.templates().into_iter().flat_map(Template::references);
    let references: Vec<_> = references.filter_map(|reference| OutputReference::of(&reference.path)).collect();
    for (stage, steps) in upstream {
        for (step, published) in steps {
            let publisher =
                if step == STAGE_OUTPUTS { format!("stages.{stage}") } else { format!("stages.{stage}.steps.{step}") };
            for (name, value) in published {
                if !is_bookkeeping(name) && references.iter().any(|reference| reference.reads(stage, name)) {
                    read.insert(format!("{publisher}.outputs.{name}"), value.clone());
                }
            }
        }
    }
    read
}
