//! The stored form of a name's value, as a step's frame carries it to a delegate.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::{Datum, Template, Value};
use crate::base::stored::stored_as;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Datum")]
enum DatumFormat {
    #[serde(rename = "trusted")]
    Trusted(Value),
    #[serde(rename = "outside")]
    Outside(Value),
    #[serde(rename = "input")]
    Input(String, Option<Box<Datum>>),
    #[serde(rename = "template")]
    Template(Template),
    #[serde(rename = "joined")]
    Joined(Vec<Datum>),
    #[serde(rename = "map")]
    Map(Arc<BTreeMap<String, Datum>>),
    #[serde(rename = "secret")]
    Secret(String),
    #[serde(rename = "later")]
    Later,
}
stored_as!(Datum, DatumFormat);
