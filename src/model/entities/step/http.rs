//! An HTTP request, as a step, a health source or a notification makes it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::expr::{Condition, Template};
use crate::model::entities::Shaped;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

#[derive(Clone, Debug, PartialEq)]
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
    /// The outputs with `mask: true`.
    pub masked: BTreeSet<String>,
    /// The outputs with Harness's `type: Secret`, which are masked too. belay 0.1 ignored that key, so they
    /// are stored under the name that fingerprints leave out.
    pub of_type_secret: BTreeSet<String>,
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
        Self {
            url,
            method: None,
            headers: None,
            body: None,
            options: BTreeMap::new(),
            assertion: None,
            outputs: BTreeMap::new(),
            masked: BTreeSet::new(),
            of_type_secret: BTreeSet::new(),
        }
    }

    pub fn masks(&self, output: &str) -> bool {
        self.masked.contains(output) || self.of_type_secret.contains(output)
    }

    /// Tells whether the answer must be taken to hold a secret.
    pub fn masks_any(&self) -> bool {
        self.outputs.keys().any(|name| self.masks(name))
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

pub fn read_request(with: Item) -> Option<Http> {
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
        let mut http = Http { method, headers, body, options, assertion, ..Http::get(url) };
        for Output { name, value, is_masked, is_of_type_secret } in outputs {
            if is_masked {
                http.masked.insert(name.clone());
            }
            if is_of_type_secret {
                http.of_type_secret.insert(name.clone());
            }
            http.outputs.insert(name, value);
        }
        Some(http)
    })
}

pub(crate) fn options(fields: &mut Fields) -> BTreeMap<String, Template> {
    OPTIONS.iter().filter_map(|keys| Some((keys[0].to_owned(), fields.any(keys)?.template()?))).collect()
}

pub(crate) fn headers(fields: &mut Fields) -> Option<Shaped> {
    let headers = fields.get("headers")?;
    let listed = || pairs(headers).into_iter().filter_map(|(key, value)| Some((key, Shaped::read(value)?)));
    if headers.is_list() { Some(Shaped::Map(listed().collect())) } else { Shaped::read(headers) }
}

/// Reads a list of `{key, value}`.
fn pairs(item: Item) -> Vec<(String, Item)> {
    item.each(|pair| {
        pair.fields("a pair", |fields| {
            fields.ignore(&["type", "description"]);
            let (key, value) =
                (fields.any(&["key", "name"]).or_else(|| fields.require("key")), fields.require("value"));
            Some((key?.literal()?, value?))
        })
    })
}

struct Output {
    name: String,
    value: Template,
    is_masked: bool,
    is_of_type_secret: bool,
}

impl Output {
    /// The text is an expression, whose braces may be left out.
    fn new(name: String, text: &str, item: Item) -> Option<Self> {
        let is_bare = !text.contains("${{") && !text.contains("<+");
        let value = item.template_of(&if is_bare { format!("${{{{ {text} }}}}") } else { text.to_owned() })?;
        Some(Self { name, value, is_masked: false, is_of_type_secret: false })
    }

    /// Reads `{name, value, mask}`. In a map, the name is the key.
    fn read_long_form(item: Item, key: Option<String>) -> Option<Self> {
        item.fields("an output", |fields| {
            fields.ignore(&["description"]);
            let is_masked = fields.get("mask").and_then(Item::boolean) == Some(true);
            let is_of_type_secret = fields.get("type").is_some_and(|kind| kind.is("secret"));
            let name = key.or_else(|| fields.any(&["key", "name"]).or_else(|| fields.require("name"))?.literal());
            let value = fields.require("value")?;
            Some(Self { is_masked, is_of_type_secret, ..Self::new(name?, value.text()?, value)? })
        })
    }
}

/// Reads a map, a list, or a map as JSON text.
fn outputs(item: Item) -> Vec<Output> {
    if let Some(json) = item.as_text() {
        let hint = "write a map, as in `{id: response.body}`";
        let texts: BTreeMap<String, String> = serde_json::from_str(json)
            .ok()
            .or_else(|| item.invalid("this is not a JSON map of texts", hint))
            .unwrap_or_default();
        return texts.into_iter().filter_map(|(name, text)| Output::new(name, &text, item)).collect();
    }
    if item.is_list() {
        return item.each(|output| Output::read_long_form(output, None));
    }
    let mut outputs = Vec::new();
    for (name, value) in item.entries() {
        if value.is_map() {
            outputs.extend(Output::read_long_form(value, Some(name.text)));
        } else if let Some(text) = value.text() {
            outputs.extend(Output::new(name.text, text, value));
        }
    }
    outputs
}
