//! Judges by a step's text whether it uses what Git has and the live release does not.

use std::collections::BTreeSet;

use crate::base::expr::Template;
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// A spec's version, and its variables that differ from the live release's.
pub struct PendingChange<'a> {
    spec: &'a DeploymentSpec,
    /// The names of the variables that have changed, or that are made from the version or from such a variable.
    variables: BTreeSet<&'a str>,
}

impl<'a> PendingChange<'a> {
    /// Without a `live` spec, only the version counts.
    pub fn new(spec: &'a DeploymentSpec, live: Option<&DeploymentSpec>) -> Self {
        let mut change = Self { spec, variables: BTreeSet::new() };
        if let Some(live) = live {
            for (name, value) in &spec.layer.variables {
                if live.layer.variables.get(name).map(Template::source) != Some(value.source()) {
                    change.variables.insert(name);
                }
            }
        }
        while change.add_derived_variables() {}
        change
    }

    /// Adds the variables that read what is known to have changed. Returns whether any of them is new.
    fn add_derived_variables(&mut self) -> bool {
        let spec = self.spec;
        let of_stages = spec.stages.iter().flat_map(|stage| &stage.common.env);
        let count_before = self.variables.len();
        for (name, value) in spec.layer.variables.iter().chain(&spec.pipeline.common.env).chain(of_stages) {
            if self.is_read_by(value) {
                self.variables.insert(name);
            }
        }
        self.variables.len() > count_before
    }

    /// Tells whether the step's expressions read the change, or its script names a variable that holds it.
    pub fn is_used_by(&self, stage: &Stage, step: &Step) -> bool {
        if step.templates().into_iter().any(|template| self.is_read_by(template)) {
            return true;
        }
        let script = step.script().unwrap_or_default();
        // A script file may use any variable.
        let runs_a_file = runs_a_file(script);
        self.variables_of(stage, step).any(|name| runs_a_file || script.contains(name))
    }

    /// Tells whether the step's script has the change in its environment, whether or not it names that variable.
    pub fn is_handed_to(&self, stage: &Stage, step: &Step) -> bool {
        step.script().is_some() && self.variables_of(stage, step).next().is_some()
    }

    /// Lists the variables of a step that hold the change.
    fn variables_of<'b>(&'b self, stage: &'b Stage, step: &'b Step) -> impl Iterator<Item = &'b str> {
        let holds_change = |name: &str, value: &Template| self.variables.contains(name) || self.is_read_by(value);
        let all = self.spec.variables(stage, step).into_iter();
        all.filter(move |(name, value)| holds_change(name, value)).map(|(name, _)| name.as_str())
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
        path.iter().any(|part| {
            matches!(part.as_str(), "artifact" | "artifacts" | "sidecars") || self.variables.contains(part.as_str())
        })
    }
}

/// Guesses from a script's text whether it runs a file of the repository, such as `./deploy.sh` or `bin/deploy`.
fn runs_a_file(script: &str) -> bool {
    let mut programs = script.split(['\n', ';', '&', '|']).filter_map(|command| command.split_whitespace().next());
    ["./", ".sh", ".py"].iter().any(|sign| script.contains(sign)) || programs.any(is_relative_path)
}

fn is_relative_path(word: &str) -> bool {
    word.contains('/') && !word.starts_with('/') && !word.contains('=')
}
