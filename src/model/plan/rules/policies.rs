//! Puts deployments before the policies.

use serde_json::json;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::base::snapshot::{Objects, RefName};
use crate::model::catalog::Sources;
use crate::model::entities::Step;
use crate::model::plan::{DeploymentSpec, Facts, Outputs, Revision, Values};

impl DeploymentSpec {
    /// Describes a job as a policy's `input`. What cannot be worked out yet is left out.
    pub fn policy_input(&self, facts: Facts, outputs: &Outputs) -> Value {
        let scope = self.scope(&self.stages[0], Some(facts), outputs);
        let get = |path: &[&str]| scope.get(path).ok();
        let variables = self
            .layer
            .variables
            .iter()
            .filter_map(|(name, template)| Some((name.clone(), scope.render(template).ok()?.into())));
        let environment = self.environment.as_ref();
        let describe = |step: &Step| {
            let script = step.action.script().map(|script| script.script.source());
            let uses = step.kind().and_then(|kind| kind.operation());
            json!({ "id": step.id, "name": step.name, "kind": step.action.kind(), "script": script, "uses": uses })
        };
        let stages: Vec<Value> = self.stages.iter().map(|stage| {
            let steps: Vec<Value> = stage.all_steps().map(describe).collect();
            json!({ "id": stage.id, "name": stage.name, "release": stage.release, "has_rollback": !stage.rollback.is_empty(), "steps": steps })
        }).collect();
        let mut input = json!({
            "pipeline": self.pipeline.identity,
            "service": self.service.as_ref().map(|service| &service.identity),
            "environment": environment.map(|facts| json!({ "id": facts.identity.id, "name": facts.identity.name, "tags": facts.identity.tags, "production": facts.production })),
            "infrastructure": get(&["infra"]),
            "artifacts": get(&["artifacts"]),
            "variables": variables.collect::<serde_json::Map<_, _>>(),
            "inputs": get(&["inputs"]),
            "stages": stages,
            "promotion": !self.promoted.is_empty(),
            "run": (facts.run > 0).then(|| json!({ "trigger": facts.trigger, "actor": facts.actor, "ref": facts.git_ref, "commit": facts.commit.id, "author": facts.commit.author })),
        });
        input.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        input
    }
}

impl Revision {
    /// Adds what the policies say of every deployment, with inputs at their defaults.
    /// The daemon has no use for this: it asks them before each deployment instead.
    pub fn consult_policies(&mut self, objects: &dyn Objects) {
        let policies = &self.gate_rules.policies;
        let Some(file) = policies.root_file().filter(|_| policies.problem.is_none()) else { return };
        let (git_ref, inputs) = (RefName::Branch(String::new()), Values::new());
        let facts = Facts::of_push(&git_ref, &self.commit, &inputs);
        let mut found = Vec::new();
        for (plan, job) in self.healthy_plans().flat_map(|plan| plan.jobs.iter().map(move |job| (plan, job))) {
            let (Some(target), Ok(content)) = (&job.target, &job.content) else { continue };
            let at = &content.spec.stages[0].at;
            let hint = format!("change the deployment, or the rules in {file}");
            match content
                .spec
                .is_governed()
                .then(|| policies.judge(None, content.spec.policy_input(facts, &Outputs::new())))
            {
                None => {}
                Some(Err(problem)) => {
                    found.push(
                        Diagnostic::error(Code::Policy, &Location::start_of(file), problem)
                            .hint("fix the rule; until then nothing that it fails on is deployed"),
                    );
                    break;
                }
                Some(Ok(verdict)) => {
                    let about = |verb, message| format!("a policy {verb} {target} in `{}`: {message}", plan.id());
                    found.extend(
                        verdict
                            .denials
                            .iter()
                            .map(|message| Diagnostic::error(Code::Policy, at, about("denies", message)).hint(&hint)),
                    );
                    found.extend(
                        verdict.warnings.iter().map(|message| {
                            Diagnostic::warning(Code::Policy, at, about("warns of", message)).hint(&hint)
                        }),
                    );
                }
            }
        }
        let mut sources = Sources::new(&self.catalog.tree, objects);
        self.diagnostics.extend(found.into_iter().map(|diagnostic| sources.attach(diagnostic)));
        self.diagnostics.sort();
        self.diagnostics.dedup();
    }
}
