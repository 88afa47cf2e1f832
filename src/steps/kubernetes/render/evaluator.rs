//! Evaluates the expressions in a step's inputs and files, and keeps the secrets that they give out of the log.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;

use super::confinement::{Confinement, SecretGuard, SecretLimit};
use crate::base::expr::{Datum, Embedded, Evaluated, ExprError, Scope, Template, Trace, text_of};
use crate::base::snapshot::{File, ObjectId, Objects};
use crate::model::manifest::{Disguise, Reader};
use crate::model::plan::DeploymentSpec;
use crate::system::progress::{Fallible, Fault, Observer};

pub(super) struct Evaluator<'a> {
    scope: Scope,
    guard: SecretGuard,
    observer: &'a dyn Observer,
    /// Whether an expression may stand as written if only a run can know its value, as in a preview.
    allows_unknown_values: bool,
    /// The values that expressions in files have made from secrets so far.
    sensitive: RefCell<Vec<String>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(spec: &DeploymentSpec, mut scope: Scope, objects: &dyn Objects, observer: &'a dyn Observer) -> Self {
        if uses_config_files(spec) {
            scope.set("configFiles", read_config_files(spec, objects));
        }
        let guard = SecretGuard::install(&mut scope);
        Self { scope, guard, observer, allows_unknown_values: false, sensitive: RefCell::default() }
    }

    pub fn allow_unknown_values(&mut self) {
        self.allows_unknown_values = true;
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Returns the values that expressions in files have made from secrets so far.
    pub fn sensitive_values(&self) -> Ref<'_, Vec<String>> {
        self.sensitive.borrow()
    }

    /// Keeps a text out of the step's log from now on.
    pub fn hide(&self, secret: &str) {
        self.observer.hide(secret);
    }

    pub fn evaluate(&self, template: &Template) -> Fallible<Evaluated> {
        let evaluated = match self.scope.value(template) {
            Ok(evaluated) => evaluated,
            Err(_) if self.may_stand(template) => Evaluated { value: "unknown".into(), outside: false, secret: false },
            Err(error) => return Err(fault_of(error)),
        };
        if evaluated.secret {
            self.hide(&text_of(&evaluated.value));
        }
        Ok(evaluated)
    }

    /// Evaluates a field that may be absent. Empty text counts as absent too.
    pub fn optional_text(&self, template: Option<&Template>) -> Fallible<Option<String>> {
        let Some(template) = template else { return Ok(None) };
        let text = text_of(&self.evaluate(template)?.value);
        Ok(if text.is_empty() { None } else { Some(text) })
    }

    /// Hashes the value of each template that is made from a secret. The keys are the templates as written.
    pub fn secret_hashes<'t>(&self, templates: impl IntoIterator<Item = &'t Template>) -> BTreeMap<String, String> {
        let mut hashes = BTreeMap::new();
        for template in templates {
            if let Ok(evaluated) = self.scope.value(template)
                && evaluated.secret
            {
                let hash = ObjectId::sha256(text_of(&evaluated.value).as_bytes());
                hashes.insert(template.source().to_owned(), hash.to_string());
            }
        }
        hashes
    }

    /// Lends `read` a reader of YAML with expressions. Afterwards, hides the secrets that the reader has met and logs
    /// its warnings, even if `read` has failed.
    pub fn with_reader<T>(&self, disguise: Option<Disguise>, read: impl FnOnce(&Reader) -> Fallible<T>) -> Fallible<T> {
        let reader = Reader {
            scope: &self.scope,
            may_stand: &|template| self.may_stand(template),
            disguise,
            met_unsafe_text: Cell::new(false),
            met_secret_value: Cell::new(false),
            met_stand_in: Cell::new(false),
            sensitive: &self.sensitive,
            warnings: RefCell::default(),
        };
        let result = read(&reader);
        for secret in self.sensitive.borrow().iter() {
            self.hide(secret);
        }
        let warnings = reader.warnings.take();
        // The reader warns of duplicate keys. Outside text could have added one without changing the manifest's shape.
        if reader.met_unsafe_text.get()
            && let Some(duplicate) = warnings.first()
        {
            return Err(duplicate.clone().hint("print values that hold outside text with `| quote`").into());
        }
        for warning in &warnings {
            self.observer.say(&format!("warning: {warning}"));
        }
        result
    }

    /// Has `read` evaluate a file's expressions with only the secrets that `confinement` allows.
    pub fn confined<T>(
        &self,
        confinement: &Confinement,
        file: &Embedded,
        read: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        self.limited(&SecretLimit { confinement: confinement.clone(), named: None }, file, read)
    }

    /// Has `read` evaluate a file's expressions with only the secrets that `limit` allows.
    pub fn limited<T>(&self, limit: &SecretLimit, file: &Embedded, read: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
        self.guard.confine(&self.scope, limit, file, read)
    }

    /// Tells whether a template that fails to evaluate is excused, because it needs what only a run has.
    fn may_stand(&self, template: &Template) -> bool {
        let mut trace = Trace::default();
        self.scope.trace(template, false, &mut trace);
        if !self.allows_unknown_values {
            return false;
        }
        let lacks_an_input = trace.inputs.iter().any(|name| self.scope.get(&["inputs", name]).is_err());
        let mut references = template.expressions().flat_map(|expression| &expression.references);
        lacks_an_input || references.any(|reference| is_known_only_to_a_run(&reference.path))
    }
}

fn is_known_only_to_a_run(path: &[String]) -> bool {
    matches!(path[0].as_str(), "steps" | "stages" | "trigger") || path.iter().any(|part| part == "steps")
}

fn uses_config_files(spec: &DeploymentSpec) -> bool {
    let expressions = spec.file_expressions.iter().flat_map(Template::expressions);
    let mut references = expressions.flat_map(|expression| &expression.references);
    references.any(|reference| reference.path[0] == "configFiles")
}

fn read_config_files(spec: &DeploymentSpec, objects: &dyn Objects) -> Datum {
    let content = |file: &File| Datum::text(String::from_utf8_lossy(&objects.read(file.id).unwrap_or_default()));
    Datum::map(spec.config.iter().map(|(name, file)| (name, content(file))))
}

fn fault_of(mut error: ExprError) -> Fault {
    match error.hint.take() {
        Some(hint) => Fault::mistake(error.explain(), hint.to_string()),
        None => Fault::Other(error.explain()),
    }
}
