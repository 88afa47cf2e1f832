//! Prints a plan for a terminal.

use std::collections::BTreeMap;
use std::io;

use super::{BAD, FAINT, STRONG, WARNING, changes, diagnostics, note, paint, say};
use crate::base::snapshot::short;
use crate::base::text::{count, printable};
use crate::daemon::queries::{Forecast, ManifestChanges, PipelineForecast};
use crate::model::catalog::TargetId;
use crate::model::plan::Change;

pub fn print(forecast: &Forecast) -> io::Result<()> {
    diagnostics::print(&forecast.diagnostics)?;
    print_entity_changes(forecast)?;
    print_runs(forecast)?;
    for manifests in &forecast.manifests {
        print_manifests(manifests)?;
    }
    for renamed in &forecast.renamed {
        note(&renamed.to_string())?;
    }
    for target in &forecast.orphaned {
        note(&format!("{target} is left running, and shown as orphaned until `belay remove`"))?;
    }
    let targets = forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets);
    changes::hint_at_loose_files(targets.flat_map(|target| &target.changes))
}

fn print_entity_changes(forecast: &Forecast) -> io::Result<()> {
    let from = forecast.from.as_deref().map_or("nothing", short);
    let to = forecast.to.as_deref().map_or("the working tree", short);
    say!("{}", paint(&format!("Changes from {from} to {to}"), STRONG))?;
    if forecast.entities.is_empty() {
        return say!("  no entity changes its meaning");
    }
    for entity in &forecast.entities {
        for change in &entity.changes {
            say!("  {} {}", paint(entity.kind.key(), FAINT), printable(&format!("{}: {change}", entity.id)))?;
        }
    }
    Ok(())
}

fn print_runs(forecast: &Forecast) -> io::Result<()> {
    say!("\n{}", paint(&format!("Runs, if this is pushed to {}", forecast.git_ref), STRONG))?;
    for pipeline in &forecast.pipelines {
        print_pipeline(pipeline)?;
    }
    if forecast.pipelines.iter().any(|pipeline| pipeline.fires) {
        return Ok(());
    }
    let deploys_later = forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets).any(|target| target.later);
    if deploys_later { say!("  the push itself starts no run") } else { say!("  nothing runs") }
}

fn print_pipeline(pipeline: &PipelineForecast) -> io::Result<()> {
    let name = paint(&pipeline.pipeline, STRONG);
    let deployed = pipeline.targets.iter().filter(|target| target.runs).count();
    match &pipeline.note {
        Some(note) => say!("  {name} {}", printable(note))?,
        None if deployed > 0 => say!("  {name} runs for {}", count(deployed, "target"))?,
        None if pipeline.fires => say!("  {name} runs")?,
        None if pipeline.targets.is_empty() => {}
        None if pipeline.targets.iter().all(|target| target.later) => say!("  {name} runs later")?,
        None => say!("  {name} cannot run")?,
    }
    for group in group_by_reasons(pipeline) {
        for target in group.targets {
            say!("    {}", printable(&target.to_string()))?;
        }
        if let Some(note) = group.note {
            say!("      {}", paint(note, WARNING))?;
        }
        changes::print("      ", group.changes)?;
    }
    Ok(())
}

/// Targets that run for the same reasons, which are therefore printed once.
struct TargetGroup<'a> {
    targets: Vec<&'a TargetId>,
    note: Option<&'a str>,
    changes: &'a [Change],
}

/// Groups a pipeline's targets, and keeps the pipeline's order.
fn group_by_reasons(pipeline: &PipelineForecast) -> Vec<TargetGroup<'_>> {
    let mut groups = Vec::new();
    let mut index_of_reasons = BTreeMap::new();
    for target in &pipeline.targets {
        let index = *index_of_reasons.entry((&target.changes, &target.note)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(TargetGroup { targets: Vec::new(), note: target.note.as_deref(), changes: &target.changes });
        }
        groups[index].targets.push(&target.target);
    }
    groups
}

fn print_manifests(manifests: &ManifestChanges) -> io::Result<()> {
    say!("\n{}", paint(&format!("Manifests of {}", manifests.target), STRONG))?;
    if let Some(problem) = &manifests.problem {
        say!("  {} {}", paint("cannot be rendered:", BAD), printable(problem))?;
    }
    if let Some(caveat) = &manifests.caveat {
        say!("  {} {}", paint("note:", WARNING), printable(caveat))?;
    }
    changes::print_diff("  ", &manifests.diff)
}
