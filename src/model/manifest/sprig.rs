//! The usual Sprig and Helm functions. Those that read a clock or roll dice are left out, as a
//! release must render the same every time.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gtmpl_ng::{Func, FuncError, Value as Go};
use serde_json::{Map, Value, json};

use super::{array, entries, gotemplate, merge};
use crate::base::expr::text_of;
use crate::base::snapshot::ObjectId;
use crate::base::yaml;

const LONGEST: usize = 1 << 20;

/// As in Go, these refuse a value that is not set, and do not take it for empty text.
const TAKING_TEXT: &str = "upper lower title trim trimAll trimPrefix trimSuffix trunc replace indent nindent repeat \
    splitList regexReplaceAll b64enc b64dec sha256sum";

macro_rules! functions {
    ($($name:ident)*) => { &[$((stringify!($name), |arguments| call(stringify!($name), arguments))),*] };
}

pub(super) const FUNCTIONS: &[(&str, Func)] = functions! {
    default empty coalesce ternary required fail include tpl kindIs
    quote squote upper lower title trim trimAll trimPrefix trimSuffix trunc replace contains hasPrefix hasSuffix
    indent nindent repeat cat join splitList toString regexMatch regexReplaceAll semverCompare
    int int64 atoi float64 add add1 sub mul div mod max min until
    list first last has append concat uniq compact sortAlpha
    dict get hasKey keys pick omit dig merge mergeOverwrite deepCopy
    toYaml toJson toPrettyJson fromJson b64enc b64dec sha256sum
};

pub(super) fn to_go(value: &Value) -> Go {
    match value {
        Value::Null => Go::Nil,
        Value::Bool(flag) => Go::Bool(*flag),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Into::into),
        Value::String(text) => Go::String(text.clone()),
        Value::Array(items) => Go::Array(items.iter().map(to_go).collect()),
        Value::Object(entries) => Go::Map(entries.iter().map(|(key, inner)| (key.clone(), to_go(inner))).collect()),
    }
}

fn from_go(value: &Go) -> Value {
    match value {
        Go::Bool(flag) => (*flag).into(),
        Go::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Into::into),
        Go::String(text) => text.as_str().into(),
        Go::Array(items) => items.iter().map(from_go).collect(),
        Go::Map(entries) | Go::Object(entries) => entries.iter().map(|(key, v)| (key.clone(), from_go(v))).collect(),
        Go::Nil | Go::NoValue | Go::Function(_) => Value::Null,
    }
}

fn call(name: &str, arguments: &[Go]) -> Result<Go, FuncError> {
    let arguments: Vec<Value> = arguments.iter().map(from_go).collect();
    let result = [choices, texts, numbers, collections].iter().find_map(|group| group(name, &arguments));
    let result = result.unwrap_or_else(|| Err(format!("`{name}` cannot take {} argument(s)", arguments.len())));
    result.map(|value| to_go(&value)).map_err(FuncError::Generic)
}

/// `None` if the group has no such function for these arguments.
type Called = Option<Result<Value, String>>;

fn is_empty(value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

fn without_empty(value: &Value) -> Value {
    let kept =
        entries(value).filter(|(_, inner)| !is_empty(inner)).map(|(key, inner)| (key.clone(), without_empty(inner)));
    if value.is_object() { kept.collect() } else { value.clone() }
}

fn whole(value: &Value) -> i64 {
    let real = || value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).unwrap_or(0.0) as i64;
    value.as_i64().or_else(|| value.as_str()?.parse().ok()).or(value.as_bool().map(i64::from)).unwrap_or_else(real)
}

fn choices(name: &str, arguments: &[Value]) -> Called {
    Some(Ok(match (name, arguments) {
        ("default", [fallback, given @ ..]) => given.first().filter(|v| !is_empty(v)).unwrap_or(fallback).clone(),
        ("empty", [value]) => is_empty(value).into(),
        ("coalesce", values) => values.iter().find(|value| !is_empty(value)).cloned().unwrap_or_default(),
        ("ternary", [yes, no, test]) => if is_empty(test) { no } else { yes }.clone(),
        ("required", [_, value]) if !value.is_null() && value != "" => value.clone(),
        ("required", [message, _]) | ("fail", [message]) => return Some(Err(text_of(message))),
        ("include", [name, data]) => {
            return Some(gotemplate::run("include", &format!("{{{{ template {name} . }}}}"), data).map(Value::from));
        }
        ("tpl", [text, data]) => return Some(gotemplate::run("tpl", &text_of(text), data).map(Value::from)),
        ("kindIs", [kind, value]) => match value {
            Value::Null => kind == "invalid",
            Value::Bool(_) => kind == "bool",
            Value::Number(_) => kind == "float64" || kind == "int" || kind == "int64",
            Value::String(_) => kind == "string",
            Value::Array(_) => kind == "slice",
            Value::Object(_) => kind == "map",
        }
        .into(),
        ("toYaml", [value]) => yaml::emit(value).trim_end_matches('\n').into(),
        ("toJson", [value]) => value.to_string().into(),
        ("toPrettyJson", [value]) => format!("{value:#}").into(),
        ("fromJson", [text]) => text_of(text).parse().unwrap_or_else(|_| json!({})),
        _ => return None,
    }))
}

fn texts(name: &str, arguments: &[Value]) -> Called {
    let words: Vec<String> = arguments.iter().map(text_of).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let each = |wrap: fn(String) -> String| {
        Vec::from_iter(arguments.iter().filter(|value| !value.is_null()).map(text_of).map(wrap)).join(" ").into()
    };
    let count = arguments.first().map_or(0, whole);
    let size = count.unsigned_abs().min(LONGEST as u64 + 1) as usize;
    let too_long = |length: usize| length > LONGEST;
    let regex = |pattern| regex::Regex::new(pattern).map_err(|_| format!("`{name}` has a pattern that is not valid"));
    Some(Ok(match (name, words.as_slice()) {
        ("quote", _) => each(|text| Value::from(text).to_string()),
        ("squote", _) => each(|text| format!("'{}'", text.replace('\'', "''"))),
        ("cat" | "toString", _) => each(|text| text),
        _ if arguments.contains(&Value::Null) && TAKING_TEXT.split_whitespace().any(|known| known == name) => {
            return Some(Err(format!("`{name}` is given a value that is not set")));
        }
        ("upper", [text]) => text.to_uppercase().into(),
        ("lower", [text]) => text.to_lowercase().into(),
        ("title", [text]) => {
            let before = [' '].into_iter().chain(text.chars());
            let cased =
                before.zip(text.chars()).map(|(a, b)| if a.is_alphanumeric() { b } else { b.to_ascii_uppercase() });
            cased.collect::<String>().into()
        }
        ("trim", [text]) => text.trim().into(),
        ("trimAll", [set, text]) => text.trim_matches(|c| set.contains(c)).into(),
        ("trimPrefix", [prefix, text]) => text.strip_prefix(prefix).unwrap_or(text).into(),
        ("trimSuffix", [suffix, text]) => text.strip_suffix(suffix).unwrap_or(text).into(),
        ("trunc", [_, text]) => {
            let skipped = if count < 0 { text.chars().count().saturating_sub(size) } else { 0 };
            text.chars().skip(skipped).take(size).collect::<String>().into()
        }
        ("replace", [old, new, text]) if !too_long(text.matches(old).count() * new.len()) => {
            text.replace(old, new).into()
        }
        ("indent" | "nindent", [_, text]) if !too_long(size * (text.lines().count() + 1)) => {
            let margin = format!("\n{}", " ".repeat(size));
            format!("{}{}", &margin[usize::from(name == "indent")..], text.replace('\n', &margin)).into()
        }
        ("repeat", [_, text]) if !too_long(size * text.len()) => text.repeat(size).into(),
        ("replace", [_, _, _]) | ("indent" | "nindent" | "repeat", [_, _]) => {
            return Some(Err(format!("`{name}` would make more than 1 MiB")));
        }
        ("contains", [part, text]) => text.contains(part).into(),
        ("hasPrefix", [part, text]) => text.starts_with(part).into(),
        ("hasSuffix", [part, text]) => text.ends_with(part).into(),
        ("join", [_, text]) if !arguments[1].is_array() => (*text).into(),
        ("join", [separator, _]) => Vec::from_iter(array(&arguments[1]).iter().map(text_of)).join(separator).into(),
        ("splitList", [separator, text]) => text.split(separator).collect(),
        ("regexMatch", [pattern, text]) => return Some(regex(pattern).map(|regex| regex.is_match(text).into())),
        ("regexReplaceAll", [pattern, text, new]) => {
            return Some(regex(pattern).map(|regex| regex.replace_all(text, *new).into()));
        }
        ("semverCompare", [range, version]) => {
            // Whether it is a pre-release does not count, which is what `>=1.19-0` asks for.
            let numbers = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default().split('.');
            let version = Vec::from_iter(numbers.chain(["0", "0"]).take(3)).join(".").parse::<semver::Version>().ok();
            let range = crate::model::entities::version_range(&range.replace("-0", ""));
            let matches =
                range.zip(version).map(|(range, version)| range.iter().any(|one| one.matches(&version)).into());
            return Some(matches.ok_or_else(|| "`semverCompare` needs a range and a version".to_owned()));
        }
        ("b64enc", [text]) => BASE64_STANDARD.encode(text).into(),
        ("b64dec", [text]) => String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()).into(),
        ("sha256sum", [text]) => ObjectId::sha256(text.as_bytes()).to_string().into(),
        _ => return None,
    }))
}

fn numbers(name: &str, arguments: &[Value]) -> Called {
    let numbers: Vec<i64> = arguments.iter().map(whole).collect();
    let result = match (name, numbers.as_slice()) {
        ("float64", [_]) => return Some(Ok(text_of(&arguments[0]).parse::<f64>().unwrap_or(0.0).into())),
        ("until", [end @ ..=10_000]) => return Some(Ok((0..*end).collect())),
        ("until", [_]) => None,
        ("int" | "int64" | "atoi", [number]) => Some(*number),
        ("add1", [number]) => number.checked_add(1),
        ("add", all) => all.iter().try_fold(0i64, |sum, number| sum.checked_add(*number)),
        ("mul", all) => all.iter().try_fold(1i64, |product, number| product.checked_mul(*number)),
        ("sub", [a, b]) => a.checked_sub(*b),
        ("div", [a, b]) => a.checked_div(*b),
        ("mod", [a, b]) => a.checked_rem(*b),
        ("max", all @ [_, ..]) => all.iter().max().copied(),
        ("min", all @ [_, ..]) => all.iter().min().copied(),
        _ => return None,
    };
    Some(result.map(Value::from).ok_or_else(|| format!("`{name}` divides by zero, or its result is too large")))
}

fn collections(name: &str, arguments: &[Value]) -> Called {
    let merged = |maps: &mut dyn Iterator<Item = Value>| {
        maps.fold(Value::Object(Map::new()), |mut all, map| {
            merge(&mut all, map);
            all
        })
    };
    Some(Ok(match (name, arguments) {
        ("list", items) => items.into(),
        ("first", [list]) => array(list).first().cloned().unwrap_or_default(),
        ("last", [list]) => array(list).last().cloned().unwrap_or_default(),
        ("has", [item, list]) => array(list).contains(item).into(),
        ("append", [list, item]) => array(list).iter().chain([item]).cloned().collect(),
        ("concat", lists) => lists.iter().flat_map(array).cloned().collect(),
        ("compact", [list]) => array(list).iter().filter(|item| !is_empty(item)).cloned().collect(),
        ("uniq", [list]) => {
            let mut seen = std::collections::HashSet::new();
            array(list).iter().filter(|item| seen.insert(*item)).cloned().collect()
        }
        ("sortAlpha", [list]) => {
            let mut words = Vec::from_iter(array(list).iter().map(text_of));
            words.sort();
            words.into()
        }
        ("dict", all) => {
            all.chunks(2).map(|pair| (text_of(&pair[0]), pair.get(1).cloned().unwrap_or(json!("")))).collect()
        }
        ("get", [map, key]) => map.get(text_of(key)).cloned().unwrap_or(json!("")),
        ("hasKey", [map, key]) => map.get(text_of(key)).is_some().into(),
        ("keys", maps) => maps.iter().flat_map(entries).map(|(key, _)| key.as_str()).collect(),
        ("pick" | "omit", [map, keys @ ..]) => {
            let kept = entries(map).filter(|(key, _)| keys.iter().any(|named| named == *key) == (name == "pick"));
            kept.map(|(key, value)| (key.clone(), value.clone())).collect()
        }
        ("dig", [path @ .., fallback, map]) => {
            path.iter().try_fold(map, |inner, key| inner.get(text_of(key))).unwrap_or(fallback).clone()
        }
        ("merge", maps) => merged(&mut maps.iter().rev().cloned().chain(maps.iter().rev().map(without_empty))),
        ("mergeOverwrite", maps) => merged(&mut maps.iter().cloned()),
        ("deepCopy", [value]) => value.clone(),
        _ => return None,
    }))
}
