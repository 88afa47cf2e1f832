//! `belay why`.

use std::io;

use super::{Format, TargetArguments};
use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::daemon::queries::{self, Query};
use crate::engine::Trigger;
use crate::model::plan::Change;
use crate::ui::cli::Outcome;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{self, NOTICE, STRONG, paint, say};

#[derive(clap::Args)]
pub struct Why {
    #[command(flatten)]
    targets: TargetArguments,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Why {
    pub fn run(self) -> Outcome {
        self.connection.open()?.show(
            &Query::Why(self.targets.into()),
            self.format.json,
            |answers: Vec<queries::Why>| {
                for (index, answer) in answers.iter().enumerate() {
                    if index > 0 {
                        say!()?;
                    }
                    show(answer)?;
                }
                let past =
                    answers.iter().flat_map(|answer| &answer.last_run).flat_map(|run| run.changes.iter().flatten());
                hint_at_loose_files(
                    past.chain(answers.iter().flat_map(|answer| &answer.pipelines).flat_map(|reason| &reason.changes)),
                )
            },
        )
    }
}

fn show(why: &queries::Why) -> io::Result<()> {
    let view = &why.target;
    let detail = view.detail.as_ref().map(|detail| format!(": {}", printable(detail))).unwrap_or_default();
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
    if let Some(run) = &why.last_run {
        say!(
            "  last run: {} {}, a {} run of `{}` at {}",
            run.id,
            output::status(&run.status),
            run.trigger,
            printable(&run.pipeline),
            short(&run.commit)
        )?;
        match &run.changes {
            Some(changes) => show_changes("    ", changes)?,
            None if run.trigger == Trigger::Push => say!("    the pipeline had not deployed it before")?,
            None => {}
        }
        run.note.iter().try_for_each(|note| say!("    {}", printable(note)))?;
    }
    for reason in &why.pipelines {
        say!(
            "  {}",
            printable(&format!("for `{}` on {}, it {}", reason.pipeline, reason.git_ref, reason.explanation))
        )?;
        if why.last_run.as_ref().and_then(|run| run.changes.as_ref()) != Some(&reason.changes) {
            show_changes("    ", &reason.changes)?;
        }
        reason.hint.iter().try_for_each(|hint| say!("    {}: {}", paint("hint", NOTICE), printable(hint)))?;
    }
    Ok(())
}

pub fn show_changes(indent: &str, changes: &[Change]) -> io::Result<()> {
    const SHOWN: usize = 12;
    changes.iter().take(SHOWN).try_for_each(|change| say!("{indent}{}", printable(&change.to_string())))?;
    if changes.len() > SHOWN {
        say!("{indent}and {} more, which `--json` lists", changes.len() - SHOWN)
    } else {
        Ok(())
    }
}

pub fn hint_at_loose_files<'a>(mut changes: impl Iterator<Item = &'a Change>) -> io::Result<()> {
    if !changes.any(|change| matches!(change, Change::LooseFile { .. })) {
        return Ok(());
    }
    say!(
        "\n{}: no entity names a loose file, so any script might read it, and it redeploys them all.\n      \
         List it under a service's `paths`, or give the pipeline `on.push.paths` or `paths-ignore`.",
        paint("hint", NOTICE)
    )
}
