//! Lists and maps whose texts may hold expressions.

use std::collections::BTreeMap;

use super::item::Item;
use crate::base::expr::{Evaluated, ExprError, Scope, Template, Value};

/// A JSON value in which each text is a template.
#[derive(Clone, Debug, PartialEq)]
pub enum Shaped {
    /// A number, a boolean or null, as JSON, since a fingerprint would pass over a bare `false`.
    Plain(String),
    Text(Template),
    List(Vec<Shaped>),
    Map(BTreeMap<String, Shaped>),
}

impl Shaped {
    pub(crate) fn read(item: Item) -> Option<Self> {
        if item.is_list() {
            return Some(Self::List(item.each(Self::read)));
        }
        if item.is_map() {
            let entries = item.each_entry(Self::read);
            return Some(Self::Map(entries.into_iter().map(|(key, value)| (key.text, value)).collect()));
        }
        match item.json() {
            Value::String(_) => Some(Self::Text(item.template()?)),
            plain => Some(Self::Plain(plain.to_string())),
        }
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(fields) => fields.values().flat_map(Self::templates).collect(),
        }
    }

    /// Evaluates every text. The whole is secret, or from outside, if any part of it is.
    pub fn value(&self, scope: &Scope) -> Result<Evaluated, ExprError> {
        let mut outside = false;
        let mut secret = false;
        let mut evaluate_part = |part: &Self| -> Result<Value, ExprError> {
            let evaluated = part.value(scope)?;
            outside |= evaluated.outside;
            secret |= evaluated.secret;
            Ok(evaluated.value)
        };
        let value = match self {
            Self::Plain(json) => json.parse().unwrap_or_default(),
            Self::Text(template) => return scope.value(template),
            Self::List(items) => Value::Array(items.iter().map(evaluate_part).collect::<Result<_, _>>()?),
            Self::Map(fields) => {
                let mut object = serde_json::Map::new();
                for (key, part) in fields {
                    object.insert(key.clone(), evaluate_part(part)?);
                }
                Value::Object(object)
            }
        };
        Ok(Evaluated { value, outside, secret })
    }
}
