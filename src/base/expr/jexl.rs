//! Translates JEXL's operators and words, and Harness's several names for one thing, to CEL.
//!
//! Throughout, `cel` is what the scanner has written so far, and `rest` is the source that it has yet to read.

/// CEL has no operators for these. `a in _like in b` parses as they would, and `calls` makes a call of it.
const OPERATORS: [(&str, &str); 6] = [
    ("=~", " in _like in "),
    ("!~", " in _unlike in "),
    ("=^", " in _starts in "),
    ("!^", " in _not_starts in "),
    ("=$", " in _ends in "),
    ("!$", " in _not_ends in "),
];

/// Translates the operator of two characters that `rest` starts with, if there is one.
pub(super) fn operator(rest: &str, cel: &str) -> Option<&'static str> {
    // Neither `a ==$b` nor `!${{ b }}` holds one of these operators.
    let ends_other_operator = cel.ends_with(['=', '!', '<', '>']);
    let precedes_nested_expression = rest.get(1..4) == Some("${{");
    if ends_other_operator || precedes_nested_expression {
        return None;
    }
    let (_, translation) = OPERATORS.iter().find(|(operator, _)| rest.starts_with(operator))?;
    Some(translation)
}

/// Translates a word that follows no dot.
pub(super) fn bare_word<'a>(word: &'a str, rest: &str) -> &'a str {
    match word {
        "and" => "&&",
        "or" => "||",
        "not" => "!",
        "eq" => "==",
        "ne" => "!=",
        "lt" => "<",
        "le" => "<=",
        "gt" => ">",
        "ge" => ">=",
        _ if rest.starts_with('.') => canonical_root(word),
        _ => word,
    }
}

/// Returns belay's word for the first part of a name: `strategy` for the `repeat` of `repeat.item`.
pub(super) fn canonical_root(root: &str) -> &str {
    match root {
        "for" | "while" | "repeat" | "iteration" => "strategy",
        "stepGroup" => "group",
        other => other,
    }
}

/// Tells whether `word()` is a status function. Each is the field of `_flow` with the same name.
pub(super) fn is_status_function(word: &str) -> bool {
    matches!(word, "success" | "failure" | "always")
}

/// Returns the status function that one of Harness's keywords stands for.
pub(super) fn status_keyword(word: &str) -> Option<&'static str> {
    match word {
        "OnStageSuccess" | "OnPipelineSuccess" => Some("success"),
        "OnStageFailure" | "OnPipelineFailure" => Some("failure"),
        "Always" => Some("always"),
        _ => None,
    }
}

/// Translates a Java method that CEL has under another name.
pub(super) fn method(word: &str) -> &str {
    match word {
        "toLowerCase" => "lowerAscii",
        "toUpperCase" => "upperAscii",
        other => other,
    }
}

/// As [`method`], inside `<+ >`. There, as in Java, `matches` must match the whole text and `split` takes a pattern.
pub(super) fn java_method(word: &str) -> &str {
    match word {
        "matches" => "matchesWhole",
        "split" => "splitAt",
        other => method(other),
    }
}

/// Drops the parts of a v0 path that belay's names lack, before `field` is added.
///
/// So `stage.spec.execution.steps` becomes `stage.steps`, and `stage.matrix` becomes `matrix`.
pub(super) fn drop_v0_prefix(cel: &mut String, field: &str) {
    let prefixes: &[&str] = match field {
        "steps" | "rollbackSteps" => &["spec.execution.", "execution."],
        "matrix" => &["stage.", "step.", "strategy."],
        "artifacts" | "serviceVariables" => &["stage.spec."],
        _ => return,
    };
    let may_be_inside_a_name = matches!(field, "steps" | "rollbackSteps");
    for prefix in prefixes {
        let Some(before) = cel.strip_suffix(prefix) else { continue };
        let starts_a_word = !before.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let starts_the_name = !before.ends_with('.');
        if starts_a_word && (starts_the_name || may_be_inside_a_name) {
            cel.truncate(before.len());
            return;
        }
    }
}
