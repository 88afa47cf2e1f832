//! Takes what belongs to other environments out of sentences.
//!
//! Details, notes and errors are written without knowing their reader, and many are stored. So they are all passed
//! through here on their way to a limited token, and the code that writes them need not think of it.

use std::collections::{BTreeSet, HashMap};

use super::Visible;
use super::names::Names;
use crate::base::expr::{Value, text_of};
use crate::daemon::queries::Rejection;
use crate::engine::Run;
use crate::model::entities::Input;
use crate::model::plan::Change;

/// Stands where a name was.
const RESTRICTED: &str = "[restricted]";
const HIDDEN_PROBLEM: &str = "there is an error in a file that this token may not read";

/// The default one changes nothing.
#[derive(Default)]
pub struct Redactor {
    names: Names,
    /// The files that have problems, and that the token may not read.
    hidden_files: BTreeSet<String>,
    /// How a sentence begins to quote an error of one of those.
    hidden_errors: BTreeSet<String>,
}

impl Visible<'_> {
    /// `run` is the run that the sentences are about, if there is one.
    pub fn redactor(&self, run: Option<&Run>) -> Redactor {
        if !self.is_limited() {
            return Redactor::default();
        }
        let mut redactor = Redactor { names: Names::hidden_from(self, run), ..Redactor::default() };
        for tip in self.world.tips.values() {
            let mut readable = HashMap::new();
            for diagnostic in &tip.diagnostics {
                let file = &*diagnostic.at.file;
                if *readable.entry(file).or_insert_with(|| self.may_read_file(tip, file, &redactor.names)) {
                    continue;
                }
                redactor.hidden_files.insert(file.to_owned());
                if diagnostic.is_error() {
                    redactor.hidden_errors.insert(format!("{file}:"));
                }
            }
        }
        redactor
    }
}

impl Redactor {
    pub(super) fn hides_file(&self, file: &str) -> bool {
        self.hidden_files.contains(file)
    }

    pub fn is_hidden_name(&self, name: &str) -> bool {
        self.names.is_hidden(name)
    }

    /// Tells whether a name, or a part of it, is hidden.
    pub fn hides(&self, name: &str) -> bool {
        self.names.is_hidden(name) || !self.names.find_in_sentence(name).is_empty()
    }

    /// Redacts a text that is likely to be one name and nothing else.
    pub fn name(&self, text: &mut String) {
        if self.names.is_hidden(text) {
            RESTRICTED.clone_into(text);
        } else {
            self.names(text);
        }
    }

    /// Replaces hidden names, and leaves the rest.
    pub fn names(&self, text: &mut String) {
        for place in self.names.find_in_sentence(text).into_iter().rev() {
            text.replace_range(place, RESTRICTED);
        }
    }

    /// Also cuts off an error that is quoted from a hidden file. Returns whether there was one.
    pub fn sentence(&self, text: &mut String) -> bool {
        let quote = self.hidden_errors.iter().filter_map(|start| find_word(text, start)).min();
        if let Some(start) = quote {
            text.truncate(start);
        }
        self.names(text);
        if quote.is_some() {
            text.push_str(HIDDEN_PROBLEM);
        }
        quote.is_some()
    }

    pub fn optional(&self, text: &mut Option<String>) {
        if let Some(text) = text {
            self.sentence(text);
        }
    }

    /// Returns `None` for a hint that is about something hidden, since the reader could not follow it.
    pub fn hint(&self, hint: &str) -> Option<String> {
        for lead in ["the choices are: ", "the choices include: "] {
            if let Some((before, list)) = hint.split_once(lead) {
                let choices = Vec::from_iter(list.split(", ").filter(|choice| !self.hides(choice)));
                if choices.is_empty() || self.hides(before) {
                    return None;
                }
                return Some(format!("{before}{lead}{}", choices.join(", ")));
            }
        }
        let mut redacted = hint.to_owned();
        self.sentence(&mut redacted);
        (redacted == hint).then_some(redacted)
    }

    pub fn rejection(&self, mut rejection: Rejection) -> Rejection {
        if self.outcome(&mut rejection.message) {
            "ask someone whose token reaches every environment".clone_into(&mut rejection.hint);
        } else {
            let fallback = "`belay status` shows what this token reaches";
            rejection.hint = self.hint(&rejection.hint).unwrap_or_else(|| fallback.to_owned());
        }
        rejection
    }

    /// Redacts what an action says of itself. That lists the targets which it left out, each with its state and
    /// version, so a hidden target's whole clause goes. Returns whether an error was cut off.
    pub fn outcome(&self, text: &mut String) -> bool {
        // A rollback lists each difference as `  FIELD OLD -> NEW`.
        if let Some((field, _)) = text.trim_start().split_once(' ')
            && self.is_hidden_output(field)
        {
            *text = format!("  {field} changed");
        }
        let was_cut = self.sentence(text);
        let mut clauses = Vec::new();
        for clause in text.split("; ") {
            let Some((before, _)) = clause.split_once(&format!(" in {RESTRICTED}")) else {
                clauses.push(clause.to_owned());
                continue;
            };
            // The last word before ` in ` is the target's service.
            let lead = before.trim_end_matches(|letter| letter != ' ');
            clauses.push(format!("{lead}a target in another environment"));
        }
        clauses.dedup();
        *text = clauses.join("; ");
        was_cut
    }

    /// Tells whether a field such as `stages.network.outputs.database` was published by a stage that may be hidden.
    fn is_hidden_output(&self, field: &str) -> bool {
        let Some((stage, rest)) = field.strip_prefix("stages.").and_then(|path| path.split_once('.')) else {
            return false;
        };
        rest.contains("outputs.") && self.names.is_of_hidden_work(&stage.to_ascii_lowercase())
    }

    pub fn changes(&self, changes: &mut [Change]) {
        for change in changes {
            match change {
                Change::Field { field, from, to } => {
                    if self.is_hidden_output(field) {
                        for value in [&mut *from, &mut *to].into_iter().flatten() {
                            RESTRICTED.clone_into(value);
                        }
                    }
                    for text in [Some(field), from.as_mut(), to.as_mut()].into_iter().flatten() {
                        self.names(text);
                    }
                }
                Change::File { path, .. } | Change::LooseFile { path, .. } => self.names(path),
                Change::Entity { .. } => {}
            }
        }
    }

    /// Returns an input's declaration without the choices and default that name something hidden.
    pub fn input(&self, input: &Input) -> Input {
        let mut input = input.clone();
        input.choices.retain(|choice| !self.hides(&text_of(choice)));
        if let Some(default) = &mut input.default {
            self.value(default);
        }
        input
    }

    /// Redacts an input's value, which may choose environments.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.name(text),
            Value::Array(items) => {
                for item in items {
                    self.value(item);
                }
            }
            Value::Object(fields) => {
                fields.retain(|name, _| !self.hides(name));
                for field in fields.values_mut() {
                    self.value(field);
                }
            }
            _ => {}
        }
    }
}

/// Finds `part` where it starts a word, so that `api.yaml:` is not found in `staging/api.yaml:`.
fn find_word(text: &str, part: &str) -> Option<usize> {
    let mut starts = text.match_indices(part).map(|(start, _)| start);
    starts.find(|start| *start == 0 || text[..*start].ends_with([' ', '(', '`']))
}
