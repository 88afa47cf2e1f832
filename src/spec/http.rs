//! The HTTP step.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::{Action, Shaped};
use crate::expr::{Condition, Template};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub url: Template,
    pub method: Option<Template>,
    /// A map, or JSON text.
    pub headers: Option<Shaped>,
    /// Text, or a list or map to send as JSON.
    pub body: Option<Shaped>,
    /// By the names of [`OPTIONS`].
    pub options: BTreeMap<String, Template>,
    pub assertion: Option<Condition>,
    pub outputs: BTreeMap<String, Template>,
}

const OPTIONS: [&[&str]; 7] = [
    &["body_file"],
    &["skip_verify", "insecure"],
    &["proxy"],
    &["disable_redirect"],
    &["client_cert", "certificate"],
    &["client_key", "certificateKey"],
    &["ca_cert"],
];

impl Http {
    pub fn get(url: Template) -> Self {
        let (options, outputs) = Default::default();
        Self { url, method: None, headers: None, body: None, options, assertion: None, outputs }
    }

    pub fn only_reads(&self) -> bool {
        let is_safe = |method: &str| ["GET", "HEAD", "OPTIONS"].iter().any(|safe| method.eq_ignore_ascii_case(safe));
        self.method.as_ref().is_none_or(|method| method.as_literal().is_some_and(is_safe))
    }

    pub fn templates(&self) -> Vec<&Template> {
        let parts = self.headers.iter().chain(&self.body).flat_map(Shaped::templates);
        parts.chain([&self.url]).chain(&self.method).chain(self.options.values()).collect()
    }
}

pub(super) fn read(with: Item) -> Option<Action> {
    read_request(with).map(|http| Action::Http(http.into()))
}

pub(super) fn read_request(with: Item) -> Option<Http> {
    with.fields("an HTTP step's `with`", |fields| {
        fields.without_effect(&["log_level"]);
        if let Some(inputs) = fields.any(&["inputs", "inputVariables"]).filter(|inputs| !inputs.is_empty()) {
            inputs.unsupported::<()>("an HTTP step's own variables", "write their values where they are used");
        }
        let (options, headers) = (options(fields), headers(fields));
        let method = fields.get("method").and_then(|item| {
            let method = item.template()?;
            match method.as_literal().filter(|name| !name.chars().all(|c| c.is_ascii_alphabetic())) {
                Some(name) => item.invalid(format!("`{name}` is not a method"), "write one such as GET or POST"),
                None => Some(method),
            }
        });
        let body = fields.any(&["body", "requestBody"]).and_then(|body| match body.as_text() {
            Some(_) => body.template().map(Shaped::Text),
            None => Shaped::read(body),
        });
        let assertion = fields.get("assertion").filter(|item| !item.is("")).and_then(Item::condition);
        let outputs = fields.any(&["output_vars", "outputs", "outputVariables"]).map(outputs).unwrap_or_default();
        let url = fields.any(&["url", "endpoint"]).or_else(|| fields.require("url"))?.template()?;
        Some(Http { url, method, headers, body, options, assertion, outputs })
    })
}

pub(super) fn options(fields: &mut Fields) -> BTreeMap<String, Template> {
    OPTIONS.iter().filter_map(|keys| Some((keys[0].to_owned(), fields.any(keys)?.template()?))).collect()
}

pub(super) fn headers(fields: &mut Fields) -> Option<Shaped> {
    let headers = fields.get("headers")?;
    let listed = || pairs(headers).into_iter().filter_map(|(key, value)| Some((key, Shaped::read(value)?)));
    if headers.is_list() { Some(Shaped::Map(listed().collect())) } else { Shaped::read(headers) }
}

/// Reads a map, or a list of `{key, value}`.
fn pairs(item: Item) -> Vec<(String, Item)> {
    if !item.is_list() {
        return item.entries().into_iter().map(|(key, value)| (key.text, value)).collect();
    }
    item.each(|pair| {
        pair.fields("a pair", |fields| {
            fields.ignore(&["type", "description"]);
            let (key, value) =
                (fields.any(&["key", "name"]).or_else(|| fields.require("key")), fields.require("value"));
            Some((key?.literal()?, value?))
        })
    })
}

/// Each value is an expression, whose braces may be left out.
fn outputs(item: Item) -> BTreeMap<String, Template> {
    let texts: Vec<(String, &str, Item)>;
    let parsed: BTreeMap<String, String>;
    if let Some(json) = item.as_text() {
        let hint = "write a map, as in `{id: response.body}`";
        parsed = serde_json::from_str(json)
            .ok()
            .or_else(|| item.invalid("this is not a JSON map of texts", hint))
            .unwrap_or_default();
        texts = parsed.iter().map(|(name, text)| (name.clone(), text.as_str(), item)).collect();
    } else {
        texts = pairs(item).into_iter().filter_map(|(name, value)| Some((name, value.text()?, value))).collect();
    }
    let read = |(name, text, item): (String, &str, Item)| {
        let is_bare = !text.contains("${{") && !text.contains("<+");
        Some((name, item.template_of(&if is_bare { format!("${{{{ {text} }}}}") } else { text.to_owned() })?))
    };
    texts.into_iter().filter_map(read).collect()
}
