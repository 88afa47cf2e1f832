//! Gathers what the jobs before a stage have published for it.

use crate::engine::releases::restarts;
use crate::engine::rollback::bars;
use crate::engine::{Job, Ledger, NodeKind, Run};
use crate::model::plan::{Outputs, PinnedVersions, hand_on_pinned_versions, pinned_versions_in};

/// Returns what the job at `index` is given of other jobs' outputs when it enters `stage`.
///
/// If its expressions read other stages, it gets the outputs of everything before that stage in the graph. Where a
/// stage has run for several services, the outputs of the job's own service win.
///
/// The outputs also carry pinned versions, which say what a version range in the manifests' sources is to resolve to. A
/// job that renders manifests gets those that its service's earlier stages have resolved, so that production installs
/// what staging did. Unless a person started the run, a range whose newer version is barred otherwise stays at the live
/// one.
pub fn gather(run: &Run, ledger: &Ledger, index: usize, stage: usize) -> Outputs {
    let job = &run.jobs[index];
    let reads_other_stages = job.work.spec.reads_other_stages();
    let renders_manifests = job.work.spec.main_step().is_some();
    let mut pinned = PinnedVersions::new();
    if !renders_manifests {
        pinned = pins_left_running(job, ledger);
    } else if let Some(target) = &job.work.target
        && !run.origin.trigger.is_by_hand()
    {
        pinned = bars::pins_kept_back(&ledger.targets, target);
    }
    let mut all = Outputs::new();
    if !reads_other_stages && !renders_manifests {
        hand_on_pinned_versions(&mut all, &pinned);
        return all;
    }

    let mut by_service = Vec::new();
    for kind in run.nodes_before(job.work.nodes[stage]) {
        match kind {
            NodeKind::Stage { job: other, .. } if *other != index => {
                by_service.push((run.jobs[*other].service(), &run.jobs[*other].outputs))
            }
            NodeKind::Proved { target, proof } => by_service.push((Some(target.service.as_str()), &proof.outputs)),
            _ => {}
        }
    }
    // The job's own service goes last, so that its outputs overwrite the others'. To tell whether they have changed,
    // `trigger/assessment/upstream_outputs.rs` must order them alike.
    by_service.sort_by_key(|(service, _)| *service == job.service());

    for (service, outputs) in by_service {
        if renders_manifests && service == job.service() {
            pinned.extend(pinned_versions_in(outputs));
        }
        if reads_other_stages {
            all.extend(outputs.clone());
        }
    }
    hand_on_pinned_versions(&mut all, &pinned);
    all
}

/// Returns the live release's pinned versions if the job installs nothing, as a restart does, and else none.
///
/// The release of a restart takes the live release's place, so it has to say what is still running.
fn pins_left_running(job: &Job, ledger: &Ledger) -> PinnedVersions {
    let Some(live) = ledger.live_release_for(job) else { return PinnedVersions::new() };
    let pinned = live.spec.pinned_versions(&live.outputs);
    if pinned.is_empty() || restarts::may_install(&job.work.spec) { PinnedVersions::new() } else { pinned }
}
