//! The stored form of loops and their iterations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::expr::{Condition, Template, Value};
use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::iterations::Iterations;
use crate::model::entities::{Loop, Pace, Shaped, Strategy};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Strategy")]
struct StrategyFormat {
    #[serde(flatten)]
    kind: Loop,
    #[serde(flatten)]
    pace: Pace,
    #[serde(rename = "label")]
    label: Option<Template>,
}
stored_as!(Strategy, StrategyFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pace")]
struct PaceFormat {
    #[serde(rename = "max_parallel")]
    max_parallel: Option<usize>,
    #[serde(rename = "fail_fast")]
    fail_fast: bool,
}
stored_as!(Pace, PaceFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Loop")]
enum LoopFormat {
    #[serde(rename = "matrix")]
    Matrix {
        #[serde(rename = "axes")]
        axes: Vec<(String, Shaped)>,
        #[serde(rename = "include")]
        include: Option<Shaped>,
        #[serde(rename = "exclude")]
        exclude: Option<Shaped>,
    },
    #[serde(rename = "repeat")]
    Repeat {
        #[serde(rename = "counts")]
        counts: BTreeMap<String, Shaped>,
        #[serde(rename = "items")]
        items: Option<Shaped>,
        #[serde(rename = "is_percentage")]
        is_percentage: bool,
    },
    #[serde(rename = "while")]
    While {
        #[serde(rename = "condition")]
        condition: Condition,
        #[serde(rename = "most")]
        most: Option<Shaped>,
        #[serde(rename = "delay")]
        delay: Option<Period>,
    },
}
stored_as!(Loop, LoopFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Iterations")]
struct IterationsFormat {
    #[serde(rename = "count")]
    count: usize,
    #[serde(rename = "values")]
    values: Vec<Value>,
    #[serde(rename = "is_matrix")]
    is_matrix: bool,
    #[serde(rename = "is_outside")]
    is_outside: bool,
}
stored_as!(Iterations, IterationsFormat);
