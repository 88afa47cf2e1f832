//! The stored form of HTTP requests, and of lists and maps that hold expressions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::expr::{Condition, Template};
use crate::base::stored::stored_as;
use crate::model::entities::{Http, Shaped};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Http")]
struct HttpFormat {
    #[serde(rename = "url")]
    url: Template,
    #[serde(rename = "method")]
    method: Option<Template>,
    #[serde(rename = "headers")]
    headers: Option<Shaped>,
    #[serde(rename = "body")]
    body: Option<Shaped>,
    #[serde(rename = "options")]
    options: BTreeMap<String, Template>,
    #[serde(rename = "assertion")]
    assertion: Option<Condition>,
    #[serde(rename = "outputs")]
    outputs: BTreeMap<String, Template>,
    #[serde(rename = "masked", default, skip_serializing_if = "BTreeSet::is_empty")]
    masked: BTreeSet<String>,
    /// belay 0.1 ignored `type: Secret`, so counting these would redeploy what it had deployed.
    #[serde(rename = "@", default, skip_serializing_if = "BTreeSet::is_empty")]
    of_type_secret: BTreeSet<String>,
}
stored_as!(Http, HttpFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shaped")]
enum ShapedFormat {
    #[serde(rename = "plain")]
    Plain(String),
    #[serde(rename = "text")]
    Text(Template),
    #[serde(rename = "list")]
    List(Vec<Shaped>),
    #[serde(rename = "map")]
    Map(BTreeMap<String, Shaped>),
}
stored_as!(Shaped, ShapedFormat);
