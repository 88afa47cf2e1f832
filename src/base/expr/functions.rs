//! Harness's functions and Java's methods, where CEL has none like them.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use regex::{Regex, RegexBuilder};

use super::references::children;
use super::{ExprError, FILE_HASHES, Value, parse_json, text_of};

pub(super) const CALL: &str = "@call";
pub(super) const OWN: [&str; 13] = [
    "contains",
    "equals",
    "equalsIgnoreCase",
    "isEmpty",
    "empty",
    "concat",
    "toString",
    "replaceAll",
    "replaceFirst",
    "matchesWhole",
    "splitAt",
    "fromJSON",
    "toJSON",
];
/// What compiling a pattern is charged, in the budget's bytes.
const PATTERN_COST: usize = 16 << 10;

fn literal(text: &str) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(text.to_owned().into())) }
}

fn ident(expr: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &expr.expr { Some(name) } else { None }
}

fn call(name: &str, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args })
}

pub(super) fn rewrite(expr: &mut IdedExpr) -> Result<(), ExprError> {
    if let Expr::Call(written) = &mut expr.expr
        && let Some(rewritten) = rewrite_call(written)?
    {
        expr.expr = rewritten;
    }
    children(expr).into_iter().try_for_each(rewrite)
}

fn rewrite_call(written: &mut CallExpr) -> Result<Option<Expr>, ExprError> {
    let own = |name: &str, args: Vec<IdedExpr>| call(CALL, [literal(name)].into_iter().chain(args).collect());
    let all = || Vec::from_iter(written.target.as_deref().into_iter().chain(&written.args).cloned());
    let (name, root) = (written.func_name.as_str(), written.target.as_deref().and_then(ident));
    Ok(Some(match (name, root, written.args.as_slice()) {
        (operators::IN, _, [IdedExpr { expr: Expr::Call(inner), .. }, right])
            if let (operators::IN, [left, sign]) = (inner.func_name.as_str(), inner.args.as_slice())
                && let Some(sign) = ident(sign).filter(|sign| sign.starts_with('_')) =>
        {
            own(sign, vec![left.clone(), right.clone()])
        }
        ("format", Some("json"), args) => own("toJSON", args.to_vec()),
        ("object", Some("json"), args) => own("fromJSON", args.to_vec()),
        ("select" | "list", Some("json"), args) => own("json.select", args.to_vec()),
        ("extract", Some("regex"), args) => own("regex.extract", args.to_vec()),
        (_, Some(root @ ("configFile" | "fileStore" | "expression" | "xml" | "sweepingOutputSecrets")), _) => {
            return Err(ExprError::unsupported(&format!("{root}.{name}()")));
        }
        ("getValue", Some("exportedVariables"), [_]) => call(operators::INDEX, all()),
        // The plan works it out, so that the files count towards the fingerprint.
        ("hashFiles", None, args) => {
            let globs = args.iter().map(|arg| match &arg.expr {
                Expr::Literal(LiteralValue::String(glob)) => Ok(glob.inner()),
                _ => Err(ExprError::new("`hashFiles` takes paths that are written out").hint("put each in quotes")),
            });
            let globs = literal(&globs.collect::<Result<Vec<_>, _>>()?.join("\n"));
            call(operators::INDEX, vec![IdedExpr { id: 0, expr: Expr::Ident(FILE_HASHES.to_owned()) }, globs])
        }
        ("length", ..) => call("size", all()),
        ("lower" | "upper" | "startsWith" | "endsWith" | "trim" | "split", _, [first, rest @ ..])
            if written.target.is_none() =>
        {
            let func_name = if matches!(name, "lower" | "upper") { format!("{name}Ascii") } else { name.to_owned() };
            Expr::Call(CallExpr { func_name, target: Some(first.clone().into()), args: rest.to_vec() })
        }
        _ if OWN.contains(&name) => own(name, all()),
        _ => return Ok(None),
    }))
}

/// `charge` is paid before anything large is made.
pub(super) fn apply(name: &str, args: &[Value], charge: &dyn Fn(usize) -> bool) -> Result<Value, String> {
    let pay = |cost| if charge(cost) { Ok(()) } else { Err("over budget".to_owned()) };
    let compile = |pattern: &str| -> Result<Regex, String> {
        pay(PATTERN_COST)?;
        RegexBuilder::new(pattern)
            .size_limit(1 << 20)
            .build()
            .map_err(|_| format!("`{pattern}` is not a valid pattern"))
    };
    let is_among = |item: &Value, items: &[Value]| items.iter().any(|other| text_of(other) == text_of(item));
    let texts = Vec::from_iter(args.iter().map(text_of));
    Ok(match (name, args, texts.as_slice()) {
        ("_unlike" | "_not_starts" | "_not_ends", ..) => {
            (apply(&name.replace("_un", "_").replace("_not", ""), args, charge)? == false).into()
        }
        ("_like", [item, Value::Array(items)], _) | ("contains", [Value::Array(items), item], _) => {
            is_among(item, items).into()
        }
        ("_like", [_, Value::Object(map)], [key, _]) => map.contains_key(key).into(),
        ("_like" | "matchesWhole", _, [text, pattern]) => compile(&format!("^(?:{pattern})$"))?.is_match(text).into(),
        ("_starts", _, [text, start]) => text.starts_with(start).into(),
        ("_ends", _, [text, end]) => text.ends_with(end).into(),
        ("contains", _, [text, part]) => text.contains(part).into(),
        ("equals", _, [a, b]) => (a == b).into(),
        ("equalsIgnoreCase", _, [a, b]) => (a.to_lowercase() == b.to_lowercase()).into(),
        ("isEmpty" | "empty", [value], [text]) => {
            (text.is_empty() || !value.is_string() && ["[]", "{}"].contains(&text.as_str())).into()
        }
        ("concat", _, [a, b]) => format!("{a}{b}").into(),
        ("toString", _, [text]) => text.clone().into(),
        ("replaceAll" | "replaceFirst", _, [text, pattern, new]) => {
            let (pattern, most) = (compile(pattern)?, usize::from(name == "replaceFirst"));
            let copied = new.matches('$').count().saturating_mul(text.len());
            pay(pattern.find_iter(text).count().saturating_mul(new.len()).saturating_add(copied))?;
            // Java reads `$1a` as the first group and a letter.
            let new = compile(r"\$(\d+)")?.replace_all(new, "$${$1}");
            pattern.replacen(text, most, new).into_owned().into()
        }
        // A lone `.` or `|` is more likely meant as itself than as a pattern.
        ("splitAt", _, [text, at]) => {
            let pattern = compile(&if at.chars().count() == 1 { regex::escape(at) } else { at.clone() })?;
            pay(pattern.find_iter(text).count().saturating_mul(64))?;
            pattern.split(text).collect()
        }
        ("regex.extract", _, [pattern, text]) => compile(pattern)?.find(text).map_or("", |found| found.as_str()).into(),
        ("toJSON", [value], _) => value.to_string().into(),
        ("fromJSON", _, [text]) => read_json(text)?,
        ("json.select", _, [path, text]) => {
            let parts = path.trim_start_matches('$').split(['.', '[', ']', '\'']).filter(|part| !part.is_empty());
            let pointer: String =
                parts.map(|part| format!("/{}", part.replace('~', "~0").replace('/', "~1"))).collect();
            read_json(text)?
                .pointer_mut(&pointer)
                .map(Value::take)
                .ok_or_else(|| format!("the JSON has no `{path}`"))?
        }
        _ => return Err(format!("it does not take {}", crate::base::text::count(args.len(), "value"))),
    })
}

fn read_json(text: &str) -> Result<Value, String> {
    parse_json(text).map_err(|error| format!("this is not JSON: {error}"))
}
