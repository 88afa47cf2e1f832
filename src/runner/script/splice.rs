//! Puts the values of expressions into a script, so that outside text can never become code.
//!
//! What the repository's authors wrote is pasted in, as Harness does. Inputs, outputs and commit
//! messages travel in environment variables instead, and the script only names the variable.

use super::shell_lexer::{self, HOLE, Quoting};
use crate::base::expr::{Part, Scope, Template, text_of};
use crate::model::entities::Shell;

pub struct Spliced {
    pub text: String,
    pub variables: Vec<(String, String)>,
    /// Values that were made from secrets.
    pub sensitive: Vec<String>,
}

pub fn splice(script: &Template, scope: &Scope, shell: Shell) -> Result<Spliced, String> {
    let mut skeleton = String::new();
    let mut outside = Vec::new();
    for part in script.parts() {
        let expression = match part {
            Part::Text(text) => {
                skeleton.push_str(text);
                continue;
            }
            Part::Expression(expression) => expression,
        };
        let evaluated = scope.evaluate(expression).map_err(|error| error.explain())?;
        let value = text_of(&evaluated.value);
        if value.contains(HOLE) {
            return Err(format!("the value of `{}` holds a NUL character", expression.written));
        } else if evaluated.outside {
            skeleton.push(HOLE);
            outside.push((&expression.written, value, evaluated.secret));
        } else {
            skeleton.push_str(&value);
        }
    }

    let holes = matches!(shell, Shell::Sh | Shell::Bash).then(|| shell_lexer::holes(&skeleton));
    let mut pieces = skeleton.split(HOLE);
    let mut spliced =
        Spliced { text: pieces.next().unwrap_or_default().to_owned(), variables: Vec::new(), sensitive: Vec::new() };
    for (index, ((written, value, is_secret), after)) in outside.into_iter().zip(pieces).enumerate() {
        let hole = holes.as_ref().and_then(|holes| holes.get(index));
        let quoting = hole.map_or(&Quoting::Opaque, |hole| &hole.quoting);
        let needs_plain =
            matches!(quoting, Quoting::Opaque | Quoting::Verbatim(_)) || hole.is_some_and(|hole| hole.reread);
        let line = || {
            format!(
                "{}{value}{}",
                spliced.text.rsplit('\n').next().unwrap_or_default(),
                after.split('\n').next().unwrap_or_default()
            )
        };
        let ends_document = matches!(quoting, Quoting::Verbatim(end) if !value.is_empty() && (line().trim_start() == end || end.starts_with(line().trim_start())));
        // A secret is never pasted, as the script is a file in the state folder.
        let would_be_stored = is_secret && matches!(quoting, Quoting::Opaque | Quoting::Verbatim(_));
        let may_add_key = *quoting == Quoting::Document
            && (value.contains(": ") || value.ends_with(':') || !is_plain(&value.replace(' ', "")));
        if would_be_stored || may_add_key || needs_plain && (!is_plain(&value) || ends_document) {
            return Err(refusal(written, shell));
        }
        let name = format!("BELAY_VALUE_{}", index + 1);
        spliced.text.push_str(&match quoting {
            Quoting::Bare => format!("\"${{{name}}}\""),
            Quoting::Double | Quoting::Document => format!("${{{name}}}"),
            Quoting::Single => format!("'\"${{{name}}}\"'"),
            Quoting::Comment => String::new(),
            Quoting::Opaque | Quoting::Verbatim(_) => value.clone(),
        });
        spliced.text.push_str(after);
        spliced.sensitive.extend(is_secret.then(|| value.clone()));
        spliced.variables.push((name, value));
    }
    Ok(spliced)
}

/// Tells whether text means nothing but itself to any shell or language.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "_-./:@+=,".contains(c))
}

fn refusal(written: &str, shell: Shell) -> String {
    let read = match shell {
        Shell::Sh | Shell::Bash => "\"$VALUE\", where no other shell or `eval` reads it again",
        Shell::Python => "os.environ[\"VALUE\"]",
        Shell::Pwsh => "$env:VALUE",
    };
    format!(
        "the value of `{written}` comes from outside the repository, and could be read as code where it stands; \
         put `VALUE: {written}` under the step's `env`, and use {read}"
    )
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

    /// Returns what the script prints, or `None` if it is refused.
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
        for (script, value) in scripts.iter().flat_map(|script| HOSTILE.map(|value| (script, value))) {
            assert_eq!(run("sh", script, value), Some(format!("[{value}]\n")), "{script}");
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
            HOSTILE.iter().for_each(|value| assert_eq!(run("sh", script, value), None, "{script}"));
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
            let spliced = Template::try_from(script.replace('@', "${{ x }}"))
                .ok()
                .and_then(|template| splice(&template, &scope, Shell::Sh).ok());
            spliced.inspect(|spliced| assert!(!spliced.text.contains("marked"))).is_some()
        });
    }

    #[test]
    fn the_repositorys_own_values_are_pasted_in() {
        assert_eq!(run("sh", "printf '[%s]' ${{ flags }}", "").as_deref(), Some("[-a][-b]"));
    }
}
