//! Reads the fields of a form or a query string.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::json;

use crate::daemon::queries::TargetSelector;
use crate::model::plan::InputValues;
use crate::system::rejection::{Rejection, RejectionCode};

/// The field `input:size` gives a value to the pipeline's input `size`.
pub const INPUT_PREFIX: &str = "input:";

/// Names and values, in the order that they were sent. A field that is left empty counts as absent.
pub struct Form {
    fields: Vec<(String, String)>,
}

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        let mut fields = Vec::new();
        for (name, value) in form_urlencoded::parse(encoded) {
            if !value.is_empty() {
                fields.push((name.into_owned(), value.replace("\r\n", "\n")));
            }
        }
        Self { fields }
    }

    pub fn from_query(query: Option<String>) -> Self {
        Self::parse(query.unwrap_or_default().as_bytes())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.fields.iter().find(|(field, _)| field == name)?;
        Some(value)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    /// Returns every value of a field that may be repeated.
    pub fn all(&self, name: &str) -> Vec<String> {
        self.fields.iter().filter(|(field, _)| field == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Rejection> {
        let Some(text) = self.get(name) else { return Ok(None) };
        text.parse().map(Some).map_err(|_| invalid_field(name))
    }

    /// Reads a field that must be there, as a string or as a variant of an enum.
    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T, Rejection> {
        serde_json::from_value(json!(self.get(name))).map_err(|_| invalid_field(name))
    }

    pub fn targets(&self) -> Result<TargetSelector, Rejection> {
        Ok(TargetSelector {
            service: self.required("service")?,
            environment: self.text("environment"),
            infrastructure: self.text("infrastructure"),
        })
    }

    /// Returns the values for a pipeline's inputs.
    pub fn inputs(&self) -> InputValues {
        let mut inputs = InputValues::new();
        for (field, value) in &self.fields {
            if let Some(name) = field.strip_prefix(INPUT_PREFIX) {
                inputs.insert(name.to_owned(), value.as_str().into());
            }
        }
        inputs
    }
}

pub fn invalid_field(name: &str) -> Rejection {
    RejectionCode::Invalid.because(format!("`{name}` is missing, or is not valid"), "start again from the overview")
}
