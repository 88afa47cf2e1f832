//! Everything that a job needs to run, with every reference resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::{Template, Value};
use crate::base::snapshot::{File, ObjectId};
use crate::model::catalog::TargetId;
use crate::model::entities::Connector;
use crate::model::entities::{EnvironmentFacts, Infrastructure, Input, Layer, PipelineFacts, Service, Stage, Step};
use crate::model::entities::{Variables, all_of};
use crate::model::plan::Fingerprint;
use crate::model::plan::files::loose_digests::LooseDigests;
use crate::model::step_kind::{Renders, Upkeep};

/// Values of inputs, by name.
pub type Values = BTreeMap<String, Value>;

/// What steps have published: by stage id, step id and key.
pub type Outputs = BTreeMap<String, BTreeMap<String, BTreeMap<String, String>>>;

/// Runs and releases store their specs, so neither depends on the repository or on how a later
/// belay reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// One hash for the files among those that match `on.push.paths`. Release 0.1 did not store it.
    #[serde(default)]
    pub watched_files: Option<ObjectId>,
    /// Tells the loose files among those apart. Release 0.1 did not store it.
    #[serde(default)]
    pub loose: Option<LooseDigests>,
    /// What a release of it proves: its plan's fingerprint, with those files.
    pub subject: Option<Fingerprint>,
    /// Every input that it may read.
    pub read_inputs: BTreeSet<String>,
    /// The ciphertext of the repository's secrets that it may read.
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
    /// The repository's variables that it reads.
    pub shared: Variables,
    /// The value of each `hashFiles()`.
    pub file_hashes: BTreeMap<String, String>,
    /// The connectors that its containers and pods name.
    pub connectors: BTreeMap<String, Connector>,
    /// How far the other repositories that its manifests and values come from are trusted, by their folders.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repositories: BTreeMap<String, Trust>,
}

/// What a git connector allows the files of its repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// Stored under the key that fingerprints leave out, so that only a permission changes one.
    #[serde(rename = "@")]
    pub connector: String,
    pub secrets: BTreeSet<String>,
    pub trusted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promoted {
    pub tag: String,
    pub digest: String,
}

impl DeploymentSpec {
    pub fn target(&self) -> Option<TargetId> {
        Some(TargetId {
            service: self.service.as_ref()?.identity.id.clone(),
            environment: self.environment.as_ref()?.identity.id.clone(),
            infrastructure: self.infrastructure.as_ref()?.identity.id.clone(),
        })
    }

    /// Tells whether the job makes a release, rather than only taking its target's lock.
    pub fn deploys(&self) -> bool {
        self.service.is_some() && self.stages.iter().any(|stage| stage.deploys())
    }

    /// Tells whether policies judge it, and freezes show on its target.
    pub fn is_governed(&self) -> bool {
        self.service.is_some() && self.changed_environment().is_some()
    }

    /// Tells whether it deploys with steps whose kind can restore, observe and remove what they apply.
    pub fn is_restorable(&self) -> bool {
        self.stages.iter().any(|stage| stage.is_restorable())
    }

    pub fn may_roll_back_pipeline(&self) -> bool {
        let wide = self
            .stages
            .iter()
            .map(|stage| &stage.common)
            .chain([&self.pipeline.common])
            .flat_map(|common| &common.on_failure);
        wide.chain(self.steps().flat_map(|(_, step)| &step.on_failure)).any(|rule| rule.action.may_roll_back_pipeline())
    }

    /// Names its release where the infrastructure does not.
    pub fn default_release(&self) -> String {
        let id = self.service.as_ref().map(|service| service.identity.id.to_lowercase()).unwrap_or_default();
        id.replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').to_owned()
    }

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

    /// Lists the texts of the service and infrastructure, which are worked out before any step.
    pub fn target_templates(&self) -> Vec<&Template> {
        let mut templates: Vec<&Template> = self.layer.variables.values().collect();
        if let Some(service) = &self.service {
            templates.extend(
                service.artifacts.values().flat_map(|artifact| {
                    artifact.version().chain(&artifact.connector).chain(artifact.details.values())
                }),
            );
        }
        templates.extend(
            self.layer.manifests.iter().flat_map(|manifest| &manifest.chart).flat_map(|chart| chart.templates()),
        );
        templates.extend(self.layer.manifests.iter().flat_map(|manifest| &manifest.flags));
        if let Some(place) = &self.infrastructure {
            templates
                .extend(place.cluster.iter().flat_map(|connector| connector.login.values()).chain(&place.delegate));
            templates.extend(
                [&place.connector, &place.context, &place.namespace, &place.release, &place.host, &place.user]
                    .into_iter()
                    .flatten(),
            );
        }
        templates
    }

    /// Lists every text that may be evaluated while the job runs.
    pub fn templates(&self) -> Vec<&Template> {
        let mut templates = self.target_templates();
        templates.extend(self.file_expressions.iter().chain(self.presets.values()).chain(self.shared.values()));
        templates.extend(self.layer.named_paths().filter(|path| path.as_literal().is_none()));
        templates.extend(self.stages.iter().flat_map(|stage| stage.outputs.values()));
        templates.extend(self.connectors.values().flat_map(Connector::templates));
        templates.extend(self.pipeline.concurrency.iter().map(|queue| &queue.key));
        for common in self.stages.iter().map(|stage| &stage.common).chain([&self.pipeline.common]) {
            templates.extend(common.env.values().chain(common.condition.iter().map(|condition| condition.template())));
            templates.extend(common.inputs.values().flat_map(|input| &input.computed).chain(common.placement()));
        }
        for (_, step) in self.steps() {
            let of_loop =
                step.strategy.iter().flat_map(|strategy| strategy.templates().into_iter().chain(&strategy.label));
            let conditions =
                step.condition.iter().chain(step.strategy.iter().flat_map(|strategy| strategy.condition()));
            templates.extend(step.templates().into_iter().chain(step.verdicts()).chain(of_loop));
            templates.extend(conditions.map(|condition| condition.template()));
        }
        templates
    }

    /// Tells whether any expression reads another stage's outputs.
    pub fn reads_other_stages(&self) -> bool {
        let expressions = self.templates().into_iter().flat_map(Template::expressions);
        expressions.flat_map(|expression| &expression.references).any(|reference| match reference.path.as_slice() {
            [root, rest @ ..] if root == "pipeline" => rest.first().is_none_or(|field| field == "stages"),
            path => path[0] == "stages" || path[0] == "exportedVariables",
        })
    }
}
