//! Lists and maps whose texts may hold expressions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::item::Item;
use crate::base::expr::{Evaluated, ExprError, Scope, Template, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shaped {
    /// A number, a boolean or null, as JSON, since a fingerprint would pass over a bare `false`.
    Plain(String),
    Text(Template),
    List(Vec<Shaped>),
    Map(BTreeMap<String, Shaped>),
}

impl Shaped {
    pub(super) fn read(item: Item) -> Option<Self> {
        Some(match item.as_text().map(|_| item.json()) {
            None if item.is_list() => Self::List(item.each(Self::read)),
            None if item.is_map() => Self::Map(
                item.entries().into_iter().filter_map(|(key, item)| Some((key.text, Self::read(item)?))).collect(),
            ),
            Some(Value::String(_)) => Self::Text(item.template()?),
            plain => Self::Plain(plain.unwrap_or_default().to_string()),
        })
    }

    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(fields) => fields.values().flat_map(Self::templates).collect(),
        }
    }

    pub fn value(&self, scope: &Scope) -> Result<Evaluated, ExprError> {
        let (mut outside, mut secret) = (false, false);
        let mut inner = |shaped: &Self| {
            let evaluated = shaped.value(scope)?;
            (outside, secret) = (outside || evaluated.outside, secret || evaluated.secret);
            Ok::<_, ExprError>(evaluated.value)
        };
        let value = match self {
            Self::Plain(json) => json.parse().unwrap_or_default(),
            Self::Text(template) => return scope.value(template),
            Self::List(items) => items.iter().map(inner).collect::<Result<_, _>>()?,
            Self::Map(fields) => {
                fields.iter().map(|(key, value)| Ok((key, inner(value)?))).collect::<Result<_, _>>()?
            }
        };
        Ok(Evaluated { value, outside, secret })
    }
}
