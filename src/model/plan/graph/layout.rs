//! Lays out a pipeline's stages as a graph, by looping over the environments, services and infrastructures selected.
//!
//! What stages inherit from the pipeline makes the outermost loops: environments, then services, then
//! infrastructures. A group's selections loop inside those, and a stage's own inside that, in the same order.

use std::collections::BTreeSet;
use std::ops::Range;

use super::edges::Graph;
use super::selection::{Level, PipelineSelections};
use super::{Node, PartialTarget};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::catalog::Problem;
use crate::model::entities::{Entry, Pace, Pipeline, Selection};
use crate::model::plan::Pool;

const MOST_NODES: usize = 200_000;

/// From the outermost loop to the innermost.
const LEVELS: [Level; 3] = [Level::Environment, Level::Service, Level::Infrastructure];

/// Returns the pipeline's nodes, each after those that it waits for.
pub fn expand<'a>(pipeline: &'a Pipeline, selections: &'a PipelineSelections<'a>) -> Result<Vec<Node<'a>>, Problem> {
    if selections.count_nodes() > MOST_NODES {
        let message = format!("this pipeline expands to more than {MOST_NODES} stages");
        let problem = Diagnostic::error(Code::Limit, &pipeline.at, message);
        return Err(problem.hint("split it into several pipelines").into());
    }
    let mut layout = Layout { pipeline, selections, graph: Graph::default(), open_pools: Vec::new(), pools_made: 0 };
    layout.add_span(Span::all(&pipeline.entries, 0, Pace::default()), &LEVELS, PartialTarget::default());
    Ok(layout.graph.into_sorted())
}

struct Layout<'a> {
    pipeline: &'a Pipeline,
    selections: &'a PipelineSelections<'a>,
    graph: Graph<'a>,
    /// The pools of the groups around what is being laid out.
    open_pools: Vec<Pool>,
    pools_made: usize,
}

/// A part of the graph, by the nodes that it starts and ends with.
#[derive(Default)]
struct Block {
    heads: Vec<usize>,
    tails: Vec<usize>,
}

/// Some adjacent entries of one list of stages and groups.
#[derive(Clone)]
struct Span<'a> {
    entries: &'a [Entry],
    range: Range<usize>,
    /// How many groups are around the list.
    depth: usize,
    pace: Pace,
    /// Whether each entry waits for the one before it, so that the list may be cut anywhere.
    is_sequence: bool,
}

impl<'a> Span<'a> {
    fn all(entries: &'a [Entry], depth: usize, pace: Pace) -> Self {
        let is_chain = entries.iter().enumerate().all(|(index, entry)| entry.after == index.checked_sub(1).as_slice());
        Self { entries, range: 0..entries.len(), depth, pace, is_sequence: is_chain && pace == Pace::default() }
    }
}

/// Adjacent entries that are laid out together at one level.
struct Section {
    range: Range<usize>,
    /// Whether they all inherit the level's selection, so that one loop goes around them all.
    inherits: bool,
}

/// The rounds of one loop.
struct Rounds<'a> {
    targets: Vec<PartialTarget<'a>>,
    sequential: bool,
}

impl<'a> Rounds<'a> {
    fn of<T>(selection: &'a Selection<T>, target_for: impl Fn(&'a T) -> PartialTarget<'a>) -> Self {
        Self { targets: selection.items.iter().map(target_for).collect(), sequential: selection.sequential }
    }
}

impl<'a> Layout<'a> {
    /// Puts each level's loop around every section of the span that inherits its selection.
    fn add_span(&mut self, span: Span<'a>, levels: &[Level], target: PartialTarget<'a>) -> Block {
        let Some((&level, inner_levels)) = levels.split_first() else { return self.add_entries(&span, target) };
        let mut blocks = Vec::new();
        for Section { range, inherits } in self.sections(&span, level, target) {
            let first_stage = span.entries[range.start].stages.start;
            let section = Span { range, ..span };
            let block = if inherits {
                self.add_loop(first_stage, level, target, |layout, target| {
                    layout.add_span(section.clone(), inner_levels, target)
                })
            } else {
                self.add_span(section, inner_levels, target)
            };
            blocks.push(block);
        }
        self.in_sequence(blocks)
    }

    /// Cuts a sequence wherever its entries start or stop inheriting. Any other span stays whole.
    fn sections(&self, span: &Span, level: Level, target: PartialTarget) -> Vec<Section> {
        let mut sections: Vec<Section> = Vec::new();
        for index in span.range.clone() {
            let inherits = self.inherits(&span.entries[index], span.depth, level, target);
            match sections.last_mut() {
                Some(last) if !span.is_sequence || last.inherits == inherits => {
                    last.range.end = index + 1;
                    last.inherits &= inherits;
                }
                _ => sections.push(Section { range: index..index + 1, inherits }),
            }
        }
        sections
    }

    /// Tells whether all of an entry's stages take a selection from around it, whose loop has yet to be entered.
    fn inherits(&self, entry: &Entry, depth: usize, level: Level, target: PartialTarget) -> bool {
        let is_selected_outside = |stage| self.selections.depth(stage, level).is_some_and(|own| own <= depth);
        !is_chosen(target, level) && !entry.stages.is_empty() && entry.stages.clone().all(is_selected_outside)
    }

    /// Adds each entry once, and links it to the entries that it comes after.
    fn add_entries(&mut self, span: &Span<'a>, target: PartialTarget<'a>) -> Block {
        let mut whole = Block::default();
        let mut tails_of_entries: Vec<Vec<usize>> = Vec::new();
        let mut awaited = BTreeSet::new();
        let pool_id = self.new_pool_id();
        for (member, entry) in span.entries[span.range.clone()].iter().enumerate() {
            let pool = paced_pool(pool_id, member, span.pace);
            let block = self.in_pool(pool, |layout| layout.add_entry(entry, span.depth, target));
            let earlier = awaited_nodes(entry, span.range.start, &tails_of_entries);
            if block.heads.is_empty() {
                // This entry has no targets. Whatever waits for it waits for the entries before it instead.
                tails_of_entries.push(earlier);
                continue;
            }
            if earlier.is_empty() {
                whole.heads.extend(&block.heads);
            } else {
                self.graph.link(&earlier, &block.heads);
                awaited.extend(earlier);
            }
            tails_of_entries.push(block.tails);
        }
        let all_tails: BTreeSet<usize> = tails_of_entries.into_iter().flatten().collect();
        whole.tails = all_tails.difference(&awaited).copied().collect();
        whole
    }

    fn add_entry(&mut self, entry: &'a Entry, depth: usize, target: PartialTarget<'a>) -> Block {
        let Some((group, inner)) = &entry.group else { return self.add_stage(entry.stages.start, &LEVELS, target) };
        let group = &self.pipeline.groups[*group];
        let id = self.new_pool_id();
        let pool = group.timeout.map(|timeout| Pool { id, member: 0, pace: Pace::default(), timeout: Some(timeout) });
        self.in_pool(pool, |layout| layout.add_span(Span::all(inner, depth + 1, group.pace), &LEVELS, target))
    }

    /// Adds one stage, looping over each level that no loop around it has chosen.
    fn add_stage(&mut self, stage: usize, levels: &[Level], target: PartialTarget<'a>) -> Block {
        let Some((&level, inner_levels)) = levels.split_first() else { return self.add_node(stage, target) };
        if is_chosen(target, level) {
            return self.add_stage(stage, inner_levels, target);
        }
        self.add_loop(stage, level, target, |layout, target| layout.add_stage(stage, inner_levels, target))
    }

    fn add_node(&mut self, stage: usize, target: PartialTarget<'a>) -> Block {
        if !target.is_in_scope() {
            return Block::default();
        }
        let mut pools = self.open_pools.clone();
        pools.extend(paced_pool(stage, self.graph.next_index(), self.pipeline.stages[stage].pace));
        let node = self.graph.add(Node { after: Vec::new(), stage: Some(stage), target, pools });
        Block { heads: vec![node], tails: vec![node] }
    }

    /// Adds `body` for each item that a stage selects at one level, or once if it selects nothing there.
    fn add_loop(
        &mut self,
        stage: usize,
        level: Level,
        target: PartialTarget<'a>,
        mut body: impl FnMut(&mut Self, PartialTarget<'a>) -> Block,
    ) -> Block {
        let once = || Rounds { targets: vec![target], sequential: false };
        let rounds = self.rounds(stage, level, target).unwrap_or_else(once);
        let mut blocks = Vec::with_capacity(rounds.targets.len());
        for target in rounds.targets {
            blocks.push(body(self, target));
        }
        if rounds.sequential { self.in_sequence(blocks) } else { in_parallel(blocks) }
    }

    fn rounds(&self, stage: usize, level: Level, target: PartialTarget<'a>) -> Option<Rounds<'a>> {
        let rounds = match level {
            Level::Environment => {
                let environments = self.selections.environments(stage)?;
                Rounds::of(environments, |item| PartialTarget { environment: Some(item), ..target })
            }
            Level::Service => {
                let services = self.selections.services(stage)?;
                Rounds::of(services, |item| PartialTarget { service: Some(item), ..target })
            }
            Level::Infrastructure => {
                let infrastructures = &target.environment?.infrastructures;
                Rounds::of(infrastructures, |item| PartialTarget { infrastructure: Some(item), ..target })
            }
        };
        Some(rounds)
    }

    fn in_sequence(&mut self, blocks: Vec<Block>) -> Block {
        let mut blocks = blocks.into_iter().filter(|block| !block.heads.is_empty());
        let mut whole = blocks.next().unwrap_or_default();
        for block in blocks {
            self.graph.link(&whole.tails, &block.heads);
            whole.tails = block.tails;
        }
        whole
    }

    fn new_pool_id(&mut self) -> usize {
        self.pools_made += 1;
        // The lowest ids are the stages' own.
        self.pipeline.stages.len() + self.pools_made
    }

    /// Makes every node that `body` adds a member of `pool`.
    fn in_pool(&mut self, pool: Option<Pool>, body: impl FnOnce(&mut Self) -> Block) -> Block {
        let outer_pools = self.open_pools.len();
        self.open_pools.extend(pool);
        let block = body(self);
        self.open_pools.truncate(outer_pools);
        block
    }
}

fn in_parallel(blocks: Vec<Block>) -> Block {
    let mut whole = Block::default();
    for block in blocks {
        if !block.heads.is_empty() {
            whole.heads.extend(block.heads);
            whole.tails.extend(block.tails);
        }
    }
    whole
}

fn is_chosen(target: PartialTarget, level: Level) -> bool {
    match level {
        Level::Environment => target.environment.is_some(),
        Level::Service => target.service.is_some(),
        Level::Infrastructure => target.infrastructure.is_some(),
    }
}

/// Returns `None` for the default pace, which limits nothing.
fn paced_pool(id: usize, member: usize, pace: Pace) -> Option<Pool> {
    (pace != Pace::default()).then_some(Pool { id, member, pace, timeout: None })
}

/// Lists the last nodes of the entries that `entry` comes after. `tails_of_entries` starts at the entry `first`.
fn awaited_nodes(entry: &Entry, first: usize, tails_of_entries: &[Vec<usize>]) -> Vec<usize> {
    let in_span = entry.after.iter().filter_map(|index| tails_of_entries.get(index.checked_sub(first)?));
    let nodes: BTreeSet<usize> = in_span.flatten().copied().collect();
    nodes.into_iter().collect()
}
