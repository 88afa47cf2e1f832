//! The stored form of a trigger's rule, which is hashed into the key under which a schedule's last firing is kept.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Template};
use crate::base::stored::stored_as;
use crate::model::entities::{Name, Rule};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rule")]
struct RuleFormat {
    #[serde(rename = "if")]
    condition: Option<Condition>,
    #[serde(rename = "inputs")]
    inputs: BTreeMap<Name, Template>,
    #[serde(rename = "select")]
    select: [Option<Vec<Template>>; 3],
    #[serde(rename = "stages")]
    stages: Vec<String>,
    #[serde(skip)]
    at: Location,
}
stored_as!(Rule, RuleFormat);
