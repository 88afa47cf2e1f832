//! Loops: `matrix`, `for`, `repeat` and `while`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::{Shaped, iterations};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Condition, Scope, Template};
use crate::base::time::Period;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strategy {
    #[serde(flatten)]
    pub kind: Loop,
    #[serde(flatten)]
    pub pace: Pace,
    /// Names each iteration.
    pub label: Option<Template>,
}

/// How work that may run side by side does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub max_parallel: Option<usize>,
    pub fail_fast: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loop {
    Matrix {
        axes: Vec<(String, Shaped)>,
        include: Option<Shaped>,
        exclude: Option<Shaped>,
    },
    /// By the names of [`COUNTS`].
    Repeat {
        counts: BTreeMap<String, Shaped>,
        items: Option<Shaped>,
        is_percentage: bool,
    },
    While {
        condition: Condition,
        most: Option<Shaped>,
        delay: Option<Period>,
    },
}

const COUNTS: [&[&str]; 4] = [&["iterations", "times"], &["start"], &["end"], &["partition-size"]];

impl Strategy {
    /// Lists the texts that say what the iterations are.
    pub fn templates(&self) -> Vec<&Template> {
        let values: Vec<&Shaped> = match &self.kind {
            Loop::Matrix { axes, include, exclude } => {
                axes.iter().map(|(_, values)| values).chain(include).chain(exclude).collect()
            }
            Loop::Repeat { counts, items, .. } => counts.values().chain(items).collect(),
            Loop::While { most, .. } => most.iter().collect(),
        };
        values.into_iter().flat_map(Shaped::templates).collect()
    }

    pub fn condition(&self) -> Option<&Condition> {
        if let Loop::While { condition, .. } = &self.kind { Some(condition) } else { None }
    }

    pub fn is_fixed(&self) -> bool {
        self.condition().is_none() && self.templates().iter().all(|template| template.as_literal().is_some())
    }
}

/// Keys that may stand beside a loop's kind or inside it.
#[derive(Default)]
struct Shared<'a> {
    pace: Pace,
    label: Option<Template>,
    include: Option<Item<'a>>,
    exclude: Option<Item<'a>>,
}

impl<'a> Shared<'a> {
    fn read(&mut self, fields: &mut Fields<'a>) {
        let Pace { max_parallel, fail_fast } = pace(fields);
        self.pace =
            Pace { max_parallel: max_parallel.or(self.pace.max_parallel), fail_fast: fail_fast || self.pace.fail_fast };
        self.label = fields.get("node-name").and_then(Item::template).or(self.label.take());
    }

    fn read_exceptions(&mut self, fields: &mut Fields<'a>) {
        (self.include, self.exclude) = (fields.get("include").or(self.include), fields.get("exclude").or(self.exclude));
    }
}

pub fn pace(fields: &mut Fields) -> Pace {
    Pace {
        max_parallel: fields.any(&["max-parallel", "max-concurrency"]).and_then(Item::count).filter(|most| *most > 0),
        fail_fast: fields.any(&["fail-fast", "fast-fail"]).and_then(Item::boolean).unwrap_or(false),
    }
}

pub fn read(item: Item) -> Option<Strategy> {
    let mut shared = Shared::default();
    let kind = item.fields("`strategy`", |fields| {
        shared.read(fields);
        shared.read_exceptions(fields);
        let (matrix, each, until) = (fields.get("matrix"), fields.any(&["for", "repeat"]), fields.get("while"));
        match (matrix, each, until, fields.get("parallelism")) {
            (Some(matrix), None, None, None) => read_matrix(matrix, &mut shared),
            (None, Some(each), None, None) => read_repeat(each, &mut shared),
            (None, None, Some(until), None) => read_while(until, &mut shared),
            (None, None, None, Some(count)) => Some(counted(count)?),
            _ => item.invalid("a strategy has one loop", "give it one of `matrix`, `for`, `repeat` and `while`"),
        }
    })?;
    if let Some(stray) = shared.include.or(shared.exclude).filter(|_| !matches!(kind, Loop::Matrix { .. })) {
        stray.invalid::<()>("only a matrix has `include` and `exclude`", "remove it");
    }
    let strategy = Strategy { kind, pace: shared.pace, label: shared.label };
    let is_known = strategy.templates().iter().all(|template| template.as_literal().is_some());
    if let Some(Err(problem)) = is_known.then(|| iterations::list(&strategy, &Scope::default())) {
        let code = if problem.is_limit { Code::Limit } else { Code::InvalidValue };
        item.report(Diagnostic::error(code, item.at(), problem.message).hint(problem.hint));
        return None;
    }
    Some(strategy)
}

fn read_matrix<'a>(item: Item<'a>, shared: &mut Shared<'a>) -> Option<Loop> {
    let axes = item.fields("`matrix`", |fields| {
        shared.read(fields);
        shared.read_exceptions(fields);
        fields.rest().into_iter().map(|(axis, values)| Some((axis.text, Shaped::read(values)?))).collect()
    })?;
    Some(Loop::Matrix {
        axes,
        include: shared.include.and_then(Shaped::read),
        exclude: shared.exclude.and_then(Shaped::read),
    })
}

fn counted(count: Item) -> Option<Loop> {
    Some(Loop::Repeat {
        counts: [(COUNTS[0][0].to_owned(), Shaped::read(count)?)].into(),
        items: None,
        is_percentage: false,
    })
}

fn read_repeat<'a>(item: Item<'a>, shared: &mut Shared<'a>) -> Option<Loop> {
    if !item.is_map() {
        return counted(item);
    }
    item.fields("a counted loop", |fields| {
        shared.read(fields);
        let counts = COUNTS.iter().filter_map(|keys| Some((keys[0].to_owned(), Shaped::read(fields.any(keys)?)?)));
        let counts = counts.collect();
        let unit = fields.get("unit").and_then(|unit| unit.choice("unit", &[("count", false), ("percentage", true)]));
        Some(Loop::Repeat {
            counts,
            items: fields.get("items").and_then(Shaped::read),
            is_percentage: unit == Some(true),
        })
    })
}

fn read_while<'a>(item: Item<'a>, shared: &mut Shared<'a>) -> Option<Loop> {
    item.fields("`while`", |fields| {
        shared.read(fields);
        let most = fields.any(&["iterations", "max-iterations"]).and_then(Shaped::read);
        let delay = fields.get("delay").and_then(Item::delay);
        Some(Loop::While { condition: fields.require("condition")?.condition()?, most, delay })
    })
}
