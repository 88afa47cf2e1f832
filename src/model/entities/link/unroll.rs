//! Turns a stage's loop into a stage for each iteration.

use std::cell::Cell;

use super::Linker;
use super::substitute::{Found, loop_name, rename_stages, substitute};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Scope, Value};
use crate::base::yaml::Node;
use crate::model::entities::item::Item;
use crate::model::entities::{iterations, selection, strategy};

impl Linker<'_> {
    /// Returns how often the innermost step of a stage or step runs, as far as that is written out.
    pub(super) fn limit_nesting(&self, node: &mut Node) -> usize {
        let mut inner = 1;
        for list in ["stages", "steps", "rollback"] {
            inner = node.items_of(list).iter_mut().map(|item| self.limit_nesting(item)).fold(inner, usize::max);
            inner = super::members(node, list).iter_mut().map(|item| self.limit_nesting(item)).fold(inner, usize::max);
        }
        let Some(written) = node.get("strategy") else { return inner };
        let fixed = strategy::read(Item::new(written, &Default::default())).filter(|read| read.is_fixed());
        let all =
            fixed.and_then(|read| iterations::list(&read, &Scope::default()).ok()).map_or(1, |all| all.count) * inner;
        if all <= iterations::MOST {
            return all;
        }
        let message = format!("with the loops inside it, this has more than {} iterations", iterations::MOST);
        self.report(Diagnostic::error(Code::Limit, &written.at, message).hint("use fewer values, or loop in a script"));
        node.discard(&["strategy"]);
        inner
    }

    pub(super) fn unroll(&mut self, stage: &mut Node, pipeline: &Node) {
        let is_loop = stage
            .get("strategy")
            .is_some_and(|strategy| strategy.has(&["matrix", "for", "repeat", "while", "parallelism"]));
        let Some(mut written) = is_loop.then(|| stage.take("strategy")).flatten() else { return };
        let Some(read) = strategy::read(Item::new(&written, self.problems)) else { return };
        let is_group = stage.has(&["group", "parallel"]);
        if !read.is_fixed() && !is_group && !chooses_by_iteration(stage) && stage.has(&["steps"]) {
            // Only the run knows the iterations, so they are the steps'.
            let steps = stage.take("steps").map(|steps| steps.under("steps"));
            let group = Node::map(
                [("id", Some(written.saying("loop"))), ("group", steps), ("strategy", Some(written))],
                &stage.at,
            );
            return stage.set("steps", group);
        } else if read.condition().is_some() {
            let hint = "put it on a stage with `steps`, whose service and environment are the same each time";
            Item::new(&written, self.problems).invalid::<()>("`while` can repeat only steps", hint);
            return;
        }
        written.discard(&["node-name"]);
        written.pairs_mut().iter_mut().for_each(|pair| pair.value.discard(&["node-name"]));
        let is_known = self.settle(&mut written, [pipeline, stage], false);
        let settled = is_known.then(|| strategy::read(Item::new(&written, self.problems))).flatten();
        let Some(all) =
            settled.and_then(|settled| iterations::list(&settled, &Scope::default()).ok()).filter(|all| all.count > 0)
        else {
            let none = Some(written.saying("true").under(selection::OPEN));
            let keys =
                [("id", stage.id().map(|id| stage.saying(id))), ("needs", stage.take("needs")), ("service", none)];
            *stage = Node::map(keys, &stage.at);
            return;
        };

        let (id, name) = (stage.id().map(str::to_owned), stage.text_at(&["name"]).map(str::to_owned));
        let mut group = Node::map(["id", "name", "needs"].map(|key| (key, stage.take(key))), &stage.at);
        let copies = (0..all.count).map_while(|index| {
            let mut copy = self.afford(stage, &written).then(|| stage.clone())?;
            copy.set("x-label", read.label.as_ref().map(|label| written.saying(label.source())));
            let (matrix, strategy) = all.names(index);
            let [matrix, strategy] =
                [Value::Object(matrix), strategy].map(|names| Node::from_json(&names, &written.at));
            substitute(&mut copy, &|name| {
                let (skipped, [root, key, ..]) = loop_name(name)? else { return None };
                let names = if *root == "matrix" { &matrix } else { &strategy };
                Some((skipped + 2, Found::Node(names.exactly(key)?)))
            });
            let label = copy
                .take("x-label")
                .and_then(|label| label.text().map(str::to_owned))
                .unwrap_or_else(|| all.label(index));
            let label: String = label.chars().filter(|c| !c.is_control() && !"$<".contains(*c)).take(60).collect();
            rename_stages(&mut copy, |inner| format!("{inner}_{index}"), |inner| format!("{inner} ({label})"));
            copy.set("id", id.as_ref().map(|id| written.saying(format!("{id}_{index}"))));
            copy.set("name", name.as_ref().or(id.as_ref()).map(|name| written.saying(format!("{name} ({label})"))));
            Some(copy)
        });
        let mut body = Node::list(Vec::from_iter(copies), &written.at).under("stages");
        body.set("max-parallel", read.pace.max_parallel.map(|most| written.saying(most.to_string())));
        body.set("fail-fast", written.saying(read.pace.fail_fast.to_string()));
        group.set("parallel", body);
        *stage = group;
    }
}

fn chooses_by_iteration(stage: &Node) -> bool {
    let is_used = Cell::new(false);
    for mut choice in
        ["service", "environment", "if"].into_iter().filter_map(|key| Some(stage.get(key)?.clone().under(key)))
    {
        substitute(&mut choice, &|name| {
            is_used.set(is_used.get() || loop_name(name).is_some());
            None
        });
    }
    is_used.get()
}
