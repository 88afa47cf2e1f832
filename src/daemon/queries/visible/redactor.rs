//! Takes what belongs to other environments out of sentences.
//!
//! Details, notes and errors are written without knowing their reader, and many are stored. So they are all passed
//! through here on their way to a limited token, and the code that writes them need not think of it.

use std::collections::{BTreeSet, HashMap};

use super::files::FileAccess;
use super::hidden_names::HiddenNames;
use super::work::VisibleWork;
use crate::base::diagnostic::Hint;
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::Objects;
use crate::engine::Run;
use crate::model::entities::Input;
use crate::model::plan::Change;
use crate::system::rejection::Rejection;

/// Stands where a name was.
const RESTRICTED: &str = "[restricted]";
const HIDDEN_PROBLEM: &str = "there is an error in a file that this token may not read";

/// Redacts text for one token. The default redactor changes nothing.
#[derive(Default)]
pub struct Redactor {
    names: HiddenNames,
    /// The files that have problems, and that the token may not read.
    hidden_files: BTreeSet<String>,
    /// How a sentence begins to quote an error in a hidden file, such as `envs/prod.yaml:`.
    hidden_errors: BTreeSet<String>,
}

impl Redactor {
    /// Makes the redactor for a limited token. `run` is the run that the sentences are about, if there is one.
    pub(super) fn new(work: VisibleWork, objects: &dyn Objects, run: Option<&Run>) -> Self {
        let names = HiddenNames::collect(work, run);
        let mut hidden_files = BTreeSet::new();
        let mut hidden_errors = BTreeSet::new();
        for tip in work.revisions.tips().values() {
            let access =
                FileAccess { tip, objects, ledger: &work.state.ledger, reach: work.reach, hidden_names: &names };
            let mut readable_files = HashMap::new();
            for diagnostic in &tip.diagnostics {
                let file = &*diagnostic.at.file;
                let is_readable = *readable_files.entry(file).or_insert_with(|| access.may_read(file));
                if is_readable {
                    continue;
                }
                hidden_files.insert(file.to_owned());
                if diagnostic.is_error() {
                    hidden_errors.insert(format!("{file}:"));
                }
            }
        }
        Self { names, hidden_files, hidden_errors }
    }

    pub(super) fn hides_file(&self, file: &str) -> bool {
        self.hidden_files.contains(file)
    }

    /// Tells whether a whole name is hidden.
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

    /// Replaces hidden names, and cuts off an error that is quoted from a hidden file. Returns whether it cut one off.
    pub fn sentence(&self, text: &mut String) -> bool {
        let Some(start_of_error) = self.hidden_errors.iter().filter_map(|start| find_word(text, start)).min() else {
            self.names(text);
            return false;
        };
        text.truncate(start_of_error);
        self.names(text);
        text.push_str(HIDDEN_PROBLEM);
        true
    }

    /// Redacts a sentence, if there is one.
    pub fn optional(&self, text: &mut Option<String>) {
        if let Some(text) = text {
            self.sentence(text);
        }
    }

    /// Takes the hidden choices out of a hint that lists choices. Returns `None` for any other hint that is about
    /// something hidden, since the reader could not follow it.
    pub fn hint(&self, hint: &Hint) -> Option<Hint> {
        if hint.lists_choices() {
            return hint.without_choices(|text| self.hides(text));
        }
        let mut redacted = hint.to_string();
        self.sentence(&mut redacted);
        (redacted == **hint).then(|| hint.clone())
    }

    /// Redacts a refusal. If its hint cannot be shown, it gets a general one.
    pub fn rejection(&self, mut rejection: Rejection) -> Rejection {
        let has_hidden_error = self.outcome(&mut rejection.message);
        rejection.hint = if has_hidden_error {
            "ask someone whose token reaches every environment".into()
        } else {
            self.hint(&rejection.hint).unwrap_or_else(|| "`belay status` shows what this token reaches".into())
        };
        rejection
    }

    /// Redacts a line of an action's result. Returns whether an error was cut off.
    ///
    /// A result lists the targets that the action left out, each with its state and version, so a hidden target's
    /// whole clause goes.
    pub fn outcome(&self, text: &mut String) -> bool {
        let was_cut = self.sentence(text);
        let mut clauses: Vec<String> = text.split("; ").map(without_hidden_target).collect();
        clauses.dedup();
        *text = clauses.join("; ");
        was_cut
    }

    /// Tells whether a field such as `stages.network.outputs.database` was published by a stage that may be hidden.
    pub fn is_hidden_output(&self, field: &str) -> bool {
        let Some((stage, rest)) = field.strip_prefix("stages.").and_then(|path| path.split_once('.')) else {
            return false;
        };
        rest.contains("outputs.") && self.names.is_of_hidden_work(&stage.to_ascii_lowercase())
    }

    /// Redacts a list of changes. An output of a hidden stage loses its values altogether.
    pub fn changes(&self, changes: &mut [Change]) {
        for change in changes {
            match change {
                Change::Field { field, from, to } => {
                    let hides_values = self.is_hidden_output(field);
                    self.names(field);
                    for value in [from, to].into_iter().flatten() {
                        if hides_values {
                            RESTRICTED.clone_into(value);
                        }
                        self.names(value);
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

/// Shortens a clause about a hidden target: `but api in [restricted] has 1.2` becomes
/// `but a target in another environment`.
fn without_hidden_target(clause: &str) -> String {
    let Some((before, _)) = clause.split_once(&format!(" in {RESTRICTED}")) else { return clause.to_owned() };
    // The last word before ` in ` is the target's service.
    let lead = before.trim_end_matches(|character| character != ' ');
    format!("{lead}a target in another environment")
}

/// Finds `part` where it starts a word, so that `api.yaml:` is not found in `staging/api.yaml:`.
fn find_word(text: &str, part: &str) -> Option<usize> {
    let mut starts = text.match_indices(part).map(|(start, _)| start);
    starts.find(|start| *start == 0 || text[..*start].ends_with([' ', '(', '`']))
}
