//! What the rest of belay calls to read a Kubernetes step's inputs and to render its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::Duration;

use serde_json::Value;

use super::chart::{self, Charts};
use super::chart_metadata::ChartVersion;
use super::completion::Completer;
use super::confinement::{self, check_namespaces};
use super::copies::SourceCopies;
use super::evaluator::Evaluator;
use super::fetch::{Fetcher, PinnedVersions};
use super::helm::{HelmVersion, InstalledHelm};
use super::inputs::StepInputs;
use super::kept_files::KeptFiles;
use super::kustomize::Kustomizations;
use super::placement::Placement;
use super::plain_files::PlainFiles;
use super::rendered::{Installer, Rendered};
use super::repository::Repository;
use super::source_renderer::SourceRenderer;
use super::sources::{Applier, Source, SourceFinder};
use super::upgrade::InstallHistory;
use crate::base::expr::Scope;
use crate::base::snapshot::{Objects, Tree};
use crate::model::entities::DeploymentType;
use crate::model::manifest::routes::Route;
use crate::model::manifest::{Object, variants};
use crate::model::plan::DeploymentSpec;
use crate::runner::RenderCache;
use crate::steps::kubernetes::kind::{KubernetesSpec, KubernetesStep, Operation};
use crate::system::cluster::{Api, Confined};
use crate::system::progress::Fallible;
use crate::system::tools::Tools;

/// One Kubernetes step's view of its service at one commit.
///
/// It owns the state that lasts as long as the step, and lends that to the small types that do the work.
pub struct Renderer<'a> {
    spec: &'a DeploymentSpec,
    step: &'a KubernetesStep,
    tree: &'a Tree,
    objects: &'a dyn Objects,
    evaluator: Evaluator<'a>,
    helm: InstalledHelm,
    pub tools: Tools<'a>,
    pub pinned: PinnedVersions,
    kept_files: Option<KeptFiles<'a>>,
    cache: Option<&'a RenderCache>,
}

impl<'a> Renderer<'a> {
    pub fn new(
        spec: &'a DeploymentSpec,
        step: &'a KubernetesStep,
        scope: Scope,
        tree: &'a Tree,
        objects: &'a dyn Objects,
        tools: Tools<'a>,
    ) -> Self {
        Self {
            spec,
            step,
            tree,
            objects,
            evaluator: Evaluator::new(spec, scope, objects, tools.observer),
            helm: InstalledHelm::default(),
            tools,
            pinned: PinnedVersions::default(),
            kept_files: None,
            cache: None,
        }
    }

    /// Makes it use what has been pinned already. `kept_files` has the content of the pinned files.
    pub fn with_pins(self, pinned: BTreeMap<String, String>, kept_files: Option<KeptFiles<'a>>) -> Self {
        Self { pinned: pinned.into(), kept_files, ..self }
    }

    /// Lets an expression stand as written if only a run can know its value.
    pub(super) fn for_preview(mut self, cache: Option<&'a RenderCache>) -> Self {
        self.evaluator.allow_unknown_values();
        Self { cache, ..self }
    }
}

// What the step does.
impl Renderer<'_> {
    /// Returns the step's operation. The plain `Deploy` becomes a rolling deployment or a Helm release.
    pub fn operation(&self) -> Operation {
        self.resolve(self.step.uses)
    }

    /// Says how the service's manifests are deployed, whichever step this is.
    pub fn strategy(&self) -> Operation {
        match self.spec.main_kubernetes_step() {
            Some((_, _, main_step)) => self.resolve(main_step.uses),
            None => self.resolve(Operation::Deploy),
        }
    }

    fn resolve(&self, operation: Operation) -> Operation {
        if operation != Operation::Deploy {
            return operation;
        }
        match self.spec.service.as_ref().and_then(|service| service.deployment_type) {
            Some(DeploymentType::NativeHelm) => Operation::HelmDeploy,
            None if self.sources().only_chart().is_ok() => Operation::HelmDeploy,
            _ => Operation::Rolling,
        }
    }

    /// Says who puts the step's objects into the cluster.
    pub fn installer(&self) -> Installer {
        if self.operation() == Operation::HelmDeploy { Installer::Helm } else { Installer::Belay }
    }

    /// Identifies the step, for the record of who has applied an object.
    pub fn applier(&self) -> Applier {
        Applier { pipeline: self.spec.pipeline.identity.id.clone(), source: self.inputs().source_id() }
    }
}

// Rendering.
impl Renderer<'_> {
    /// Renders the step's objects against their cluster, and gives each the namespace that the server will.
    pub fn render_against(
        &self,
        api: &Api,
        namespace: &str,
        installer: Installer,
        history: &InstallHistory,
    ) -> Fallible<Rendered> {
        let source_renderer = self.source_renderer(installer);
        let mut objects = self.render_each_source(installer, |source| {
            if source.is_chart() {
                history.render_chart(api, namespace, |destination| source_renderer.render(source, Some(destination)))
            } else {
                source_renderer.render(source, None)
            }
        })?;
        api.assign_namespaces(&mut objects, namespace)?;
        check_namespaces(&objects, namespace)?;
        let mut rendered = self.sort_by_role(objects, installer)?;
        history.mark_remaining_hooks(api, &mut rendered)?;
        Ok(rendered)
    }

    /// Renders what the step would apply, hooks included, with no cluster to ask.
    pub fn render_offline(&self) -> Fallible<Vec<Object>> {
        let Rendered { mut objects, hooks, .. } = self.offline_by_role()?;
        objects.extend(hooks);
        Ok(objects)
    }

    pub fn offline_by_role(&self) -> Fallible<Rendered> {
        let installer = self.installer();
        let source_renderer = self.source_renderer(installer);
        let objects = self.render_each_source(installer, |source| source_renderer.render(source, None))?;
        self.sort_by_role(objects, installer)
    }

    fn render_each_source(
        &self,
        installer: Installer,
        render: impl Fn(&Source) -> Fallible<Vec<Object>>,
    ) -> Fallible<Vec<Object>> {
        let sources = match installer {
            Installer::Helm => vec![self.sources().only_chart()?],
            Installer::Belay => self.sources().all()?,
        };
        let mut all: Vec<Object> = Vec::new();
        for source in sources {
            let objects = render(&source)?;
            // An override comes later, and replaces the earlier objects of the same names.
            if source.is_override {
                let replaced: BTreeSet<_> = objects.iter().map(Object::key).collect();
                all.retain(|object| !replaced.contains(&object.key()));
            }
            all.extend(objects);
        }
        Ok(all)
    }

    fn sort_by_role(&self, objects: Vec<Object>, installer: Installer) -> Fallible<Rendered> {
        if installer == Installer::Helm {
            return Rendered::for_helm(objects, &self.sources().only_chart()?.chart_name());
        }
        let mut rendered = Rendered::for_belay(objects)?;
        if self.spec.kubernetes_steps().any(|(_, _, step)| step.uses.is_canary()) {
            variants::mark_stable(&mut rendered.objects);
        }
        Ok(rendered)
    }

    /// Fills in namespaces as far as they are known without a cluster, and notes ignored and secret fields.
    pub fn complete(&self, objects: &mut [Object]) -> Fallible<()> {
        self.completer().complete(objects)
    }

    /// Hashes the value of each expression in the files that is made from a secret, to tell later if it has changed.
    pub fn secret_hashes(&self) -> BTreeMap<String, String> {
        self.evaluator.secret_hashes(&self.spec.file_expressions)
    }
}

// The chart of a Helm release.
impl Renderer<'_> {
    pub fn helm_version(&self) -> Fallible<HelmVersion> {
        self.helm.version(&self.tools)
    }

    /// Returns what `helm upgrade NAME` needs next: the chart, and its values.
    pub fn chart_arguments(&self) -> Fallible<Vec<OsString>> {
        self.evaluator.with_reader(None, |reader| self.charts().arguments(&self.sources().only_chart()?, reader))
    }

    pub fn chart_version(&self) -> Fallible<ChartVersion> {
        let chart = self.charts().put_on_disk(&self.sources().only_chart()?)?;
        ChartVersion::of(&chart, &self.tools)
    }

    /// Says what helm may reach for the step's chart, if the chart is confined.
    pub fn confined_chart(&self, namespace: &str) -> Fallible<Option<Confined>> {
        confinement::cluster_access(&self.sources().only_chart()?, self.repository(), namespace)
    }

    /// Reads what `helm get manifest` prints.
    pub fn read_release(&self, manifest: &str, chart: &str) -> Fallible<Vec<Object>> {
        let mut objects = self.evaluator.with_reader(None, |reader| chart::read_output(manifest, chart, reader))?;
        self.complete(&mut objects)?;
        Ok(objects)
    }
}

// The step's inputs and its placement. `StepInputs` and `Placement` document these.
impl Renderer<'_> {
    pub fn check_inputs(&self) -> Fallible<()> {
        self.inputs().check()
    }

    pub fn text(&self, name: &str) -> Fallible<Option<String>> {
        self.inputs().text(name)
    }

    pub fn word(&self, name: &str) -> Fallible<Option<String>> {
        self.inputs().word(name)
    }

    pub fn list(&self, name: &str) -> Fallible<Vec<String>> {
        self.inputs().list(name)
    }

    pub fn choice(&self, name: &str) -> Fallible<Option<bool>> {
        self.inputs().boolean(name)
    }

    pub fn flag(&self, name: &str) -> Fallible<bool> {
        self.inputs().flag(name)
    }

    pub fn number(&self, name: &str) -> Fallible<Option<u64>> {
        self.inputs().number(name)
    }

    pub fn period(&self, name: &str) -> Fallible<Option<Duration>> {
        self.inputs().duration(name)
    }

    pub fn instances(&self, whole: u64) -> Fallible<u64> {
        self.inputs().instances(whole)
    }

    pub fn arguments(&self, name: &str) -> Fallible<Vec<String>> {
        self.inputs().arguments(name)
    }

    pub fn upgrade_flags(&self) -> Fallible<Vec<String>> {
        self.inputs().upgrade_flags()
    }

    pub fn document(&self, name: &str) -> Fallible<Option<Value>> {
        self.inputs().document(name)
    }

    pub fn documents_in(&self, name: &str) -> Fallible<Vec<Value>> {
        self.inputs().documents_in(name, self.repository())
    }

    pub fn routes(&self) -> Fallible<Vec<Route>> {
        self.inputs().routes()
    }

    pub fn context(&self) -> Fallible<Option<String>> {
        self.placement().context()
    }

    pub fn kubeconfig(&self) -> Fallible<Option<String>> {
        self.placement().kubeconfig()
    }

    pub fn namespace(&self) -> Fallible<Option<String>> {
        self.placement().namespace()
    }

    /// Returns the primary artifact's image without its tag, which may be known when the tag is not.
    pub fn primary_image(&self) -> Option<String> {
        let artifact = self.spec.service.as_ref()?.artifacts.get("primary")?;
        self.evaluator.optional_text(artifact.image.as_ref()).ok()?
    }

    pub fn own_release(&self) -> Fallible<String> {
        self.placement().target_release()
    }

    pub fn release(&self) -> Fallible<String> {
        self.placement().release()
    }
}

// The types that do the work. Each only borrows, so making one costs nothing.
impl Renderer<'_> {
    pub(super) fn inputs(&self) -> StepInputs<'_> {
        StepInputs::new(self.step, &self.spec.layer.manifests, &self.evaluator)
    }

    fn placement(&self) -> Placement<'_> {
        Placement::new(self.spec, self.inputs(), &self.evaluator)
    }

    fn repository(&self) -> Repository<'_> {
        Repository::new(self.tree, self.objects, self.evaluator.scope(), &self.spec.repositories)
    }

    fn sources(&self) -> SourceFinder<'_> {
        SourceFinder::new(self.step, &self.spec.layer.manifests, self.repository())
    }

    fn copies(&self) -> SourceCopies<'_> {
        SourceCopies::new(&self.tools.scratch, self.inputs(), self.repository())
    }

    fn completer(&self) -> Completer<'_> {
        Completer::new(&self.spec.layer.ignore_fields, self.placement(), &self.evaluator)
    }

    fn fetcher(&self) -> Fetcher<'_> {
        Fetcher::new(&self.tools, &self.pinned, self.kept_files)
    }

    fn charts(&self) -> Charts<'_> {
        Charts {
            tools: &self.tools,
            helm: &self.helm,
            cache: self.cache,
            fetcher: self.fetcher(),
            copies: self.copies(),
            repository: self.repository(),
            evaluator: &self.evaluator,
            inputs: self.inputs(),
            placement: self.placement(),
        }
    }

    fn source_renderer(&self, installer: Installer) -> SourceRenderer<'_> {
        let evaluator = &self.evaluator;
        let repository = self.repository();
        let placement = self.placement();
        SourceRenderer {
            installer,
            plain_files: PlainFiles { repository, evaluator, placement },
            kustomizations: Kustomizations {
                tools: &self.tools,
                fetcher: self.fetcher(),
                copies: self.copies(),
                repository,
                evaluator,
            },
            charts: self.charts(),
            completer: self.completer(),
            repository,
            evaluator,
            placement,
        }
    }
}
