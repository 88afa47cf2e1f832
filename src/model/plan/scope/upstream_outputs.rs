//! Finds the outputs that a target reads from other targets' stages. They are part of what it deploys.

use std::collections::BTreeMap;

use crate::base::expr::Template;
use crate::model::plan::scope::outputs::{OF_TARGET, OWN, is_bookkeeping};
use crate::model::plan::{DeploymentSpec, Outputs};

/// An expression's reference to what other stages have published.
struct Wanted<'a> {
    /// `None` if it may be any stage.
    stage: Option<&'a str>,
    /// The rest of the path, which names the output if it goes that far.
    rest: &'a [String],
}

impl<'a> Wanted<'a> {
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

impl DeploymentSpec {
    pub fn has_stage(&self, id: &str) -> bool {
        self.stages.iter().any(|stage| stage.id == id)
    }

    /// Picks, from all that has been published, what its expressions read of other targets' stages.
    /// The keys are like `stages.network.outputs.database`.
    pub fn outputs_read(&self, outputs: &Outputs) -> BTreeMap<String, String> {
        let mut read = BTreeMap::new();
        let mut others = Vec::new();
        for (stage, steps) in outputs {
            if !self.has_stage(stage) && steps.get(OWN).is_some_and(|own| own.contains_key(OF_TARGET)) {
                others.push((stage, steps));
            }
        }
        if others.is_empty() {
            return read;
        }

        let references = self.templates().into_iter().flat_map(Template::references);
        let wanted = Vec::from_iter(references.filter_map(|reference| Wanted::of(&reference.path)));
        for (stage, steps) in others {
            for (step, published) in steps {
                let place =
                    if step == OWN { format!("stages.{stage}") } else { format!("stages.{stage}.steps.{step}") };
                for (name, value) in published {
                    if !is_bookkeeping(name) && wanted.iter().any(|wanted| wanted.reads(stage, name)) {
                        read.insert(format!("{place}.outputs.{name}"), value.clone());
                    }
                }
            }
        }
        read
    }
}
