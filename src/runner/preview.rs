//! Shows what a commit would deploy, without a run, a daemon or a secret: for `render`, `diff`, `plan` and `validate`.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::RenderCache;
use super::step_runner::{runner_of, runner_with_tag, runners};
use crate::base::diagnostic::Diagnostic;
use crate::base::parallel;
use crate::base::snapshot::{Objects, RefName};
use crate::model::catalog::{Sources, TargetId};
use crate::model::entities::Action;
use crate::model::plan::{DeploymentSpec, InputValues, PinnedVersions, Revision};
use crate::model::step_kind::{default_steps_for, fallback_steps};
use crate::system::progress::Fallible;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

/// What a kind of step that renders manifests can tell before a run. Nothing that it returns may hold a secret.
pub trait Previewer: Sync {
    /// Returns the first mistake in the spec's steps of this kind, or in what they render. Every kind is asked about
    /// every spec.
    fn check(
        &self,
        preview: &Preview,
        target: &TargetId,
        spec: &DeploymentSpec,
        cache: &RenderCache,
    ) -> Option<Diagnostic>;

    /// Returns what would be applied, in that order.
    fn render(&self, target: &TargetPreview) -> Fallible<Vec<Document>>;

    /// Returns a unified diff from what is running to what would be applied.
    fn diff_from_live(&self, target: &TargetPreview) -> Fallible<String>;

    /// Returns a unified diff between two commits. `before` is `None` for a new target.
    fn diff_between(&self, before: Option<&TargetPreview>, after: &TargetPreview) -> Fallible<String>;
}

/// One thing that would be applied, such as a Kubernetes object.
pub struct Document {
    /// The file of the repository that it comes from.
    pub file: String,
    pub content: Value,
}

/// A commit, as if it had just been pushed to `git_ref`. What only a run can know stands as written.
pub struct Preview<'a> {
    pub revision: &'a Revision,
    pub objects: &'a dyn Objects,
    pub git_ref: &'a RefName,
    pub inputs: &'a InputValues,
}

impl<'a> Preview<'a> {
    /// Lists the targets that have manifests, each with the spec that says most about them.
    pub fn specs(&self) -> BTreeMap<&'a TargetId, &'a DeploymentSpec> {
        let mut specs = self.all_specs();
        specs.retain(|(_, spec)| !spec.layer.manifests.is_empty() || spec.main_step().is_some());
        // The last spec of a target wins: one that deploys all the manifests, or else one that renders any.
        specs.sort_by_key(|(_, spec)| spec.main_step().map(|(_, step)| step.deploys().is_whole()));
        specs.into_iter().collect()
    }

    /// Lists the target and the spec of each job that has both. Several pipelines may have the same target.
    pub fn all_specs(&self) -> Vec<(&'a TargetId, &'a DeploymentSpec)> {
        let mut specs = Vec::new();
        for job in self.revision.healthy_plans().flat_map(|plan| &plan.jobs) {
            if let Some(target) = &job.target
                && let Ok(content) = &job.content
            {
                specs.push((target, &*content.spec));
            }
        }
        specs
    }

    /// Has each kind check each target, and returns what is wrong.
    pub fn problems(&self) -> Vec<Diagnostic> {
        let Self { revision, git_ref, inputs, .. } = *self;
        let cache = RenderCache::default();
        let check = |(): &mut (), (target, spec): &(&TargetId, &DeploymentSpec), objects: &dyn Objects| {
            let preview = Preview { revision, objects, git_ref, inputs };
            let previewers = runners().filter_map(|runner| runner.previewer());
            previewers.filter_map(|previewer| previewer.check(&preview, target, spec, &cache)).collect::<Vec<_>>()
        };
        // A check may run a program, so the targets are handed out singly.
        let found = parallel::map_reading(&self.all_specs(), 1, self.objects, || (), check);
        let problems: BTreeSet<Diagnostic> = found.into_iter().flatten().collect();
        let mut sources = Sources::new(&self.revision.catalog.tree, self.objects);
        problems.into_iter().map(|problem| sources.attach(problem)).collect()
    }
}

/// One target of a [`Preview`].
pub struct TargetPreview<'a> {
    pub preview: &'a Preview<'a>,
    pub target: &'a TargetId,
    /// With the artifact versions that a promotion would give it.
    pub spec: Cow<'a, DeploymentSpec>,
    /// The preview's inputs, and those that a deployment would take over from a release.
    pub inputs: InputValues,
    pub state: Option<&'a LocalState>,
    /// The versions that a deployment would be held to.
    pub pins: PinnedVersions,
    /// Where the kind notes each range that it has resolved for want of a pin.
    pub resolved: RefCell<PinnedVersions>,
}

/// The state of a daemon on this machine, which a preview only reads.
pub struct LocalState {
    pub folder: StateFolder,
    /// For the state's own encrypted files.
    pub secret_store: SecretStore,
}

impl TargetPreview<'_> {
    pub fn render(&self) -> Fallible<Vec<Document>> {
        self.previewer()?.render(self)
    }

    pub fn diff_from_live(&self) -> Fallible<String> {
        self.previewer()?.diff_from_live(self)
    }

    pub fn diff_from(&self, before: Option<&TargetPreview>) -> Fallible<String> {
        self.previewer()?.diff_between(before, self)
    }

    /// Finds the kind of the spec's main step. If only scripts deploy the manifests, it is the kind that a stage
    /// without steps would have.
    fn previewer(&self) -> Fallible<&'static dyn Previewer> {
        let runner = match self.spec.main_step() {
            Some((_, step)) => runner_of(step),
            None => default_kind(&self.spec).and_then(runner_with_tag),
        };
        Ok(runner.and_then(|runner| runner.previewer()).ok_or("its kind of step cannot show what it would deploy")?)
    }
}

fn default_kind(spec: &DeploymentSpec) -> Option<&'static str> {
    let deployment_type = spec.service.as_ref().and_then(|service| service.deployment_type);
    let steps = match deployment_type.and_then(default_steps_for) {
        Some(claimed) => (claimed.steps)(),
        None => fallback_steps(),
    };
    match &steps.first()?.action {
        Action::Execute(kind) => Some(kind.tag()),
        _ => None,
    }
}
