//! `belay show`: prints one run in detail.

use std::io;

use indexmap::IndexMap;

use crate::base::expr::text_of;
use crate::base::snapshot::short;
use crate::base::text::{printable, word};
use crate::daemon::queries::{GraphNode, JobView, Query, RunDetail, RunView, StepView};
use crate::engine::{Choice, RunId, StageStatus};
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, FAINT, STRONG, graph, paint, prefixed, say};

#[derive(clap::Args)]
pub struct Show {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    request: RequestArgs,
}

impl Show {
    pub fn run(self) -> CommandResult {
        self.request.query(&Query::Run(self.run), print_run)
    }
}

fn print_run(detail: RunDetail) -> io::Result<()> {
    print_header(&detail.run)?;
    if let Some(reason) = &detail.freeze_override {
        say!("  freezes  overridden: {}", printable(reason))?;
    }
    print_graph(&detail.graph)?;
    for job in &detail.jobs {
        print_job(detail.run.id, job)?;
    }
    print_approvals(&detail)
}

fn print_header(run: &RunView) -> io::Result<()> {
    let title = paint(&format!("run {} of {}", run.id, run.pipeline), STRONG);
    say!("{title} {}", output::status(&run.status))?;

    let retry_of = prefixed(" of run ", run.retry_of);
    let actor = printable(&prefixed(" by ", run.actor.as_ref()));
    say!("  trigger  {}{retry_of}{actor}, {}", run.trigger, output::ago(run.created_at))?;

    let commit = format!("{} on {}  {}", short(&run.commit), run.git_ref, run.subject);
    say!("  commit   {}", printable(commit.trim_end()))?;
    for (name, value) in &run.inputs {
        say!("  input    {}", printable(&format!("{name}={}", text_of(value))))?;
    }
    Ok(())
}

fn print_graph(stages: &[GraphNode]) -> io::Result<()> {
    if stages.len() < 2 {
        return Ok(());
    }
    let dependencies: Vec<_> = stages.iter().map(|stage| &stage.after).collect();
    let lines = graph::draw(&dependencies);
    let width = lines.iter().map(|line| line.text.chars().count()).max().unwrap_or(0);
    say!()?;
    for line in lines {
        let Some(index) = line.node else {
            say!("{}", format!("  {}", line.text).trim_end())?;
            continue;
        };
        let stage = &stages[index];
        let environment = paint(&prefixed(" in ", stage.environment.as_ref()), FAINT);
        say!("  {:width$} {}{environment} {}", line.text, printable(&stage.name), count_statuses(&stage.statuses))?;
    }
    Ok(())
}

/// Sums up a stage over its targets, as in "2 succeeded, 1 failed". A single status has no number.
fn count_statuses(statuses: &[StageStatus]) -> String {
    if let [only] = statuses {
        return output::status(only);
    }
    let mut counts: IndexMap<String, usize> = IndexMap::new();
    for status in statuses {
        *counts.entry(output::status(status)).or_default() += 1;
    }
    let parts: Vec<String> = counts.iter().map(|(status, number)| format!("{number} {status}")).collect();
    parts.join(", ")
}

fn print_job(run: RunId, job: &JobView) -> io::Result<()> {
    let release = match (job.release, &job.version) {
        (Some(release), Some(version)) => format!("  release {release} ({version})"),
        (Some(release), None) => format!("  release {release}"),
        (None, _) => String::new(),
    };
    say!("\n{} {}{}", paint(&job.label, STRONG), output::status(&job.status), paint(&release, FAINT))?;
    if let Some(note) = &job.note {
        say!("  {}", printable(note))?;
    }
    if let Some(source) = &job.promoted_from {
        say!("  promoted from {}", printable(source))?;
    }
    if let Some(wait) = &job.waiting_for {
        say!("  waits for {}", printable(wait))?;
    }
    for warning in &job.warnings {
        say!("  a policy warns: {}", printable(warning))?;
    }
    for stage in &job.stages {
        say!("  {}{} {}", output::role_prefix(stage.role), printable(&stage.name), output::status(&stage.status))?;
        if matches!(stage.status, StageStatus::NotRun | StageStatus::Skipped) {
            continue;
        }
        for step in &stage.steps {
            print_step(run, step)?;
        }
    }
    Ok(())
}

fn print_step(run: RunId, step: &StepView) -> io::Result<()> {
    let took = output::took(step.started_at, step.ended_at);
    let message = step.message.as_deref().unwrap_or_default();
    let mut detail = String::new();
    for part in [took.as_str(), message] {
        if !part.is_empty() {
            detail.push_str("  ");
            detail.push_str(part);
        }
    }
    let indent = "  ".repeat(step.depth + 2);
    say!("{indent}{} {}{}", printable(&step.name), output::status(&step.status), paint(&detail, FAINT))?;

    // A step whose only choice is `mark-failed` is still under way, and waits for no decision.
    if let Some(handle) = &step.handle
        && step.choices != [Choice::MarkFailed]
    {
        let choices = step.choices.iter().map(word).collect::<Vec<_>>().join(", ");
        say!("{indent}  To decide: `belay intervene {run} ACTION --step {handle}`, with one of: {choices}")?;
    }
    Ok(())
}

fn print_approvals(detail: &RunDetail) -> io::Result<()> {
    for approval in &detail.approvals {
        say!()?;
        output::approval::print(approval)?;
    }
    let run = detail.run.id;
    let plan = &detail.plan;
    for approval in detail.approvals.iter().filter(|approval| approval.pending) {
        let id = &approval.id;
        say!("\nTo decide on {}:", printable(&approval.name))?;
        say!("  belay approve {run} --plan {plan} --approval {id}, or belay reject {run} --approval {id}")?;
    }
    Ok(())
}
