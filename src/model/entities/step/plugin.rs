//! A plugin's settings, which it gets as `PLUGIN_*` variables.

use std::collections::BTreeMap;

use crate::base::expr::Template;
use crate::model::entities::read::item::Item;

/// A plugin's settings, by the names of their environment variables.
pub type Parameters = BTreeMap<String, Parameter>;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Text(Template),
    /// A number, a boolean or null, as JSON.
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
    let settings = item.each_entry(read_parameter);
    settings.into_iter().map(|(key, value)| (variable_name(&key.text), value)).collect()
}

/// Turns `dry-run` into `PLUGIN_DRY_RUN`.
fn variable_name(key: &str) -> String {
    let name = key.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("PLUGIN_{name}")
}

fn read_parameter(item: Item) -> Option<Parameter> {
    // Drone's way to name a secret.
    if let Some(id) = item.peek("from_secret") {
        let quoted = serde_json::json!(id.text()?);
        let template = id.template_of(&format!("${{{{ secrets.getValue({quoted}) }}}}"))?;
        return Some(Parameter::Text(template));
    }
    if item.is_list() {
        return Some(Parameter::List(item.each(read_parameter)));
    }
    if item.is_map() {
        let entries = item.each_entry(read_parameter);
        return Some(Parameter::Map(entries.into_iter().map(|(key, value)| (key.text, value)).collect()));
    }
    let value = item.json();
    if value.is_string() { item.template().map(Parameter::Text) } else { Some(Parameter::Plain(value.to_string())) }
}
