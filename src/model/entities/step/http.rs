//! An HTTP request, as a step, a health source or a notification makes it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::expr::{Condition, Template};
use crate::model::entities::Shaped;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

/// A request, with what to assert of the response and what to publish from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub url: Template,
    pub method: Option<Template>,
    /// A map, or JSON text.
    pub headers: Option<Shaped>,
    /// Text, or a list or map to send as JSON.
    pub body: Option<Shaped>,
    /// By the first spelling of each of [`OPTIONS`].
    pub options: BTreeMap<String, Template>,
    pub assertion: Option<Condition>,
    pub outputs: BTreeMap<String, Template>,
    /// The outputs with `mask: true`.
    pub masked: BTreeSet<String>,
    /// The outputs with Harness's `type: Secret`, which are masked too. Unlike `masked`, they are no part of a
    /// fingerprint.
    pub of_type_secret: BTreeSet<String>,
}

/// The keys that say how a request is sent, each with its spellings.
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

    /// Tells whether the response must be taken to hold a secret.
    pub fn masks_any(&self) -> bool {
        self.outputs.keys().any(|name| self.masks(name))
    }

    /// Tells whether the method is known to change nothing. A method that an expression gives is not.
    pub fn only_reads(&self) -> bool {
        let Some(method) = &self.method else { return true };
        let Some(method) = method.as_literal() else { return false };
        ["GET", "HEAD", "OPTIONS"].iter().any(|safe| method.eq_ignore_ascii_case(safe))
    }

    pub fn templates(&self) -> Vec<&Template> {
        let parts = self.headers.iter().chain(&self.body).flat_map(Shaped::templates);
        parts.chain([&self.url]).chain(&self.method).chain(self.options.values()).collect()
    }
}

/// Reads the `with` of an HTTP step, or the `http` of a health source.
pub fn read_request(with: Item) -> Option<Http> {
    with.fields("an HTTP step's `with`", |fields| {
        fields.without_effect(&["log_level"]);
        if let Some(inputs) = fields.any(&["inputs", "inputVariables"])
            && !inputs.is_empty()
        {
            inputs.unsupported::<()>("an HTTP step's own variables", "write their values where they are used");
        }
        let options = options(fields);
        let headers = headers(fields);
        let method = fields.get("method").and_then(read_method);
        let body = fields.any(&["body", "requestBody"]).and_then(read_body);
        let assertion = fields.get("assertion").filter(|item| !item.is("")).and_then(Item::condition);
        let outputs = fields.any(&["output_vars", "outputs", "outputVariables"]).map(read_outputs).unwrap_or_default();
        let url = fields.require_any(&["url", "endpoint"])?.template()?;

        let mut http = Http { method, headers, body, options, assertion, ..Http::get(url) };
        for output in outputs {
            output.add_to(&mut http);
        }
        Some(http)
    })
}

fn read_method(item: Item) -> Option<Template> {
    let method = item.template()?;
    if let Some(name) = method.as_literal()
        && !name.chars().all(|c| c.is_ascii_alphabetic())
    {
        return item.invalid(format!("`{name}` is not a method"), "write one such as GET or POST");
    }
    Some(method)
}

fn read_body(item: Item) -> Option<Shaped> {
    if item.as_text().is_some() { item.template().map(Shaped::Text) } else { Shaped::read(item) }
}

pub(crate) fn options(fields: &mut Fields) -> BTreeMap<String, Template> {
    fields.templates_by_any(&OPTIONS)
}

/// Reads `headers`: a map, JSON text, or a list of `{key, value}`.
pub(crate) fn headers(fields: &mut Fields) -> Option<Shaped> {
    let item = fields.get("headers")?;
    if !item.is_list() {
        return Shaped::read(item);
    }
    let mut headers = BTreeMap::new();
    for (name, value) in item.each(read_pair) {
        if let Some(value) = Shaped::read(value) {
            headers.insert(name, value);
        }
    }
    Some(Shaped::Map(headers))
}

fn read_pair(item: Item) -> Option<(String, Item)> {
    item.fields("a pair", |fields| {
        fields.ignore(&["type", "description"]);
        let key = fields.require_any(&["key", "name"]);
        let value = fields.require("value");
        Some((key?.literal()?, value?))
    })
}

/// A value that is published from the response.
struct Output {
    name: String,
    value: Template,
    is_masked: bool,
    is_of_type_secret: bool,
}

impl Output {
    /// `text` is an expression, whose braces may be left out: `response.body` is `${{ response.body }}`.
    fn new(name: String, text: &str, item: Item) -> Option<Self> {
        let has_braces = text.contains("${{") || text.contains("<+");
        let source = if has_braces { text.to_owned() } else { format!("${{{{ {text} }}}}") };
        let value = item.template_of(&source)?;
        Some(Self { name, value, is_masked: false, is_of_type_secret: false })
    }

    /// Reads `{name, value, mask}`. An output in a map has no `name`, and is named by its `key`.
    fn read_long_form(item: Item, key: Option<String>) -> Option<Self> {
        item.fields("an output", |fields| {
            fields.ignore(&["description"]);
            let is_masked = fields.flag("mask");
            let is_of_type_secret = fields.get("type").is_some_and(|kind| kind.is("secret"));
            let name = key.or_else(|| read_output_name(fields));
            let value = fields.require("value")?;
            let output = Self::new(name?, value.text()?, value)?;
            Some(Self { is_masked, is_of_type_secret, ..output })
        })
    }

    fn add_to(self, http: &mut Http) {
        if self.is_masked {
            http.masked.insert(self.name.clone());
        }
        if self.is_of_type_secret {
            http.of_type_secret.insert(self.name.clone());
        }
        http.outputs.insert(self.name, self.value);
    }
}

fn read_output_name(fields: &mut Fields) -> Option<String> {
    let name = fields.any(&["key", "name"]).or_else(|| fields.require("name"))?;
    name.literal()
}

/// Reads a map, a list, or a map as JSON text.
fn read_outputs(item: Item) -> Vec<Output> {
    if let Some(json) = item.as_text() {
        let Ok(texts) = serde_json::from_str::<BTreeMap<String, String>>(json) else {
            item.reject("this is not a JSON map of texts", "write a map, as in `{id: response.body}`");
            return Vec::new();
        };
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
