//! Sprig's functions for text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::Value;

use super::Called;
use super::numbers::to_integer;
use crate::base::expr::text_of;
use crate::base::snapshot::ObjectId;
use crate::model::entities::version_range;
use crate::model::manifest::gotemplate;

/// The most bytes that one call may add.
const LONGEST: usize = 1 << 20;

/// As in Go, these refuse a value that is not set, and do not take it for empty text.
const REFUSING_UNSET: &str = "upper lower title trim trimAll trimPrefix trimSuffix trunc replace indent nindent repeat \
    splitList regexReplaceAll b64enc b64dec sha256sum";

pub(super) fn call(name: &str, arguments: &[Value]) -> Called {
    if arguments.contains(&Value::Null) && REFUSING_UNSET.split_whitespace().any(|known| known == name) {
        gotemplate::note_refusal_of_unset_value();
        return Err(format!("`{name}` is given a value that is not set"));
    }
    let texts: Vec<String> = arguments.iter().map(text_of).collect();
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let result = match (name, texts.as_slice()) {
        ("quote", _) => join_with_spaces(arguments, |text| Value::from(text).to_string()),
        ("squote", _) => join_with_spaces(arguments, |text| format!("'{}'", text.replace('\'', "''"))),
        ("cat" | "toString", _) => join_with_spaces(arguments, |text| text),
        ("upper", [text]) => text.to_uppercase().into(),
        ("lower", [text]) => text.to_lowercase().into(),
        ("title", [text]) => title_case(text).into(),
        ("trim", [text]) => text.trim().into(),
        ("trimAll", [set, text]) => text.trim_matches(|c| set.contains(c)).into(),
        ("trimPrefix", [prefix, text]) => text.strip_prefix(prefix).unwrap_or(text).into(),
        ("trimSuffix", [suffix, text]) => text.strip_suffix(suffix).unwrap_or(text).into(),
        ("trunc", [_, text]) => truncate(text, &arguments[0]).into(),
        ("replace", [old, new, text]) => {
            check_length(name, text.matches(old).count() * new.len())?;
            text.replace(old, new).into()
        }
        ("indent", [_, text]) => indent(name, text, to_size(&arguments[0]))?.into(),
        ("nindent", [_, text]) => format!("\n{}", indent(name, text, to_size(&arguments[0]))?).into(),
        ("repeat", [_, text]) => {
            let times = to_size(&arguments[0]);
            check_length(name, times * text.len())?;
            text.repeat(times).into()
        }
        ("contains", [part, text]) => text.contains(part).into(),
        ("hasPrefix", [part, text]) => text.starts_with(part).into(),
        ("hasSuffix", [part, text]) => text.ends_with(part).into(),
        ("join", [separator, text]) => match &arguments[1] {
            Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(separator).into(),
            _ => (*text).into(),
        },
        ("splitList", [separator, text]) => text.split(separator).collect(),
        ("regexMatch", [pattern, text]) => regex(name, pattern)?.is_match(text).into(),
        ("regexReplaceAll", [pattern, text, new]) => regex(name, pattern)?.replace_all(text, *new).into(),
        ("semverCompare", [range, version]) => {
            is_in_range(version, range).ok_or("`semverCompare` needs a range and a version")?.into()
        }
        ("b64enc", [text]) => BASE64_STANDARD.encode(text).into(),
        ("b64dec", [text]) => String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()).into(),
        ("sha256sum", [text]) => ObjectId::sha256(text.as_bytes()).to_string().into(),
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// Leaves out the arguments that are not set.
fn join_with_spaces(arguments: &[Value], wrap: fn(String) -> String) -> Value {
    let words: Vec<String> = arguments.iter().filter(|value| !value.is_null()).map(text_of).map(wrap).collect();
    words.join(" ").into()
}

fn title_case(text: &str) -> String {
    let mut result = String::new();
    let mut is_in_word = false;
    for c in text.chars() {
        result.push(if is_in_word { c } else { c.to_ascii_uppercase() });
        is_in_word = c.is_alphanumeric();
    }
    result
}

/// A negative length keeps the end of the text.
fn truncate(text: &str, length: &Value) -> String {
    let size = to_size(length);
    let skipped = if to_integer(length) < 0 { text.chars().count().saturating_sub(size) } else { 0 };
    text.chars().skip(skipped).take(size).collect()
}

fn indent(function: &str, text: &str, width: usize) -> Result<String, String> {
    check_length(function, width * (text.lines().count() + 1))?;
    let margin = " ".repeat(width);
    Ok(format!("{margin}{}", text.replace('\n', &format!("\n{margin}"))))
}

/// Reads a count without its sign. It is capped just above [`LONGEST`], so that multiplying it cannot overflow.
fn to_size(count: &Value) -> usize {
    to_integer(count).unsigned_abs().min(LONGEST as u64 + 1) as usize
}

fn check_length(function: &str, length: usize) -> Result<(), String> {
    if length > LONGEST {
        return Err(format!("`{function}` would make more than 1 MiB"));
    }
    Ok(())
}

fn regex(function: &str, pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|_| format!("`{function}` has a pattern that is not valid"))
}

/// Returns `None` if the version or the range cannot be read.
///
/// Whether the version is a pre-release does not count, which is what `>=1.19-0` asks for.
fn is_in_range(version: &str, range: &str) -> Option<bool> {
    let release = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let three_numbers: Vec<&str> = release.split('.').chain(["0", "0"]).take(3).collect();
    let version: semver::Version = three_numbers.join(".").parse().ok()?;
    let alternatives = version_range(&range.replace("-0", ""))?;
    Some(alternatives.iter().any(|requirement| requirement.matches(&version)))
}
