//! Linking: makes one plain pipeline out of a pipeline and everything that it refers to.
//!
//! It works on YAML nodes, before the pipeline is read, in three passes:
//! 1. [`Linker`] copies in templates and chained pipelines, and turns each `<+input>` into a declared input.
//! 2. [`triggers`] adds the trigger files, and works out the inputs that each trigger gives.
//! 3. [`settle`] evaluates what shapes the graph, and turns a stage's loop into stages.
//!
//! So plans, fingerprints and the engine know nothing of these features, and editing a template changes only the
//! pipelines that it was copied into.

mod arguments;
mod chain;
mod evaluate;
mod holes;
mod input_values;
mod limits;
mod lookup;
mod overlay;
mod settle;
mod stage_references;
mod substitute;
mod templates;
mod tree;
mod triggers;
mod unroll;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) use holes::declare as declare_holes;
pub use input_values::input_set;
pub use lookup::EntitySource;

use super::read::item::Item;
use super::{Pipeline, Problems, Trigger, pipeline};
use crate::base::diagnostic::Diagnostic;
use crate::base::expr::Value;
use crate::base::yaml::Node;
use limits::{IncludeStack, SizeBudget};
use lookup::EntityLookup;

/// A pipeline as its file has it, and what linking has found it to depend on.
#[derive(Clone, Debug)]
pub struct PipelineSource {
    pub(super) node: Arc<Node>,
    pub(super) id: String,
    /// Whether the pipeline names anything that the repository might define.
    pub refers_to_others: bool,
    /// The id that each of those names has led to. Of a service, an environment or an infrastructure, linking takes no
    /// more than that.
    pub found_ids: Vec<Option<String>>,
    /// The templates that it uses and that are not built in, each with the diagnostic to show if it is missing.
    pub assumed: Vec<(String, Diagnostic)>,
    /// What is wrong with the trigger files that name the pipeline.
    pub of_triggers: Vec<Diagnostic>,
    /// The inputs that choose its targets, stages or timeouts.
    pub shaping: BTreeSet<String>,
    /// The shaping inputs that have no value yet.
    pub open: BTreeSet<String>,
}

impl PipelineSource {
    /// `fallback_id` is for a pipeline that has neither an id nor a name.
    pub(super) fn new(node: Node, fallback_id: &str) -> Self {
        let id = node.id().unwrap_or(fallback_id).to_owned();
        Self::unlinked(node.into(), id)
    }

    fn unlinked(node: Arc<Node>, id: String) -> Self {
        Self {
            node,
            id,
            refers_to_others: false,
            found_ids: Vec::new(),
            assumed: Vec::new(),
            of_triggers: Vec::new(),
            shaping: BTreeSet::new(),
            open: BTreeSet::new(),
        }
    }

    /// Tells whether both come from one reading of one file, however each was linked.
    pub fn is_same_source(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }

    /// Links and reads the pipeline.
    ///
    /// `library` is `None` while a file is read by itself. `given` holds a run's inputs, of which only those that shape
    /// the pipeline matter.
    pub fn link(
        &self,
        library: Option<&dyn EntitySource>,
        triggers: &[Arc<Trigger>],
        given: &BTreeMap<String, Value>,
    ) -> (Option<Pipeline>, Vec<Diagnostic>) {
        let problems = Problems::default();
        let lookup = EntityLookup::new(library, &problems);
        let mut node = Node::clone(&self.node);

        let mut linker = Linker::new(self, &lookup, IncludeStack::starting_at(pipeline_label(&self.id)));
        linker.expand_pipeline(&mut node);
        let Linker { mut found, mut path, budget, .. } = linker;

        found.of_triggers = triggers::add(&mut node, &self.id, triggers, &lookup, &mut path);

        let inputs = settle::pipeline(&mut node, &self.id, given, &lookup, budget);
        found.shaping = inputs.all;
        found.open = inputs.without_value;
        found.refers_to_others = lookup.was_used();
        found.found_ids = lookup.take_found_ids();

        let pipeline = pipeline::read(Item::new(&node, &problems), found);
        let mut problems = problems.take();
        problems.sort();
        problems.dedup();
        (pipeline, problems)
    }
}

/// Names a pipeline in messages.
fn pipeline_label(id: &str) -> String {
    format!("the pipeline `{id}`")
}

/// Copies templates and chained pipelines into a pipeline.
struct Linker<'a> {
    lookup: &'a EntityLookup<'a>,
    problems: &'a Problems,
    found: PipelineSource,
    path: IncludeStack,
    budget: SizeBudget,
}

impl<'a> Linker<'a> {
    fn new(written: &PipelineSource, lookup: &'a EntityLookup<'a>, path: IncludeStack) -> Self {
        Self {
            lookup,
            problems: lookup.problems(),
            found: PipelineSource::unlinked(written.node.clone(), written.id.clone()),
            path,
            budget: SizeBudget::default(),
        }
    }

    fn report(&self, problem: Diagnostic) {
        self.problems.borrow_mut().push(problem);
    }

    /// Returns whether there is room for a copy of `node`, which `site` asks for.
    fn afford(&mut self, node: &Node, site: &Node) -> bool {
        self.budget.spend(node, site, self.problems)
    }

    /// Runs `expand` inside a template or pipeline, unless that would nest it in itself, or too deep.
    fn inside<T>(&mut self, label: String, site: &Node, expand: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if !self.path.enter(label, site, self.problems) {
            return None;
        }
        let expanded = expand(self);
        self.path.leave();
        expanded
    }
}
