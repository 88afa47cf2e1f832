//! What a Kubernetes or Helm step means, and what it does to its target. Nothing here touches a cluster.

mod format;
mod inputs;
mod templates;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use self::inputs::FAIL_FAST;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::base::text::word;
use crate::model::catalog::Problem;
use crate::model::entities::{Action, DeploymentType, Infrastructure, ManifestKind, Part, Stage, Step};
use crate::model::plan::DeploymentSpec;
use crate::model::step_kind::{self, AnyStepKind, DefaultSteps, Registration, StepKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo, Upkeep};

pub(super) const TAG: &str = "built-in";

inventory::submit! {
    Registration {
        tag: TAG,
        rank: 20,
        load: step_kind::load::<KubernetesStep>,
        keys: &[],
        templates: templates::all,
        default_steps: Some(DefaultSteps {
            deployment_types: &[DeploymentType::Kubernetes, DeploymentType::NativeHelm],
            is_fallback: true,
            steps: || vec![Part::whole(Action::Execute(Operation::Deploy.into()))],
        }),
    }
}

static UPKEEP: LazyLock<Upkeep> =
    LazyLock::new(|| Upkeep::new(Operation::Restore.into(), Operation::Tidy.into(), Operation::Remove.into()));

/// A Kubernetes or Helm step: what it does, and the inputs under its `with`.
#[derive(Clone, Debug, PartialEq)]
pub struct KubernetesStep {
    pub uses: Operation,
    /// The inputs, each by its first spelling. For a document, this holds only the expressions in its text.
    pub with: BTreeMap<String, Vec<Template>>,
    /// The text of the inputs that are YAML or JSON, such as a patch.
    pub documents: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// For a stage without steps: `HelmDeploy` or `Rolling`, whichever suits the service.
    Deploy,
    Rolling,
    Canary,
    CanaryDelete,
    BlueGreen,
    Swap,
    ScaleDown,
    Restore,
    Apply,
    Delete,
    Scale,
    Patch,
    Rollout,
    Traffic,
    HelmDeploy,
    HelmCanary,
    HelmBlueGreen,
    HelmDelete,
    Render,
    Diff,
    DryRun,
    SteadyState,
    /// Prunes what a successful release no longer has. belay starts this by itself, so no template names it.
    Tidy,
    /// Deletes all of a target's objects. No template names this either.
    Remove,
}

impl Operation {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Render | Self::Diff | Self::DryRun | Self::SteadyState)
    }

    /// Tells whether the operation deploys all of the service's manifests.
    pub fn deploys_all(self) -> bool {
        self.deploys().is_whole()
    }

    pub fn is_canary(self) -> bool {
        matches!(self, Self::Canary | Self::HelmCanary)
    }

    fn deploys(self) -> Deploys {
        match self {
            Self::Deploy | Self::Rolling | Self::HelmDeploy => Deploys::Whole,
            Self::BlueGreen | Self::HelmBlueGreen => Deploys::WholeBesideLive,
            Self::Canary | Self::HelmCanary => Deploys::Trial,
            Self::Apply => Deploys::Part,
            _ => Deploys::Nothing,
        }
    }

    /// Tells whether the operation needs rendered manifests.
    pub fn renders(self) -> bool {
        self.deploys().is_anything() || matches!(self, Self::Render | Self::Diff | Self::DryRun)
    }
}

impl KubernetesStep {
    pub fn new(uses: Operation) -> Self {
        Self { uses, with: BTreeMap::new(), documents: BTreeMap::new() }
    }

    /// Returns a step's inputs, if it is of this kind.
    pub fn of(step: &Step) -> Option<&Self> {
        step.kind()?.downcast()
    }

    /// Returns the values of an input, by its first spelling. An input that is not given has none.
    pub fn input(&self, name: &str) -> &[Template] {
        self.with.get(name).map_or(&[], Vec::as_slice)
    }

    /// Tells whether the step says how to route traffic.
    pub fn routes(&self) -> bool {
        ["routes", "destinations"].iter().any(|name| self.documents.contains_key(*name))
    }

    /// Lists the files and folders that the step names.
    pub fn paths(&self) -> impl Iterator<Item = &Template> {
        ["manifests", "values", "files"].into_iter().flat_map(|name| self.input(name))
    }
}

/// A step without inputs.
impl From<Operation> for AnyStepKind {
    fn from(operation: Operation) -> Self {
        Self::new(KubernetesStep::new(operation))
    }
}

impl StepKind for KubernetesStep {
    fn tag(&self) -> &'static str {
        TAG
    }

    fn effects(&self) -> Effects {
        Effects {
            changes_target: !self.uses.only_reads(),
            gating: Gating::WhenItChanges,
            is_repeatable: true,
            is_interruptible: self.uses != Operation::Restore,
            explains_timeout: true,
            on_outage: OnOutage::RetrySameAttempt,
            // A target's steps share its inventory.
            occupancy: Occupancy::Exclusive,
            deploys: self.uses.deploys(),
            undo: Undo::Restore(&UPKEEP),
        }
    }

    fn reads(&self) -> Reads {
        let manifests = if !self.uses.renders() {
            Renders::Nothing
        } else if self.input("manifests").is_empty() {
            Renders::ServiceManifests
        } else {
            Renders::OwnManifests
        };
        Reads { manifests, infrastructure: true, workspace: false }
    }

    fn templates(&self) -> Vec<&Template> {
        self.with.values().flatten().collect()
    }

    fn files(&self) -> Vec<&Template> {
        self.paths().collect()
    }

    fn operation(&self) -> Option<String> {
        Some(word(&self.uses))
    }

    fn dry_run(&self) -> Option<&Template> {
        self.input("only_dry_run").first()
    }

    fn outage_limit(&self) -> Option<&Template> {
        self.input("apply_timeout").first()
    }

    fn credentials(&self) -> &[Template] {
        self.input("kubeconfig")
    }

    fn destination<'a>(&'a self, infrastructure: &'a Infrastructure) -> Vec<(&'static str, &'a Template)> {
        let settings = [
            ("namespace", self.input("namespace").first().or(infrastructure.namespace.as_ref())),
            ("release", self.input("release").first().or(infrastructure.release.as_ref())),
            ("context", infrastructure.context.as_ref()),
        ];
        settings.into_iter().filter_map(|(key, template)| Some((key, template?))).collect()
    }

    fn is_default_step(&self) -> bool {
        self.uses == Operation::Deploy
    }

    fn check(&self, step: &Step, spec: &DeploymentSpec) -> Result<(), Problem> {
        let refuse = |message: String, hint: &str| -> Result<(), Problem> {
            Err(Diagnostic::error(Code::MissingKey, &step.at, message).hint(hint).into())
        };
        let Some(service) = &spec.service else {
            if self.is_default_step() {
                return refuse("a stage needs `steps`".to_owned(), "add `steps:`, or a `service` that has `manifests`");
            }
            return refuse(
                format!("the step `{}` needs a service", step.name),
                "give its stage or pipeline a `service`",
            );
        };
        let service_id = &service.identity.id;
        let has_manifests = spec.layer.manifests.iter().any(|manifest| manifest.kind != ManifestKind::Values);
        if self.is_default_step() && (!has_manifests || service.deployment_type == Some(DeploymentType::Custom)) {
            return refuse(
                format!("this stage needs `steps`, as `{service_id}` is no Kubernetes service"),
                "add `steps:`, or give the service `manifests`",
            );
        }
        if !has_manifests && self.reads().manifests == Renders::ServiceManifests {
            return refuse(
                format!("the step `{}` has no manifests to use for `{service_id}`", step.name),
                "give the service `manifests`",
            );
        }
        Ok(())
    }
}

/// A step of this kind, with its stage and its inputs.
pub type FoundStep<'a> = (&'a Stage, &'a Step, &'a KubernetesStep);

/// Finds the steps of this kind in a deployment.
pub trait KubernetesSpec {
    /// Tells whether a release of the spec changes a cluster.
    fn deploys_to_cluster(&self) -> bool;

    fn kubernetes_steps(&self) -> impl Iterator<Item = FoundStep<'_>>;

    /// Lists the steps, other than a rollback's, that apply manifests to stay.
    fn applying_kubernetes_steps(&self) -> impl Iterator<Item = FoundStep<'_>>;

    /// Returns the step that deploys all the manifests, or else the first that renders any.
    fn main_kubernetes_step(&self) -> Option<FoundStep<'_>>;
}

impl KubernetesSpec for DeploymentSpec {
    fn deploys_to_cluster(&self) -> bool {
        let steps = self.stages.iter().filter(|stage| stage.release).flat_map(|stage| stage.all_steps());
        steps.filter_map(KubernetesStep::of).any(|step| !step.uses.only_reads())
    }

    fn kubernetes_steps(&self) -> impl Iterator<Item = FoundStep<'_>> {
        self.steps().filter_map(with_inputs)
    }

    fn applying_kubernetes_steps(&self) -> impl Iterator<Item = FoundStep<'_>> {
        self.applying_steps().filter_map(with_inputs)
    }

    fn main_kubernetes_step(&self) -> Option<FoundStep<'_>> {
        self.main_step().and_then(with_inputs)
    }
}

fn with_inputs<'a>((stage, step): (&'a Stage, &'a Step)) -> Option<FoundStep<'a>> {
    Some((stage, step, KubernetesStep::of(step)?))
}
