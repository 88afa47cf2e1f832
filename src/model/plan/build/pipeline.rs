//! Takes one pipeline through each phase of planning.

use std::sync::Arc;

use super::contents::ContentBuilder;
use super::reuse::PreviousPlan;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::{Commit, Objects, RefName};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Pipeline, PushTrigger, Rule, Variables};
use crate::model::plan::files::job_files::filters_paths;
use crate::model::plan::graph::jobs::JobOutline;
use crate::model::plan::graph::selection::PipelineSelections;
use crate::model::plan::graph::{self, Node, barriers, layout};
use crate::model::plan::scope::event::takes_push;
use crate::model::plan::{Fingerprint, InputValues, Plan, PlanJob, PromotionRule};

/// Plans pipelines against one commit.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub catalog: &'a Catalog,
    pub commit: &'a Commit,
    /// The ref whose pushes are planned for. `None` plans as if every push trigger fired.
    pub git_ref: Option<&'a RefName>,
    pub objects: &'a dyn Objects,
    /// If set, the jobs of other services may be left out.
    pub only_service: Option<&'a str>,
}

impl Planner<'_> {
    /// `inputs` are a run's, where they shape the pipeline.
    pub fn plan(
        &self,
        pipeline: &Arc<Pipeline>,
        inputs: &InputValues,
        previous: Option<PreviousPlan>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Plan, Problem> {
        let plan = self.build(pipeline, inputs, previous, diagnostics)?;
        // A name under an `if` is an error only if every job lacks it, which the jobs that were left out may disprove.
        if self.only_service.is_some() && plan.jobs.iter().any(|job| job.content.is_err()) {
            return self.for_all_services().build(pipeline, inputs, previous, diagnostics);
        }
        Ok(plan)
    }

    pub fn for_all_services(self) -> Self {
        Self { only_service: None, ..self }
    }

    fn build(
        &self,
        pipeline: &Arc<Pipeline>,
        inputs: &InputValues,
        previous: Option<PreviousPlan>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Plan, Problem> {
        let triggers = PushTriggers::find(pipeline, self.git_ref, self.commit);
        let presets = triggers.presets();
        let pipeline = self.shape(pipeline, &presets, inputs)?;
        let previous = previous.filter(|previous| previous.is_of(&pipeline, &triggers.indexes));

        let selections = PipelineSelections::resolve(self.catalog, &pipeline, diagnostics);
        let nodes = layout::expand(&pipeline, &selections)?;
        let (mut plan_nodes, mut outlines) = graph::jobs::group(&nodes);
        barriers::assign(&pipeline, &mut plan_nodes, &nodes)?;
        if let Some(service) = self.only_service {
            graph::jobs::retain(&mut outlines, &mut plan_nodes, |job| self.concerns(service, job, &pipeline, &nodes));
        }

        let builder = ContentBuilder {
            catalog: self.catalog,
            pipeline: &pipeline,
            triggers: &triggers.for_ref,
            presets: &presets,
        };
        let contents = builder.build(&outlines, &nodes, previous, self.objects, diagnostics);
        let mut jobs = Vec::with_capacity(outlines.len());
        for (outline, content) in outlines.into_iter().zip(contents) {
            let promotion = self.promotion_rule(&pipeline, outline.nodes.iter().map(|node| &nodes[*node]));
            jobs.push(PlanJob { target: outline.target, nodes: outline.nodes, content, promotion });
        }

        let gates = fingerprint_of_gates(&jobs);
        let fingerprint = if selections.has_targets() {
            None
        } else if triggers.for_ref.iter().all(|trigger| filters_paths(trigger)) {
            Some(gates)
        } else {
            Some(Fingerprint::combine([self.commit.id.clone()]))
        };

        let mut on_push = !triggers.for_ref.is_empty();
        if on_push && let Some(input) = pipeline.written.open.first() {
            let message = format!("a push cannot give the input `{input}` a value, so it starts no run");
            let hint = "give the input a default, or the trigger `inputs`";
            diagnostics.push(Diagnostic::warning(Code::MissingKey, &pipeline.at, message).hint(hint));
            on_push = false;
        }
        Ok(Plan {
            pipeline: pipeline.clone(),
            commit: self.commit.clone().into(),
            tree: self.catalog.tree.clone(),
            nodes: plan_nodes,
            jobs_by_target: sort_by_target(&jobs),
            jobs,
            on_push,
            skips_commit: triggers.firing.is_none(),
            push_stages: triggers.rule().map(|rule| rule.stages.clone()).unwrap_or_default(),
            gates,
            fingerprint,
            triggers: triggers.indexes,
        })
    }

    /// Tells whether a job has a bearing on a service: it is the service's own, or a gate, or it promotes from its own
    /// environment, which stops the whole pipeline.
    fn concerns(&self, service: &str, job: &JobOutline, pipeline: &Pipeline, nodes: &[Node]) -> bool {
        let Some(target) = &job.target else { return true };
        let promotion = self.promotion_rule(pipeline, job.nodes.iter().map(|node| &nodes[*node]));
        target.service == service || promotion.is_some_and(|rule| rule.from == target.environment)
    }

    /// Reads the pipeline again if the inputs, or the trigger's presets, choose its targets or stages.
    fn shape(
        &self,
        pipeline: &Arc<Pipeline>,
        presets: &Variables,
        inputs: &InputValues,
    ) -> Result<Arc<Pipeline>, Problem> {
        let mut given = InputValues::new();
        for (name, value) in presets {
            if let Some(literal) = value.as_literal() {
                given.insert(name.clone(), literal.into());
            }
        }
        given.extend(inputs.clone());
        if !pipeline.is_shaped_by(&given) {
            return Ok(pipeline.clone());
        }
        let (shaped, _) = self.catalog.shape(pipeline, &given);
        shaped
    }

    /// Returns the rule of the first of a job's stages that promotes.
    fn promotion_rule<'n>(
        &self,
        pipeline: &Pipeline,
        mut nodes: impl Iterator<Item = &'n Node<'n>>,
    ) -> Option<PromotionRule> {
        let promote = nodes.find_map(|node| pipeline.stages[node.stage?].promote.as_ref())?;
        let (from, _) = self.catalog.environment(&promote.from);
        Some(PromotionRule { from, soak: promote.soak.map(|soak| soak.0).unwrap_or_default() })
    }
}

/// The push triggers of a pipeline that concern one ref.
struct PushTriggers<'a> {
    for_ref: Vec<&'a PushTrigger>,
    /// The first whose `if` holds for the commit.
    firing: Option<&'a PushTrigger>,
    /// The indexes of `for_ref` among the pipeline's triggers, followed by that of `firing`.
    indexes: Vec<usize>,
}

impl<'a> PushTriggers<'a> {
    fn find(pipeline: &'a Pipeline, git_ref: Option<&RefName>, commit: &Commit) -> Self {
        let mut for_ref = Vec::new();
        let mut indexes = Vec::new();
        let mut firing = None;
        for (index, trigger) in pipeline.on_push.iter().enumerate() {
            if git_ref.is_some_and(|name| !trigger.fires_on(name)) {
                continue;
            }
            for_ref.push(trigger);
            indexes.push(index);
            if firing.is_none() && git_ref.is_none_or(|name| takes_push(&trigger.rule, name, commit)) {
                firing = Some(index);
            }
        }
        indexes.extend(firing);
        Self { for_ref, firing: firing.map(|index| &pipeline.on_push[index]), indexes }
    }

    /// Returns the rule of the trigger that fires, or else of the first.
    fn rule(&self) -> Option<&'a Rule> {
        let trigger = self.firing.or(self.for_ref.first().copied())?;
        Some(&trigger.rule)
    }

    /// Returns the values that the trigger gives for inputs.
    fn presets(&self) -> Variables {
        let Some(rule) = self.rule() else { return Variables::new() };
        rule.inputs.iter().map(|(name, value)| (name.text.clone(), value.clone())).collect()
    }
}

fn sort_by_target(jobs: &[PlanJob]) -> Vec<usize> {
    let mut indexes: Vec<usize> = (0..jobs.len()).filter(|index| jobs[*index].target.is_some()).collect();
    indexes.sort_by_key(|index| &jobs[*index].target);
    indexes
}

fn fingerprint_of_gates(jobs: &[PlanJob]) -> Fingerprint {
    let gates = jobs.iter().filter(|job| job.target.is_none()).flat_map(|job| &job.content);
    Fingerprint::combine(gates.map(|content| content.fingerprint.to_string()))
}
