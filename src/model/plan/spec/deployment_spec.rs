//! Everything that a job needs to run, with every reference resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::expr::{Template, Value};
use crate::base::snapshot::{File, ObjectId};
use crate::model::catalog::TargetId;
use crate::model::entities::Connector;
use crate::model::entities::{EnvironmentFacts, Infrastructure, Input, Layer, PipelineFacts, Service, Stage, Step};
use crate::model::entities::{Variables, all_of};
use crate::model::plan::files::loose_digests::LooseDigests;
use crate::model::plan::{Fingerprint, ObserveScript};
use crate::model::step_kind::{Renders, Upkeep};

/// Values of inputs, by name.
pub type InputValues = BTreeMap<String, Value>;

/// What steps have published: by stage id, step id and key.
pub type Outputs = BTreeMap<String, BTreeMap<String, BTreeMap<String, String>>>;

/// One job's stages, with its service, environment and infrastructure.
///
/// Runs and releases store their specs, so neither depends on the repository or on how a later
/// belay reads it.
#[derive(Clone, Debug)]
pub struct DeploymentSpec {
    pub pipeline: Arc<PipelineFacts>,
    /// Without its layer, which is resolved into `layer`.
    pub service: Option<Service>,
    /// The service's variables and files, with every override applied.
    pub layer: Layer,
    pub environment: Option<Arc<EnvironmentFacts>>,
    pub infrastructure: Option<Infrastructure>,
    pub stages: Vec<Arc<Stage>>,
    /// The config files, by their path inside `BELAY_CONFIG_DIR`.
    pub config: BTreeMap<String, File>,
    /// The expressions in the manifests and values that declarative steps render.
    pub file_expressions: Vec<Template>,
    /// One hash for all the files that the service names.
    pub files: Option<ObjectId>,
    /// One hash for the other files that its scripts may read.
    pub script_files: Option<Fingerprint>,
    /// One hash for the files among `script_files` that match `on.push.paths`. Release 0.1 did not store it.
    pub watched_files: Option<ObjectId>,
    /// Hashes for parts of the loose files among `script_files`. Release 0.1 did not store it.
    pub loose: Option<LooseDigests>,
    /// What a release of this spec proves: the job's fingerprint, combined with `script_files`.
    pub subject: Option<Fingerprint>,
    /// Every input that the job may read.
    pub read_inputs: BTreeSet<String>,
    /// The ciphertext of the repository's secrets that the job may read.
    pub secrets: BTreeMap<String, String>,
    /// For a promotion, the versions that the source proved. They replace the service's own.
    pub promoted: BTreeMap<String, Promoted>,
    /// Inputs that are used without being declared.
    pub undeclared: BTreeSet<String>,
    /// Inputs that have no default, and that the job reads.
    pub required: BTreeSet<String>,
    /// The inputs that each artifact's version depends on, where there are any.
    pub version_inputs: BTreeMap<String, BTreeSet<String>>,
    /// What the push trigger gives for inputs, in place of their defaults.
    pub presets: Variables,
    /// The repository's variables that the job reads.
    pub shared: Variables,
    /// The value of each `hashFiles()`.
    pub file_hashes: BTreeMap<String, String>,
    /// The connectors that its containers and pods name.
    pub connectors: BTreeMap<String, Connector>,
    /// How far the other repositories that its manifests and values come from are trusted, by their folders.
    pub repositories: BTreeMap<String, Trust>,
    /// The service's `observe` at this commit, unless declarative steps deploy it. It is no part of a fingerprint.
    pub observe: Option<Arc<ObserveScript>>,
}

/// What a git connector allows the files of its repository.
#[derive(Clone, Debug, PartialEq)]
pub struct Trust {
    /// The connector's id. It is no part of a fingerprint.
    pub connector: String,
    pub secrets: BTreeSet<String>,
    pub trusted: bool,
}

/// The version of an artifact that a promotion takes from its source.
#[derive(Clone, Debug, PartialEq)]
pub struct Promoted {
    pub tag: String,
    pub digest: String,
}

impl Promoted {
    /// Returns the tag, or the digest if there is no tag.
    pub fn tag_or_digest(&self) -> &str {
        if self.tag.is_empty() { &self.digest } else { &self.tag }
    }
}

impl DeploymentSpec {
    pub fn target(&self) -> Option<TargetId> {
        Some(TargetId {
            service: self.service.as_ref()?.identity.id.clone(),
            environment: self.environment.as_ref()?.identity.id.clone(),
            infrastructure: self.infrastructure.as_ref()?.identity.id.clone(),
        })
    }

    pub fn has_stage(&self, id: &str) -> bool {
        self.stages.iter().any(|stage| stage.id == id)
    }

    /// Tells whether the job makes a release, rather than only taking its target's lock.
    pub fn deploys(&self) -> bool {
        self.service.is_some() && self.stages.iter().any(|stage| stage.deploys())
    }

    /// Tells whether policies judge the job, and freezes show on its target.
    pub fn is_governed(&self) -> bool {
        self.service.is_some() && self.changed_environment().is_some()
    }

    /// Tells whether the job deploys with steps whose kind can restore, observe and remove what they apply.
    pub fn is_restorable(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_restorable())
    }

    /// Tells whether a script can say which version the job's target runs. See [`Self::is_restorable`] for the rest.
    pub fn has_observe_script(&self) -> bool {
        self.observe.is_some()
    }

    /// Tells whether the daemon can find out what runs on the job's target.
    pub fn can_be_looked_at(&self) -> bool {
        (self.is_restorable() || self.has_observe_script()) && !self.is_delegated()
    }

    /// Tells whether any of the job's failure rules can roll back the whole pipeline.
    pub fn may_roll_back_pipeline(&self) -> bool {
        let of_stages = self.stages.iter().flat_map(|stage| &stage.common.on_failure);
        let of_steps = self.steps().flat_map(|(_, step)| &step.on_failure);
        let mut rules = of_stages.chain(&self.pipeline.common.on_failure).chain(of_steps);
        rules.any(|rule| rule.action.may_roll_back_pipeline())
    }

    /// Returns the release name to use where the infrastructure gives none.
    pub fn default_release(&self) -> String {
        let id = self.service.as_ref().map(|service| service.identity.id.to_lowercase()).unwrap_or_default();
        id.replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned()
    }

    /// Lists every step with its stage, including the steps of groups and rollbacks.
    pub fn steps(&self) -> impl Iterator<Item = (&Stage, &Step)> {
        self.stages
            .iter()
            .flat_map(|stage| stage.all_steps().chain(all_of(&stage.rollback)).map(|step| (&**stage, step)))
    }

    pub fn declarative_steps(&self) -> impl Iterator<Item = (&Stage, &Step)> {
        self.steps().filter(|(_, step)| step.is_declarative())
    }

    /// Returns the stages that restore, prune and remove what its declarative steps apply.
    pub fn upkeep(&self) -> Option<&'static Upkeep> {
        self.steps().find_map(|(_, step)| step.upkeep())
    }

    /// Lists the steps, other than a rollback's, that apply manifests to stay.
    pub fn applying_steps(&self) -> impl Iterator<Item = (&Stage, &Step)> {
        let steps = self.stages.iter().flat_map(|stage| stage.all_steps().map(|step| (&**stage, step)));
        steps.filter(|(_, step)| step.deploys().is_lasting())
    }

    /// Returns the step that deploys all the manifests, or else the first that renders any.
    pub fn main_step(&self) -> Option<(&Stage, &Step)> {
        let renders = |step: &Step| step.kind().map_or(Renders::Nothing, |kind| kind.reads().manifests);
        self.steps()
            .filter(|(_, step)| renders(step) != Renders::Nothing)
            .min_by_key(|(_, step)| (!step.deploys().is_whole(), renders(step) == Renders::OwnManifests))
    }

    /// Returns the environment whose gates the job waits for, whether it has a service or is, say, a migration.
    pub fn changed_environment(&self) -> Option<&str> {
        if !self.stages.iter().any(|stage| stage.is_gated()) {
            return None;
        }
        Some(&self.environment.as_ref()?.identity.id)
    }

    /// Lists the variables that a step's script gets. The strongest of each name wins.
    pub fn variables<'a>(&'a self, stage: &'a Stage, step: &'a Step) -> BTreeMap<&'a String, &'a Template> {
        let outer = self.pipeline.common.env.iter().chain(&self.layer.variables).chain(&stage.common.env);
        outer.chain(&step.frame.variables).chain(&step.env).collect()
    }

    /// Lists every declaration of an input: the entities', the pipeline's, then each stage's.
    pub fn declared_inputs(&self) -> impl Iterator<Item = (&String, &Input)> {
        let of_stages = self.stages.iter().flat_map(|stage| &stage.common.inputs);
        self.layer.inputs.iter().chain(&self.pipeline.common.inputs).chain(of_stages)
    }

    /// Tells whether a run must give a value for an input, if it is read.
    pub fn needs_input(&self, name: &str) -> bool {
        let mut declarations = self.declared_inputs().filter(|(declared, _)| *declared == name);
        !self.presets.contains_key(name) && declarations.all(|(_, input)| input.needs_value() && !input.asked)
    }

    /// Lists the inputs that whoever starts a run must give.
    pub fn required_inputs(&self) -> impl Iterator<Item = &String> {
        let declared = self.declared_inputs().filter(|(name, input)| !input.hole && self.needs_input(name));
        declared.map(|(name, _)| name).chain(&self.required)
    }
}
