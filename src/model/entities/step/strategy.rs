//! Loops: `matrix`, `for`, `repeat` and `while`.

use std::collections::BTreeMap;

use super::iterations;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Condition, Scope, Template};
use crate::base::time::Period;
use crate::model::entities::Shaped;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

/// The `strategy` of a stage or a step: a loop, and how its iterations run.
#[derive(Clone, Debug, PartialEq)]
pub struct Strategy {
    pub kind: Loop,
    pub pace: Pace,
    /// Names each iteration.
    pub label: Option<Template>,
}

/// How many things may run side by side, and whether the first failure stops the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    pub max_parallel: Option<usize>,
    pub fail_fast: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Loop {
    Matrix {
        axes: Vec<(String, Shaped)>,
        include: Option<Shaped>,
        exclude: Option<Shaped>,
    },
    Repeat {
        /// By the first spelling of each of the [`COUNT_KEYS`].
        counts: BTreeMap<String, Shaped>,
        items: Option<Shaped>,
        is_percentage: bool,
    },
    While {
        condition: Condition,
        /// The limit on iterations.
        most: Option<Shaped>,
        delay: Option<Period>,
    },
}

/// The numbers that a counted loop takes, each in all its spellings.
const COUNT_KEYS: [&[&str]; 4] = [&["iterations", "times"], &["start"], &["end"], &["partition-size"]];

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

    /// Returns the condition of a `while`.
    pub fn condition(&self) -> Option<&Condition> {
        if let Loop::While { condition, .. } = &self.kind { Some(condition) } else { None }
    }

    /// Tells whether the iterations are known before a run.
    pub fn is_fixed(&self) -> bool {
        self.condition().is_none() && self.has_only_literals()
    }

    fn has_only_literals(&self) -> bool {
        self.templates().iter().all(|template| template.as_literal().is_some())
    }
}

/// Keys that may stand beside a loop's kind or inside it. Those inside are read later, and win.
#[derive(Default)]
struct SharedKeys<'a> {
    pace: Pace,
    label: Option<Template>,
    include: Option<Item<'a>>,
    exclude: Option<Item<'a>>,
}

impl<'a> SharedKeys<'a> {
    fn read(&mut self, fields: &mut Fields<'a>) {
        let pace = pace(fields);
        self.pace.max_parallel = pace.max_parallel.or(self.pace.max_parallel);
        self.pace.fail_fast |= pace.fail_fast;
        if let Some(label) = fields.get("node-name").and_then(Item::template) {
            self.label = Some(label);
        }
    }

    fn read_include_and_exclude(&mut self, fields: &mut Fields<'a>) {
        self.include = fields.get("include").or(self.include);
        self.exclude = fields.get("exclude").or(self.exclude);
    }
}

/// Reads `max-parallel`, where 0 means no limit, and `fail-fast`.
pub fn pace(fields: &mut Fields) -> Pace {
    Pace {
        max_parallel: fields.any(&["max-parallel", "max-concurrency"]).and_then(Item::count).filter(|limit| *limit > 0),
        fail_fast: fields.any(&["fail-fast", "fast-fail"]).and_then(Item::boolean).unwrap_or(false),
    }
}

pub fn read(item: Item) -> Option<Strategy> {
    let mut shared = SharedKeys::default();
    let kind = item.fields("`strategy`", |fields| read_loop(fields, &mut shared))?;
    if !matches!(kind, Loop::Matrix { .. })
        && let Some(misplaced) = shared.include.or(shared.exclude)
    {
        misplaced.reject("only a matrix has `include` and `exclude`", "remove it");
    }
    let strategy = Strategy { kind, pace: shared.pace, label: shared.label };

    // A loop without expressions can be checked now, rather than in a run.
    if strategy.has_only_literals()
        && let Err(problem) = iterations::list(&strategy, &Scope::default())
    {
        let code = if problem.is_limit { Code::Limit } else { Code::InvalidValue };
        item.report(Diagnostic::error(code, item.at(), problem.message).hint(problem.hint));
        return None;
    }
    Some(strategy)
}

fn read_loop<'a>(fields: &mut Fields<'a>, shared: &mut SharedKeys<'a>) -> Option<Loop> {
    shared.read(fields);
    shared.read_include_and_exclude(fields);
    let matrix = fields.get("matrix");
    let repeat = fields.any(&["for", "repeat"]);
    let while_loop = fields.get("while");
    let parallelism = fields.get("parallelism");
    match (matrix, repeat, while_loop, parallelism) {
        (Some(matrix), None, None, None) => read_matrix(matrix, shared),
        (None, Some(repeat), None, None) => read_repeat(repeat, shared),
        (None, None, Some(while_loop), None) => read_while(while_loop, shared),
        (None, None, None, Some(count)) => read_plain_count(count),
        _ => fields.item.invalid("a strategy has one loop", "give it one of `matrix`, `for`, `repeat` and `while`"),
    }
}

fn read_matrix<'a>(item: Item<'a>, shared: &mut SharedKeys<'a>) -> Option<Loop> {
    let axes = item.fields("`matrix`", |fields| {
        shared.read(fields);
        shared.read_include_and_exclude(fields);
        let mut axes = Vec::new();
        for (axis, values) in fields.rest() {
            axes.push((axis.text, Shaped::read(values)?));
        }
        Some(axes)
    })?;
    Some(Loop::Matrix {
        axes,
        include: shared.include.and_then(Shaped::read),
        exclude: shared.exclude.and_then(Shaped::read),
    })
}

/// Reads a loop that is only a number, as in `repeat: 3`.
fn read_plain_count(count: Item) -> Option<Loop> {
    let counts = BTreeMap::from([("iterations".to_owned(), Shaped::read(count)?)]);
    Some(Loop::Repeat { counts, items: None, is_percentage: false })
}

fn read_repeat<'a>(item: Item<'a>, shared: &mut SharedKeys<'a>) -> Option<Loop> {
    if !item.is_map() {
        return read_plain_count(item);
    }
    item.fields("a counted loop", |fields| {
        shared.read(fields);
        let mut counts = BTreeMap::new();
        for spellings in COUNT_KEYS {
            if let Some(count) = fields.any(spellings).and_then(Shaped::read) {
                counts.insert(spellings[0].to_owned(), count);
            }
        }
        let units = [("count", false), ("percentage", true)];
        let is_percentage = fields.get("unit").and_then(|unit| unit.choice("unit", &units)).unwrap_or(false);
        let items = fields.get("items").and_then(Shaped::read);
        Some(Loop::Repeat { counts, items, is_percentage })
    })
}

fn read_while<'a>(item: Item<'a>, shared: &mut SharedKeys<'a>) -> Option<Loop> {
    item.fields("`while`", |fields| {
        shared.read(fields);
        let most = fields.any(&["iterations", "max-iterations"]).and_then(Shaped::read);
        let delay = fields.get("delay").and_then(Item::delay);
        let condition = fields.require("condition")?.condition()?;
        Some(Loop::While { condition, most, delay })
    })
}
