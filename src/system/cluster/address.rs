//! Where an object is found in a cluster's API.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::manifest::{Key, Object};

/// An object's identity, with the API version in which to read and write it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub api_version: String,
    #[serde(flatten)]
    pub key: Key,
}

impl Address {
    pub fn of(object: &Object) -> Self {
        Self { api_version: object.api_version().to_owned(), key: object.key() }
    }

    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        Self { api_version: api_version.to_owned(), key: Key::of(&body) }
    }
}
