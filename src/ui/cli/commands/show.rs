//! `belay show`.

use std::io;

use super::Format;
use crate::base::expr::text_of;
use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::base::text::word;
use crate::daemon::queries::ApprovalView;
use crate::daemon::queries::GraphNode;
use crate::daemon::queries::{JobView, Query, RunDetail};
use crate::engine::Choice;
use crate::engine::{RunId, StageStatus};
use crate::ui::cli::Outcome;
use crate::ui::cli::client::Connection;
use crate::ui::cli::graph;
use crate::ui::cli::output::{self, FAINT, STRONG, paint, say};
use indexmap::IndexMap;

#[derive(clap::Args)]
pub struct Show {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Show {
    pub fn run(self) -> Outcome {
        self.connection.open()?.show(
            &Query::Run(self.run),
            self.format.json,
            |RunDetail { run, jobs, graph, plan, approvals, freeze_override }| {
                say!(
                    "{} {}",
                    paint(&format!("run {} of {}", run.id, run.pipeline), STRONG),
                    output::status(&run.status)
                )?;
                let of = run.retry_of.map(|first| format!(" of run {first}")).unwrap_or_default();
                let by = run.actor.as_ref().map(|actor| format!(" by {actor}")).unwrap_or_default();
                say!("  trigger  {}{of}{}, {}", run.trigger, printable(&by), output::ago(run.created_at))?;
                say!(
                    "  commit   {}",
                    printable(format!("{} on {}  {}", short(&run.commit), run.git_ref, run.subject).trim_end())
                )?;
                run.inputs.iter().try_for_each(|(name, value)| {
                    say!("  input    {}", printable(&format!("{name}={}", text_of(value))))
                })?;
                freeze_override.iter().try_for_each(|reason| say!("  freezes  overridden: {}", printable(reason)))?;
                show_graph(&graph)?;
                jobs.iter().try_for_each(|job| show_job(run.id, job))?;
                approvals.iter().try_for_each(|approval| say!().and_then(|()| super::approve::show(approval)))?;
                approvals.iter().filter(|approval| approval.pending).try_for_each(
                    |ApprovalView { id, name, .. }| {
                        say!("\nTo decide on {}:", printable(name))?;
                        say!(
                            "  belay approve {0} --plan {plan} --approval {id}, or belay reject {0} --approval {id}",
                            run.id
                        )
                    },
                )
            },
        )
    }
}

fn show_graph(graph: &[GraphNode]) -> io::Result<()> {
    if graph.len() < 2 {
        return Ok(());
    }
    let lines = graph::draw(&Vec::from_iter(graph.iter().map(|node| &node.after)));
    let width = lines.iter().map(|(line, _)| line.chars().count()).max().unwrap_or(0);
    say!()?;
    for (line, node) in lines {
        let Some(GraphNode { name, environment, statuses, .. }) = node.map(|node| &graph[node]) else {
            say!("{}", format!("  {line}").trim_end())?;
            continue;
        };
        let mut counts = IndexMap::new();
        statuses.iter().for_each(|status| *counts.entry(output::status(status)).or_insert(0) += 1);
        let counted = counts.into_iter().map(|(word, n)| if statuses.len() > 1 { format!("{n} {word}") } else { word });
        let place = environment.as_ref().map(|id| format!(" in {id}")).unwrap_or_default();
        say!("  {line:width$} {}{} {}", printable(name), paint(&place, FAINT), Vec::from_iter(counted).join(", "))?;
    }
    Ok(())
}

fn show_job(run: RunId, job: &JobView) -> io::Result<()> {
    let version = job.version.as_ref().map(|version| format!(" ({version})")).unwrap_or_default();
    let release = job.release.map(|release| format!("  release {release}{version}")).unwrap_or_default();
    say!("\n{} {}{}", paint(&job.label, STRONG), output::status(&job.status), paint(&release, FAINT))?;
    job.note.iter().try_for_each(|note| say!("  {}", printable(note)))?;
    let remarks = [
        ("promoted from", job.promoted_from.as_slice()),
        ("waits for", job.waiting_for.as_slice()),
        ("a policy warns:", &job.warnings),
    ];
    remarks
        .iter()
        .try_for_each(|(lead, texts)| texts.iter().try_for_each(|text| say!("  {lead} {}", printable(text))))?;
    for stage in &job.stages {
        let role = output::role(stage.role);
        say!("  {role}{} {}", printable(&stage.name), output::status(&stage.status))?;
        for step in stage.steps.iter().filter(|_| !matches!(stage.status, StageStatus::NotRun | StageStatus::Skipped)) {
            let took = output::took(step.started_at, step.ended_at);
            let detail: String = [&took]
                .into_iter()
                .chain(&step.message)
                .filter(|text| !text.is_empty())
                .map(|text| format!("  {text}"))
                .collect();
            let indent = "  ".repeat(step.depth + 2);
            say!("{indent}{} {}{}", printable(&step.name), output::status(&step.status), paint(&detail, FAINT))?;
            if let Some(handle) = step.handle.as_ref().filter(|_| step.choices != [Choice::MarkFailed]) {
                let choices = Vec::from_iter(step.choices.iter().map(word)).join(", ");
                say!("{indent}  To decide: `belay intervene {run} ACTION --step {handle}`, with one of: {choices}")?;
            }
        }
    }
    Ok(())
}
