//! Takes what belongs to other environments out of sentences.
//!
//! Details, notes and errors are written without knowing their reader, so they are all passed through here on their
//! way to a limited token. A [`Statement`] says which of its parts are about a target or a file. Plain text, which is
//! all that is stored, is searched for hidden names and errors.

use super::files::FileAccess;
use super::hidden_files::HiddenFiles;
use super::hidden_names::HiddenNames;
use super::reach::Reach;
use super::work::VisibleWork;
use crate::base::diagnostic::{Diagnostic, Hint};
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::Objects;
use crate::engine::Run;
use crate::model::catalog::TargetId;
use crate::model::entities::Input;
use crate::model::plan::Change;
use crate::model::statement::{Part, Statement};
use crate::system::access::Principal;
use crate::system::rejection::Rejection;

/// Stands where a name was.
const RESTRICTED: &str = "[restricted]";
const HIDDEN_PROBLEM: &str = "there is an error in a file that this token may not read";
const HIDDEN_TARGET: &str = "a target in another environment";

/// Redacts text for one token. The default redactor changes nothing.
#[derive(Default)]
pub struct Redactor {
    who: Option<Principal>,
    names: HiddenNames,
    files: HiddenFiles,
}

/// What a token may read of a statement.
#[derive(Default)]
pub struct Redacted {
    pub text: Statement,
    pub had_hidden_error: bool,
}

impl Redacted {
    fn hidden_problem() -> Self {
        Self { text: HIDDEN_PROBLEM.into(), had_hidden_error: true }
    }
}

impl Redactor {
    /// Makes the redactor for a limited token. `run` is the run that the sentences are about, if there is one.
    pub(super) fn new(work: VisibleWork, objects: &dyn Objects, run: Option<&Run>) -> Self {
        let names = HiddenNames::collect(work, run);
        let mut files = HiddenFiles::default();
        for tip in work.revisions.tips().values() {
            let access =
                FileAccess { tip, objects, ledger: &work.state.ledger, reach: work.reach, hidden_names: &names };
            files.add_tip(&access);
        }
        if let Some(run) = run {
            for (job, is_seen) in run.jobs.iter().zip(work.reach.jobs_seen(run)) {
                if is_seen {
                    files.add_visible_job(job);
                }
            }
        }
        Self { who: Some(work.reach.principal().clone()), names, files }
    }

    pub(super) fn hides_file(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    fn hides_problem(&self, problem: &Diagnostic) -> bool {
        self.who.is_some() && self.files.hides(problem)
    }

    fn hides_target(&self, target: &TargetId) -> bool {
        self.who.as_ref().is_some_and(|who| !Reach::new(who).sees(target))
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

    /// Replaces hidden names in plain text. From where it quotes a hidden error, all of it is withheld, as nothing says
    /// how much is quoted. Returns whether that was so.
    pub fn sentence(&self, text: &mut String) -> bool {
        if self.who.is_none() {
            return false;
        }
        let Some(place) = self.files.find_error(text) else {
            self.names(text);
            return false;
        };
        text.truncate(place);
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
    pub fn rejection(&self, rejection: Rejection) -> Rejection {
        let message = self.statement(&rejection.to_statement());
        let hint = if message.had_hidden_error {
            "ask someone whose token reaches every environment".into()
        } else {
            self.hint(&rejection.hint).unwrap_or_else(|| "`belay status` shows what this token reaches".into())
        };
        rejection.code.because(message.text, hint)
    }

    /// Redacts a statement. All that it says of a hidden target goes, as that may be the target's state and version.
    pub fn statement(&self, statement: &Statement) -> Redacted {
        let mut whole = Redacted::default();
        for part in statement.parts() {
            let part = self.part(part);
            whole.text = whole.text.followed_by(part.text);
            whole.had_hidden_error |= part.had_hidden_error;
        }
        whole
    }

    fn part(&self, part: &Part) -> Redacted {
        match part {
            Part::Words(words) => self.words(words.clone()),
            Part::Problem(problem) if self.hides_problem(problem) => Redacted::hidden_problem(),
            Part::Mistake(problem) if self.files.has_error_in(&problem.at.file) => Redacted::hidden_problem(),
            Part::Problem(problem) | Part::Mistake(problem) => {
                let mut text = problem.to_string();
                self.names(&mut text);
                Redacted { text: text.into(), had_hidden_error: false }
            }
            Part::About(target, clause) if self.hides_target(target) => {
                Redacted { text: HIDDEN_TARGET.into(), ..self.statement(clause) }
            }
            Part::About(target, clause) => {
                let clause = self.statement(clause);
                Redacted { text: Statement::concerning(target, clause.text), ..clause }
            }
            Part::List(clauses) => self.list(clauses),
        }
    }

    fn words(&self, mut text: String) -> Redacted {
        let had_hidden_error = self.sentence(&mut text);
        Redacted { text: text.into(), had_hidden_error }
    }

    fn list(&self, clauses: &[Statement]) -> Redacted {
        let clauses: Vec<Redacted> = clauses.iter().map(|clause| self.statement(clause)).collect();
        let had_hidden_error = clauses.iter().any(|clause| clause.had_hidden_error);
        let mut texts: Vec<Statement> = clauses.into_iter().map(|clause| clause.text).collect();
        // Hidden targets read alike, and how many there are is not the reader's to know.
        texts.dedup_by_key(|text| text.to_string());
        Redacted { text: Statement::list(texts), had_hidden_error }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::diagnostic::{Code, Location};
    use crate::system::rejection::RejectionCode;

    fn error(file: &str, line: usize, message: &str) -> Diagnostic {
        Diagnostic::error(Code::UnknownKey, &Location { line, ..Location::start_of(file) }, message)
    }

    /// The token reaches staging, and may read `staging/prod.yaml` but not `prod.yaml`. Both are broken.
    fn redactor() -> Redactor {
        let who = serde_json::json!({"name": "dev", "roles": ["deployer"], "environments": ["staging"]});
        let mut redactor = Redactor { who: serde_json::from_value(who).ok(), ..Redactor::default() };
        redactor.files.hide(&error("prod.yaml", 3, "unknown key `passwrd`"));
        redactor.files.allow(&error("staging/prod.yaml", 1, "unknown key `x`"));
        redactor
    }

    fn api_in(environment: &str) -> TargetId {
        TargetId { service: "api".into(), environment: environment.into(), infrastructure: "default".into() }
    }

    #[test]
    fn all_that_is_said_of_a_hidden_target_goes_however_it_is_worded() {
        let blocked = Statement::about(&api_in("qa"), "is held: 1.3 failed").preceded_by("is blocked, because ");
        let statement = Statement::list(vec![
            Statement::about(&api_in("prod"), "keeps 1.2; `belay promote api --force` overwrites it"),
            Statement::about(&api_in("standby"), "is paused"),
            Statement::about(&api_in("staging"), blocked),
        ]);
        assert_eq!(
            &*redactor().statement(&statement).text,
            "a target in another environment; api in staging is blocked, because a target in another environment"
        );
        assert_eq!(*Redactor::default().statement(&statement).text, *statement);
    }

    #[test]
    fn a_refusal_quotes_only_a_readable_file() {
        let refuse = |file: &str| {
            let message = Statement::quoting(&error(file, 1, "unknown key `x`")).preceded_by("it is broken: ");
            redactor().rejection(RejectionCode::Invalid.because(message, "fix it"))
        };
        assert_eq!(refuse("staging/prod.yaml").message, "it is broken: staging/prod.yaml:1:1: unknown key `x`");
        assert_eq!(refuse("prod.yaml").message, format!("it is broken: {HIDDEN_PROBLEM}"));
        assert_eq!(&*refuse("prod.yaml").hint, "ask someone whose token reaches every environment");
    }

    #[test]
    fn an_error_that_no_tip_has_is_withheld_wherever_it_was() {
        for file in ["deleted.yaml", "staging/prod.yaml", "old/staging/prod.yaml", "Caddyfile"] {
            let earlier = error(file, 1, "`hunter2` is not a number");
            assert_eq!(&*redactor().statement(&Statement::quoting(&earlier)).text, HIDDEN_PROBLEM);
            assert_eq!(&*redactor().statement(&earlier.to_string().into()).text, HIDDEN_PROBLEM);
            assert_eq!(*Redactor::default().statement(&Statement::quoting(&earlier)).text, earlier.to_string());
        }
    }

    #[test]
    fn a_readable_error_and_a_time_stay() {
        for text in ["it waits: staging/prod.yaml:1:1: unknown key `x`; fix it", "at 2030-01-01T09:30:00: no answer"] {
            assert_eq!(&*redactor().statement(&text.into()).text, text);
        }
    }

    #[test]
    fn a_stored_text_loses_an_error_that_the_hidden_file_had_before_an_edit() {
        let earlier = error("prod.yaml", 9, "`hunter2` is not a number");
        for lead in ["", "it waits: ", "it waits (", "it says \"", "it says:\n"] {
            let mut text = format!("{lead}{earlier}");
            assert!(redactor().sentence(&mut text));
            assert_eq!(text, format!("{lead}{HIDDEN_PROBLEM}"));
        }
    }
}
