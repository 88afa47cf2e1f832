//! The programs, secrets and delegates that a repository's steps need.

use std::collections::{BTreeMap, BTreeSet};

use super::Check;
use crate::base::expr::{Scope, Secrets, Template, Trace};
use crate::base::snapshot::{Objects, RefName};
use crate::daemon::writer::Config;
use crate::model::entities::{Pods, Runtime, Stage, Step, unscoped};
use crate::model::plan::{DeploymentSpec, Facts, Outputs, Revision, Values};
use crate::runner::{DefaultRuntime, container_engine, interpreter, runner_of};
use crate::steps::kubernetes::render::Preview;
use crate::system::process::find_program;
use crate::system::secrets::SecretStore;

pub(super) struct Needs<'a> {
    pub config: &'a Config,
    pub tip: &'a Revision,
    pub git_ref: &'a RefName,
    pub objects: &'a dyn Objects,
    pub secret_store: SecretStore,
}

impl Needs<'_> {
    fn all_steps(&self) -> impl Iterator<Item = (&DeploymentSpec, &Stage, &Step)> {
        let jobs = self.tip.healthy_plans().flat_map(|plan| &plan.jobs).filter_map(|job| job.content.as_ref().ok());
        let steps = jobs.flat_map(|content| content.spec.steps().map(|(stage, step)| (&*content.spec, stage, step)));
        steps.filter(|(.., step)| step.inner().is_empty())
    }

    /// Lists the steps that the daemon runs itself.
    pub fn steps(&self) -> impl Iterator<Item = (&DeploymentSpec, &Stage, &Step)> {
        self.all_steps().filter(|(spec, stage, step)| spec.delegate(stage, step).is_empty())
    }

    pub fn scope(&self, spec: &DeploymentSpec, stage: &Stage, step: &Step) -> Scope {
        let inputs = Values::new();
        let mut scope = spec.step_scope(
            stage,
            step,
            Some(Facts::of_push(self.git_ref, &self.tip.commit, &inputs)),
            &Outputs::new(),
            None,
        );
        scope.reveal(std::sync::Arc::new(self.secret_store.with(spec.secrets.clone())));
        scope
    }

    pub fn pods(&self, spec: &DeploymentSpec, stage: &Stage) -> Option<Pods> {
        match spec.runtime(stage) {
            Some(Runtime::Kubernetes(pods)) => Some(Pods::clone(pods)),
            Some(Runtime::Shell) => None,
            _ => (self.config.runner.runtime == DefaultRuntime::Kubernetes).then(Pods::default),
        }
    }

    pub fn tools(&self) -> Vec<Check> {
        let (mut programs, mut checks, mut has_container) = (BTreeMap::new(), Vec::new(), false);
        for (spec, stage, step) in self.steps() {
            let script = step.action.script().filter(|_| self.pods(spec, stage).is_none());
            has_container |= script.is_some_and(|script| script.container.is_some());
            let own = script.filter(|script| script.container.is_none()).map(|script| interpreter(script.shell).1[0]);
            let of_kind = runner_of(step).map(|runner| runner.programs(spec, step)).unwrap_or_default();
            for program in own.into_iter().chain(of_kind) {
                programs.entry(program).or_insert(&step.at);
            }
        }
        for (program, at) in programs {
            let missing = || format!("{at} needs it, and it is not on belay's PATH; install it");
            checks.push(Check::of(
                "tool",
                program,
                find_program(program).map(|path| path.display().to_string()).ok_or_else(missing),
            ));
        }
        checks.extend(has_container.then(|| Check::of("tool", "containers", self.engine())));
        // Only rendering tells a folder of plain files from a chart, and finds what is wrong with either.
        let preview =
            Preview { revision: self.tip, objects: self.objects, git_ref: self.git_ref, inputs: &Values::new() };
        let problems = preview.problems().into_iter().take(20);
        checks.extend(problems.map(|problem| Check::of("tool", "manifests", Err(problem.to_string()))));
        checks
    }

    fn engine(&self) -> Result<String, String> {
        let engine = container_engine(self.config.runner.engine.as_deref())?;
        let output = std::process::Command::new(&engine).arg("info").output().map_err(|error| error.to_string())?;
        let said = String::from_utf8_lossy(&output.stderr);
        let unfit = || format!("`{} info` fails: {}", engine.display(), said.lines().next().unwrap_or_default());
        output.status.success().then(|| engine.display().to_string()).ok_or_else(unfit)
    }

    /// Values are never shown.
    pub fn secrets(&self) -> Vec<Check> {
        let mut found = BTreeMap::new();
        let mut look = |keyring: &dyn Secrets, id: &str| {
            found.entry(unscoped(id).to_owned()).or_insert_with(|| keyring.value(id).map(|_| "it is set".to_owned()));
        };
        for (spec, stage, step) in self.steps() {
            let (scope, mut trace) = (self.scope(spec, stage, step), Trace::default());
            spec.read_by(stage, step).into_iter().for_each(|template| scope.trace(template, false, &mut trace));
            trace
                .secrets
                .iter()
                .flat_map(|used| &used.id)
                .for_each(|id| look(&self.secret_store.with(spec.secrets.clone()), id));
        }
        let routes = &self.tip.routes;
        let settings = routes.all.values().flat_map(|route| route.rule.with.values().chain(&route.rule.to));
        let settings = settings.chain(routes.server.iter().flat_map(|server| server.templates()));
        let of_routes = settings
            .flat_map(Template::expressions)
            .flat_map(|expression| &expression.secrets)
            .flat_map(|used| &used.id);
        let pipelines = self.tip.healthy_plans().map(|plan| &plan.pipeline);
        let of_triggers = pipelines.flat_map(|pipeline| pipeline.events.secrets());
        of_routes
            .map(String::as_str)
            .chain(of_triggers)
            .for_each(|id| look(&self.secret_store.with(routes.secrets.clone()), id));
        found.into_iter().map(|(id, found)| Check::of("secret", id, found)).collect()
    }

    pub fn delegates(&self) -> Vec<Check> {
        let tags = self
            .all_steps()
            .map(|(spec, stage, step)| Vec::from_iter(spec.delegate(stage, step).iter().map(Template::source)));
        let note =
            "its steps' tools, secrets and clusters are not checked; `belay delegates` lists those that have connected";
        BTreeSet::from_iter(tags.filter(|tags| !tags.is_empty()))
            .into_iter()
            .map(|tags| Check::warning("delegate", tags.join(", "), note.to_owned()))
            .collect()
    }
}
