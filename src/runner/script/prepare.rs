//! Works out a script's text, its interpreter and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::image::Image;
use super::plugin;
use super::splice::{self, Spliced};
use crate::base::expr::{Datum, Secrets, Value, text_of};
use crate::engine::{Launch, Role};
use crate::model::entities::{Container, Script, Shell};

/// The variable that names the file to which a script appends `KEY=value` lines.
pub const OUTPUT_VARIABLE: &str = "BELAY_OUTPUT";
const OUTPUT_ALIASES: [&str; 3] = ["HARNESS_OUTPUT", "HARNESS_OUTPUT_FILE", "DRONE_OUTPUT"];

/// The places on the runner's machine that a script is told about.
pub struct Places {
    pub workspace: PathBuf,
    pub outputs: PathBuf,
    /// Where the variables named under `output` are written, as `KEY=value` ended by NUL.
    pub captured: PathBuf,
    /// Like `outputs`, for secrets.
    pub masked: PathBuf,
    pub config: PathBuf,
    pub release: PathBuf,
    pub previous_release: Option<PathBuf>,
}

pub struct Prepared {
    pub text: String,
    pub file_name: &'static str,
    /// The program and its options, to which the script's path is added.
    pub interpreter: &'static [&'static str],
    pub env: BTreeMap<String, String>,
    /// Values that were made from secrets.
    pub sensitive: Vec<String>,
    /// Whether it is to publish variables on exit.
    pub captures: bool,
    pub masked: BTreeSet<String>,
    pub image: Option<Image>,
}

pub fn prepare(
    launch: &Launch,
    places: &Places,
    container: Option<&Container>,
    secrets: Arc<dyn Secrets>,
) -> Result<Prepared, String> {
    let Launch { setting, stage, step, .. } = launch;
    let script = step.action.script().ok_or("it is not a script")?;
    let previous = launch.previous.as_ref().map(|release| {
        let folder = places.previous_release.as_deref().map(text).unwrap_or_default();
        Datum::map(release.as_previous().into_iter().chain([("dir", Datum::Outside(folder.into()))]))
    });
    let mut scope = setting.spec.step_scope(stage, step, Some(setting.facts()), &setting.outputs, previous);

    scope.reveal(secrets);
    let Spliced { text, variables, mut sensitive } = splice::splice(&script.script, &scope, script.shell)?;
    let mut env = BTreeMap::new();
    if container.is_some() || script.with.is_some() {
        let workspace = ["DRONE_WORKSPACE", "HARNESS_WORKSPACE"].map(|name| (name, self::text(&places.workspace)));
        env.extend(
            plugin::surroundings(launch).into_iter().chain(workspace).map(|(name, value)| (name.to_owned(), value)),
        );
    }
    for (name, template) in setting.spec.variables(stage, step) {
        let evaluated = scope.value(template).map_err(|error| error.explain())?;
        sensitive.extend(evaluated.secret.then(|| text_of(&evaluated.value)));
        env.insert(name.clone(), text_of(&evaluated.value));
    }
    for (name, parameter) in script.with.iter().flatten() {
        let (value, is_secret) = plugin::encode(parameter, &scope)?;
        sensitive.extend(is_secret.then(|| value.clone()));
        env.insert(name.clone(), value);
    }
    env.extend(variables);
    env.extend(own_variables(launch, places).into_iter().map(|(name, value)| (name.to_owned(), value)));

    let text = with_shebang_flags(text, script.shell);
    let (file_name, interpreter) = interpreter(script.shell);
    Ok(Prepared {
        text: with_capture(text, script, &places.captured),
        file_name,
        interpreter,
        env,
        sensitive,
        captures: !script.outputs.is_empty(),
        masked: script.masked.clone(),
        image: container.map(|container| Image::of(container, &setting.spec, &scope)).transpose()?,
    })
}

/// Returns the name of a script's file, and what runs it.
pub fn interpreter(shell: Shell) -> (&'static str, &'static [&'static str]) {
    match shell {
        Shell::Sh => ("script.sh", &["sh", "-e"]),
        Shell::Bash => ("script.sh", &["bash", "-e", "-o", "pipefail"]),
        Shell::Python => ("script.py", &["python3", "-u"]),
        Shell::Pwsh => ("script.ps1", &["pwsh", "-NoProfile", "-NonInteractive", "-File"]),
    }
}

/// The interpreter is started by name, so flags on a `#!` line are set on that line instead.
fn with_shebang_flags(script: String, shell: Shell) -> String {
    let (first, rest) = script.split_once('\n').unwrap_or((&script, ""));
    let flags = first
        .strip_prefix("#!")
        .filter(|_| matches!(shell, Shell::Sh | Shell::Bash))
        .and_then(|line| line.rsplit_once("sh "))
        .map(|(_, flags)| flags.trim());
    flags.filter(|flags| flags.starts_with('-')).map_or_else(|| script.clone(), |flags| format!("set {flags}\n{rest}"))
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn own_variables(launch: &Launch, places: &Places) -> Vec<(&'static str, String)> {
    let spec = &launch.setting.spec;
    let mut variables = vec![
        ("BELAY_COMMIT", launch.setting.origin.commit.id.clone()),
        ("BELAY_RUN", launch.setting.run.to_string()),
        ("BELAY_PIPELINE", launch.setting.origin.pipeline.clone()),
        ("BELAY_SERVICE", spec.service.as_ref().map(|service| service.identity.id.clone()).unwrap_or_default()),
        (
            "BELAY_ENVIRONMENT",
            spec.environment.as_ref().map(|environment| environment.identity.id.clone()).unwrap_or_default(),
        ),
        (
            "BELAY_INFRASTRUCTURE",
            spec.infrastructure.as_ref().map(|place| place.identity.id.clone()).unwrap_or_default(),
        ),
        ("BELAY_ROLLBACK", (!matches!(launch.role, Role::Deploy | Role::Finally)).to_string()),
        ("BELAY_CONFIG_DIR", text(&places.config)),
        ("BELAY_RELEASE_DIR", text(&places.release)),
    ];
    variables.extend(OUTPUT_ALIASES.into_iter().chain([OUTPUT_VARIABLE]).map(|name| (name, text(&places.outputs))));
    variables.extend(["BELAY_OUTPUT_SECRET", "HARNESS_OUTPUT_SECRET_FILE"].map(|name| (name, text(&places.masked))));
    variables
}

impl Prepared {
    /// Tells whether the script, or its step, plainly has outputs that are secret.
    pub fn names_masked_outputs(&self) -> bool {
        !self.masked.is_empty() || self.text.contains("OUTPUT_SECRET")
    }
}

/// Adds the code that publishes the variables named under `output`. Line numbers stay the user's.
fn with_capture(body: String, script: &Script, file: &Path) -> String {
    if script.outputs.is_empty() {
        return body;
    }
    let outputs = script.outputs.iter();
    match script.shell {
        Shell::Sh | Shell::Bash => {
            let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
            let pairs: String =
                outputs.map(|(key, variable)| format!(" {}\"${{{variable}-}}\"", quoted(&format!("{key}=")))).collect();
            // The trap covers an early `exit`; the last line covers a script that sets a trap of its own.
            // Under `set -x` it would print the values, masked ones included.
            let capture = format!("belay_capture() {{ set +x; printf '%s\\000'{pairs} > {}; }}", quoted(&text(file)));
            format!(
                "{capture}; trap belay_capture EXIT; {body}\n\nbelay_status=$?; belay_capture; exit $belay_status\n"
            )
        }
        Shell::Python => {
            let (names, file) = (serde_json::json!(script.outputs), Value::from(text(file)));
            // The script runs under a wrapper, so that `sys.exit` publishes too and its lines keep their numbers.
            format!(
                "import atexit, os\nscope = {{'__name__': '__main__'}}\n\
                 def capture():\n    with open({file}, 'w') as file:\n        \
                 file.writelines('%s=%s\\0' % (key, os.environ.get(name, scope.get(name, ''))) for key, name in {names}.items())\n\
                 atexit.register(capture)\nexec(compile({}, 'script', 'exec'), scope)\n",
                Value::from(body)
            )
        }
        Shell::Pwsh => {
            let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
            let pairs: Vec<String> = outputs
                .map(|(key, name)| format!("{} + ($env:{name} ?? ${name}) + \"`0\"", quoted(&format!("{key}="))))
                .collect();
            format!("{body}\n[IO.File]::WriteAllText({}, {})\n", quoted(&text(file)), pairs.join(" + "))
        }
    }
}
