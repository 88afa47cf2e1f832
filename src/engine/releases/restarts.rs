//! Recognises a job that acts on its target without installing what Git has, such as a restart or a scaling.
//!
//! Git may have a version that is not live, because it has failed or has yet to be promoted. A release of such a job
//! would call that version live, and a promotion would take it for proven. So the job makes none.

use crate::engine::jobs::context::JobView;
use crate::engine::releases::pending_change::PendingChange;
use crate::engine::{Contents, Ledger, Release, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// Tells whether a job would leave its target as it is, although Git has something else.
///
/// A script may find its version in a file by itself, so this is a guess. It is made only where another pipeline is
/// known to install the service.
pub fn is_restart(view: JobView, ledger: &Ledger, target: &TargetId) -> bool {
    let spec = &view.job.work.spec;
    let Some(state) = ledger.targets.get(target) else { return false };
    let Some(live) = &state.good else { return false };
    // The other triggers fire because there is something new to deploy.
    let may_be_chore =
        matches!(view.origin.trigger, Trigger::Manual | Trigger::Schedule | Trigger::Webhook | Trigger::Retry);
    if !may_be_chore || view.job.work.promotion.is_some() || may_install(spec, None) {
        return false;
    }
    let equivalents = state.equivalents.as_of(Some(live));
    if !equivalents.releases().iter().any(|release| is_of_installing_pipeline(release, spec, ledger)) {
        return false;
    }

    let in_git = Contents::expected(spec, view.origin, &view.job.inputs, &view.job.outputs);
    let running = live.contents();
    if in_git.versions != running.versions || state.unconfirmed_release.is_some() {
        return true;
    }
    // With the same version, the job may be there to apply new files, or a new variable that it uses.
    let differences = in_git.differing_settings(&running, false);
    let differs_only_in_variables = !differences.is_empty()
        && differences.iter().all(|field| field.starts_with("variables."))
        && spec.files == live.spec.files;
    differs_only_in_variables && !may_install(spec, Some(&live.spec))
}

/// Tells whether a release is from another pipeline than `spec`, which installs the target and is still in Git.
fn is_of_installing_pipeline(release: &Release, spec: &DeploymentSpec, ledger: &Ledger) -> bool {
    let pipeline = &release.origin.pipeline;
    *pipeline != spec.pipeline.identity.id
        && may_install(&release.spec, None)
        && ledger.other_refs.plans(pipeline, &release.target)
}

/// Tells whether any step deploys manifests, or may use the version or a variable that differs from the `live` spec's.
fn may_install(spec: &DeploymentSpec, live: Option<&DeploymentSpec>) -> bool {
    let change = PendingChange { spec, live };
    let installs = |stage: &Stage, step: &Step| {
        step.deploys().is_anything() || change.is_used_by(stage, step) || change.is_handed_to(stage, step)
    };
    spec.stages.iter().any(|stage| stage.all_steps().any(|step| installs(stage, step)))
}
