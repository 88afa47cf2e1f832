//! Recognises a job that acts on its target without installing what Git has, such as a restart or a scaling.
//!
//! Git may have a version that is not live, because it has failed or has yet to be promoted. A release of such a job
//! would call that version live, and a promotion would take it for proven. So the job makes none.

use crate::engine::jobs::version_pins;
use crate::engine::releases::pending_change::PendingChange;
use crate::engine::{Contents, Ledger, Origin, Release, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::{Stage, Step};
use crate::model::plan::{DeploymentSpec, Outputs};

/// Tells whether a job would leave its target as it is, although Git has something else.
///
/// In doubt it says no. A deployment that was taken for a restart would pass bars, and have no rollback.
pub fn is_restart(spec: &DeploymentSpec, origin: &Origin, ledger: &Ledger) -> bool {
    // The other triggers fire because there is something new to deploy.
    let may_be_chore =
        matches!(origin.trigger, Trigger::Manual | Trigger::Schedule | Trigger::Webhook | Trigger::Retry);
    if !may_be_chore || !spec.promoted.is_empty() || may_install(spec) {
        return false;
    }
    let Some(target) = spec.target() else { return false };
    if !leaves_out_what_git_has(spec, origin, ledger, &target) {
        return false;
    }
    is_declarative(spec) || is_chore_beside_installer(spec, origin, ledger, &target)
}

/// Tells whether any step deploys manifests, reads a file that may name the version, or is given the version.
pub fn may_install(spec: &DeploymentSpec) -> bool {
    let version = PendingChange::new(spec, None);
    has_step(spec, |stage, step| {
        let reads_files = step.is_declarative() && !step.files().is_empty();
        step.deploys().is_anything()
            || reads_files
            || version.is_used_by(stage, step)
            || version.is_handed_to(stage, step)
    })
}

/// Looks among the steps of the stages that make a release.
fn has_step(spec: &DeploymentSpec, is_wanted: impl Fn(&Stage, &Step) -> bool) -> bool {
    let mut stages = spec.stages.iter().filter(|stage| stage.release);
    stages.any(|stage| stage.all_steps().any(|step| is_wanted(stage, step)))
}

/// Tells whether belay knows all that the job's steps do, as it has no script.
fn is_declarative(spec: &DeploymentSpec) -> bool {
    spec.steps().all(|(_, step)| step.is_declarative() || !step.may_change_things() || step.effects().is_none())
}

/// A script may find its version in a file by itself. So it is taken for a restart only if its run was given no version,
/// its pipeline never runs on a push, and another pipeline is there to install the target.
fn is_chore_beside_installer(spec: &DeploymentSpec, origin: &Origin, ledger: &Ledger, target: &TargetId) -> bool {
    let is_given_version = spec.version_inputs.values().flatten().any(|name| origin.inputs.contains_key(name));
    !is_given_version
        && !ledger.other_refs.runs_on_push(&origin.pipeline)
        && ledger.other_refs.specs_for(target).any(may_install)
}

/// Tells whether Git has something for the target that is not live, and that this job, which does not use the version,
/// would not install. A release of the job would then claim more than its steps do.
///
/// It also says yes while a release that has not succeeded is on the target.
fn leaves_out_what_git_has(spec: &DeploymentSpec, origin: &Origin, ledger: &Ledger, target: &TargetId) -> bool {
    let live = ledger.good(target);
    let inputs = version_pins::expected_inputs(spec, origin, live);
    let in_git = Contents::expected(spec, origin, &inputs, &Outputs::new());
    let Some(live) = live else { return !in_git.versions.is_empty() };

    let is_in_doubt = ledger.targets.get(target).is_some_and(|state| state.unconfirmed_release.is_some());
    is_in_doubt || in_git.versions != live.contents().versions || leaves_out_settings(spec, &in_git, live)
}

/// Tells whether Git differs from the `live` release, at the same version, in something that the job does not apply.
///
/// A job that uses a changed variable is there to apply it. A script may also read new files or other settings unseen,
/// so for a job with scripts only a difference in nothing but variables counts.
fn leaves_out_settings(spec: &DeploymentSpec, in_git: &Contents, live: &Release) -> bool {
    let change = PendingChange::new(spec, Some(&live.spec));
    if has_step(spec, |stage, step| change.is_used_by(stage, step)) {
        return false;
    }
    let running = live.contents();
    let differences = in_git.differing_settings(&running, false);
    let has_other_files = spec.files != live.spec.files;
    if is_declarative(spec) {
        return has_other_files || !differences.is_empty();
    }
    !has_other_files && !differences.is_empty() && differences.iter().all(|field| field.starts_with("variables."))
}
