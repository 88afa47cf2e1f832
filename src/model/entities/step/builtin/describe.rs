//! Describes templates, for `belay templates` and for the schema.

use serde::Serialize;

use crate::base::expr::Value;

/// A template, as `belay templates` shows it.
#[derive(Debug, Serialize)]
pub struct Description {
    pub name: String,
    pub aliases: Vec<String>,
    pub version: Option<String>,
    /// `step`, `stage` or `pipeline`.
    pub kinds: Vec<&'static str>,
    /// `None` for a built-in template.
    pub file: Option<String>,
    pub description: String,
    pub inputs: Vec<Parameter>,
}

/// One input of a template.
#[derive(Debug, Default, Serialize)]
pub struct Parameter {
    pub name: String,
    pub aliases: Vec<String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub required: bool,
    pub default: Option<Value>,
    pub choices: Vec<Value>,
    pub description: String,
}

/// Describes every built-in template.
pub fn library() -> Vec<Description> {
    let mut descriptions = Vec::new();
    for template in super::all() {
        let mut names = template.names().split(' ').map(str::to_owned);
        descriptions.push(Description {
            name: names.next().unwrap_or_default(),
            aliases: names.collect(),
            version: None,
            kinds: vec!["step", "stage"],
            file: None,
            description: template.description(),
            inputs: template.inputs(),
        });
    }
    descriptions
}
