//! Lays out a pipeline's stages as a graph: one node for each stage and target.
//!
//! Choices that stages take from the pipeline are the outermost loops: environments, then
//! services, then infrastructures. A stage's own choices loop inside it, in the same order.

use std::collections::{HashMap, HashSet};

use super::picks::{EnvironmentPick, Picks, ServicePick};
use crate::catalog::Found;
use crate::spec::{Infrastructure, Selection};

pub const MOST_NODES: usize = 200_000;

/// Where a stage runs. Parts are filled in as the loops are entered.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub service: Option<&'a ServicePick>,
    pub environment: Option<&'a EnvironmentPick>,
    pub infrastructure: Option<&'a Found<Infrastructure>>,
}

impl<'a> Place<'a> {
    fn service_id(self) -> Option<&'a str> {
        Some(&self.service?.id)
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
}

pub struct Layout<'a> {
    pub pipeline: &'a Picks,
    pub stages: &'a [Picks],
    pub default_environment: &'a Selection<EnvironmentPick>,
    pub cells: Vec<Cell<'a>>,
}

/// A part of the graph, by the nodes that it starts and ends with.
#[derive(Default)]
struct Block {
    heads: Vec<usize>,
    tails: Vec<usize>,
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
        let stages: Vec<usize> = (0..self.stages.len()).collect();
        self.shared(&stages, &LEVELS, Place::default());
        Some(in_order(self.cells))
    }

    fn services(&self, stage: usize) -> Option<&'a Selection<ServicePick>> {
        self.stages[stage].services.as_ref().or(self.pipeline.services.as_ref())?.as_ref()
    }

    fn environments(&self, stage: usize) -> Option<&'a Selection<EnvironmentPick>> {
        let chosen = self.stages[stage].environments.as_ref().or(self.pipeline.environments.as_ref());
        chosen.or(self.services(stage).map(|_| self.default_environment))
    }

    fn count(&self, stage: usize) -> usize {
        let places = self
            .environments(stage)
            .map_or(1, |all| all.items.iter().map(|pick| pick.infrastructures.items.len()).sum());
        places.saturating_mul(self.services(stage).map_or(1, |all| all.items.len()))
    }

    fn inherits(&self, stage: usize, level: Level) -> bool {
        let own = &self.stages[stage];
        match level {
            Level::Service => own.services.is_none() && self.pipeline.services.is_some(),
            Level::Environment | Level::Infrastructure => {
                own.environments.is_none() && self.pipeline.environments.is_some()
            }
        }
    }

    /// Loops over each level's choice around every run of stages that takes it from the pipeline.
    fn shared(&mut self, stages: &[usize], levels: &[Level], place: Place<'a>) -> Block {
        let Some((&level, inner)) = levels.split_first() else {
            let blocks = stages.iter().map(|stage| self.own(*stage, &LEVELS, place)).collect();
            return self.combine(blocks, true);
        };
        let runs: Vec<&[usize]> =
            stages.chunk_by(|a, b| self.inherits(*a, level) == self.inherits(*b, level)).collect();
        let blocks = runs.into_iter().map(|run| match self.inherits(run[0], level) {
            true => self.each(run[0], level, place, |layout, place| layout.shared(run, inner, place)),
            false => self.shared(run, inner, place),
        });
        let blocks = blocks.collect();
        self.combine(blocks, true)
    }

    fn own(&mut self, stage: usize, levels: &[Level], place: Place<'a>) -> Block {
        match levels.split_first() {
            Some((&level, inner)) if self.inherits(stage, level) => self.own(stage, inner, place),
            Some((&level, inner)) => self.each(stage, level, place, |layout, place| layout.own(stage, inner, place)),
            None => {
                self.cells.push(Cell { after: Vec::new(), stage: Some(stage), place });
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

    /// Makes `heads` wait for `tails`.
    ///
    /// A service that is on both sides waits only for itself and for what does not go on, and so
    /// does a target among its service's. That is what lets parallel lanes advance independently.
    fn link(&mut self, tails: &[usize], heads: &[usize]) {
        self.link_by(tails, heads, Place::service_id, &|layout, tails, heads| {
            layout.link_by(tails, heads, Place::target, &|layout, tails, heads| layout.link_all(tails, heads));
        });
    }

    fn link_by<K: std::hash::Hash + Eq + Copy>(
        &mut self,
        tails: &[usize],
        heads: &[usize],
        lane: fn(Place<'a>) -> Option<K>,
        within: &LinkWithin<'a>,
    ) {
        let lanes =
            |nodes: &[usize]| nodes.iter().filter_map(|node| lane(self.cells[*node].place)).collect::<HashSet<K>>();
        let through = &lanes(tails) & &lanes(heads);
        let mut index = HashMap::new();
        // The first group holds the nodes whose lane is on one side only.
        let mut groups = vec![[Vec::new(), Vec::new()]];
        for (side, nodes) in [tails, heads].into_iter().enumerate() {
            for &node in nodes {
                let group = lane(self.cells[node].place).filter(|key| through.contains(key)).map_or(0, |key| {
                    *index.entry(key).or_insert_with(|| {
                        groups.push([Vec::new(), Vec::new()]);
                        groups.len() - 1
                    })
                });
                groups[group][side].push(node);
            }
        }
        let [ending, starting] = groups.remove(0);
        let continuing: Vec<usize> = groups.iter().flat_map(|[_, heads]| heads.clone()).collect();
        self.link_all(tails, &starting);
        self.link_all(&ending, &continuing);
        for [tails, heads] in groups {
            within(self, &tails, &heads);
        }
    }

    /// Many-to-many goes through a meeting point, which keeps the number of edges linear.
    fn link_all(&mut self, tails: &[usize], heads: &[usize]) {
        let mut after = tails.to_vec();
        if tails.len() > 1 && heads.len() > 1 {
            self.cells.push(Cell { after, stage: None, place: Place::default() });
            after = vec![self.cells.len() - 1];
        }
        heads.iter().for_each(|head| self.cells[*head].after.extend(&after));
    }
}

type LinkWithin<'a> = dyn Fn(&mut Layout<'a>, &[usize], &[usize]);

/// Stages are made in order, but meeting points are made late. Moves each before its first user.
fn in_order(cells: Vec<Cell>) -> Vec<Cell> {
    let mut position = vec![None; cells.len()];
    let mut placed = 0;
    for (index, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.stage.is_some()) {
        for node in cell.after.iter().chain([&index]) {
            if position[*node].is_none() {
                position[*node] = Some(placed);
                placed += 1;
            }
        }
    }
    let mut cells: Vec<_> = position.iter().zip(cells).collect();
    cells.sort_by_key(|(position, _)| **position);
    let renumber = |after: &[usize]| after.iter().filter_map(|node| position[*node]).collect();
    cells.into_iter().map(|(_, cell)| Cell { after: renumber(&cell.after), ..cell }).collect()
}
