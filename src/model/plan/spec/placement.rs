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
        let of_place = self.infrastructure.iter().map(|place| &place.delegate);
        let mut all = [&step.delegate, &stage.common.delegate]
            .into_iter()
            .chain(of_place)
            .chain([&self.pipeline.common.delegate]);
        all.find(|tags| !tags.is_empty()).map_or(&[], Vec::as_slice)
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

    /// Lists the texts that say what a script runs in, beyond the step's own.
    pub fn surroundings<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> Vec<&'a Template> {
        let pods = match self.runtime(stage) {
            Some(Runtime::Kubernetes(pods)) if step.action.script().is_some() => Some(&**pods),
            _ => None,
        };
        let names = containers(step).map(|container| &container.connector).chain(pods.map(|pods| &pods.connector));
        let connectors = names.filter_map(|name| self.connector(name.as_ref())).flat_map(Connector::templates);
        connectors.chain(pods.into_iter().flat_map(|pods| pods.templates())).collect()
    }

    /// Lists every text that running a step may evaluate.
    pub fn read_by<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> Vec<&'a Template> {
        let mut all = [step.templates(), step.verdicts(), self.surroundings(stage, step)].concat();
        if step.is_declarative() {
            all.extend(self.target_templates().into_iter().chain(&self.file_expressions));
            all.extend(self.main_step().into_iter().flat_map(|(_, main)| main.templates()));
        } else if step.reads_anything() || step.action.script().is_some() {
            all.extend(self.variables(stage, step).into_values());
        }
        if step.kind().is_none_or(|kind| kind.reads().infrastructure) {
            all.extend(self.credentials());
            if let Some(place) = &self.infrastructure {
                all.extend([&place.context, &place.namespace].into_iter().flatten());
                all.extend(place.cluster.iter().flat_map(Connector::templates));
            }
        }
        all
    }
}

pub fn containers(step: &Step) -> impl Iterator<Item = &Container> {
    let helpers = step.kind().map(|kind| kind.helper_scripts()).unwrap_or_default();
    step.action.script().into_iter().chain(helpers).filter_map(|script| script.container.as_deref())
}
