//! A plan as a comment for a pull request. Whatever the repository says is inside code, and so stays text.

use std::collections::BTreeSet;

use crate::base::snapshot::short;
use crate::base::text::{count, printable};
use crate::daemon::queries::{Forecast, PipelineForecast};

/// GitHub takes 65,536 characters, and the other hosts more.
const LONGEST: usize = 60_000;
const LONGEST_DIFF: usize = 12_000;

pub fn plan(forecast: &Forecast) -> String {
    let (from, to) =
        (forecast.from.as_deref().map_or("nothing", short), forecast.to.as_deref().map_or("the working tree", short));
    let targets = || forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets);
    let now = BTreeSet::from_iter(targets().filter(|target| target.runs).map(|target| &target.target));
    let all = BTreeSet::from_iter(targets().filter(|target| target.runs || target.later).map(|target| &target.target));
    let later =
        if all.len() > now.len() { format!(" ({} not by this push)", all.len() - now.len()) } else { String::new() };
    let errors = forecast.diagnostics.iter().filter(|found| found.is_error()).count()
        + forecast.manifests.iter().filter(|changes| changes.is_broken).count();
    let errors = if errors > 0 { format!(", {}", count(errors, "error")) } else { String::new() };
    let mut parts = vec![format!(
        "## belay plan: {} to deploy{later}{errors}\n\nFrom {from} to {to}, if pushed to {}.\n",
        count(all.len(), "target"),
        code(&forecast.git_ref.to_string())
    )];
    let mut section = |title: &str, items: Vec<String>| {
        parts.extend((!items.is_empty()).then(|| format!("\n### {title}\n\n")).into_iter().chain(items));
    };
    let problems = forecast.diagnostics.iter().map(|found| {
        let hint = found.hint.as_ref().map(|hint| format!(" {}", code(hint))).unwrap_or_default();
        format!("- **{}** {}{hint}\n", if found.is_error() { "error" } else { "warning" }, code(&found.to_string()))
    });
    section("Problems", problems.collect());
    section("Runs", forecast.pipelines.iter().flat_map(pipeline).collect());
    let changes = forecast.entities.iter().flat_map(|entity| {
        entity
            .changes
            .iter()
            .map(|change| format!("- {} {}: {}\n", entity.kind, code(&entity.id), code(&change.to_string())))
    });
    section("Changes", changes.collect());
    section("Renames", forecast.renamed.iter().map(|renamed| format!("- {}\n", code(&renamed.to_string()))).collect());
    section(
        "Left running until `belay remove`",
        forecast.orphaned.iter().map(|target| format!("- {}\n", code(&target.to_string()))).collect(),
    );
    let diffs = forecast.manifests.iter().map(|changes| {
        let target = code(&changes.target.to_string());
        match &changes.problem {
            Some(problem) => format!("{target} cannot be rendered: {}\n\n", code(problem)),
            None => {
                format!("<details><summary>Diff</summary>\n\n{target}\n\n{}\n\n</details>\n\n", block(&changes.diff))
            }
        }
    });
    section("Manifests", diffs.collect());

    let (mut text, mut left_out) = (String::new(), 0);
    for part in parts {
        if left_out > 0 || text.len() + part.len() > LONGEST { left_out += 1 } else { text.push_str(&part) }
    }
    if left_out > 0 {
        text.push_str(&format!(
            "\nThere is no room for {} more; run `belay plan` to see all.",
            count(left_out, "item")
        ));
    }
    text.trim_end().to_owned()
}

fn pipeline(pipeline: &PipelineForecast) -> Vec<String> {
    let verdict = match &pipeline.note {
        Some(note) => code(note),
        None if pipeline.fires => "runs".to_owned(),
        None if pipeline.targets.is_empty() => return Vec::new(),
        None if pipeline.targets.iter().all(|target| target.later) => "runs later".to_owned(),
        None => "cannot run".to_owned(),
    };
    let targets = pipeline.targets.iter().map(|target| {
        let reasons = target.note.iter().cloned().chain(target.changes.iter().take(10).map(ToString::to_string));
        let reasons: String = reasons.map(|reason| format!("    - {}\n", code(&reason))).collect();
        format!(
            "  - {}{}\n{reasons}",
            code(&target.target.to_string()),
            if target.runs || target.later { "" } else { " is not deployed" }
        )
    });
    [format!("- {} {verdict}\n", code(&pipeline.pipeline))].into_iter().chain(targets).collect()
}

/// Returns more backticks than stand together anywhere in `text`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

fn code(text: &str) -> String {
    let text: String = printable(text).chars().take(1000).collect();
    let (fence, pad) = (fence(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn block(diff: &str) -> String {
    let shown = &diff[..diff.floor_char_boundary(LONGEST_DIFF)];
    let (fence, rest) = (fence(shown, 3), if shown.len() < diff.len() { "\n..." } else { "" });
    format!("{fence}diff\n{}{rest}\n{fence}", shown.trim_end())
}
