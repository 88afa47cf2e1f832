//! Lays out a pipeline's stages as a graph: one node for each stage and target.
//!
//! Choices that stages take from the pipeline are the outermost loops: environments, then services,
//! then infrastructures. A group's choices loop inside it, and a stage's own inside that, in the same order.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::catalog::{Found, is_called};
use crate::model::entities::{Entry, Infrastructure, Pace, Pipeline, Selection};
use crate::model::plan::Pool;
use crate::model::plan::graph::edges::in_order;
use crate::model::plan::graph::selection::{EnvironmentPick, Picks, ServicePick};

pub const MOST_NODES: usize = 200_000;

/// Where a stage runs. Parts are filled in as the loops are entered.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub service: Option<&'a ServicePick>,
    pub environment: Option<&'a EnvironmentPick>,
    pub infrastructure: Option<&'a Found<Infrastructure>>,
}

impl<'a> Place<'a> {
    pub fn service_id(self) -> Option<&'a str> {
        Some(&self.service?.id)
    }

    fn lacks(self, level: Level) -> bool {
        match level {
            Level::Environment => self.environment.is_none(),
            Level::Service => self.service.is_none(),
            Level::Infrastructure => self.infrastructure.is_none(),
        }
    }

    /// An infrastructure may be for some services only.
    fn is_in_scope(self) -> bool {
        let service = self.service.and_then(|pick| pick.service.as_ref().ok());
        let only = self.infrastructure.and_then(|(_, found)| found.as_ref().ok()).map(|found| &found.services);
        service.zip(only).is_none_or(|(service, only)| {
            only.is_empty() || only.iter().any(|name| is_called(&service.identity, &name.text))
        })
    }

    pub fn target(self) -> Option<(&'a str, &'a str, &'a str)> {
        Some((self.service_id()?, &self.environment?.id, &self.infrastructure?.0))
    }
}

pub struct Cell<'a> {
    pub after: Vec<usize>,
    /// The index of the stage; `None` at a meeting point.
    pub stage: Option<usize>,
    pub place: Place<'a>,
    pub pools: Vec<Pool>,
}

pub struct Layout<'a> {
    pub pipeline: &'a Pipeline,
    /// The choices of the pipeline, of each group and of each stage.
    pub shared: &'a Picks,
    pub groups: &'a [Picks],
    pub stages: &'a [Picks],
    pub default_environment: &'a Selection<EnvironmentPick>,
    pub cells: Vec<Cell<'a>>,
    /// Those around what is being laid out, and how many there have been.
    pub pools: (Vec<Pool>, usize),
}

/// A part of the graph, by the nodes that it starts and ends with.
#[derive(Default)]
struct Block {
    heads: Vec<usize>,
    tails: Vec<usize>,
}

/// Some entries of one list.
#[derive(Clone)]
struct Part<'a> {
    entries: &'a [Entry],
    range: Range<usize>,
    depth: usize,
    pace: Pace,
    /// Whether each waits for the one before it, so that the list may be cut anywhere.
    is_sequence: bool,
}

impl<'a> Part<'a> {
    fn of(entries: &'a [Entry], depth: usize, pace: Pace) -> Self {
        let in_turn = entries.iter().enumerate().all(|(index, entry)| entry.after == index.checked_sub(1).as_slice());
        Self { entries, range: 0..entries.len(), depth, pace, is_sequence: in_turn && pace == Pace::default() }
    }
}

#[derive(Clone, Copy)]
enum Level {
    Environment,
    Service,
    Infrastructure,
}

const LEVELS: [Level; 3] = [Level::Environment, Level::Service, Level::Infrastructure];

impl<'a> Layout<'a> {
    /// Returns the nodes, each after those that it waits for, or `None` if there are too many.
    pub fn expand(mut self) -> Option<Vec<Cell<'a>>> {
        let count = (0..self.stages.len()).map(|stage| self.count(stage)).fold(0, usize::saturating_add);
        if count > MOST_NODES {
            return None;
        }
        self.part(Part::of(&self.pipeline.entries, 0, Pace::default()), &LEVELS, Place::default());
        Some(in_order(self.cells))
    }

    /// Returns the nearest choice around a stage, and how deep in groups that is.
    fn choice(&self, stage: usize, level: Level) -> Option<(usize, &'a Picks)> {
        let (groups, around) = (self.groups, &self.pipeline.stages[stage].groups);
        let all =
            [self.shared].into_iter().chain(around.iter().map(|group| &groups[*group])).chain([&self.stages[stage]]);
        let chooses = |picks: &Picks| {
            if let Level::Service = level { picks.services.is_some() } else { picks.environments.is_some() }
        };
        all.enumerate().filter(|(_, picks)| chooses(picks)).last()
    }

    pub fn services(&self, stage: usize) -> Option<&'a Selection<ServicePick>> {
        self.choice(stage, Level::Service)?.1.services.as_ref()?.as_ref()
    }

    fn environments(&self, stage: usize) -> Option<&'a Selection<EnvironmentPick>> {
        let chosen = self.choice(stage, Level::Environment).and_then(|(_, picks)| picks.environments.as_ref());
        chosen.or(self.services(stage).map(|_| self.default_environment))
    }

    fn count(&self, stage: usize) -> usize {
        let places = self
            .environments(stage)
            .map_or(1, |all| all.items.iter().map(|pick| pick.infrastructures.items.len()).sum());
        places.saturating_mul(self.services(stage).map_or(1, |all| all.items.len()))
    }

    /// Tells whether all of an entry's stages take a choice from around it, whose loop has yet to be entered.
    fn inherits(&self, entry: &Entry, depth: usize, level: Level, place: Place) -> bool {
        let is_outside = |stage| self.choice(stage, level).is_some_and(|(own, _)| own <= depth);
        place.lacks(level) && !entry.stages.is_empty() && entry.stages.clone().all(is_outside)
    }

    /// Loops over each level's choice around every run of entries that inherits it.
    fn part(&mut self, part: Part<'a>, levels: &[Level], place: Place<'a>) -> Block {
        let Some((&level, inner)) = levels.split_first() else { return self.entries(&part, place) };
        let inherits = |index: &usize| self.inherits(&part.entries[*index], part.depth, level, place);
        let places = Vec::from_iter(part.range.clone());
        let runs = places.chunk_by(|a, b| !part.is_sequence || inherits(a) == inherits(b));
        let runs = Vec::from_iter(runs.map(|run| (run[0]..run[0] + run.len(), run.iter().all(inherits))));
        let blocks = runs.into_iter().map(|(range, inherits)| {
            let (stage, run) = (part.entries[range.start].stages.start, Part { range, ..part });
            match inherits {
                true => self.each(stage, level, place, |layout, place| layout.part(run.clone(), inner, place)),
                false => self.part(run, inner, place),
            }
        });
        let blocks = blocks.collect();
        self.combine(blocks, true)
    }

    fn entries(&mut self, part: &Part<'a>, place: Place<'a>) -> Block {
        let (mut whole, mut ends, mut awaited) = (Block::default(), Vec::<Vec<usize>>::new(), BTreeSet::new());
        let id = self.new_pool();
        for (member, entry) in part.entries[part.range.clone()].iter().enumerate() {
            let pool = (part.pace != Pace::default()).then_some(Pool { id, member, pace: part.pace, timeout: None });
            let Block { heads, tails } = self.within(pool, |layout| layout.entry(entry, part.depth, place));
            let earlier = entry.after.iter().filter_map(|index| ends.get(index.checked_sub(part.range.start)?));
            let earlier = Vec::from_iter(BTreeSet::from_iter(earlier.flatten().copied()));
            match (heads.is_empty(), earlier.is_empty()) {
                (true, _) => {}
                (false, true) => whole.heads.extend(&heads),
                (false, false) => {
                    self.link(&earlier, &heads);
                    awaited.extend(earlier.iter().copied());
                }
            }
            // What waits for an entry with no targets waits for what that would have.
            ends.push(if heads.is_empty() { earlier } else { tails });
        }
        whole.tails = BTreeSet::from_iter(ends.into_iter().flatten()).difference(&awaited).copied().collect();
        whole
    }

    fn entry(&mut self, entry: &'a Entry, depth: usize, place: Place<'a>) -> Block {
        let Some((group, inner)) = &entry.group else { return self.own(entry.stages.start, &LEVELS, place) };
        let (group, id) = (&self.pipeline.groups[*group], self.new_pool());
        let pool = group.timeout.map(|_| Pool { id, member: 0, pace: Pace::default(), timeout: group.timeout });
        self.within(pool, |layout| layout.part(Part::of(inner, depth + 1, group.pace), &LEVELS, place))
    }

    fn new_pool(&mut self) -> usize {
        self.pools.1 += 1;
        // The lowest are the stages' own.
        self.stages.len() + self.pools.1
    }

    fn within(&mut self, pool: Option<Pool>, lay: impl FnOnce(&mut Self) -> Block) -> Block {
        let outer = self.pools.0.len();
        self.pools.0.extend(pool);
        let block = lay(self);
        self.pools.0.truncate(outer);
        block
    }

    fn own(&mut self, stage: usize, levels: &[Level], place: Place<'a>) -> Block {
        match levels.split_first() {
            Some((&level, inner)) if !place.lacks(level) => self.own(stage, inner, place),
            Some((&level, inner)) => self.each(stage, level, place, |layout, place| layout.own(stage, inner, place)),
            None if !place.is_in_scope() => Block::default(),
            None => {
                let (pace, mut pools) = (self.pipeline.stages[stage].pace, self.pools.0.clone());
                pools.extend((pace != Pace::default()).then_some(Pool {
                    id: stage,
                    member: self.cells.len(),
                    pace,
                    timeout: None,
                }));
                self.cells.push(Cell { after: Vec::new(), stage: Some(stage), place, pools });
                Block { heads: vec![self.cells.len() - 1], tails: vec![self.cells.len() - 1] }
            }
        }
    }

    /// Builds `body` for each of a stage's choices at one level, or once if it has none there.
    fn each(
        &mut self,
        stage: usize,
        level: Level,
        place: Place<'a>,
        mut body: impl FnMut(&mut Self, Place<'a>) -> Block,
    ) -> Block {
        fn places<'a, T>(
            choice: Option<&'a Selection<T>>,
            set: impl Fn(&'a T) -> Place<'a>,
        ) -> Option<(Vec<Place<'a>>, bool)> {
            choice.map(|choice| (choice.items.iter().map(set).collect(), choice.sequential))
        }
        let choices = match level {
            Level::Environment => places(self.environments(stage), |pick| Place { environment: Some(pick), ..place }),
            Level::Service => places(self.services(stage), |pick| Place { service: Some(pick), ..place }),
            Level::Infrastructure => places(place.environment.map(|pick| &pick.infrastructures), |pick| Place {
                infrastructure: Some(pick),
                ..place
            }),
        };
        let (places, sequential) = choices.unwrap_or_else(|| (vec![place], false));
        let blocks = places.into_iter().map(|place| body(self, place)).collect();
        self.combine(blocks, sequential)
    }

    fn combine(&mut self, blocks: Vec<Block>, sequential: bool) -> Block {
        let mut whole = Block::default();
        for block in blocks.into_iter().filter(|block| !block.heads.is_empty()) {
            if sequential && !whole.heads.is_empty() {
                self.link(&whole.tails, &block.heads);
                whole.tails = block.tails;
            } else {
                whole.heads.extend(block.heads);
                whole.tails.extend(block.tails);
            }
        }
        whole
    }
}
