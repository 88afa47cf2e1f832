//! Rego policies.
//!
//! Package `belay` judges every deployment. A package `belay.NAME` is a set for the `policy` step,
//! or a library. Each may define `deny` and `warn`, as sets of messages.

use std::num::NonZeroU32;
use std::time::Duration;

use regorus::utils::limits::ExecutionTimerConfig;

use crate::base::diagnostic::{Code, Diagnostic, Location, is_slip_for};
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::ObjectId;
use crate::base::stack::on_large_stack;

const ROOT: &str = "data.belay";
const TIME_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Policies {
    engine: Option<Box<regorus::Engine>>,
    /// Each package, with the first file that declares it.
    packages: Vec<(String, String)>,
    /// Changes when any policy does.
    pub digest: ObjectId,
    /// A policy that will not parse might have denied anything.
    pub problem: Option<Diagnostic>,
}

#[derive(Debug, Default)]
pub struct PolicyDecision {
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
}

/// Tells belay's policies from Rego that is meant for something else. One with a slip in its package line is belay's.
pub fn is_ours(source: &str) -> bool {
    package_line(source).is_some_and(|(_, name)| name.starts_with(['b', 'B']) && is_slip_for(name, "belay"))
}

/// Returns the index of the line that declares the package, and the first part of its name.
fn package_line(source: &str) -> Option<(usize, &str)> {
    source.lines().enumerate().find_map(|(index, line)| {
        let code = line.split('#').next()?;
        let mut words = code.split(|c: char| c.is_whitespace() || ".:\"".contains(c)).filter(|word| !word.is_empty());
        let name =
            words.next().filter(|first| is_slip_for(first, "package")).and(words.find(|word| *word != "data"))?;
        Some((index, name))
    })
}

/// Finds a slip that is valid Rego, and would keep a rule from ever being asked.
fn slip(path: &str, source: &str, all: &[(String, &str)]) -> Option<Diagnostic> {
    let error = |index: usize, message: String, meant: &str| {
        let at = Location { line: index + 1, ..Location::start_of(path) };
        Diagnostic::error(Code::Policy, &at, message).hint(format!("did you mean `{meant}`?"))
    };
    if let Some((index, name)) = package_line(source).filter(|(_, name)| *name != "belay") {
        return Some(error(index, format!("belay does not read the package `{name}`"), "belay"));
    }
    for (index, line) in source.lines().enumerate() {
        let rule = line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        if rule == "deny" || !is_slip_for(rule, "deny") {
            continue;
        }
        let mut lines = all.iter().flat_map(|(_, text)| text.lines());
        let is_helper = lines.any(|other| !other.starts_with(rule) && has_word(other, rule));
        if !is_helper {
            return Some(error(index, format!("nothing reads the rule `{rule}`"), "deny"));
        }
    }
    None
}

/// Looks for a word outside comments and strings.
fn has_word(source: &str, wanted: &str) -> bool {
    let code = source.lines().flat_map(|line| line.split('#').take(1)).flat_map(|line| line.split('"').step_by(2));
    code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|word| word == wanted)
}

impl Policies {
    /// Takes each file's path and text.
    pub fn compile(files: &[(String, &str)]) -> Self {
        let digest = ObjectId::sha256(serde_json::json!(files).to_string().as_bytes());
        let mut policies = Self { engine: None, packages: Vec::new(), digest, problem: None };
        for (path, text) in files {
            let engine = policies.engine.get_or_insert_with(Box::default);
            let added = on_large_stack(|| {
                let mut add = |old_syntax| {
                    engine.set_rego_v0(old_syntax);
                    engine.add_policy(path.clone(), (*text).to_owned()).map_err(|error| error.to_string())
                };
                // The old parser prints warnings about the new keywords, so it is spared what is plainly new.
                let is_new = has_word(text, "if") && !text.contains("future.keywords");
                add(false).or_else(|error| if is_new { Err(error) } else { add(true).map_err(|_| error) })
            });
            match added.flatten() {
                Ok(package) => {
                    policies.problem = policies.problem.or_else(|| slip(path, text, files));
                    policies.packages.push((package, path.clone()));
                }
                Err(error) => {
                    policies.problem =
                        policies.problem.or(Some(locate(path, &error).hint("`opa check` explains Rego's syntax")))
                }
            }
        }
        policies
    }

    /// Warns of rules that look as if they guard something, and never run.
    pub fn idle(&self, files: &[(String, &str)], named_sets: &[&String]) -> Vec<Diagnostic> {
        let source = |path: &String| files.iter().find(|(file, _)| file == path).map_or("", |(_, text)| text);
        let judges = |package: &String| {
            let mut parts = self.packages.iter().filter(|(known, _)| known == package);
            parts.any(|(_, path)| has_word(source(path), "deny") || has_word(source(path), "warn"))
        };
        let warning = |(package, path): &(String, String)| {
            let (message, hint) = match package.strip_prefix(ROOT)?.strip_prefix('.') {
                None if !judges(package) => {
                    ("this package has no `deny` or `warn`", "belay reads only those two rules")
                }
                Some(set)
                    if judges(package)
                        && !named_sets.iter().any(|named| *named == set)
                        && !files.iter().any(|(_, text)| text.contains(package)) =>
                {
                    (
                        "no `policy` step names this set, so it never runs",
                        "to judge every deployment, write `package belay`",
                    )
                }
                _ => return None,
            };
            Some(Diagnostic::warning(Code::Policy, &Location::start_of(path), message).hint(hint))
        };
        self.packages.iter().filter_map(warning).collect()
    }

    /// Lists the sets that a `policy` step may name.
    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.packages.iter().filter_map(|(package, _)| package.strip_prefix(ROOT)?.strip_prefix('.'))
    }

    /// Returns where the rules for every deployment start, if there are any.
    pub fn root_file(&self) -> Option<&str> {
        self.packages.iter().find(|(package, _)| package == ROOT).map(|(_, file)| file.as_str())
    }

    /// Judges `input` by one set, or with `None` by the rules for every deployment.
    pub fn judge(&self, set: Option<&str>, input: Value) -> Result<PolicyDecision, String> {
        let package = set.map_or_else(|| ROOT.to_owned(), |set| format!("{ROOT}.{set}"));
        let (Some(engine), Some((_, file))) = (&self.engine, self.packages.iter().find(|(known, _)| *known == package))
        else {
            return set
                .map_or_else(|| Ok(PolicyDecision::default()), |set| Err(format!("there is no policy set `{set}`")));
        };
        let judged = on_large_stack(|| {
            let mut engine = engine.clone();
            engine.set_execution_timer_config(ExecutionTimerConfig {
                limit: TIME_LIMIT,
                check_interval: NonZeroU32::MIN.saturating_add(255),
            });
            engine.set_input(input.into());
            let mut messages = |rule| {
                let results = engine
                    .eval_query(format!("{package}.{rule}"), false)
                    .map_err(|error| locate(file, &error.to_string()).to_string())?;
                let values = results.result.iter().flat_map(|result| &result.expressions);
                Ok::<_, String>(
                    values
                        .flat_map(|found| messages(serde_json::to_value(&found.value).unwrap_or_default(), rule))
                        .collect(),
                )
            };
            Ok(PolicyDecision { denials: messages("deny")?, warnings: messages("warn")? })
        });
        judged.flatten()
    }
}

/// Whatever shape a rule has, anything but nothing or `false` counts.
fn messages(value: Value, rule: &str) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::String(text) if text == "<undefined>" => Vec::new(),
        Value::Bool(true) => vec![format!("`{rule}` is true")],
        Value::Array(items) => items.iter().map(|item| text_of(item.get("msg").unwrap_or(item))).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, _)| key).collect(),
        other => vec![text_of(&other)],
    }
}

/// Picks the place and the cause out of the interpreter's several lines.
fn locate(file: &str, error: &str) -> Diagnostic {
    let place = error.lines().find_map(|line| {
        let mut parts = line.trim().strip_prefix("--> ")?.rsplitn(3, ':');
        Some(Location {
            column: parts.next()?.parse().ok()?,
            line: parts.next()?.parse().ok()?,
            file: parts.next()?.into(),
        })
    });
    let cause =
        error.lines().rev().find(|line| !line.trim().is_empty()).unwrap_or_default().trim_start_matches("error: ");
    Diagnostic::error(
        Code::Policy,
        &place.unwrap_or_else(|| Location::start_of(file)),
        format!("the policy cannot be used: {cause}"),
    )
}
