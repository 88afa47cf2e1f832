//! Works out where a step runs, and what it reads there.

use crate::base::expr::Template;
use crate::model::entities::{Connector, Container, Runtime, Stage, Step, unscoped};
use crate::model::plan::DeploymentSpec;

impl DeploymentSpec {
    /// Returns the tags of a step's delegate, from the nearest place that gives any.
    pub fn delegate<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> &'a [Template] {
        // What belay does of its own accord, such as restoring, is done where the manifests were deployed.
        let is_implied = step.is_declarative() && self.stages.iter().all(|own| **own != *stage);
        let deploying = if is_implied { self.deploying_step() } else { None };
        let (stage, step) = deploying.unwrap_or((stage, step));
        let of_infrastructure = self.infrastructure.as_ref().map(|infrastructure| &infrastructure.delegate);
        let nearest_first = [Some(&step.delegate), Some(&stage.common.delegate), of_infrastructure];
        match nearest_first.into_iter().flatten().find(|tags| !tags.is_empty()) {
            Some(tags) => tags,
            None => &self.pipeline.common.delegate,
        }
    }

    /// Tells whether only a delegate can reach its infrastructure.
    pub fn is_delegated(&self) -> bool {
        self.deploying_step().is_some_and(|(stage, step)| !self.delegate(stage, step).is_empty())
    }

    /// Returns the step that stands for all the declarative ones.
    fn deploying_step(&self) -> Option<(&Stage, &Step)> {
        self.main_step().or_else(|| self.declarative_steps().next())
    }

    /// Lists the inputs with which its steps reach their infrastructure.
    pub fn credentials(&self) -> impl Iterator<Item = &Template> {
        self.steps().filter_map(|(_, step)| step.kind()).flat_map(|kind| kind.credentials())
    }

    pub fn runtime<'a>(&'a self, stage: &'a Stage) -> Option<&'a Runtime> {
        stage.common.runtime.as_ref().or(self.pipeline.common.runtime.as_ref())
    }

    pub fn connector(&self, name: Option<&Template>) -> Option<&Connector> {
        self.connectors.get(unscoped(name?.as_literal()?))
    }

    /// Lists the templates that say what a script runs in, beyond the step's own.
    pub fn runtime_templates<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> Vec<&'a Template> {
        let pods = match self.runtime(stage) {
            Some(Runtime::Kubernetes(pods)) if step.action.script().is_some() => Some(&**pods),
            _ => None,
        };
        let names = containers(step).map(|container| &container.connector).chain(pods.map(|pods| &pods.connector));
        let connectors = names.filter_map(|name| self.connector(name.as_ref()));
        let mut templates: Vec<&Template> = connectors.flat_map(Connector::templates).collect();
        if let Some(pods) = pods {
            templates.extend(pods.templates());
        }
        templates
    }

    /// Lists every template that running a step may evaluate.
    pub fn read_by<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> Vec<&'a Template> {
        let mut all = [step.templates(), step.result_templates(), self.runtime_templates(stage, step)].concat();
        if step.is_declarative() {
            all.extend(self.target_templates());
            all.extend(&self.file_expressions);
            if let Some((_, main)) = self.main_step() {
                all.extend(main.templates());
            }
        } else if step.reads_anything() || step.action.script().is_some() {
            all.extend(self.variables(stage, step).into_values());
        }
        if step.kind().is_none_or(|kind| kind.reads().infrastructure) {
            all.extend(self.credentials());
            if let Some(infrastructure) = &self.infrastructure {
                all.extend(&infrastructure.context);
                all.extend(&infrastructure.namespace);
                all.extend(infrastructure.cluster.iter().flat_map(Connector::templates));
            }
        }
        all
    }
}

/// Lists the containers of a step's script, and of the scripts that its kind runs besides.
pub fn containers(step: &Step) -> impl Iterator<Item = &Container> {
    let helpers = step.kind().map(|kind| kind.helper_scripts()).unwrap_or_default();
    step.action.script().into_iter().chain(helpers).filter_map(|script| script.container.as_deref())
}
