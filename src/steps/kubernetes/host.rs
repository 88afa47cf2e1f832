//! What a runner lends to the Kubernetes steps.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::json;

use crate::base::expr::{Datum, Secrets};
use crate::base::snapshot::{Objects, Tree};
use crate::engine::{Launch, StageContext};
use crate::model::entities::{Stage, Step, unscoped};
use crate::runner::{Resources, Trees};
use crate::steps::kubernetes::Claims;
use crate::steps::kubernetes::kind::{KubernetesSpec, KubernetesStep, Operation};
use crate::steps::kubernetes::render::Renderer;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::system::cluster::Access;
use crate::system::progress::{Fallible, Unobserved};
use crate::system::secrets::Keyring;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;
use crate::system::tools::Tools;

pub struct Host<'a> {
    pub folder: &'a StateFolder,
    pub secret_store: &'a SecretStore,
    pub objects: &'a dyn Objects,
    pub trees: &'a dyn Trees,
    pub claims: &'a Claims,
    pub tools: Tools<'a>,
}

/// Shared by all the steps that this process runs.
static CLAIMS: LazyLock<Claims> = LazyLock::new(Claims::default);

impl<'a> Host<'a> {
    pub fn new(resources: &Resources<'a>) -> Self {
        Self {
            folder: resources.folder,
            secret_store: resources.secret_store,
            objects: resources.objects,
            trees: resources.trees,
            claims: &CLAIMS,
            tools: resources.tools.clone(),
        }
    }

    /// Without a step of the spec's own, it takes the one that deploys the manifests.
    pub fn with_renderer<T>(
        &self,
        setting: &StageContext,
        own: Option<(&Stage, &Step, Option<Datum>)>,
        reads_files: bool,
        act: impl FnOnce(&Renderer) -> Fallible<T>,
    ) -> Fallible<T> {
        let (spec, facts, implied) = (&*setting.spec, Some(setting.facts()), KubernetesStep::new(Operation::Deploy));
        let main =
            spec.main_kubernetes_step().or(spec.kubernetes_steps().next()).map(|(stage, step, _)| (stage, step, None));
        let (mut scope, step) = match own.or(main) {
            Some((stage, step, previous)) => {
                (spec.step_scope(stage, step, facts, &setting.outputs, previous), KubernetesStep::of(step))
            }
            None => (spec.scope(&spec.stages[0], facts, &setting.outputs), None),
        };
        scope.reveal(Arc::new(StepSecrets {
            keyring: self.secret_store.with(spec.secrets.clone()),
            folder: self.tools.private.into(),
        }));
        let tree = setting.origin.commit.tree;
        let tools = Tools { scratch: self.tools.scratch.join(format!("{tree:.12}")), ..self.tools.clone() };
        let tree = if reads_files { self.trees.tree(tree)? } else { Tree::empty() };
        let renderer = Renderer::new(spec, step.unwrap_or(&implied), scope, &tree, self.objects, tools);
        renderer.pinned.replace(spec.pinned_versions(&setting.outputs));
        act(&renderer)
    }

    /// Writes the kubeconfig for a script, if its infrastructure has a cluster.
    pub fn kubeconfig_for_script(&self, launch: &Launch) -> Fallible<Option<ScriptKubeconfig>> {
        let Launch { setting, stage, step, .. } = launch;
        let Some(place) = &setting.spec.infrastructure else { return Ok(None) };
        let is_deployed_to = setting.spec.kubernetes_steps().next().is_some();
        let names_cluster = place.context.is_some() || place.connector.is_some() && place.host.is_none();
        if !names_cluster && !is_deployed_to && place.namespace.is_none() {
            return Ok(None);
        }
        let inventory = if is_deployed_to { Inventory::for_launch(self.folder, launch).ok() } else { None };
        let remembered = inventory.and_then(|inventory| inventory.context_for(launch).map(str::to_owned));
        let written = self.with_renderer(setting, Some((stage, step, None)), false, |renderer| {
            let (context, namespace) = (if names_cluster { renderer.context()? } else { None }, renderer.namespace()?);
            Ok(
                match (
                    Access::find(context.as_deref().or(remembered.as_deref()), renderer.kubeconfig()?.as_deref()),
                    context,
                ) {
                    (Ok(access), _) => ScriptKubeconfig {
                        kubeconfig: access.kubeconfig(namespace.as_deref()),
                        credentials: access.secrets(),
                        problem: None,
                    },
                    // The script may fetch credentials of its own, or need none. Until it does, its kubectl fails.
                    (Err(problem), Some(context)) if !is_deployed_to => {
                        let kubeconfig =
                            json!({"apiVersion": "v1", "kind": "Config", "current-context": context}).to_string();
                        ScriptKubeconfig { kubeconfig, credentials: Vec::new(), problem: Some(problem) }
                    }
                    (Err(problem), _) => return Err(problem.into()),
                },
            )
        });
        // A namespace alone may mean something else to a script, on a machine that has no cluster.
        if names_cluster { written.map(Some) } else { Ok(written.ok()) }
    }
}

pub struct ScriptKubeconfig {
    pub kubeconfig: String,
    pub credentials: Vec<String>,
    /// Why it leads nowhere, if it does.
    pub problem: Option<String>,
}

#[derive(Debug)]
struct StepSecrets {
    keyring: Keyring,
    folder: PathBuf,
}

impl Secrets for StepSecrets {
    fn value(&self, id: &str) -> Result<String, String> {
        self.keyring.value(id)
    }

    fn file(&self, id: &str) -> Result<String, String> {
        let tools = Tools { scratch: PathBuf::new(), private: &self.folder, lock: None, observer: &Unobserved };
        let path = tools.write_private(format!("secrets/{}", unscoped(id)), &self.value(id)?);
        Ok(path.map_err(|error| error.to_string())?.to_string_lossy().into_owned())
    }
}
