//! Applies manifests as they are, and lets Kubernetes roll the pods.

use super::colours;
use crate::base::yaml;
use crate::model::manifest::variants::COLOUR;
use crate::model::manifest::{Object, diff, put};
use crate::steps::kubernetes::apply::change::Change;
use crate::steps::kubernetes::apply::recording::{self, Coverage};
use crate::steps::kubernetes::apply::{dry_run, waves};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::prune::autoscalers;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Entry, awaited};
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// Deploys all of the service's manifests.
pub fn deploy(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let entries = step.entries(state.render(step)?, Part::Main);
    let changes = dry_run::check(step, state, entries.clone())?;
    if step.is_dry_run() {
        dry_run::report(step, &changes);
        return Ok(());
    }
    let addresses = awaited(&entries);
    recording::record_deployment(step, state, entries, Coverage::Whole)?;
    state.save_record(step)?;
    RouteEditor::new(step, state).end_detours()?;
    let changes = make_way(step, state, changes)?;
    waves::write(step, state, changes)?;
    recording::conclude(step, state, &addresses)
}

/// Deletes what cannot wait until the release is good. If there was any, it tries the changes again.
pub fn make_way(step: &StepContext, state: &mut StepState, changes: Vec<Change>) -> Fallible<Vec<Change>> {
    let entries: Vec<Entry> = changes.iter().map(|change| change.entry().clone()).collect();
    let idle_colours = colours::about_to_be_selected(step.api(), state.inventory(), &entries)?;
    Deleter::new(step, state).delete_listed(&idle_colours)?;
    let autoscalers = autoscalers::dropped_by(step, state, &entries)?;
    Deleter::new(step, state).delete_listed(&autoscalers)?;
    if idle_colours.is_empty() && autoscalers.is_empty() {
        return Ok(changes);
    }
    dry_run::check(step, state, entries)
}

/// Applies the manifests that the step names, beside whatever else the target has.
pub fn apply_manifests(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let mut objects = state.render(step)?;
    for service in objects.iter_mut().filter(|object| object.is("Service")) {
        keep_live_colour(step.api(), service)?;
    }
    let documents: Vec<String> = objects.iter().map(|object| yaml::emit(&diff::shown(object))).collect();
    state.outputs_mut().publish_long("manifest", documents.join("---\n"));
    let entries = step.entries(objects, Part::Extra);
    let changes = dry_run::check(step, state, entries.clone())?;
    if step.is_dry_run() {
        dry_run::report(step, &changes);
        return Ok(());
    }
    let addresses = awaited(&entries);
    let coverage = if step.prunes()? { Coverage::Whole } else { Coverage::OwnSource };
    recording::record_deployment(step, state, entries, coverage)?;
    state.save_record(step)?;
    waves::write(step, state, changes)?;
    if coverage == Coverage::Whole {
        return recording::conclude(step, state, &addresses);
    }
    recording::publish_release(step, state.outputs_mut(), &addresses);
    waves::finish(step, state, &addresses)
}

/// A Service that names no colour keeps the one that blue-green has given it.
pub fn keep_live_colour(api: &Api, service: &mut Object) -> Fallible<()> {
    let live = api.get(&Address::of(service))?.unwrap_or_default();
    if let Some(colour) = live["spec"]["selector"].get(COLOUR)
        && service.body["spec"]["selector"][COLOUR].is_null()
    {
        put(&mut service.body, &["spec", "selector", COLOUR], colour.clone());
    }
    Ok(())
}
