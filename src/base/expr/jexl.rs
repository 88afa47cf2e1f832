//! Translates the words and signs of JEXL, and Harness's other names for one thing, to CEL.

/// CEL has no sign for these. `a in _like in b` parses as they would, and `functions` makes a call of it.
const SIGNS: [(&str, &str); 6] = [
    ("=~", " in _like in "),
    ("!~", " in _unlike in "),
    ("=^", " in _starts in "),
    ("!^", " in _not_starts in "),
    ("=$", " in _ends in "),
    ("!$", " in _not_ends in "),
];

/// Translates the sign of two characters that `rest` starts with.
pub(super) fn sign(rest: &str, cel: &str) -> Option<&'static str> {
    let is_other = cel.ends_with(['=', '!', '<', '>']) || rest.get(1..4) == Some("${{");
    SIGNS.iter().find(|(sign, _)| rest.starts_with(sign) && !is_other).map(|(_, cel)| *cel)
}

/// Translates a word that follows no dot.
pub(super) fn root<'a>(word: &'a str, rest: &str) -> &'a str {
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
        _ if rest.starts_with('.') => alias(word),
        _ => word,
    }
}

pub(super) fn alias(root: &str) -> &str {
    match root {
        "for" | "while" | "repeat" | "iteration" => "strategy",
        "stepGroup" => "group",
        other => other,
    }
}

/// Names the field of `_flow` that a status function or word stands for.
pub(super) fn status(word: &str, is_call: bool, cel: &mut String) -> Option<&'static str> {
    let name = match (word, is_call) {
        ("success", true) | ("OnStageSuccess" | "OnPipelineSuccess", false) => "success",
        ("failure", true) | ("OnStageFailure" | "OnPipelineFailure", false) => "failure",
        ("always", true) | ("Always", false) => "always",
        _ => return None,
    };
    // So that a condition which can hold after a failure always names `failure` or `always`.
    if name == "success" && cel.trim_end().ends_with('!') {
        cel.truncate(cel.trim_end().len() - 1);
        return Some("failure");
    }
    Some(name)
}

/// Java's `matches` takes the whole text, and its `split` takes a pattern.
pub(super) fn method(word: &str, is_java: bool) -> &str {
    match word {
        "toLowerCase" => "lowerAscii",
        "toUpperCase" => "upperAscii",
        "matches" if is_java => "matchesWhole",
        "split" if is_java => "splitAt",
        other => other,
    }
}

/// Drops the parts of a v0 path that lead nowhere, as in `stage.spec.execution.steps`, before `field` is added.
pub(super) fn drop_detour(cel: &mut String, field: &str) {
    let detours: &[&str] = match field {
        "steps" | "rollbackSteps" => &["spec.execution.", "execution."],
        "matrix" => &["stage.", "step.", "strategy."],
        "artifacts" | "serviceVariables" => &["stage.spec."],
        _ => &[],
    };
    let starts_word = |before: &&str| !before.ends_with(|c: char| c.is_alphanumeric() || c == '_');
    let is_root = |before: &&str| field.ends_with("teps") || !before.ends_with('.');
    if let Some(before) = detours.iter().filter_map(|end| cel.strip_suffix(end)).filter(starts_word).find(is_root) {
        cel.truncate(before.len());
    }
}
