//! `ignore_fields`: the fields of Kubernetes objects that belay leaves to someone else.

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Hint;
use crate::model::entities::read::item::Item;

/// No custom resource is likely to be one letter away from these kinds, so such a kind is taken for a typo.
const COMMON_KINDS: &str = "Deployment StatefulSet DaemonSet CronJob Service Ingress ConfigMap Secret ServiceAccount \
    Namespace ClusterRole PersistentVolumeClaim HorizontalPodAutoscaler CustomResourceDefinition \
    ValidatingWebhookConfiguration MutatingWebhookConfiguration";
const PATH_HINT: &str = "write a path as drift shows it, such as `spec.template.spec.containers[app].image`";

#[derive(Clone, Debug, PartialEq)]
pub struct IgnoredField {
    pub kind: String,
    /// `None` for every object of the kind.
    pub name: Option<String>,
    pub path: FieldPath,
}

/// A field's place in an object, as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FieldPath(String);

#[derive(Clone, Debug, PartialEq)]
pub enum PathSegment {
    /// A key of a map, or a list item's name or index.
    Named(String),
    /// The list items that have a value under a key, as in `[port=80]`.
    Having {
        key: String,
        value: String,
    },
    Every,
}

/// Why a path cannot be ignored. Each message completes "`PATH` cannot be ignored, as ...".
#[derive(Debug, thiserror::Error)]
pub enum FieldPathError {
    #[error("it covers what identifies the object")]
    CoversIdentity,
    #[error("a `[` is never closed")]
    UnclosedBracket,
    #[error("a `]` must be followed by `.` or `[`")]
    TextAfterBracket,
    #[error("a part of it is empty")]
    EmptyPart,
    #[error("it has a stray `{0}`")]
    StrayCharacter(char),
}

impl FieldPath {
    pub fn parse(text: &str) -> Result<Self, FieldPathError> {
        let segments = segments(text)?;
        let mut names = Vec::new();
        for segment in &segments {
            names.push(match segment {
                PathSegment::Named(name) => name.as_str(),
                PathSegment::Having { .. } | PathSegment::Every => "*",
            });
        }
        match names[..] {
            ["apiVersion" | "kind" | "*", ..] | ["metadata"] | ["metadata", "name" | "namespace" | "*", ..] => {
                Err(FieldPathError::CoversIdentity)
            }
            _ => Ok(Self(text.to_owned())),
        }
    }

    pub fn segments(&self) -> Vec<PathSegment> {
        segments(&self.0).unwrap_or_default()
    }
}

/// Reads `a.b[c].d`, or the JSON pointer `/a/b/0/d`.
fn segments(text: &str) -> Result<Vec<PathSegment>, FieldPathError> {
    if let Some(pointer) = text.strip_prefix('/') {
        return pointer.split('/').map(|part| word(&part.replace("~1", "/").replace("~0", "~"))).collect();
    }
    let mut segments = Vec::new();
    let mut rest = text.strip_prefix('.').unwrap_or(text);
    loop {
        if let Some(opened) = rest.strip_prefix('[') {
            let (inside, after) = opened.split_once(']').ok_or(FieldPathError::UnclosedBracket)?;
            segments.push(bracketed(inside)?);
            rest = after;
        } else {
            let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            segments.push(word(name)?);
            rest = after;
        }
        if rest.is_empty() {
            return Ok(segments);
        }
        if !rest.starts_with('[') {
            rest = rest.strip_prefix('.').ok_or(FieldPathError::TextAfterBracket)?;
        }
    }
}

fn word(name: &str) -> Result<PathSegment, FieldPathError> {
    if name == "*" {
        return Ok(PathSegment::Every);
    }
    if name.is_empty() {
        return Err(FieldPathError::EmptyPart);
    }
    match name.chars().find(|c| !c.is_alphanumeric() && !"-_./:~@+".contains(*c)) {
        Some(stray) => Err(FieldPathError::StrayCharacter(stray)),
        None => Ok(PathSegment::Named(name.to_owned())),
    }
}

/// Reads what is between `[` and `]`: a name, a quoted name, `*` or `key=value`.
fn bracketed(inside: &str) -> Result<PathSegment, FieldPathError> {
    if let Some(key) = unquoted(inside) {
        return Ok(PathSegment::Named(key.to_owned()));
    }
    let Some((key, value)) = inside.split_once('=') else { return word(inside) };
    word(key)?;
    if unquoted(value).is_none() {
        word(value)?;
    }
    Ok(PathSegment::Having { key: key.to_owned(), value: unquoted(value).unwrap_or(value).to_owned() })
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

pub(crate) fn read_all(list: Item) -> Vec<IgnoredField> {
    list.each(|item| {
        item.fields("an ignored field", |fields| {
            let kind = fields.require("kind").and_then(kind);
            let name = fields.filled(&["name"]).and_then(name);
            let path = fields.require("path").and_then(path);
            Some(IgnoredField { kind: kind?, name, path: path? })
        })
    })
}

fn kind(item: Item) -> Option<String> {
    let kind = item.literal()?;
    if !kind.starts_with(|c: char| c.is_ascii_uppercase()) || !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        return item.invalid(format!("`{kind}` is no kind"), "write it as the manifest does, such as `Deployment`");
    }
    if let Some(meant) = COMMON_KINDS.split_whitespace().find(|known| strsim::osa_distance(known, &kind) == 1) {
        return item.invalid(format!("`{kind}` is no kind"), Hint::did_you_mean(meant));
    }
    Some(kind)
}

fn name(item: Item) -> Option<String> {
    let name = item.literal()?;
    if name.is_empty() || name.contains(['*', '/', ' ']) {
        return item.invalid(format!("`{name}` names no object"), "write one name, or leave it out to mean them all");
    }
    Some(name)
}

fn path(item: Item) -> Option<FieldPath> {
    let text = item.literal()?;
    match FieldPath::parse(&text) {
        Ok(path) => Some(path),
        Err(why) => item.invalid(format!("`{text}` cannot be ignored, as {why}"), PATH_HINT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_path_has_the_same_segments() {
        let expected = ["metadata", "annotations", "a.b/c"].map(|name| PathSegment::Named(name.to_owned()));
        for text in [r#"metadata.annotations["a.b/c"]"#, ".metadata.annotations[a.b/c]", "/metadata/annotations/a.b~1c"]
        {
            assert_eq!(FieldPath::parse(text).unwrap().segments(), expected, "{text}");
        }
    }

    #[test]
    fn a_malformed_path_is_refused() {
        let malformed = ["", ".", "/", "a..b", "a.", "a[", "a[]", "a]", "a[b]c", "a b", "a[=b]", "a[?(@.b==1)]", "$.a"];
        for text in malformed.into_iter().chain(["kind", "metadata", "metadata.name", "*"]) {
            assert!(FieldPath::parse(text).is_err(), "{text}");
        }
    }
}
