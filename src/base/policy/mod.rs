//! Rego policies.
//!
//! Package `belay` judges every deployment. A package `belay.NAME` is a set for the `policy` step,
//! or a library. Each may define `deny` and `warn`, as sets of messages.

mod source;

use std::fmt::Display;
use std::num::NonZeroU32;
use std::time::Duration;

use regorus::Engine;
use regorus::utils::limits::ExecutionTimerConfig;

pub use source::is_ours;
use source::{find_typo, has_word};

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::ObjectId;
use crate::base::stack::{LargeStackError, on_large_stack};

const ROOT_PACKAGE: &str = "data.belay";
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// How many units of work the interpreter does between looks at the time.
const TIME_CHECK_INTERVAL: NonZeroU32 = NonZeroU32::new(256).unwrap();

/// A repository's policies, compiled together.
#[derive(Clone, Debug)]
pub struct Policies {
    /// `None` if there are no policies.
    engine: Option<Box<Engine>>,
    modules: Vec<Module>,
    /// Changes when any policy does.
    pub digest: ObjectId,
    /// The first syntax error or typo. A policy that cannot be read might have denied anything.
    pub problem: Option<Diagnostic>,
}

/// A file that has compiled. Several files may declare one package.
#[derive(Clone, Debug)]
struct Module {
    /// The full name, such as `data.belay.prod`.
    package: String,
    path: String,
}

impl Module {
    /// Returns `NAME` for a package `belay.NAME`.
    fn set_name(&self) -> Option<&str> {
        self.package.strip_prefix(ROOT_PACKAGE)?.strip_prefix('.')
    }
}

/// The messages of a package's `deny` and `warn` rules.
#[derive(Debug, Default)]
pub struct PolicyDecision {
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
}

/// Why the policies have given no decision.
#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error("there is no policy set `{set}`")]
    UnknownSet { set: String },
    #[error("{0}")]
    EvaluateRule(Box<Diagnostic>),
    #[error(transparent)]
    RunInterpreter(#[from] LargeStackError),
}

impl Policies {
    /// Compiles files, each given by its path and text.
    pub fn compile(files: &[(String, &str)]) -> Self {
        let digest = ObjectId::sha256(serde_json::json!(files).to_string().as_bytes());
        let mut policies = Self { engine: None, modules: Vec::new(), digest, problem: None };
        for (path, source) in files {
            let engine = policies.engine.get_or_insert_with(Box::default);
            let added = on_large_stack(|| add_module(engine, path, source));
            match added.unwrap_or_else(|error| Err(diagnose(path, &error).into())) {
                Ok(package) => {
                    if policies.problem.is_none() {
                        policies.problem = find_typo(path, source, files);
                    }
                    policies.modules.push(Module { package, path: path.clone() });
                }
                Err(problem) => {
                    if policies.problem.is_none() {
                        policies.problem = Some(problem.hint("`opa check` explains Rego's syntax"));
                    }
                }
            }
        }
        policies
    }

    /// Warns of rules that look as if they guard something, and never run.
    ///
    /// `named_sets` are the sets that `policy` steps name.
    pub fn unused_rule_warnings(&self, files: &[(String, &str)], named_sets: &[&String]) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for module in &self.modules {
            if !module.package.starts_with(ROOT_PACKAGE) {
                continue;
            }
            let warning = |message: &str, hint: &str| {
                Diagnostic::warning(Code::Policy, &Location::start_of(&module.path), message).hint(hint)
            };
            let has_rules = self.has_deny_or_warn(&module.package, files);
            if let Some(set) = module.set_name() {
                let is_named = named_sets.iter().any(|named| *named == set);
                let is_imported = files.iter().any(|(_, source)| source.contains(&module.package));
                if has_rules && !is_named && !is_imported {
                    warnings.push(warning(
                        "no `policy` step names this set, so it never runs",
                        "to judge every deployment, write `package belay`",
                    ));
                }
            } else if !has_rules {
                warnings.push(warning("this package has no `deny` or `warn`", "belay reads only those two rules"));
            }
        }
        warnings
    }

    fn has_deny_or_warn(&self, package: &str, files: &[(String, &str)]) -> bool {
        for module in self.modules.iter().filter(|module| module.package == package) {
            if let Some((_, source)) = files.iter().find(|(path, _)| *path == module.path)
                && (has_word(source, "deny") || has_word(source, "warn"))
            {
                return true;
            }
        }
        false
    }

    /// Lists the sets that a `policy` step may name.
    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.modules.iter().filter_map(Module::set_name)
    }

    /// Returns the first file with rules for every deployment, if there is one.
    pub fn root_file(&self) -> Option<&str> {
        Some(&self.first_module_of(ROOT_PACKAGE)?.path)
    }

    fn first_module_of(&self, package: &str) -> Option<&Module> {
        self.modules.iter().find(|module| module.package == package)
    }

    /// Judges `input` by one set, or with `None` by the rules for every deployment.
    pub fn judge(&self, set: Option<&str>, input: Value) -> Result<PolicyDecision, JudgeError> {
        let module = match set {
            Some(set) => self.first_module_of(&format!("{ROOT_PACKAGE}.{set}")),
            None => self.first_module_of(ROOT_PACKAGE),
        };
        if let Some(module) = module
            && let Some(engine) = &self.engine
        {
            return on_large_stack(|| evaluate(engine, module, input))?.map_err(JudgeError::EvaluateRule);
        }
        match set {
            Some(set) => Err(JudgeError::UnknownSet { set: set.to_owned() }),
            None => Ok(PolicyDecision::default()),
        }
    }
}

/// Parses a file as Rego v1, or failing that as v0, and returns its package. An error is always that of v1.
fn add_module(engine: &mut Engine, path: &str, source: &str) -> Result<String, Box<Diagnostic>> {
    engine.set_rego_v0(false);
    let v1_error = match engine.add_policy(path.to_owned(), source.to_owned()) {
        Ok(package) => return Ok(package),
        Err(error) => Box::new(diagnose(path, &error)),
    };
    // The v0 parser prints warnings about the new keywords, so it never gets a file that is plainly v1.
    if has_word(source, "if") && !source.contains("future.keywords") {
        return Err(v1_error);
    }
    engine.set_rego_v0(true);
    engine.add_policy(path.to_owned(), source.to_owned()).map_err(|_| v1_error)
}

fn evaluate(engine: &Engine, module: &Module, input: Value) -> Result<PolicyDecision, Box<Diagnostic>> {
    let mut engine = engine.clone();
    engine.set_execution_timer_config(ExecutionTimerConfig { limit: TIME_LIMIT, check_interval: TIME_CHECK_INTERVAL });
    engine.set_input(input.into());
    let denials = evaluate_rule(&mut engine, module, "deny")?;
    let warnings = evaluate_rule(&mut engine, module, "warn")?;
    Ok(PolicyDecision { denials, warnings })
}

fn evaluate_rule(engine: &mut Engine, module: &Module, rule: &str) -> Result<Vec<String>, Box<Diagnostic>> {
    let results = engine
        .eval_query(format!("{}.{rule}", module.package), false)
        .map_err(|error| diagnose(&module.path, &error))?;
    let mut messages = Vec::new();
    for expression in results.result.iter().flat_map(|result| &result.expressions) {
        let value = serde_json::to_value(&expression.value).unwrap_or_default();
        messages.extend(messages_in(value, rule));
    }
    Ok(messages)
}

/// Reads a rule's value as messages. Whatever its shape, any value counts but an empty one or `false`.
fn messages_in(value: Value, rule: &str) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::String(text) if text == "<undefined>" => Vec::new(),
        Value::Bool(true) => vec![format!("`{rule}` is true")],
        Value::Array(items) => items.iter().map(|item| text_of(item.get("msg").unwrap_or(item))).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, _)| key).collect(),
        other => vec![text_of(&other)],
    }
}

/// Picks the location and the cause out of the interpreter's error, which has several lines.
fn diagnose(path: &str, error: &dyn Display) -> Diagnostic {
    let error = error.to_string();
    let at = error.lines().find_map(parse_location).unwrap_or_else(|| Location::start_of(path));
    let last_line = error.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let cause = last_line.trim_start_matches("error: ");
    Diagnostic::error(Code::Policy, &at, format!("the policy cannot be used: {cause}"))
}

/// Reads a line such as `--> policies/prod.rego:3:7`.
fn parse_location(text: &str) -> Option<Location> {
    let place = text.trim().strip_prefix("--> ")?;
    let (place, column) = place.rsplit_once(':')?;
    let (file, line) = place.rsplit_once(':')?;
    Some(Location { file: file.into(), line: line.parse().ok()?, column: column.parse().ok()? })
}
