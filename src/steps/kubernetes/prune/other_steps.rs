//! Renders the target's steps that have not run in this release, to learn what they would keep.

use std::collections::BTreeSet;

use super::plan::{self, OtherStep, OtherSteps};
use crate::model::manifest::{Key, Object};
use crate::model::plan::{DeploymentSpec, Revision};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::render::{KubernetesPreview, Renderer};
use crate::steps::kubernetes::state::inventory::{Inventory, Item};
use crate::steps::kubernetes::state::own_work::OwnWork;
use crate::system::progress::Fallible;

/// How to take a step of this deployment that has not run, and has the same source as one that has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SameSource {
    MayYetRun,
    /// It was an alternative, as under an `if`, to the one that ran.
    IsReplaced,
}

/// Picks the items that `work` has not claimed, and that no other step would keep.
pub fn find_unwanted(
    step: &StepContext,
    inventory: &Inventory,
    work: &OwnWork,
    same_source: SameSource,
    pick: impl Fn(&Item) -> bool,
) -> Fallible<BTreeSet<Key>> {
    let candidates = plan::unclaimed(inventory, work, pick);
    // Rendering is slow, and most deployments drop nothing.
    if candidates.is_empty() {
        return Ok(BTreeSet::new());
    }
    let others = gather(step, work, same_source)?;
    Ok(plan::unwanted(inventory, work, &others, &candidates))
}

fn gather(step: &StepContext, work: &OwnWork, same_source: SameSource) -> Fallible<OtherSteps> {
    let own_spec = &*step.launch().context.spec;
    let commit = step.claims().commit(step.host(), step.snapshot())?;
    let mut others = OtherSteps::default();
    let mut specs = vec![own_spec];
    specs.extend(other_pipelines(step, commit.revision(), &mut others.unknown_pipelines));

    let preview = commit.preview(step);
    for spec in specs {
        let is_own = std::ptr::eq(spec, own_spec);
        others.any_routes |= spec.kubernetes_steps().any(|(_, _, written)| written.routes());
        let render = |renderer: &Renderer| {
            let source = renderer.applier().source;
            let may_yet_run = is_own && same_source == SameSource::MayYetRun;
            if work.has_applied_source(&source) && !may_yet_run {
                return Ok(None);
            }
            let renders = renderer.render_offline()?.iter().map(Object::key).collect();
            Ok(Some(OtherStep { source, renders }))
        };
        for found @ (stage, other, _) in spec.applying_kubernetes_steps() {
            if is_own && work.has_run_step(&(stage.id.clone(), other.id.clone())) {
                continue;
            }
            match preview.with_renderer_of(spec, Some(found), render) {
                Ok(rendered) => others.known.extend(rendered),
                Err(_) => {
                    others.unknown_pipelines.insert(spec.pipeline.identity.id.clone());
                }
            }
        }
    }
    Ok(others)
}

/// Lists what other pipelines deploy to the step's target. Those of which that cannot be known go into `unknown`.
fn other_pipelines<'a>(
    step: &StepContext,
    revision: &'a Revision,
    unknown: &mut BTreeSet<String>,
) -> Vec<&'a DeploymentSpec> {
    let own_id = &step.launch().context.spec.pipeline.identity.id;
    let mut specs: Vec<&DeploymentSpec> = Vec::new();
    for (id, plan) in revision.plans.iter().filter(|(id, _)| *id != own_id) {
        let Ok(plan) = plan else {
            unknown.insert(id.clone());
            continue;
        };
        match plan.job_for(step.target()).map(|job| &job.content) {
            Some(Ok(content)) => specs.push(&content.spec),
            None if plan.pipeline.written.open.is_empty() => {}
            // Its job is broken, or its targets may be chosen when it runs.
            Some(Err(_)) | None => {
                unknown.insert(id.clone());
            }
        }
    }
    specs
}
