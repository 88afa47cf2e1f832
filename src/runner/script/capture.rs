//! Adds the code that publishes the variables named under `output` when a script exits.
//!
//! Each variable is written as `KEY=value`, ended by NUL. Line numbers in error messages stay the user's.

use std::path::Path;

use crate::base::expr::Value;
use crate::model::entities::{Script, Shell};

/// `file` is where the script is to write the variables.
pub(super) fn with_capture(body: String, script: &Script, file: &Path) -> String {
    if script.outputs.is_empty() {
        return body;
    }
    let file = file.to_string_lossy();
    match script.shell {
        Shell::Sh | Shell::Bash => in_shell(&body, script, &file),
        Shell::Python => in_python(body, script, &file),
        Shell::Pwsh => in_powershell(&body, script, &file),
    }
}

fn in_shell(body: &str, script: &Script, file: &str) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut pairs = String::new();
    for (key, variable) in &script.outputs {
        pairs += &format!(" {}\"${{{variable}-}}\"", quoted(&format!("{key}=")));
    }
    // Under `set -x` the function would print the values, masked ones included.
    let capture = format!("belay_capture() {{ set +x; printf '%s\\000'{pairs} > {}; }}", quoted(file));
    // The trap covers an early `exit`; the last line covers a script that sets a trap of its own.
    format!("{capture}; trap belay_capture EXIT; {body}\n\nbelay_status=$?; belay_capture; exit $belay_status\n")
}

/// The script runs under a wrapper, so that `sys.exit` publishes too and its lines keep their numbers.
fn in_python(body: String, script: &Script, file: &str) -> String {
    // These JSON values are Python literals too.
    let names = serde_json::json!(script.outputs);
    let file = Value::from(file);
    let body = Value::from(body);
    format!(
        "import atexit, os\nscope = {{'__name__': '__main__'}}\n\
         def capture():\n    with open({file}, 'w') as file:\n        \
         file.writelines('%s=%s\\0' % (key, os.environ.get(name, scope.get(name, ''))) for key, name in {names}.items())\n\
         atexit.register(capture)\nexec(compile({body}, 'script', 'exec'), scope)\n"
    )
}

fn in_powershell(body: &str, script: &Script, file: &str) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let mut pairs = Vec::new();
    for (key, name) in &script.outputs {
        pairs.push(format!("{} + ($env:{name} ?? ${name}) + \"`0\"", quoted(&format!("{key}="))));
    }
    format!("{body}\n[IO.File]::WriteAllText({}, {})\n", quoted(file), pairs.join(" + "))
}
