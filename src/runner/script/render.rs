//! Works out a script's text, its interpreter and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::capture::with_capture;
use super::image::{ContainerSettingError, Image};
use super::paths::ScriptPaths;
use super::plugin;
use super::splice::{SpliceError, Spliced, splice};
use crate::base::expr::{Datum, ExprError, Scope, Secrets, text_of};
use crate::engine::{Launch, Role};
use crate::model::entities::{Container, Shell};

/// The variable that names the file to which a script appends `KEY=value` lines.
pub const OUTPUT_VARIABLE: &str = "BELAY_OUTPUT";

/// Why a script cannot be worked out. A message may quote a secret.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error("it is not a script")]
    NotAScript,
    #[error(transparent)]
    Splice(#[from] SpliceError),
    #[error("{}", .0.explain())]
    EvaluateVariable(ExprError),
    #[error(transparent)]
    EvaluateContainer(#[from] ContainerSettingError),
}

/// A script whose expressions have all been evaluated.
pub struct RenderedScript {
    pub text: String,
    pub file_name: &'static str,
    /// The program and its options, to which the script's path is added.
    pub interpreter: &'static [&'static str],
    pub env: BTreeMap<String, String>,
    /// Values that were made from secrets.
    pub sensitive: Vec<String>,
    /// Whether the script is to publish variables on exit.
    pub captures: bool,
    /// The names of the outputs that have `mask: true`.
    pub masked: BTreeSet<String>,
    pub image: Option<Image>,
}

/// `paths` are as the script will see them.
pub fn render(
    launch: &Launch,
    paths: &ScriptPaths,
    container: Option<&Container>,
    secrets: Arc<dyn Secrets>,
) -> Result<RenderedScript, RenderError> {
    let spec = &launch.context.spec;
    let script = launch.step.action.script().ok_or(RenderError::NotAScript)?;
    let mut scope = scope_of(launch, paths);
    scope.set_secrets(secrets);
    let Spliced { text, variables: spliced_variables, mut sensitive } = splice(&script.script, &scope, script.shell)?;

    // Of two variables with one name, the later wins.
    let mut env = BTreeMap::new();
    if container.is_some() || script.with.is_some() {
        env.extend(plugin::standard_variables(launch, &paths.workspace));
    }
    for (name, template) in spec.variables(&launch.stage, &launch.step) {
        let evaluated = scope.value(template).map_err(RenderError::EvaluateVariable)?;
        let value = text_of(&evaluated.value);
        if evaluated.secret {
            sensitive.push(value.clone());
        }
        env.insert(name.clone(), value);
    }
    for (name, parameter) in script.with.iter().flatten() {
        let encoded = plugin::encode(parameter, &scope).map_err(RenderError::EvaluateVariable)?;
        if encoded.is_secret {
            sensitive.push(encoded.text.clone());
        }
        env.insert(name.clone(), encoded.text);
    }
    env.extend(spliced_variables);
    env.extend(belay_variables(launch, paths).into_iter().map(|(name, value)| (name.to_owned(), value)));

    let text = with_shebang_flags(text, script.shell);
    let (file_name, interpreter) = interpreter(script.shell);
    Ok(RenderedScript {
        text: with_capture(text, script, &paths.captured),
        file_name,
        interpreter,
        env,
        sensitive,
        captures: !script.outputs.is_empty(),
        masked: script.masked.clone(),
        image: container.map(|container| Image::of(container, spec, &scope)).transpose()?,
    })
}

/// Returns the step's scope. In a rollback, `previous.dir` is the folder of the release to go back to.
fn scope_of(launch: &Launch, paths: &ScriptPaths) -> Scope {
    let previous = launch.previous.as_ref().map(|release| {
        let folder = paths.previous_release.as_deref().map(path_text).unwrap_or_default();
        Datum::map(release.as_previous().into_iter().chain([("dir", Datum::Outside(folder.into()))]))
    });
    let context = &launch.context;
    context.spec.step_scope(&launch.stage, &launch.step, Some(context.facts()), &context.outputs, previous)
}

/// Returns the name of a script's file, and the command that runs that file.
pub fn interpreter(shell: Shell) -> (&'static str, &'static [&'static str]) {
    match shell {
        Shell::Sh => ("script.sh", &["sh", "-e"]),
        Shell::Bash => ("script.sh", &["bash", "-e", "-o", "pipefail"]),
        Shell::Python => ("script.py", &["python3", "-u"]),
        Shell::Pwsh => ("script.ps1", &["pwsh", "-NoProfile", "-NonInteractive", "-File"]),
    }
}

/// The interpreter is started by name, and would ignore flags on a `#!` line. So `#!/bin/bash -x` becomes `set -x`.
fn with_shebang_flags(script: String, shell: Shell) -> String {
    if !matches!(shell, Shell::Sh | Shell::Bash) {
        return script;
    }
    let (first_line, rest) = script.split_once('\n').unwrap_or((&script, ""));
    match shebang_flags(first_line) {
        Some(flags) => format!("set {flags}\n{rest}"),
        None => script,
    }
}

fn shebang_flags(line: &str) -> Option<&str> {
    let (_, flags) = line.strip_prefix("#!")?.rsplit_once("sh ")?;
    let flags = flags.trim();
    flags.starts_with('-').then_some(flags)
}

fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Lists the variables that every script gets.
fn belay_variables(launch: &Launch, paths: &ScriptPaths) -> Vec<(&'static str, String)> {
    let context = &launch.context;
    let service = context.spec.service.as_ref().map(|service| service.identity.id.clone());
    let environment = context.spec.environment.as_ref().map(|environment| environment.identity.id.clone());
    let infrastructure = context.spec.infrastructure.as_ref().map(|infrastructure| infrastructure.identity.id.clone());
    let is_rollback = !matches!(launch.role, Role::Deploy | Role::Finally);
    let mut variables = vec![
        ("BELAY_COMMIT", context.origin.commit.id.clone()),
        ("BELAY_RUN", context.run.to_string()),
        ("BELAY_PIPELINE", context.origin.pipeline.clone()),
        ("BELAY_SERVICE", service.unwrap_or_default()),
        ("BELAY_ENVIRONMENT", environment.unwrap_or_default()),
        ("BELAY_INFRASTRUCTURE", infrastructure.unwrap_or_default()),
        ("BELAY_ROLLBACK", is_rollback.to_string()),
        ("BELAY_CONFIG_DIR", path_text(&paths.config)),
        ("BELAY_RELEASE_DIR", path_text(&paths.release)),
    ];
    for name in ["HARNESS_OUTPUT", "HARNESS_OUTPUT_FILE", "DRONE_OUTPUT", OUTPUT_VARIABLE] {
        variables.push((name, path_text(&paths.outputs)));
    }
    for name in ["BELAY_OUTPUT_SECRET", "HARNESS_OUTPUT_SECRET_FILE"] {
        variables.push((name, path_text(&paths.masked)));
    }
    variables
}
