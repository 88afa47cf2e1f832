//! Makes the release that belay would take to be live on a target, without running anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::expr::Value;
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::jobs::version_pins::{self, Binding};
use crate::engine::trigger::default_origin;
use crate::engine::{Adoption, Origin, Pins, Release, ReleaseStatus, Trigger, Work, defaulted_inputs};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Outputs, Plan, PlanJob, Promoted};

const PRIMARY: &str = "primary";

/// Stands for an input's value, to find where that goes in a version such as `v${{ inputs.number }}`.
const PLACEHOLDER: &str = "belay-placeholder";

/// A release that may be running. It has no id until it is adopted.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub release: Release,
    /// Whether its target gets its versions from another environment.
    pub is_promoted: bool,
}

impl Candidate {
    /// Returns what a job would deploy with no inputs, or `None` if it is broken or deploys nothing.
    pub fn of_job(plan: &Plan, job: &PlanJob, git_ref: &RefName, now: Time) -> Option<Self> {
        let content = job.content.as_ref().ok()?;
        let origin = Origin { created: now, ..default_origin(plan, git_ref, Trigger::Adopt) };
        let candidate = Self::new(job.target.clone()?, &content.spec, content.fingerprint, origin)?;
        Some(Self { is_promoted: job.promotion.is_some(), ..candidate })
    }

    /// The same for the work of a run's job, with the inputs of `origin`.
    pub(super) fn of_work(work: &Work, origin: Origin) -> Option<Self> {
        let candidate = Self::new(work.target.clone()?, &work.spec, work.fingerprint, origin)?;
        Some(Self { is_promoted: work.promotion.is_some(), ..candidate })
    }

    fn new(target: TargetId, spec: &Arc<DeploymentSpec>, fingerprint: Fingerprint, origin: Origin) -> Option<Self> {
        if !spec.deploys() {
            return None;
        }
        let stages = &spec.stages;
        let now = origin.created;
        let release = Release {
            id: 0,
            target,
            run: 0,
            origin: Arc::new(origin),
            fingerprint,
            spec: spec.clone(),
            inputs: InputValues::new(),
            pins: Pins::new(),
            outputs: Outputs::new(),
            artifacts: Value::Null,
            variables: Value::Null,
            stages_run: (0..stages.len()).filter(|index| stages[*index].deploys()).collect(),
            status: ReleaseStatus::Succeeded,
            succeeded: true,
            started: now,
            ended: Some(now),
            undone: None,
            promoted_from: Vec::new(),
            failed_gates: BTreeSet::new(),
            is_result_lost: false,
            verifications: Vec::new(),
            quiet_until: now,
            changed_at: None,
            replaces: None,
            replaces_id: None,
            former_pipeline: None,
            gates_between: Vec::new(),
            taken_over: None,
            late_health: None,
            folder_stamp: Some(now),
            was_cut_off: false,
            adoption: None,
        };
        Some(Self { release, is_promoted: false }.with_inputs(InputValues::new()))
    }

    /// Returns it as a run that was given these inputs would have made it, so that later runs keep their versions.
    pub fn with_inputs(mut self, given: InputValues) -> Self {
        let release = &mut self.release;
        Arc::make_mut(&mut release.origin).inputs.extend(given);
        let Binding { pins, inputs } = version_pins::resolve(&release.spec, &release.origin, &Pins::new(), None);
        release.pins = pins;
        release.inputs = inputs;
        self.evaluated()
    }

    /// Returns it with these versions in place of its own, as a promotion would have made it.
    pub fn with_promoted(mut self, promoted: BTreeMap<String, Promoted>) -> Self {
        self.release.spec = Arc::new(DeploymentSpec { promoted, ..DeploymentSpec::clone(&self.release.spec) });
        self.evaluated()
    }

    /// Returns it with another version of its primary artifact, or `None` if no run of its commit could deploy that.
    pub fn with_version(&self, version: &str) -> Option<Self> {
        if let Some(candidate) = self.with_version_from_input(version) {
            return Some(candidate);
        }
        let is_left_to_run = self.is_promoted || self.lacks_artifacts();
        if !is_left_to_run {
            return (self.release.version() == Some(version)).then(|| self.clone());
        }
        let promoted = if version.starts_with("sha256:") {
            Promoted { tag: String::new(), digest: version.to_owned() }
        } else {
            Promoted { tag: version.to_owned(), digest: String::new() }
        };
        let candidate = self.clone().with_promoted(BTreeMap::from([(PRIMARY.to_owned(), promoted)]));
        (candidate.release.version() == Some(version)).then_some(candidate)
    }

    /// Fills the inputs that its versions need and that have no default, so that it can be compared with its target.
    pub fn with_placeholders(self) -> Self {
        let mut placeholders = InputValues::new();
        for name in self.defaulted_inputs() {
            if self.release.spec.needs_input(name) {
                placeholders.insert(name.clone(), PLACEHOLDER.into());
            }
        }
        self.with_inputs(placeholders)
    }

    pub fn defaulted_inputs(&self) -> BTreeSet<&String> {
        defaulted_inputs(&self.release.spec, &self.release.inputs)
    }

    /// Tells whether a run without inputs would take a version from an input's default.
    pub fn has_version_inputs(&self) -> bool {
        !defaulted_inputs(&self.release.spec, &InputValues::new()).is_empty()
    }

    pub fn is_primary_defaulted(&self) -> bool {
        let defaulted = self.defaulted_inputs();
        self.release
            .spec
            .version_inputs
            .get(PRIMARY)
            .is_some_and(|names| names.iter().any(|name| defaulted.contains(name)))
    }

    /// Lists the inputs whose defaults stay guesses even if the target matches. A script tells only the primary version.
    pub fn inputs_beyond_sight(&self) -> BTreeSet<&String> {
        if self.release.spec.is_restorable() {
            return BTreeSet::new();
        }
        let of_primary = self.release.spec.version_inputs.get(PRIMARY);
        let mut inputs = self.defaulted_inputs();
        inputs.extend(self.release.inputs.iter().filter(|(_, value)| *value == PLACEHOLDER).map(|(name, _)| name));
        inputs.retain(|name| of_primary.is_none_or(|names| !names.contains(*name)));
        inputs
    }

    /// Says where its version comes from, if Git alone does not tell it.
    pub fn source_of_version(&self) -> Option<&'static str> {
        if self.is_promoted {
            Some("a promotion")
        } else if self.has_version_inputs() {
            Some("an input")
        } else if self.lacks_artifacts() {
            Some("a run")
        } else {
            None
        }
    }

    pub fn adopted_as(self, adoption: Adoption) -> Release {
        Release { adoption: Some(adoption), ..self.release }
    }

    /// Tells whether only a run could work out its artifacts, as when they read another stage's outputs.
    pub fn lacks_artifacts(&self) -> bool {
        let has_artifacts = self.release.spec.service.as_ref().is_some_and(|service| !service.artifacts.is_empty());
        has_artifacts && self.release.artifacts.is_null()
    }

    pub fn has_primary_artifact(&self) -> bool {
        self.release.spec.service.as_ref().is_some_and(|service| service.artifacts.contains_key(PRIMARY))
    }

    fn with_version_from_input(&self, version: &str) -> Option<Self> {
        for name in self.release.spec.version_inputs.get(PRIMARY)? {
            let Some(value) = self.value_for_version(PRIMARY, name, version) else { continue };
            let candidate = self.clone().with_inputs(InputValues::from([(name.clone(), value)]));
            if candidate.release.version() == Some(version) {
                return Some(candidate);
            }
        }
        None
    }

    /// Works out the value that an input must have for an artifact to get `version`.
    pub(super) fn value_for_version(&self, artifact: &str, name: &String, version: &str) -> Option<Value> {
        let probe = self.clone().with_inputs(InputValues::from([(name.clone(), PLACEHOLDER.into())]));
        let versions = probe.release.versions();
        let probed = versions.get(artifact).map_or("", Promoted::tag_or_digest);
        let (before, after) = probed.split_once(PLACEHOLDER).unwrap_or_default();
        let text = Value::from(version.strip_prefix(before)?.strip_suffix(after)?);
        match self.release.spec.declared_inputs().find(|(declared, _)| *declared == name) {
            Some((_, input)) if input.fixed => None,
            Some((_, input)) => input.accept(&text).ok(),
            None => Some(text),
        }
    }

    fn evaluated(mut self) -> Self {
        let Release { spec, origin, inputs, outputs, .. } = &self.release;
        let scope = spec.scope(&spec.stages[0], Some(origin.facts(0, inputs)), outputs);
        let artifacts = scope.get(&["artifacts"]).unwrap_or_default();
        let variables = scope.get(&["serviceVariables"]).unwrap_or_default();
        self.release.artifacts = artifacts;
        self.release.variables = variables;
        self
    }
}
