//! A JSON Schema of entity files, for editors. It is made from an outline, which tests hold to the parser.

mod outline;
#[cfg(test)]
pub(super) mod tests;

use serde_json::{Map, Value, json};

use super::Kind;
use super::read::item::same_key;
use super::step::builtin;
use outline::{Block, Key, OUTLINE, Shape};

/// Tells whether an entity of this kind has such a key at its top.
pub(super) fn takes(kind: Kind, key: &str) -> bool {
    /// The dialect rewrites these before the readers see them, so the outline lacks them.
    const V0_KEYS: [&str; 5] = ["serviceDefinition", "gitOpsEnabled", "pipelineIdentifier", "source", "inputYaml"];
    let block_name = kind.key().replace('_', "-");
    let Some(block) = OUTLINE.get(block_name.as_str()) else { return false };
    block.takes(key) || V0_KEYS.iter().any(|known| same_key(known, key))
}

/// Makes the schema that `belay schema` prints.
pub fn schema() -> Value {
    let mut definitions = Map::new();
    for (name, block) in OUTLINE.iter() {
        definitions.insert((*name).to_owned(), block_schema(block));
    }
    let mut root = definitions.remove("document").unwrap_or_default();
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "belay".into();
    root["definitions"] = definitions.into();
    root
}

fn block_schema(block: &Block) -> Value {
    let mut properties = Map::new();
    for (name, key) in &block.keys {
        properties.insert((*name).to_owned(), key_schema(key));
    }
    let mut schema = json!({"type": "object", "properties": properties});
    if !block.is_open {
        let patterns: Vec<String> = block.all_keys().map(pattern_for_any_spelling).collect();
        // Harness's v0 forms, which all have an `identifier`, are left to `belay validate`.
        schema["if"] = json!({"required": ["identifier"]});
        schema["else"] = json!({"propertyNames": {"pattern": format!("^(x-.*|{})$", patterns.join("|"))}});
    }
    schema
}

fn key_schema(key: &Key) -> Value {
    let mut allowed = alternatives(key.shapes);
    // Any value may be left empty, or come from an expression.
    allowed.push(json!({"type": "null"}));
    allowed.push(json!({"type": "string", "pattern": r"\$\{\{|<\+"}));
    json!({"description": key.meaning, "anyOf": allowed})
}

/// Turns `deploy-to` into `deploy[-_]?[tT]o`, which matches `deploy_to` and `deployTo` too.
fn pattern_for_any_spelling(key: &str) -> String {
    let mut pattern = String::new();
    let mut follows_separator = false;
    for character in key.chars() {
        if matches!(character, '-' | '_') {
            follows_separator = true;
            continue;
        }
        if follows_separator || character.is_uppercase() {
            pattern.push_str(&format!("[-_]?[{}{}]", character.to_lowercase(), character.to_uppercase()));
        } else {
            pattern.push(character);
        }
        follows_separator = false;
    }
    pattern
}

/// Lists the schemas of which a value of these shapes must fit one.
fn alternatives(shapes: &str) -> Vec<Value> {
    Shape::parse_all(shapes).into_iter().flat_map(shape_schemas).collect()
}

fn shape_schemas(shape: Shape) -> Vec<Value> {
    match shape {
        Shape::Text => vec![json!({"type": ["string", "number", "boolean"]})],
        Shape::Flag => vec![json!({"type": "boolean"}), json!({"enum": ["true", "false"]})],
        Shape::Any => vec![json!({})],
        Shape::List(inner) => {
            let of_item = alternatives(inner);
            let mut schemas = vec![json!({"type": "array", "items": {"anyOf": of_item}})];
            schemas.extend(of_item);
            schemas
        }
        Shape::Map(inner) => {
            let mut of_value = alternatives(inner);
            of_value.push(json!({"type": "null"}));
            vec![json!({"type": "object", "additionalProperties": {"anyOf": of_value}})]
        }
        // Words have other spellings, so these are offered and not insisted on.
        Shape::Words(words) => vec![json!({"enum": words}), json!({"type": "string"})],
        Shape::TemplateName => {
            let names: Vec<String> = builtin::library().into_iter().map(|template| template.name).collect();
            vec![json!({"enum": names}), json!({"type": "string"})]
        }
        Shape::Block(name) => vec![json!({"$ref": format!("#/definitions/{name}")})],
    }
}
