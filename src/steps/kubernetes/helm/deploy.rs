//! Deploys a service's chart as a Helm release, or objects that belay has made as a release of their own.

use serde_json::json;

use super::definitions::OutdatedDefinitions;
use super::revisions::RevisionMaker;
use super::{cli, history};
use crate::base::yaml;
use crate::engine::ReleaseId;
use crate::steps::kubernetes::apply::change::{Change, into_entries};
use crate::steps::kubernetes::apply::recording::{self, Coverage};
use crate::steps::kubernetes::apply::write::Writer;
use crate::steps::kubernetes::apply::{dry_run, waves};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::{HelmRelease, is_cluster_outage};
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Entry, awaited};
use crate::steps::kubernetes::strategies::rolling;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::progress::{Fallible, Fault};

pub fn deploy_chart(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let release = step.helm_release()?;
    history::claim(step, state.inventory(), &release)?;
    let changes = check_with_definitions(step, state, &release)?;
    if step.is_dry_run() {
        dry_run::report(step, &changes);
        return Ok(());
    }
    RouteEditor::new(step, state).end_detours()?;
    let changes = rolling::make_way(step, state, changes)?;
    Writer::new(step, state).enlist(&changes)?;
    let chart = step.inputs().chart_arguments()?;
    RevisionMaker::new(step, state, &release, step.release()).upgrade(chart, &changes)?;

    let entries = installed_entries(step, state, &release, &changes)?;
    recording::record_deployment(step, state, entries.clone(), Coverage::Whole)?;
    state.save_record(step)?;
    undo_hand_edits(step, &mut Writer::new(step, state), &entries)?;
    recording::conclude(step, state, &awaited(&entries))?;
    cli::test(step, &release)
}

/// Checks the chart's objects. Unless it is a dry run, the step then upgrades the CRDs in `crds/`, and checks again.
fn check_with_definitions(step: &StepContext, state: &mut StepState, release: &HelmRelease) -> Fallible<Vec<Change>> {
    let mut objects = state.render(step)?;
    let outdated = OutdatedDefinitions::find(step.api(), step.inputs(), state.manifests().definitions().to_vec())?;
    // The objects of their kinds can be tried only once they are written.
    objects.retain(|object| !outdated.define(&object.key()));
    let changes = dry_run::check(step, state, step.entries_in(Some(release), objects, Part::Main))?;
    if step.is_dry_run() {
        for line in outdated.describe() {
            step.say(&format!("{line} (dry run)"));
        }
    }
    if step.is_dry_run() || outdated.is_empty() {
        return Ok(changes);
    }
    state.journal_mut().begin_changes()?;
    outdated.write(step.api())?;
    state.discard_manifests();
    let objects = state.render(step)?;
    dry_run::check(step, state, step.entries_in(Some(release), objects, Part::Main))
}

/// Asks Helm what it has installed. A chart may render otherwise each time, as one with a random value does.
fn installed_entries(
    step: &StepContext,
    state: &StepState,
    release: &HelmRelease,
    changes: &[Change],
) -> Fallible<Vec<Entry>> {
    let mut objects = match step.inputs().tools.run(&mut cli::command(step, "get manifest", release)?) {
        Ok(manifest) => step.inputs().read_release(&manifest, &release.name)?,
        Err(Fault::Program(said)) if is_cluster_outage(&said) => state.manifests().objects().to_vec(),
        Err(fault) => return Err(fault),
    };
    step.api().assign_namespaces(&mut objects, step.namespace())?;
    for object in &mut objects {
        let rendered = changes.iter().find(|change| change.key() == object.key());
        let secret_fields = rendered.map(|change| change.object().secret_fields.clone());
        object.note_secret_fields(secret_fields.unwrap_or_default());
    }
    Ok(step.entries_in(Some(release), objects, Part::Main))
}

/// Removes the fields that someone has added, which Helm leaves.
pub fn undo_hand_edits(step: &StepContext, writer: &mut Writer, entries: &[Entry]) -> Fallible<()> {
    let without_jobs = entries.iter().filter(|entry| !entry.object.is("Job")).cloned().collect();
    match writer.repair(without_jobs) {
        Err(Fault::NotReady(said) | Fault::Other(said)) => {
            step.say(&format!("warning: {said}"));
            Ok(())
        }
        result => result,
    }
}

/// Installs the changes that belong to `release` as that, and writes the others as belay's own.
pub fn write_partly_as(
    step: &StepContext,
    state: &mut StepState,
    release: &HelmRelease,
    changes: Vec<Change>,
) -> Fallible<()> {
    history::claim(step, state.inventory(), release)?;
    let changes = waves::begin(step, state, changes)?;
    let (in_release, direct): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| change.entry().is_in(release));
    Writer::new(step, state).write(direct)?;
    install_objects(step, state, release, step.release(), &in_release)?;
    undo_hand_edits(step, &mut Writer::new(step, state), &into_entries(in_release))?;
    cli::test(step, release)
}

/// Makes a revision, which stands for belay's release `holds`, from a chart that has just these objects.
pub fn install_objects(
    step: &StepContext,
    state: &mut StepState,
    release: &HelmRelease,
    holds: ReleaseId,
    changes: &[Change],
) -> Fallible<()> {
    let tools = &step.inputs().tools;
    let documents: Vec<String> = changes.iter().map(|change| yaml::emit(&change.object().body)).collect();
    let chart = json!({"apiVersion": "v2", "name": release.name, "version": format!("0.0.{holds}")});
    tools.write_private("chart/objects.txt", &documents.join("---\n"))?;
    tools.write_private("chart/templates/objects.yaml", "{{ .Files.Get \"objects.txt\" }}")?;
    tools.write_private("chart/Chart.yaml", &chart.to_string())?;
    Writer::new(step, state).enlist(changes)?;
    RevisionMaker::new(step, state, release, holds).upgrade(vec![tools.private.join("chart").into()], changes)
}
