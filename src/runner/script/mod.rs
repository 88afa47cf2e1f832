//! Gets a script ready, wherever it is to run: its folders, its text, its variables and its secrets.
//!
//! `render` evaluates the step. Within that, `splice` keeps outside text from becoming code, with the help of
//! `shell_lexer` and `shell_command`, and `capture` adds the code that publishes outputs.

mod capture;
mod image;
mod paths;
mod plugin;
mod render;
mod shell_command;
mod shell_lexer;
mod splice;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::image::{Image, evaluate_public};
use self::paths::ScriptPaths;
pub(super) use self::paths::{STEP_FOLDER, WORKSPACE, WRITABLE_MOUNTS};
pub(super) use self::render::OUTPUT_VARIABLE;
pub use self::render::interpreter;
use self::render::{RenderedScript, render};
use super::Trees;
use super::attempt::Attempt;
use super::outputs::OutputRules;
use super::secrets::AttemptSecrets;
use super::step_runner::{self, ScriptContext};
use crate::base::text::word;
use crate::engine::Launch;
use crate::model::entities::{Container, Runtime};
use crate::model::plan::words_of_scripts;
use crate::system::files::create_parent;
use crate::system::progress::Unobserved;
use crate::system::secrets::{Masker, Unmaskable};
use crate::system::tools::Tools;

/// How long a script has between SIGTERM and SIGKILL.
pub(super) const TIME_TO_EXIT: Duration = Duration::from_secs(5);

/// In a container, only the first process gets SIGTERM. This passes it on to the script's whole group, as happens
/// outside a container.
const SIGNAL_RELAY: &str = r#"trap 'trap : TERM; kill 0' TERM; "$@" & while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done; exit $status"#;

/// Why a script cannot be started. No message shows a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum PrepareError {
    #[error("cannot make its folders: {0}")]
    MakeFolders(io::Error),
    #[error(transparent)]
    ChooseSecretFolder(io::Error),
    /// The cause may quote a secret, so only its masked text is kept.
    #[error("{0}")]
    Evaluate(String),
    #[error(transparent)]
    Mask(#[from] Unmaskable),
    #[error("cannot make its workspace: {0}")]
    MakeWorkspace(io::Error),
}

impl PrepareError {
    fn masked(error: &dyn std::error::Error, secrets: &AttemptSecrets) -> Self {
        Self::Evaluate(Masker::hide_in(&secrets.all(), &error.to_string()))
    }
}

/// A script that only remains to be started.
pub(super) struct ReadyScript {
    pub script: RenderedScript,
    pub output_rules: OutputRules,
    /// Whether it is known before the script starts that some of its outputs are secret.
    pub has_masked_outputs: bool,
    /// The paths on this machine.
    pub paths: ScriptPaths,
    /// A name for a folder in memory, which is yet to be made.
    pub secret_folder: PathBuf,
    /// The files that the script is to find, by the paths that it knows. In a container, the script is one of them.
    pub secret_files: BTreeMap<PathBuf, String>,
    /// What belay has to say at the top of the log.
    pub preface: String,
}

pub(super) struct ContainerCommand {
    /// If this is empty, the container runs its image's own entrypoint.
    pub entrypoint: Vec<String>,
    pub args: Vec<String>,
}

impl ReadyScript {
    /// Pairs each folder in a container with the folder on this machine. The first [`WRITABLE_MOUNTS`] may be changed.
    pub fn mounts(&self) -> Vec<(PathBuf, PathBuf)> {
        let in_container = self.paths.in_container().folders();
        let pairs = in_container.into_iter().zip(self.paths.folders());
        pairs.filter(|(_, on_host)| on_host.exists()).collect()
    }

    pub fn container_command(&self) -> ContainerCommand {
        let script = &self.script;
        if let Some(image) = &script.image
            && script.text.is_empty()
        {
            return ContainerCommand { entrypoint: image.entrypoint.clone(), args: image.args.clone() };
        }
        let mut entrypoint = Vec::new();
        if let Some(shell) = script.interpreter.first()
            && script.file_name.ends_with(".sh")
        {
            entrypoint.extend([*shell, "-c", SIGNAL_RELAY, "belay"]);
        }
        entrypoint.extend(script.interpreter);
        ContainerCommand {
            entrypoint: entrypoint.into_iter().map(str::to_owned).collect(),
            args: vec![format!("{STEP_FOLDER}/{}", script.file_name)],
        }
    }
}

/// Returns the container that the step itself asks for.
pub(super) fn own_container(launch: &Launch) -> Option<&Container> {
    launch.step.action.script()?.container.as_deref()
}

/// Makes the script's folders and workspace, and evaluates its expressions. It starts nothing.
pub(super) fn prepare(
    attempt: &Attempt,
    launch: &Launch,
    container: Option<&Container>,
) -> Result<ReadyScript, PrepareError> {
    create_parent(&attempt.log).map_err(PrepareError::MakeFolders)?;
    let paths = ScriptPaths::create(attempt, launch).map_err(PrepareError::MakeFolders)?;
    let mut secrets = attempt.secrets(launch).map_err(PrepareError::ChooseSecretFolder)?;
    let mut container_paths = None;
    if container.is_some() {
        container_paths = Some(paths.in_container());
        secrets.seen_at = Path::new(STEP_FOLDER).join("secrets");
    }
    let secrets = Arc::new(secrets);

    let seen_paths = container_paths.as_ref().unwrap_or(&paths);
    let mut script =
        render(launch, seen_paths, container, secrets.clone()).map_err(|why| PrepareError::masked(&why, &secrets))?;
    let mut preface = runtime_notice(attempt, launch).unwrap_or_default();
    for notice in give_access(attempt, launch, &secrets, &mut script)? {
        preface += &format!("belay: {notice}\n");
    }

    let hidden = values_to_hide(secrets.all(), std::mem::take(&mut script.sensitive));
    // No container or pod is made for a script whose log could not be masked.
    Masker::new(&hidden)?;
    // The script's own variables come last, and so win over the operator's.
    script.env = attempt.runner.settings.env.iter().cloned().chain(script.env).collect();

    let mut secret_files = secrets.files();
    if container.is_some() {
        secret_files.insert(Path::new(STEP_FOLDER).join(script.file_name), script.text.clone());
    }
    let has_masked_outputs = has_masked_outputs(attempt, launch, &script).map_err(PrepareError::MakeWorkspace)?;
    let output_rules = OutputRules {
        hidden,
        captures: script.captures,
        masked: script.masked.clone(),
        key_file: attempt.secret_store.key_file.clone(),
        recipient: attempt.secret_store.delegated.as_ref().map(|delegated| delegated.recipient.clone()),
        // What a health source prints is its answer, and is read by belay alone.
        defers_log: !attempt.is_helper() && has_masked_outputs,
    };
    attempt.acquire_workspace(launch).map_err(PrepareError::MakeWorkspace)?;
    let secret_folder = secrets.folder.clone();
    Ok(ReadyScript { script, output_rules, has_masked_outputs, paths, secret_folder, secret_files, preface })
}

/// Looks at the step, at its script, and at the repository's scripts that it calls. Any of those may print a value
/// before publishing it, as `set -x` does.
fn has_masked_outputs(attempt: &Attempt, launch: &Launch, script: &RenderedScript) -> io::Result<bool> {
    const VARIABLE: &str = "OUTPUT_SECRET";
    if !script.masked.is_empty() || script.text.contains(VARIABLE) {
        return Ok(true);
    }
    let tree = attempt.runner.workspaces.tree(launch.context.origin.commit.tree)?;
    let words = words_of_scripts(vec![script.text.clone()], &*tree, &*attempt.runner.objects);
    Ok(words.iter().any(|word| word.contains(VARIABLE)))
}

fn runtime_notice(attempt: &Attempt, launch: &Launch) -> Option<String> {
    if launch.context.spec.runtime(&launch.stage) != Some(&Runtime::Cloud) || attempt.is_helper() {
        return None;
    }
    let default = word(&attempt.runner.settings.runtime);
    Some(format!("belay: `runtime: cloud` stands for the default runtime, which is `{default}`\n"))
}

/// Adds to the secrets the values that were made from them. A value that merely holds a secret, such as a URL with a
/// password, is left out, and so stays readable around that secret.
fn values_to_hide(mut secrets: Vec<String>, mut derived: Vec<String>) -> Vec<String> {
    derived.retain(|value| !holds_any(value, &secrets));
    secrets.append(&mut derived);
    secrets
}

/// A very short secret does not count, as a value may hold it by chance.
fn holds_any(value: &str, secrets: &[String]) -> bool {
    secrets.iter().map(|secret| secret.trim()).any(|secret| secret.len() >= 4 && value.contains(secret))
}

/// Gives a script what each kind has for its infrastructure, such as a kubeconfig. Returns lines for its log.
fn give_access(
    attempt: &Attempt,
    launch: &Launch,
    secrets: &AttemptSecrets,
    script: &mut RenderedScript,
) -> Result<Vec<String>, PrepareError> {
    let tools = Tools { scratch: PathBuf::new(), private: &secrets.folder, lock: None, observer: &Unobserved };
    let resources = attempt.resources(tools);
    let mut notices = Vec::new();
    for kind in step_runner::registered() {
        let context = ScriptContext { launch, env: &script.env, is_in_container: script.image.is_some() };
        let access = match kind.runner.script_access(&resources, &context) {
            Ok(Some(access)) => access,
            Ok(None) => continue,
            Err(fault) => return Err(PrepareError::masked(&fault, secrets)),
        };
        let path = secrets.add_file(access.file_name, access.content);
        for variable in access.variables {
            script.env.insert((*variable).to_owned(), path.clone());
        }
        script.sensitive.extend(access.credentials);
        notices.extend(access.notice);
    }
    Ok(notices)
}
