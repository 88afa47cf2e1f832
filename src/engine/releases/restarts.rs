//! Recognises a job that acts on its target without installing a version, such as a restart or a scaling.
//!
//! Git may have a version that is not live, because it has failed or has yet to be promoted. Such a job's release must
//! not be taken to have deployed it.

use crate::base::expr::Template;
use crate::engine::{Release, TargetState};
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// Returns the live release, if a job of `spec` will leave that release's versions running.
///
/// A script may find its version in a file by itself. So a job is only taken for a restart where the pipeline that
/// brought the live version is another, and does hand that version to its steps.
pub fn release_left_running<'a>(spec: &DeploymentSpec, target: &'a TargetState) -> Option<&'a Release> {
    let live = target.good.as_ref()?;
    let equivalents = target.equivalents.as_of(Some(live));
    let installer = equivalents.releases().first()?;
    is_restart_of(spec, &installer.spec).then_some(live)
}

impl Release {
    /// Tells whether it has a version, and none of its steps was given that.
    pub fn may_be_restart(&self) -> bool {
        self.version().is_some() && !may_install(&self.spec)
    }

    /// Tells whether this release has left what `earlier` installed as it was, whatever else Git had changed by then.
    pub fn only_restarts(&self, earlier: &Self) -> bool {
        self.has_versions_of(earlier) && is_restart_of(&self.spec, &earlier.spec)
    }
}

fn is_restart_of(spec: &DeploymentSpec, installer: &DeploymentSpec) -> bool {
    let pipeline = &spec.pipeline.identity;
    let installing_pipeline = &installer.pipeline.identity.id;
    let is_same_pipeline =
        pipeline.id == *installing_pipeline || pipeline.renamed_from.as_ref() == Some(installing_pipeline);
    !is_same_pipeline && !may_install(spec) && may_install(installer)
}

fn may_install(spec: &DeploymentSpec) -> bool {
    let installs = |stage: &Stage, step: &Step| step.deploys().is_anything() || is_given_version(spec, stage, step);
    spec.stages.iter().any(|stage| stage.all_steps().any(|step| installs(stage, step)))
}

fn is_given_version(spec: &DeploymentSpec, stage: &Stage, step: &Step) -> bool {
    let reads_version = |template: &Template| template.references().any(|read| spec.is_about_version(&read.path));
    let mut variables = spec.variables(stage, step);
    variables.retain(|_, value| reads_version(value));
    // A script has every variable in its environment.
    if step.script().is_some() && !variables.is_empty() {
        return true;
    }
    let reads_such_a_variable = |template: &Template| {
        template.references().flat_map(|read| &read.path).any(|part| variables.contains_key(part))
    };
    step.templates().into_iter().any(|template| reads_version(template) || reads_such_a_variable(template))
}
