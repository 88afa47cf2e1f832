//! Puts the values of expressions into a script, so that outside text can never become code.
//!
//! What the repository's authors wrote is pasted in, as Harness does. Inputs, outputs and commit messages travel in
//! environment variables instead, and the script only names the variable: `echo ${{ inputs.note }}` becomes
//! `echo "${BELAY_VALUE_1}"`.

use super::shell_lexer::{self, HOLE, Hole, Quoting};
use crate::base::expr::{ExprError, Part, Scope, Template, text_of};
use crate::model::entities::Shell;

#[derive(Debug, thiserror::Error)]
pub enum SpliceError {
    #[error("{}", .0.explain())]
    Evaluate(ExprError),
    #[error("the value of `{expression}` holds a NUL character")]
    HoldsNul { expression: String },
    #[error(
        "the value of `{expression}` comes from outside the repository, and could be read as code where it stands; \
         put `VALUE: {expression}` under the step's `env`, and use {}",
        safe_use(*.shell)
    )]
    CouldBeCode { expression: String, shell: Shell },
}

pub struct Spliced {
    pub text: String,
    /// The variables that carry the outside values.
    pub variables: Vec<(String, String)>,
    /// Values that were made from secrets.
    pub sensitive: Vec<String>,
}

/// A value that comes from outside the repository.
struct OutsideValue<'a> {
    /// The expression, as it is written.
    written: &'a str,
    text: String,
    is_secret: bool,
}

/// A script with the repository's own values pasted in, and a [`HOLE`] for each outside value.
struct Skeleton<'a> {
    text: String,
    values: Vec<OutsideValue<'a>>,
}

pub fn splice(script: &Template, scope: &Scope, shell: Shell) -> Result<Spliced, SpliceError> {
    let skeleton = skeleton_of(script, scope)?;
    // belay reads no other language, so there every hole is opaque.
    let holes = if matches!(shell, Shell::Sh | Shell::Bash) { shell_lexer::holes(&skeleton.text) } else { Vec::new() };
    let opaque = Hole { quoting: Quoting::Opaque, is_read_as_code: false };

    let mut pieces = skeleton.text.split(HOLE);
    let start = pieces.next().unwrap_or_default().to_owned();
    let mut spliced = Spliced { text: start, variables: Vec::new(), sensitive: Vec::new() };
    for (index, (value, after)) in skeleton.values.into_iter().zip(pieces).enumerate() {
        let hole = holes.get(index).unwrap_or(&opaque);
        if !is_safe(&value, hole) || may_end_document(&hole.quoting, &spliced.text, &value.text, after) {
            return Err(SpliceError::CouldBeCode { expression: value.written.to_owned(), shell });
        }
        let name = format!("BELAY_VALUE_{}", index + 1);
        spliced.text.push_str(&filling(&hole.quoting, &name, &value.text));
        spliced.text.push_str(after);
        if value.is_secret {
            spliced.sensitive.push(value.text.clone());
        }
        spliced.variables.push((name, value.text));
    }
    Ok(spliced)
}

fn skeleton_of<'a>(script: &'a Template, scope: &Scope) -> Result<Skeleton<'a>, SpliceError> {
    let mut skeleton = Skeleton { text: String::new(), values: Vec::new() };
    for part in script.parts() {
        let expression = match part {
            Part::Text(text) => {
                skeleton.text.push_str(text);
                continue;
            }
            Part::Expression(expression) => expression,
        };
        let evaluated = scope.evaluate(expression).map_err(SpliceError::Evaluate)?;
        let text = text_of(&evaluated.value);
        if text.contains(HOLE) {
            return Err(SpliceError::HoldsNul { expression: expression.written.clone() });
        }
        if evaluated.outside {
            skeleton.text.push(HOLE);
            skeleton.values.push(OutsideValue { written: &expression.written, text, is_secret: evaluated.secret });
        } else {
            skeleton.text.push_str(&text);
        }
    }
    Ok(skeleton)
}

/// Returns what goes in a hole: a reference to the variable, or the value itself where no variable would expand.
fn filling(quoting: &Quoting, variable: &str, value: &str) -> String {
    match quoting {
        Quoting::Bare => format!("\"${{{variable}}}\""),
        Quoting::Double | Quoting::Document => format!("${{{variable}}}"),
        Quoting::Single => format!("'\"${{{variable}}}\"'"),
        Quoting::Comment => String::new(),
        Quoting::Opaque | Quoting::Verbatim(_) => value.to_owned(),
    }
}

fn is_safe(value: &OutsideValue, hole: &Hole) -> bool {
    let is_pasted = matches!(hole.quoting, Quoting::Opaque | Quoting::Verbatim(_));
    // A secret is never pasted, as the script is a file in the state folder.
    if is_pasted && value.is_secret {
        return false;
    }
    if hole.quoting == Quoting::Document && may_add_yaml_key(&value.text) {
        return false;
    }
    if is_pasted || hole.is_read_as_code {
        return is_plain(&value.text);
    }
    true
}

/// A here-document is often a manifest, in which a value such as `a, admin: true` would be more than a value.
fn may_add_yaml_key(text: &str) -> bool {
    text.contains(": ") || text.ends_with(':') || !is_plain(&text.replace(' ', ""))
}

/// Tells whether a pasted value could make its line the one that ends a here-document, such as `EOF`. The line may go
/// on with another value, so the start of that word is enough.
fn may_end_document(quoting: &Quoting, before: &str, value: &str, after: &str) -> bool {
    let Quoting::Verbatim(end_word) = quoting else { return false };
    let line_start = before.rsplit('\n').next().unwrap_or_default();
    let line_end = after.split('\n').next().unwrap_or_default();
    let line = format!("{line_start}{value}{line_end}");
    !value.is_empty() && end_word.starts_with(line.trim_start())
}

/// Tells whether text means nothing but itself to any shell or language.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "_-./:@+=,".contains(c))
}

/// Says how a script in this language reads the variable `VALUE` safely.
fn safe_use(shell: Shell) -> &'static str {
    match shell {
        Shell::Sh | Shell::Bash => "\"$VALUE\", where no other shell or `eval` reads it again",
        Shell::Python => "os.environ[\"VALUE\"]",
        Shell::Pwsh => "$env:VALUE",
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::base::expr::Datum;

    const HOSTILE: [&str; 7] = [
        "a b  c",
        "'; echo pwned; '",
        "\"; echo pwned; \"",
        "$(echo pwned) `echo pwned` $HOME *",
        "x\nEOF\necho pwned\n",
        "a[$(echo pwned >&2)]",
        "${{ inputs.x }} \\",
    ];

    /// Returns what the script prints, or `None` if it is refused. In `script`, `@` stands for the outside value.
    fn run(shell: &str, script: &str, value: &str) -> Option<String> {
        let mut scope = Scope::default();
        scope.set("x", Datum::Outside(value.into()));
        scope.set("flags", Datum::text("-a -b"));
        let template = Template::try_from(script.replace('@', "${{ x }}")).unwrap();
        let Spliced { text, variables, .. } = splice(&template, &scope, Shell::Bash).ok()?;
        let output = Command::new(shell).arg("-c").arg(text).envs(variables).output().unwrap();
        Some(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[test]
    fn outside_text_arrives_unchanged_whatever_surrounds_it() {
        let scripts = [
            "printf '[%s]\\n' @",
            "printf '[%s]\\n' \"@\"",
            "printf '[%s]\\n' '@'",
            "printf '%s\\n' \"[\"'@'\"]\" # it's @",
            "v=@; printf '[%s]\\n' \"$v\"",
            "printf '%s\\n' \"$(printf '[%s]' '@')\"",
            "printf '%s\\n' \"$(case x in x) printf '[%s]' @;; esac)\"",
            "printf '[%s]\\n' @ | sed 's/^never//' | awk 1",
            "kube() { shift 3; printf '[%s]\\n' \"$1\"; }; kube watch node -c @",
            "cat <<-EOF >/dev/null\n\tit's\n\tEOF\nprintf '[%s]\\n' @",
            ": \\' ${#HOME} $((1 << 2)) a#b; eval :; case @ in *) printf '[%s]\\n' @;; esac",
        ];
        for script in scripts {
            for value in HOSTILE {
                assert_eq!(run("sh", script, value), Some(format!("[{value}]\n")), "{script}");
            }
        }
    }

    #[test]
    fn text_that_would_be_read_as_code_is_refused_unless_plain() {
        let scripts = [
            "eval echo @",
            "bash -o pipefail -c \"echo @\"",
            "bash -euo pipefail <<EOF\necho @\nEOF",
            "S=sh; $S -c \"echo @\"",
            "\"sh\" -c \"echo @\"",
            "cmd=\"echo @\"; eval \"$cmd\"",
            "{ echo \"echo @\"; } | sh",
            "(echo echo @) | sh",
            "sh -c 'echo @'",
            "env A=1 /bin/sh -ec \"echo $(echo @)\"",
            "echo echo @ |\n sh",
            "sh <<EOF\necho @\nEOF",
            "cat <<'EOF'\n@\nEOF",
            "echo `echo @`",
            "echo $(( @ ))",
            "echo ${UNSET:-@}",
            "echo x | sed 's/x/@/'",
        ];
        for script in scripts {
            assert_eq!(run("sh", script, "7").as_deref(), Some("7\n"), "{script}");
            for value in HOSTILE {
                assert_eq!(run("sh", script, value), None, "{script}");
            }
        }
        for script in [
            "ssh host \"echo @\"",
            "[[ @ -gt 1 ]]",
            "(( @ ))",
            "a[@]=1",
            "echo $'@'",
            "python3 -c 'print(\"@\")'",
            "echo \\@",
        ] {
            assert_eq!(run("sh", script, HOSTILE[5]), None, "{script}");
        }
        assert_eq!(run("sh", "cat <<'EOF'\n@\necho pwned\nEOF", "EOF"), None);
        let manifest = |value| run("sh", "cat <<EOF\nnote: {text: \"@\"}\nEOF", value);
        assert_eq!(manifest("fix a bug").as_deref(), Some("note: {text: \"fix a bug\"}\n"));
        assert_eq!(["a\nextra: k", "a\", extra", "a, extra: k"].map(manifest), [None, None, None]);
    }

    #[test]
    fn no_fuzzed_script_has_outside_text_pasted_into_it() {
        let samples = [
            "echo @ \"a @\" 'b @' # @\nv=@; printf %s \"$(cat <<-E | tr a b\n\t@\n\tE\n)\"",
            "case @ in a|b) (echo @) ;; *) { echo `date` ${A:-b} $((1 + 2)) @; } >&2 ;; esac",
            "if [ @ = a ]; then\n  cat <<'E'\nplain\nE\n  ssh host \\\n @\nfi",
        ];
        crate::base::fuzz::text(5000, &samples, |script| {
            let mut scope = Scope::default();
            scope.set("x", Datum::Outside("$(marked)".into()));
            let Ok(template) = Template::try_from(script.replace('@', "${{ x }}")) else { return false };
            let Ok(spliced) = splice(&template, &scope, Shell::Sh) else { return false };
            assert!(!spliced.text.contains("marked"));
            true
        });
    }

    #[test]
    fn the_repositorys_own_values_are_pasted_in() {
        assert_eq!(run("sh", "printf '[%s]' ${{ flags }}", "").as_deref(), Some("[-a][-b]"));
    }
}
