//! A plugin's settings, which it gets as `PLUGIN_*` variables.

use std::collections::BTreeMap;

use crate::base::expr::Template;
use crate::model::entities::read::item::Item;

/// By the names of their variables.
pub type Parameters = BTreeMap<String, Parameter>;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Text(Template),
    /// The JSON of a number, a boolean or nothing.
    Plain(String),
    List(Vec<Parameter>),
    Map(BTreeMap<String, Parameter>),
}

impl Parameter {
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Text(text) => vec![text],
            Self::Plain(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(entries) => entries.values().flat_map(Self::templates).collect(),
        }
    }
}

pub(crate) fn read(item: Item) -> Parameters {
    let variable =
        |key: &str| format!("PLUGIN_{}", key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    item.entries().into_iter().filter_map(|(key, value)| Some((variable(&key.text), parameter(value)?))).collect()
}

fn parameter(item: Item) -> Option<Parameter> {
    Some(match item.json() {
        // Drone's way to name a secret.
        _ if let Some(id) = item.peek("from_secret") => {
            Parameter::Text(id.template_of(&format!("${{{{ secrets.getValue({}) }}}}", serde_json::json!(id.text()?)))?)
        }
        _ if item.is_list() => Parameter::List(item.each(parameter)),
        _ if item.is_map() => {
            let entries = item.entries().into_iter();
            Parameter::Map(entries.filter_map(|(key, value)| Some((key.text, parameter(value)?))).collect())
        }
        value if value.is_string() => Parameter::Text(item.template()?),
        value => Parameter::Plain(value.to_string()),
    })
}
