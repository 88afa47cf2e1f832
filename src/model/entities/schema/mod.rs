//! A JSON Schema of entity files, for editors. It is made from an outline, which tests hold to the parser.

#[cfg(test)]
pub(super) mod tests;

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::Kind;
use super::read::item::same_key;
use super::step::builtin;

#[derive(Clone, Default)]
struct Block {
    /// Each key's shape and meaning.
    keys: IndexMap<&'static str, (&'static str, &'static str)>,
    others: Vec<&'static str>,
    is_open: bool,
}

/// By name, each with what the parser calls it.
fn outline() -> IndexMap<&'static str, (Option<&'static str>, Block)> {
    let mut blocks: IndexMap<_, (_, Block)> = IndexMap::new();
    let lines = include_str!("outline.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for line in lines {
        let (mut fields, words) = (line.trim().split(" | "), line.split_whitespace().skip(1));
        let (first, second) = (fields.next().unwrap_or_default(), fields.next());
        if !line.starts_with(' ') {
            blocks.insert(first, (second, Block::default()));
            continue;
        }
        let used = words.clone().filter(|_| second.is_none() && first.starts_with("use "));
        let used = Vec::from_iter(used.filter_map(|name| Some(blocks.get(name)?.1.clone())));
        let Some((_, (_, block))) = blocks.last_mut() else { continue };
        match second {
            Some(shape) => _ = block.keys.insert(first, (shape, fields.next().unwrap_or_default())),
            None if first == "open" => block.is_open = true,
            None if first.starts_with("also ") => block.others.extend(words),
            None => used.into_iter().for_each(|other| {
                block.keys.extend(other.keys);
                block.others.extend(other.others);
            }),
        }
    }
    blocks
}

/// Tells whether an entity of this kind has such a key at its top.
pub(super) fn takes(kind: Kind, key: &str) -> bool {
    /// The dialect rewrites these before the readers see them, so the outline lacks them.
    const OF_V0: [&str; 5] = ["serviceDefinition", "gitOpsEnabled", "pipelineIdentifier", "source", "inputYaml"];
    static OUTLINE: LazyLock<IndexMap<&str, (Option<&str>, Block)>> = LazyLock::new(outline);
    let Some((_, block)) = OUTLINE.get(kind.key().replace('_', "-").as_str()) else { return false };
    block.keys.keys().chain(&block.others).chain(&OF_V0).any(|known| same_key(known, key))
}

pub fn schema() -> Value {
    let mut definitions: serde_json::Map<_, _> =
        outline().iter().map(|(name, (_, block))| ((*name).to_owned(), object(block))).collect();
    let mut root = definitions.remove("document").unwrap_or_default();
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "belay".into();
    root["definitions"] = definitions.into();
    root
}

fn object(block: &Block) -> Value {
    let property = |(key, (written, meaning)): (&&str, &(&str, &str))| {
        // Any value may be left empty, or come from an input.
        let stand_ins = [json!({"type": "null"}), json!({"type": "string", "pattern": r"\$\{\{|<\+"})];
        (
            (*key).to_owned(),
            json!({"description": meaning, "anyOf": Vec::from_iter(alternatives(written).into_iter().chain(stand_ins))}),
        )
    };
    let mut object =
        json!({"type": "object", "properties": serde_json::Map::from_iter(block.keys.iter().map(property))});
    if !block.is_open {
        let keys = Vec::from_iter(block.keys.keys().chain(&block.others).map(|key| any_spelling(key)));
        // Harness's v0 forms, which all have an `identifier`, are left to `belay validate`.
        object["if"] = json!({"required": ["identifier"]});
        object["else"] = json!({"propertyNames": {"pattern": format!("^(x-.*|{})$", keys.join("|"))}});
    }
    object
}

/// `deploy-to`, `deploy_to` and `deployTo` are one key.
fn any_spelling(key: &str) -> String {
    let mut starts_word = false;
    let letter = |c: char| match (c, std::mem::replace(&mut starts_word, matches!(c, '-' | '_'))) {
        ('-' | '_', _) => String::new(),
        (c, starts_word) if starts_word || c.is_uppercase() => {
            format!("[-_]?[{}{}]", c.to_lowercase(), c.to_uppercase())
        }
        (c, _) => c.to_string(),
    };
    key.chars().map(letter).collect()
}

/// Splits a shape at the commas that are outside brackets.
fn choices(written: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    written.split(move |c| {
        depth += i32::from(matches!(c, '[' | '{')) - i32::from(matches!(c, ']' | '}'));
        c == ',' && depth == 0
    })
}

fn alternatives(written: &str) -> Vec<Value> {
    let shape = |written: &str| {
        let inner = || alternatives(&written[1..written.len() - 1]);
        match written {
            "text" => vec![json!({"type": ["string", "number", "boolean"]})],
            "flag" => vec![json!({"type": "boolean"}), json!({"enum": ["true", "false"]})],
            "any" => vec![json!({})],
            _ if written.starts_with('[') => {
                [vec![json!({"type": "array", "items": {"anyOf": inner()}})], inner()].concat()
            }
            _ if written.starts_with('{') => {
                vec![
                    json!({"type": "object", "additionalProperties": {"anyOf": ([inner(), vec![json!({"type": "null"})]].concat())}}),
                ]
            }
            // Words have other spellings, so these are offered and not insisted on.
            "=TEMPLATES" => vec![
                json!({"enum": Vec::from_iter(builtin::library().into_iter().map(|step| step.name))}),
                json!({"type": "string"}),
            ],
            _ if written.starts_with('=') => {
                vec![json!({"enum": Vec::from_iter(written[1..].split('/'))}), json!({"type": "string"})]
            }
            name => vec![json!({"$ref": format!("#/definitions/{name}")})],
        }
    };
    choices(written).flat_map(shape).collect()
}
