//! `belay why`: explains why a service did or did not deploy.

use std::io;

use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::daemon::queries::{self, Query, TargetView};
use crate::engine::Trigger;
use crate::model::plan::Change;
use crate::ui::cli::args::{RequestArgs, TargetArgs};
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, NOTICE, STRONG, paint, prefixed, say};

#[derive(clap::Args)]
pub struct Why {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    request: RequestArgs,
}

impl Why {
    pub fn run(self) -> CommandResult {
        self.request.query(&Query::Why(self.targets.into()), print_answers)
    }
}

fn print_answers(answers: Vec<queries::Why>) -> io::Result<()> {
    for (index, answer) in answers.iter().enumerate() {
        if index > 0 {
            say!()?;
        }
        print_target(&answer.target)?;
        if let Some(unverified) = answer.unverified_unless_repeated() {
            say!("  note: {}", printable(unverified))?;
        }
        print_last_run(answer)?;
        print_pipelines(answer)?;
    }
    output::changes::hint_at_loose_files(answers.iter().flat_map(all_changes))
}

fn print_target(view: &TargetView) -> io::Result<()> {
    let detail = prefixed(": ", view.detail.as_deref().map(printable));
    say!("{} {}{detail}", paint(&view.target.to_string(), STRONG), output::status(&view.state))?;
    if let (Some(release), Some(commit)) = (view.release, &view.commit) {
        let version = view.version.as_ref().map(|version| format!(" ({})", printable(version))).unwrap_or_default();
        let label = if view.may_be_running { "may be running" } else { "last good" };
        say!("  {label}: release {release}{version}, from commit {}", short(commit))?;
    }
    if let Some(last_good) = &view.last_good {
        say!("  last good: {}", printable(last_good))?;
    }
    if !view.barred.is_empty() {
        say!("  barred: {}", printable(&view.barred.join("; ")))?;
    }
    Ok(())
}

fn print_last_run(answer: &queries::Why) -> io::Result<()> {
    let Some(run) = &answer.last_run else { return Ok(()) };
    say!(
        "  last run: {} {}, a {} run of `{}` at {}",
        run.id,
        output::status(&run.status),
        run.trigger,
        printable(&run.pipeline),
        short(&run.commit)
    )?;
    match &run.changes {
        Some(changes) => output::changes::print("    ", changes)?,
        None if run.trigger == Trigger::Push => say!("    the pipeline had not deployed it before")?,
        None => {}
    }
    if let Some(note) = &run.note {
        say!("    {}", printable(note))?;
    }
    Ok(())
}

fn print_pipelines(answer: &queries::Why) -> io::Result<()> {
    for reason in &answer.pipelines {
        let line = format!("for `{}` on {}, it {}", reason.pipeline, reason.git_ref, reason.explanation);
        say!("  {}", printable(&line))?;
        let already_printed = changes_of_last_run(answer) == Some(&reason.changes);
        if !already_printed {
            output::changes::print("    ", &reason.changes)?;
        }
        if let Some(hint) = &reason.hint {
            say!("    {}: {}", paint("hint", NOTICE), printable(hint))?;
        }
    }
    Ok(())
}

fn changes_of_last_run(answer: &queries::Why) -> Option<&Vec<Change>> {
    answer.last_run.as_ref()?.changes.as_ref()
}

fn all_changes(answer: &queries::Why) -> impl Iterator<Item = &Change> {
    let past = changes_of_last_run(answer).into_iter().flatten();
    let pending = answer.pipelines.iter().flat_map(|reason| &reason.changes);
    past.chain(pending)
}
