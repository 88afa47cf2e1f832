//! Decides whether a scalar that looks like a number or a boolean is one, or stays text.

use serde_json::Value;

use super::YamlOrigin;
use crate::base::expr::{Evaluated, Template, text_of};
use crate::base::yaml;

/// Helm would print a larger number as `1e+06`.
const LARGEST_IN_VALUES: u64 = 999_999;

/// The keys of the two maps above a value. For `metadata.labels.app`, they are `labels` and `app`.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a> {
    parent: &'a str,
    key: &'a str,
}

impl<'a> Place<'a> {
    pub fn child(self, key: &'a str) -> Self {
        Self { parent: self.key, key }
    }

    /// Tells whether Kubernetes is known to want text here, even if it looks like a number.
    pub fn takes_text(self) -> bool {
        let is_in_map_of_text = matches!(
            self.parent,
            "labels" | "annotations" | "matchLabels" | "selector" | "nodeSelector" | "data" | "stringData"
        );
        let is_text_field = match self.key {
            "name" | "namespace" | "image" | "args" | "command" => true,
            "value" => matches!(self.parent, "env" | "httpHeaders" | "tolerations" | "sysctls" | "options"),
            "values" => self.parent == "matchExpressions",
            _ => false,
        };
        is_in_map_of_text || is_text_field
    }

    /// Tells whether a value that Helm would read as a number must stay text. `version: 1.10` is not 1.1, and Helm
    /// prints `version: 20240101` as `2.0240101e+07`.
    pub fn stays_text_in_values(self, text: &str) -> bool {
        let Some(number) = yaml::typed(text).filter(Value::is_number) else { return false };
        if self.is_image_tag() {
            return true;
        }
        let key = self.key.to_ascii_lowercase();
        let is_version = key.ends_with("tag") || key.ends_with("version");
        let is_printed_as_written = text_of(&number) == text && number.as_f64().is_some_and(|number| number < 1e6);
        is_version && !is_printed_as_written
    }

    fn is_image_tag(self) -> bool {
        let key = self.key.to_ascii_lowercase().replace(['-', '_'], "");
        key == "tag" || key.ends_with("imagetag")
    }
}

/// Returns the value of an unquoted expression. Variables are text, so one that reads as a whole number or a boolean
/// becomes that: `replicas: ${{ vars.size }}` gives `replicas: 3`.
pub(super) fn typed_result(evaluated: Evaluated, template: &Template, dialect: YamlOrigin, place: Place) -> Value {
    let is_in_values = dialect == YamlOrigin::Values;
    let stays_text =
        evaluated.secret || reads_artifact(template) || (is_in_values && (evaluated.outside || place.is_image_tag()));
    let largest = if is_in_values { LARGEST_IN_VALUES } else { u64::MAX };
    if !stays_text
        && let Some(text) = evaluated.value.as_str()
        && let Some(typed) = as_boolean_or_integer(text, largest)
    {
        return typed;
    }
    evaluated.value
}

fn reads_artifact(template: &Template) -> bool {
    let mut roots = template.expressions().flat_map(|expression| &expression.references).map(|name| &name.path[0]);
    roots.any(|root| root.starts_with("artifact") || root == "sidecars")
}

/// Takes only text that would be printed the same again, so `007` and `yes` stay text.
fn as_boolean_or_integer(text: &str, largest: u64) -> Option<Value> {
    let typed = yaml::typed(text)?;
    let fits = typed.is_boolean() || typed.as_i64().is_some_and(|number| number.unsigned_abs() <= largest);
    if fits && text_of(&typed) == text { Some(typed) } else { None }
}
