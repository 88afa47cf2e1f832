//! What a runner lends to the Kubernetes steps.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::json;

use super::context::Connection;
use super::kind::{KubernetesSpec, KubernetesStep, Operation};
use super::render::Renderer;
use super::render::kept_files::KeptFiles;
use crate::base::expr::{Datum, SecretUnavailable, Secrets};
use crate::base::snapshot::{Objects, Tree};
use crate::engine::{Launch, ReleaseId, StageContext};
use crate::model::entities::{Stage, Step, unscoped};
use crate::runner::{Attempt, Resources, Trees};
use crate::steps::kubernetes::ownership::claims::Claims;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::system::cluster::{Access, AccessError};
use crate::system::progress::{Fallible, Unobserved};
use crate::system::secrets::{Keyring, SecretStore};
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

/// Shared by all the steps that this process runs.
static CLAIMS: LazyLock<Claims> = LazyLock::new(Claims::default);

/// The state folder, secrets, repository and programs of the machine that a step runs on.
pub struct Host<'a> {
    pub folder: &'a StateFolder,
    pub secret_store: &'a SecretStore,
    pub objects: &'a dyn Objects,
    pub trees: &'a dyn Trees,
    pub claims: &'a Claims,
    pub tools: Tools<'a>,
    /// The release that the step is part of, which keeps the files that are downloaded for it.
    pub own_release: Option<ReleaseId>,
    /// The attempt that the step is run in, if it is.
    pub attempt: Option<&'a Attempt<'a>>,
}

/// The step whose inputs a renderer evaluates.
pub struct StepScope<'a> {
    pub stage: &'a Stage,
    pub step: &'a Step,
    /// In a rollback, what expressions see of the release to go back to.
    pub previous: Option<Datum>,
}

/// Whether a renderer will read manifests, or only evaluate inputs.
#[derive(Clone, Copy)]
pub enum RepositoryFiles {
    Needed,
    Unneeded,
}

impl<'a> Host<'a> {
    pub fn new(resources: &Resources<'a>) -> Self {
        Self {
            folder: resources.folder,
            secret_store: resources.secret_store,
            objects: resources.objects,
            trees: resources.trees,
            claims: &CLAIMS,
            tools: resources.tools.clone(),
            own_release: None,
            attempt: None,
        }
    }

    /// Has the record in Git take the target's inventory and the release's folder now, and not only with the result.
    pub(super) fn ask_to_record_files(&self) {
        if let Some(attempt) = self.attempt {
            attempt.report_changed_files();
        }
    }

    /// Lends `act` a renderer for a step. If none is given, it is for the step that deploys the manifests.
    pub(super) fn with_renderer<T>(
        &self,
        stage_context: &StageContext,
        step: Option<StepScope>,
        files: RepositoryFiles,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        let spec = &*stage_context.spec;
        let outputs = &stage_context.outputs;
        let facts = Some(stage_context.facts());
        let main_step = spec.main_kubernetes_step().or(spec.kubernetes_steps().next());
        let main_step = main_step.map(|(stage, step, _)| StepScope { stage, step, previous: None });
        let (mut scope, written) = match step.or(main_step) {
            Some(StepScope { stage, step, previous }) => {
                (spec.step_scope(stage, step, facts, outputs, previous), KubernetesStep::of(step))
            }
            None => (spec.scope(&spec.stages[0], facts, outputs), None),
        };
        scope.set_secrets(Arc::new(StepSecrets {
            keyring: self.secret_store.with(spec.secrets.clone()),
            folder: self.tools.private.into(),
        }));

        let snapshot = stage_context.origin.commit.tree;
        let tools = Tools { scratch: self.tools.scratch.join(format!("{snapshot:.12}")), ..self.tools.clone() };
        let tree = match files {
            RepositoryFiles::Needed => self.trees.tree(snapshot)?,
            RepositoryFiles::Unneeded => Tree::empty(),
        };
        let implied = KubernetesStep::new(Operation::Deploy);
        let renderer = Renderer::new(spec, written.unwrap_or(&implied), scope, &tree, self.objects, tools);
        let kept_files = KeptFiles { folder: self.folder, secret_store: self.secret_store, release: self.own_release };
        act(&renderer.with_pins(spec.pinned_versions(outputs), Some(kept_files)))
    }

    /// Connects to the cluster that a stage deploys to, and does not wait out an outage.
    pub(super) fn connect(
        &self,
        stage_context: &StageContext,
        remembered_context: Option<&str>,
    ) -> Fallible<Connection<'a>> {
        self.with_renderer(stage_context, None, RepositoryFiles::Unneeded, |renderer| {
            Connection::open(renderer, remembered_context, self.tools.observer, Duration::ZERO)
        })
    }

    /// Makes the kubeconfig for a script, if its infrastructure has a cluster.
    pub fn kubeconfig_for_script(&self, launch: &Launch) -> Fallible<Option<ScriptKubeconfig>> {
        let spec = &launch.context.spec;
        let Some(infrastructure) = &spec.infrastructure else { return Ok(None) };
        let is_deployed_to = spec.kubernetes_steps().next().is_some();
        let has_cluster_connector = infrastructure.connector.is_some() && infrastructure.host.is_none();
        let names_cluster = infrastructure.context.is_some() || has_cluster_connector;
        if !names_cluster && !is_deployed_to && infrastructure.namespace.is_none() {
            return Ok(None);
        }
        // Without the inventory, the script would get the current context, which may be another cluster's by now.
        let has_inventory = is_deployed_to && launch.target().is_some();
        let inventory = if has_inventory { Some(Inventory::for_launch(self.folder, launch)?) } else { None };
        let remembered = inventory.as_ref().and_then(|inventory| inventory.context_for(launch));

        let scope = StepScope { stage: &launch.stage, step: &launch.step, previous: None };
        let made = self.with_renderer(&launch.context, Some(scope), RepositoryFiles::Unneeded, |renderer| {
            let context = if names_cluster { renderer.context()? } else { None };
            let namespace = renderer.namespace()?;
            let access = Access::find(context.as_deref().or(remembered), renderer.kubeconfig()?.as_deref());
            match (access, context) {
                (Ok(access), _) => Ok(ScriptKubeconfig::of(&access, namespace.as_deref())),
                // The script may fetch credentials of its own, or need none. Until it does, its kubectl fails.
                (Err(problem), Some(context)) if !is_deployed_to => Ok(ScriptKubeconfig::unusable(&context, &problem)),
                (Err(problem), _) => Err(problem.into()),
            }
        });
        // A namespace alone may mean something else to a script, on a machine that has no cluster.
        if names_cluster { made.map(Some) } else { Ok(made.ok()) }
    }
}

pub struct ScriptKubeconfig {
    pub kubeconfig: String,
    pub credentials: Vec<String>,
    /// Why the kubeconfig leads nowhere, if it does.
    pub problem: Option<String>,
}

impl ScriptKubeconfig {
    fn of(access: &Access, namespace: Option<&str>) -> Self {
        Self { kubeconfig: access.kubeconfig(namespace), credentials: access.secrets(), problem: None }
    }

    fn unusable(context: &str, problem: &AccessError) -> Self {
        let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": context}).to_string();
        Self { kubeconfig, credentials: Vec::new(), problem: Some(problem.to_string()) }
    }
}

#[derive(Debug)]
struct StepSecrets {
    keyring: Keyring,
    folder: PathBuf,
}

impl Secrets for StepSecrets {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        self.keyring.value(id)
    }

    fn file(&self, id: &str) -> Result<String, SecretUnavailable> {
        let tools = Tools { scratch: PathBuf::new(), private: &self.folder, lock: None, observer: &Unobserved };
        let path = tools.write_private(format!("secrets/{}", unscoped(id)), &self.value(id)?);
        Ok(path?.to_string_lossy().into_owned())
    }
}
