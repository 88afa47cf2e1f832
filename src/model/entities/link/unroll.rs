//! Turns a stage's loop into a stage for each iteration.

use std::cell::Cell;

use super::evaluate::{Commas, Enclosing, Evaluator};
use super::limits::SizeBudget;
use super::substitute::{Found, loop_name, rename_stages, substitute};
use super::tree::{members, take_keys};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Scope, Value};
use crate::base::yaml::Node;
use crate::model::entities::pipeline::selection;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::iterations::{self, Iterations};
use crate::model::entities::step::strategy;
use crate::model::entities::{Problems, Strategy};

/// Holds an iteration's label while the loop's values are put into it.
const LABEL: &str = "x-label";
const MAX_LABEL_LENGTH: usize = 60;

/// Refuses and removes a loop that has too many iterations together with the loops inside it.
///
/// Returns how often the innermost step of this stage or step runs, as far as that is known before a run.
pub(super) fn limit_nesting(node: &mut Node, problems: &Problems) -> usize {
    let mut inner_count = 1;
    for list in ["stages", "steps", "rollback"] {
        for item in node.items_of(list) {
            inner_count = inner_count.max(limit_nesting(item, problems));
        }
        for member in members(node, list) {
            inner_count = inner_count.max(limit_nesting(member, problems));
        }
    }
    let Some(written) = node.get("strategy") else { return inner_count };
    let total = fixed_count(written).unwrap_or(1) * inner_count;
    if total <= iterations::MAX_ITERATIONS {
        return total;
    }
    let message = format!("with the loops inside it, this has more than {} iterations", iterations::MAX_ITERATIONS);
    let error = Diagnostic::error(Code::Limit, &written.at, message).hint("use fewer values, or loop in a script");
    problems.borrow_mut().push(error);
    node.discard(&["strategy"]);
    inner_count
}

/// Counts the iterations of a valid loop without expressions. An invalid loop is reported when it is read for real.
fn fixed_count(written: &Node) -> Option<usize> {
    let strategy = strategy::read(Item::new(written, &Problems::default()))?;
    if !strategy.is_fixed() {
        return None;
    }
    Some(iterations::list(&strategy, &Scope::default()).ok()?.count)
}

/// Replaces a stage that has a loop by a `parallel` block of its iterations.
pub(super) fn unroll(
    stage: &mut Node,
    pipeline: &Node,
    evaluator: &mut Evaluator,
    budget: &mut SizeBudget,
    problems: &Problems,
) {
    let Some(mut written) = take_loop(stage) else { return };
    let Some(strategy) = strategy::read(Item::new(&written, problems)) else { return };
    if !strategy.is_fixed() && can_loop_over_steps(stage) {
        move_loop_to_steps(stage, written);
        return;
    }
    if strategy.condition().is_some() {
        let hint = "put it on a stage with `steps`, whose service and environment are the same each time";
        Item::new(&written, problems).reject("`while` can repeat only steps", hint);
        return;
    }
    let Some(iterations) = list_iterations(&mut written, Enclosing { pipeline, stage }, evaluator, problems) else {
        *stage = empty_stage(stage, &written);
        return;
    };

    let names = StageNames { id: stage.id().map(str::to_owned), name: stage.text_at(&["name"]).map(str::to_owned) };
    let mut group = take_keys(stage, &["id", "name", "needs"]);
    let mut copies = Vec::new();
    for index in 0..iterations.count {
        if !budget.spend(stage, &written, problems) {
            break;
        }
        let mut copy = stage.clone();
        let label = fill_in_iteration(&mut copy, &strategy, &iterations, index, &written);
        names.give_to(&mut copy, index, &label, &written);
        copies.push(copy);
    }

    let mut parallel = Node::list(copies, &written.at).under("stages");
    parallel.set("max-parallel", strategy.pace.max_parallel.map(|limit| written.with_text(limit.to_string())));
    parallel.set("fail-fast", written.with_text(strategy.pace.fail_fast.to_string()));
    group.set("parallel", parallel);
    *stage = group;
}

/// Takes out a stage's `strategy`, if that is a loop.
fn take_loop(stage: &mut Node) -> Option<Node> {
    let is_loop = stage.get("strategy")?.has(&["matrix", "for", "repeat", "while", "parallelism"]);
    if is_loop { stage.take("strategy") } else { None }
}

/// Tells whether repeating a stage's steps is the same as repeating the stage.
fn can_loop_over_steps(stage: &Node) -> bool {
    !stage.has(&["group", "parallel"]) && !chooses_by_iteration(stage) && stage.has(&["steps"])
}

/// Tells whether a stage's target or condition differs between iterations.
fn chooses_by_iteration(stage: &Node) -> bool {
    let uses_loop = Cell::new(false);
    for key in ["service", "environment", "if"] {
        let Some(value) = stage.get(key) else { continue };
        // This replaces nothing, and only looks at the names.
        substitute(&mut value.clone().under(key), &|name| {
            if loop_name(name).is_some() {
                uses_loop.set(true);
            }
            None
        });
    }
    uses_loop.get()
}

/// Only the run knows these iterations, and a run can repeat steps but not stages.
fn move_loop_to_steps(stage: &mut Node, strategy: Node) {
    let mut group = Node::map([], &stage.at);
    group.set("id", strategy.with_text("loop"));
    group.set("group", stage.take("steps").map(|steps| steps.under("steps")));
    group.set("strategy", strategy);
    stage.set("steps", group);
}

/// Returns `None` if there are no iterations, or if they are not known yet.
fn list_iterations(
    written: &mut Node,
    enclosing: Enclosing,
    evaluator: &mut Evaluator,
    problems: &Problems,
) -> Option<Iterations> {
    // A label uses an iteration's values, so it cannot be evaluated yet.
    written.discard(&["node-name"]);
    for pair in written.pairs_mut() {
        pair.value.discard(&["node-name"]);
    }
    if !evaluator.evaluate(written, enclosing, Commas::Keep) {
        return None;
    }
    let strategy = strategy::read(Item::new(written, problems))?;
    let iterations = iterations::list(&strategy, &Scope::default()).ok()?;
    if iterations.count == 0 { None } else { Some(iterations) }
}

/// Makes a stage without targets, which keeps the place of `stage` in the graph.
fn empty_stage(stage: &mut Node, site: &Node) -> Node {
    let mut empty = Node::map([], &stage.at);
    empty.set("id", stage.id().map(|id| stage.with_text(id)));
    empty.set("needs", stage.take("needs"));
    empty.set("service", site.with_text("true").under(selection::OPEN));
    empty
}

/// Replaces `matrix.*` and `strategy.*` in a copy of the stage. Returns the iteration's label.
fn fill_in_iteration(
    copy: &mut Node,
    strategy: &Strategy,
    iterations: &Iterations,
    index: usize,
    site: &Node,
) -> String {
    copy.set(LABEL, strategy.label.as_ref().map(|label| site.with_text(label.source())));
    let (matrix_values, strategy_values) = iterations.names(index);
    let matrix_values = Node::from_json(&Value::Object(matrix_values), &site.at);
    let strategy_values = Node::from_json(&strategy_values, &site.at);
    substitute(copy, &|name| {
        let (skipped, [root, key, ..]) = loop_name(name)? else { return None };
        let values = if *root == "matrix" { &matrix_values } else { &strategy_values };
        Some((skipped + 2, Found::Node(values.exactly(key)?)))
    });

    let own_label = copy.take(LABEL);
    let label = match own_label.as_ref().and_then(Node::text) {
        Some(text) => text.to_owned(),
        None => iterations.label(index),
    };
    // The label becomes part of a name, which is one line and has no expressions.
    label.chars().filter(|c| !c.is_control() && !"$<".contains(*c)).take(MAX_LABEL_LENGTH).collect()
}

/// What a looping stage is called.
struct StageNames {
    id: Option<String>,
    name: Option<String>,
}

impl StageNames {
    /// Gives an iteration, and the stages in it, ids and names of their own, as in `deploy_0` and `deploy (eu)`.
    fn give_to(&self, copy: &mut Node, index: usize, label: &str, site: &Node) {
        rename_stages(copy, |inner| format!("{inner}_{index}"), |inner| format!("{inner} ({label})"));
        if let Some(id) = &self.id {
            copy.set("id", site.with_text(format!("{id}_{index}")));
        }
        if let Some(name) = self.name.as_ref().or(self.id.as_ref()) {
            copy.set("name", site.with_text(format!("{name} ({label})")));
        }
    }
}
