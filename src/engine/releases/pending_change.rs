//! Judges by a step's text whether it uses what Git has and the live release does not.

use crate::base::expr::Template;
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// A spec's version, and its variables that differ from the live release's.
pub struct PendingChange<'a> {
    pub spec: &'a DeploymentSpec,
    /// Without it, only the version counts.
    pub live: Option<&'a DeploymentSpec>,
}

impl PendingChange<'_> {
    pub fn is_used_by(&self, stage: &Stage, step: &Step) -> bool {
        if step.templates().into_iter().any(|template| self.is_read_by(template)) {
            return true;
        }
        let script = step.script().unwrap_or_default();
        // A script file may use any variable.
        let runs_a_file = script.contains("./") || script.contains(".sh");
        for (name, value) in self.spec.variables(stage, step) {
            let may_be_used = runs_a_file || script.contains(name);
            if may_be_used && (self.has_variable(name) || self.is_read_by(value)) {
                return true;
            }
        }
        false
    }

    /// Tells whether the step's pipeline, stage or group puts the change into its script's environment.
    ///
    /// The service's own variables are left out, as every script of every pipeline gets those.
    pub fn is_handed_to(&self, stage: &Stage, step: &Step) -> bool {
        let of_pipeline = self.spec.pipeline.common.env.values();
        let mut given = of_pipeline.chain(stage.common.env.values()).chain(step.frame.variables.values());
        step.script().is_some() && given.any(|value| self.is_read_by(value))
    }

    fn is_read_by(&self, template: &Template) -> bool {
        template.references().any(|reference| self.has_path(&reference.path))
    }

    /// Tells whether an expression's path, such as `artifacts.primary.tag`, leads to the version or a changed variable.
    fn has_path(&self, path: &[String]) -> bool {
        if let [root, name, ..] = path
            && root == "inputs"
        {
            return self.spec.version_inputs.values().any(|names| names.contains(name));
        }
        path.iter()
            .any(|part| matches!(part.as_str(), "artifact" | "artifacts" | "sidecars") || self.has_variable(part))
    }

    fn has_variable(&self, name: &str) -> bool {
        let Some(live) = self.live else { return false };
        live.layer.variables.get(name).map(Template::source)
            != self.spec.layer.variables.get(name).map(Template::source)
    }
}
