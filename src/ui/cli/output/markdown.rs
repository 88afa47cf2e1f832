//! Formats a plan as a comment for a pull request.
//!
//! Text from the repository always goes inside a code span or block, so that it cannot act as markup.

use std::collections::BTreeSet;

use super::prefixed;
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::short;
use crate::base::text::{count, printable};
use crate::daemon::queries::{Forecast, ManifestChanges, PipelineForecast};

/// GitHub takes 65,536 characters, and the other hosts more.
const MAX_COMMENT_LENGTH: usize = 60_000;
const MAX_DIFF_LENGTH: usize = 12_000;
const MAX_CODE_SPAN_LENGTH: usize = 1000;
const MAX_CHANGES_PER_TARGET: usize = 10;

pub fn plan(forecast: &Forecast) -> String {
    let mut comment = Comment::default();
    comment.push(&summary(forecast));
    comment.push_section("Problems", forecast.diagnostics.iter().map(problem_item));
    comment.push_section("Runs", forecast.pipelines.iter().flat_map(pipeline_items));
    comment.push_section("Changes", change_items(forecast));
    comment.push_section("Renames", forecast.renamed.iter().map(code_item));
    comment.push_section("Left running until `belay remove`", forecast.orphaned.iter().map(code_item));
    comment.push_section("Manifests", forecast.manifests.iter().map(manifests_item));
    comment.finish()
}

/// A comment of limited length. Once an item does not fit, that item and all later ones are only counted.
#[derive(Default)]
struct Comment {
    text: String,
    items_left_out: usize,
}

impl Comment {
    fn push(&mut self, item: &str) {
        if self.items_left_out > 0 || self.text.len() + item.len() > MAX_COMMENT_LENGTH {
            self.items_left_out += 1;
        } else {
            self.text.push_str(item);
        }
    }

    /// Adds items under a heading. A section without items gets no heading.
    fn push_section(&mut self, title: &str, items: impl IntoIterator<Item = String>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.push(&format!("\n### {title}\n\n"));
            }
            self.push(&item);
        }
    }

    fn finish(mut self) -> String {
        if self.items_left_out > 0 {
            let items = count(self.items_left_out, "item");
            self.text.push_str(&format!("\nThere is no room for {items} more; run `belay plan` to see all."));
        }
        self.text.trim_end().to_owned()
    }
}

fn summary(forecast: &Forecast) -> String {
    let mut deployed_by_push = BTreeSet::new();
    let mut deployed = BTreeSet::new();
    for target in forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets) {
        if target.runs {
            deployed_by_push.insert(&target.target);
        }
        if target.runs || target.later {
            deployed.insert(&target.target);
        }
    }
    let deployed_later = deployed.len() - deployed_by_push.len();
    let file_errors = forecast.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    let errors = file_errors + forecast.manifests.iter().filter(|changes| changes.is_broken).count();

    let mut title = format!("## belay plan: {} to deploy", count(deployed.len(), "target"));
    if deployed_later > 0 {
        title.push_str(&format!(" ({deployed_later} not by this push)"));
    }
    if errors > 0 {
        title.push_str(&format!(", {}", count(errors, "error")));
    }
    let from = forecast.from.as_deref().map_or("nothing", short);
    let to = forecast.to.as_deref().map_or("the working tree", short);
    format!("{title}\n\nFrom {from} to {to}, if pushed to {}.\n", code(&forecast.git_ref.to_string()))
}

fn problem_item(diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.is_error() { "error" } else { "warning" };
    let hint = prefixed(" ", diagnostic.hint.as_deref().map(code));
    format!("- **{level}** {}{hint}\n", code(&diagnostic.to_string()))
}

/// Returns an item for the pipeline, followed by an item for each of its targets.
fn pipeline_items(pipeline: &PipelineForecast) -> Vec<String> {
    let outcome = match &pipeline.note {
        Some(note) => code(note),
        None if pipeline.fires => "runs".to_owned(),
        None if pipeline.targets.is_empty() => return Vec::new(),
        None if pipeline.targets.iter().all(|target| target.later) => "runs later".to_owned(),
        None => "cannot run".to_owned(),
    };
    let mut items = vec![format!("- {} {outcome}\n", code(&pipeline.pipeline))];
    for target in &pipeline.targets {
        let remark = if target.runs || target.later { "" } else { " is not deployed" };
        let mut item = format!("  - {}{remark}\n", code(&target.target.to_string()));
        if let Some(note) = &target.note {
            item.push_str(&format!("    - {}\n", code(note)));
        }
        for change in target.changes.iter().take(MAX_CHANGES_PER_TARGET) {
            item.push_str(&format!("    - {}\n", code(&change.to_string())));
        }
        items.push(item);
    }
    items
}

fn change_items(forecast: &Forecast) -> Vec<String> {
    let mut items = Vec::new();
    for entity in &forecast.entities {
        for change in &entity.changes {
            items.push(format!("- {} {}: {}\n", entity.kind, code(&entity.id), code(&change.to_string())));
        }
    }
    items
}

fn manifests_item(changes: &ManifestChanges) -> String {
    let target = code(&changes.target.to_string());
    if let Some(problem) = &changes.problem {
        return format!("{target} cannot be rendered: {}\n\n", code(problem));
    }
    let mut item = String::new();
    if let Some(caveat) = &changes.caveat {
        item.push_str(&format!("{target}: {}\n\n", code(caveat)));
    }
    if !changes.diff.is_empty() {
        let diff = diff_block(&changes.diff);
        item.push_str(&format!("<details><summary>Diff</summary>\n\n{target}\n\n{diff}\n\n</details>\n\n"));
    }
    item
}

fn code_item(value: &impl ToString) -> String {
    format!("- {}\n", code(&value.to_string()))
}

fn code(text: &str) -> String {
    let text: String = printable(text).chars().take(MAX_CODE_SPAN_LENGTH).collect();
    let fence = fence(&text, 1);
    // A space keeps a backtick at either end of the text from joining the fence.
    let padding = if text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn diff_block(diff: &str) -> String {
    let shown = &diff[..diff.floor_char_boundary(MAX_DIFF_LENGTH)];
    let fence = fence(shown, 3);
    let ellipsis = if shown.len() < diff.len() { "\n..." } else { "" };
    format!("{fence}diff\n{}{ellipsis}\n{fence}", shown.trim_end())
}

/// Returns a run of backticks that is longer than any run in `text`.
fn fence(text: &str, min_length: usize) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_length.max(longest_run + 1))
}
