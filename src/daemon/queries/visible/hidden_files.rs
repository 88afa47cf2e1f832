//! Decides which errors a token may read, and finds the others in a text.
//!
//! A stored text, or an error in an earlier commit, may quote a file that has since been repaired, split or deleted.
//! The tips cannot tell what that file held then, so an error is withheld unless it is known to be readable.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::files::FileAccess;
use crate::base::diagnostic::Diagnostic;
use crate::engine::Job;
use crate::model::plan::Revision;

#[derive(Default)]
pub(super) struct HiddenFiles {
    /// The files that have problems at a tip, and that the token may not read.
    with_problems: BTreeSet<String>,
    /// Those of them that have an error, and not only warnings.
    with_errors: BTreeSet<String>,
    /// The errors that the token may read. Each is an error's whole text, or only the place that it starts with.
    readable_errors: BTreeSet<String>,
}

impl HiddenFiles {
    /// Adds the files of one tip.
    pub fn add_tip(&mut self, access: &FileAccess) {
        let mut readable_files = HashMap::new();
        for problem in problems_of(access.tip) {
            let file = &*problem.at.file;
            let is_readable = *readable_files.entry(file).or_insert_with(|| access.may_read(file));
            if is_readable {
                self.allow(problem);
            } else {
                self.hide(problem);
            }
        }
    }

    /// Allows the errors that a visible job has met in its own stages, steps and manifests.
    pub fn add_visible_job(&mut self, job: &Job) {
        let records = job.stages.iter().flat_map(|stage| &stage.steps);
        for message in records.filter_map(|record| record.message.as_deref()) {
            for place in places_in(message) {
                // A policy can fail any step, but belongs to no environment.
                if !place.file.to_ascii_lowercase().ends_with(".rego") {
                    self.readable_errors.insert(place.text.to_owned());
                }
            }
        }
        for place in places_in(job.note.as_deref().unwrap_or_default()) {
            if job.work.spec.stages.iter().any(|stage| *stage.at.file == *place.file) {
                self.readable_errors.insert(place.text.to_owned());
            }
        }
    }

    pub fn allow(&mut self, problem: &Diagnostic) {
        self.readable_errors.insert(problem.to_string());
    }

    pub fn hide(&mut self, problem: &Diagnostic) {
        let file = problem.at.file.to_string();
        if problem.is_error() {
            self.with_errors.insert(file.clone());
        }
        self.with_problems.insert(file);
    }

    pub fn contains(&self, file: &str) -> bool {
        self.with_problems.contains(file)
    }

    pub fn has_error_in(&self, file: &str) -> bool {
        self.with_errors.contains(file)
    }

    pub fn hides(&self, problem: &Diagnostic) -> bool {
        self.has_error_in(&problem.at.file) || !self.readable_errors.contains(&problem.to_string())
    }

    /// Finds where a text first quotes an error that the token may not read.
    pub fn find_error(&self, text: &str) -> Option<usize> {
        // An error about a whole file has no line, so a file that is broken now is also looked for by its name.
        let in_broken_files = self.with_errors.iter().filter_map(|file| find_path(text, &format!("{file}:")));
        let unknown = places_in(text).filter(|place| !self.is_in_readable_error(text, place));
        in_broken_files.chain(unknown.map(|place| place.start)).min()
    }

    fn is_in_readable_error(&self, text: &str, place: &Place) -> bool {
        let end = place.start + place.text.len();
        let mut quotes = self.readable_errors.iter().flat_map(|error| text.match_indices(error.as_str()));
        quotes.any(|(start, quote)| start <= place.start && end <= start + quote.len())
    }
}

/// Lists a tip's diagnostics, and the errors of its plans, which a sentence quotes in their own words.
fn problems_of(tip: &Revision) -> Vec<&Diagnostic> {
    let mut problems: Vec<&Diagnostic> = tip.diagnostics.iter().collect();
    for plan in tip.plans.values() {
        match plan {
            Ok(plan) => {
                let errors = plan.jobs.iter().filter_map(|job| job.content.as_ref().err());
                problems.extend(errors.map(AsRef::as_ref));
            }
            Err(problem) => problems.push(problem),
        }
    }
    problems
}

/// How an error starts, such as `envs/prod.yaml:3:7: `.
struct Place<'a> {
    text: &'a str,
    file: &'a str,
    /// Where `text` is in the text that was searched.
    start: usize,
}

impl<'a> Place<'a> {
    /// Returns `None` for a time, such as `2030-01-01T09:30:00: `, and for an address with its ports.
    fn read(found: &Captures<'a>) -> Option<Self> {
        let whole = found.get(0)?;
        let file = found.get(1)?.as_str();
        let is_number = !file.is_empty() && file.chars().all(|c| c.is_ascii_digit() || "-.T".contains(c));
        if is_number {
            return None;
        }
        Some(Self { text: whole.as_str(), file, start: whole.start() })
    }
}

fn places_in(text: &str) -> impl Iterator<Item = Place<'_>> {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([\w./@+~-]*):\d+:\d+: ").expect("it is valid"));
    PLACE.captures_iter(text).filter_map(|found| Place::read(&found))
}

/// Finds `path` where it is not the end of a longer one, so that `api.yaml` is not found in `staging/api.yaml`.
fn find_path(text: &str, path: &str) -> Option<usize> {
    let is_part_of_path = |character: char| character.is_alphanumeric() || "/._-".contains(character);
    let mut starts = text.match_indices(path).map(|(start, _)| start);
    starts.find(|start| !text[..*start].ends_with(is_part_of_path))
}
