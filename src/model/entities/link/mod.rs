//! Makes one plain pipeline of a pipeline and what it refers to, before anything reads it.
//!
//! Templates and chained pipelines are copied in, `<+input>` becomes a declared input, what shapes the
//! graph is worked out, and a stage's matrix becomes its stages. So a plan, a fingerprint and the engine
//! know nothing of these, and editing a template changes just what it was copied into.

mod across;
mod chain;
mod holes;
mod settle;
mod substitute;
mod templates;
mod unroll;
mod values;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use holes::declare as declare_holes;
pub use values::input_set;

use super::item::Item;
use super::{Entity, Kind, Pipeline, Problems, Trigger, pipeline};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Value;
use crate::base::yaml::Node;

/// Roughly the bytes that a pipeline may grow to.
const HEAVIEST: usize = 256 << 20;
const DEEPEST: usize = 16;

/// The repository's other entities.
pub trait Library {
    /// `within` is the pipeline that an input set is to be for. A template's name may end in `@version`.
    fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Option<Result<Entity, Arc<Diagnostic>>>;

    fn ids(&self, kind: Kind) -> Vec<&str>;
}

/// A pipeline as its file has it, and what it was found to depend on.
#[derive(Clone, Debug)]
pub struct Written {
    pub(super) node: Arc<Node>,
    pub(super) id: String,
    /// Whether it names anything that the repository might define.
    pub refers_to_others: bool,
    /// The templates that are not built in, which only the repository can have.
    pub assumed: Vec<(String, Diagnostic)>,
    /// What is wrong with the trigger files that name it.
    pub of_triggers: Vec<Diagnostic>,
    /// The inputs that choose its targets, stages or timeouts, and those of them that have no value.
    pub shaping: BTreeSet<String>,
    pub open: BTreeSet<String>,
}

struct Linker<'a> {
    /// `None` while a file is read by itself.
    library: Option<&'a dyn Library>,
    given: &'a std::collections::BTreeMap<String, Value>,
    problems: &'a Problems,
    found: Written,
    /// The templates and pipelines that are being copied in, outermost first.
    path: Vec<String>,
    weight: usize,
}

impl Written {
    pub(super) fn new(node: Node, id: &str) -> Self {
        let (id, (assumed, of_triggers, shaping, open)) = (node.id().unwrap_or(id).to_owned(), Default::default());
        Self { node: node.into(), id, refers_to_others: false, assumed, of_triggers, shaping, open }
    }

    /// `given` holds a run's inputs, of which only those that shape the pipeline matter.
    pub fn link(
        &self,
        library: Option<&dyn Library>,
        triggers: &[Arc<Trigger>],
        given: &std::collections::BTreeMap<String, Value>,
    ) -> (Option<Pipeline>, Vec<Diagnostic>) {
        let (problems, mut node) = (Problems::default(), Node::clone(&self.node));
        let found = Self { node: self.node.clone(), ..Self::new(Node::map([], &node.at), &self.id) };
        let mut linker = Linker {
            library,
            given,
            problems: &problems,
            found,
            path: vec![format!("the pipeline `{}`", self.id)],
            weight: 0,
        };
        linker.expand_pipeline(&mut node);
        linker.add_triggers(&mut node, triggers);
        linker.settle_pipeline(&mut node);
        let pipeline = pipeline::read(Item::new(&node, &problems), linker.found);
        let mut problems = problems.into_inner();
        problems.sort();
        problems.dedup();
        (pipeline, problems)
    }
}

impl Linker<'_> {
    fn report(&self, problem: Diagnostic) {
        self.problems.borrow_mut().push(problem);
    }

    /// Reports an entity that is broken, so that whatever needs it is too.
    fn find(&mut self, kind: Kind, within: Option<&str>, name: &str) -> Option<Option<Entity>> {
        self.found.refers_to_others = true;
        let found = self.library?.find(kind, within, name)?;
        Some(found.map_err(|problem| self.report(Arc::unwrap_or_clone(problem))).ok())
    }

    /// Returns whether there is room for a copy of `node`.
    fn afford(&mut self, node: &Node, site: &Node) -> bool {
        let was_within = self.weight <= HEAVIEST;
        self.weight += if was_within { node.weight() } else { 0 };
        if was_within && self.weight > HEAVIEST {
            let problem = Diagnostic::error(
                Code::Limit,
                &site.at,
                "this pipeline is too large once its templates and loops are written out",
            );
            self.report(problem.hint("split it into several pipelines"));
        }
        self.weight <= HEAVIEST
    }

    /// Runs `expand` inside a template or pipeline, unless that is being copied in already.
    fn inside<T>(&mut self, what: String, site: &Node, expand: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let problem = match self.path.iter().position(|outer| *outer == what) {
            Some(first) => {
                Diagnostic::error(Code::Cycle, &site.at, format!("{} uses {what}", self.path[first..].join(" uses ")))
            }
            None if self.path.len() > DEEPEST => Diagnostic::error(
                Code::Limit,
                &site.at,
                format!("templates and chains are nested more than {DEEPEST} deep"),
            ),
            None => {
                self.path.push(what);
                let expanded = expand(self);
                self.path.pop();
                return expanded;
            }
        };
        self.report(problem.hint("remove one of these uses"));
        None
    }
}

fn declares(owner: &Node, input: &str) -> bool {
    owner.get("inputs").is_some_and(|inputs| inputs.exactly(input).is_some())
}

/// Returns the stages or steps in a group.
fn members<'a>(node: &'a mut Node, list: &str) -> &'a mut [Node] {
    let key = if node.has(&["group"]) { "group" } else { "parallel" };
    node.get_mut(key).map_or(&mut [], |body| body.items_of(list))
}

/// Visits each stage below `owner`, a pipeline or a group, groups before what is in them.
fn each_stage(owner: &mut Node, visit: &mut impl FnMut(&mut Node)) {
    for stage in if owner.has(&["stages"]) { owner.items_of("stages") } else { members(owner, "stages") } {
        visit(stage);
        each_stage(stage, visit);
    }
}

/// Gives `inner` the keys of what is around it, where it has none of its own.
fn inherit(inner: &mut Node, outer: &Node) {
    for pair in outer.pairs() {
        let is = |keys: &[&str]| keys.iter().any(|key| super::item::same_key(key, &pair.key));
        match inner.get_mut(&pair.key) {
            None => inner.set(&pair.key, pair.value.clone()),
            Some(own) if is(&["if"]) => {
                let [outer, inner] = [&pair.value, &*own].map(|condition| condition.text().unwrap_or_default());
                *own = own.saying(format!("({outer}) && ({inner})"));
            }
            Some(own) if is(&["on-failure"]) => *own = Node::list([own.items(), pair.value.items()].concat(), &own.at),
            Some(own) if is(&["env", "variables", "inputs"]) => {
                let absent =
                    pair.value.pairs().iter().filter(|theirs| own.pairs().iter().all(|ours| ours.key != theirs.key));
                Vec::from_iter(absent).into_iter().for_each(|theirs| own.set(&theirs.key, theirs.value.clone()));
            }
            Some(_) => {}
        }
    }
}
