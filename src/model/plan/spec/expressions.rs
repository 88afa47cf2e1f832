//! The expressions of a spec, and the values that they are evaluated with.

use std::collections::BTreeMap;

use crate::base::expr::{Condition, Datum, Scope, Template, Value};
use crate::model::entities::{Connector, Stage, Step};
use crate::model::plan::rules::policies;
use crate::model::plan::scope::stage::{for_step, scope_without_outputs, with_outputs};
use crate::model::plan::scope::{Phase, pinned_versions, upstream_outputs};
use crate::model::plan::{DeploymentSpec, Outputs, PINNED_FIELD, PinnedVersions, Promoted, RunFacts};

impl DeploymentSpec {
    /// Builds the scope of a stage. Without `facts` it has the right names and no run's values,
    /// which is what checking needs.
    pub fn scope(&self, stage: &Stage, facts: Option<RunFacts>, outputs: &Outputs) -> Scope {
        with_outputs(scope_without_outputs(self, stage, facts), stage, outputs, Phase::of(facts))
    }

    /// Builds the scope of a step. `previous` describes the release that a rollback step restores.
    pub fn step_scope(
        &self,
        stage: &Stage,
        step: &Step,
        facts: Option<RunFacts>,
        outputs: &Outputs,
        previous: Option<Datum>,
    ) -> Scope {
        for_step(self.scope(stage, facts, outputs), stage, step, outputs, Phase::of(facts), previous)
    }

    /// Describes the job as a policy's `input`. What cannot be evaluated yet is left out.
    pub fn policy_input(&self, facts: RunFacts, outputs: &Outputs) -> Value {
        policies::input(self, facts, outputs)
    }

    /// Lists the templates of the service and infrastructure, which are evaluated before any step.
    pub fn target_templates(&self) -> Vec<&Template> {
        let mut templates: Vec<&Template> = self.layer.variables.values().collect();
        if let Some(service) = &self.service {
            for artifact in service.artifacts.values() {
                templates.extend(artifact.version());
                templates.extend(&artifact.connector);
                templates.extend(artifact.details.values());
            }
        }
        for chart in self.layer.manifests.iter().flat_map(|manifest| &manifest.chart) {
            templates.extend(chart.templates());
        }
        templates.extend(self.layer.manifests.iter().flat_map(|manifest| &manifest.flags));
        if let Some(infrastructure) = &self.infrastructure {
            if let Some(cluster) = &infrastructure.cluster {
                templates.extend(cluster.login.values());
            }
            templates.extend(&infrastructure.delegate);
            templates.extend(&infrastructure.connector);
            templates.extend(&infrastructure.context);
            templates.extend(&infrastructure.namespace);
            templates.extend(&infrastructure.release);
            templates.extend(&infrastructure.host);
            templates.extend(&infrastructure.user);
        }
        templates
    }

    /// Lists every template that may be evaluated while the job runs.
    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = self.target_templates();
        templates.extend(&self.file_expressions);
        templates.extend(self.presets.values());
        templates.extend(self.shared.values());
        templates.extend(self.layer.named_paths().filter(|path| path.as_literal().is_none()));
        templates.extend(self.stages.iter().flat_map(|stage| stage.outputs.values()));
        templates.extend(self.connectors.values().flat_map(Connector::templates));
        templates.extend(self.pipeline.concurrency.iter().map(|queue| &queue.key));
        for common in self.stages.iter().map(|stage| &stage.common).chain([&self.pipeline.common]) {
            templates.extend(common.env.values());
            templates.extend(common.condition.iter().map(Condition::template));
            templates.extend(common.inputs.values().flat_map(|input| &input.computed));
            templates.extend(common.placement());
        }
        for (_, step) in self.steps() {
            templates.extend(step.templates());
            templates.extend(step.result_templates());
            if let Some(strategy) = &step.strategy {
                templates.extend(strategy.templates());
                templates.extend(&strategy.label);
            }
            let loop_condition = step.strategy.as_ref().and_then(|strategy| strategy.condition());
            templates.extend(step.condition.iter().chain(loop_condition).map(Condition::template));
        }
        templates
    }

    /// Tells whether any expression reads another stage's outputs.
    pub fn reads_other_stages(&self) -> bool {
        let expressions = self.templates().into_iter().flat_map(Template::expressions);
        let mut references = expressions.flat_map(|expression| &expression.references);
        references.any(|reference| upstream_outputs::is_about_stages(&reference.path))
    }

    /// Picks, from all that has been published, what the job's expressions read of other targets' stages.
    /// The keys are like `stages.network.outputs.database`.
    pub fn outputs_read(&self, outputs: &Outputs) -> BTreeMap<String, String> {
        upstream_outputs::read_by(self, outputs)
    }

    /// Returns the charts that a job with these outputs must use, or has used.
    pub fn pinned_versions(&self, outputs: &Outputs) -> PinnedVersions {
        pinned_versions::of_job(self, outputs)
    }

    /// Lists what each of the job's version ranges resolved to, as the fields that a promotion carries.
    pub fn pinned_version_fields(&self, outputs: &Outputs) -> impl Iterator<Item = (String, Promoted)> {
        let promoted = |(range, tag)| (format!("{PINNED_FIELD}{range}"), Promoted { tag, digest: String::new() });
        self.pinned_versions(outputs).into_iter().map(promoted)
    }
}
