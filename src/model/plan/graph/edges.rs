//! Joins the parts of a pipeline's graph.

use std::collections::{HashMap, HashSet};

use crate::model::plan::graph::layout::{Cell, Layout, Place};

impl<'a> Layout<'a> {
    /// Makes `heads` wait for `tails`.
    ///
    /// A service that is on both sides waits only for itself and for what does not go on, and so
    /// does a target among its service's. That is what lets parallel lanes advance independently.
    pub fn link(&mut self, tails: &[usize], heads: &[usize]) {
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
            self.cells.push(Cell { after, stage: None, place: Place::default(), pools: Vec::new() });
            after = vec![self.cells.len() - 1];
        }
        heads.iter().for_each(|head| self.cells[*head].after.extend(&after));
    }
}

type LinkWithin<'a> = dyn Fn(&mut Layout<'a>, &[usize], &[usize]);

/// Stages are made in order, but meeting points are made late. Moves each before its first user.
pub fn in_order(cells: Vec<Cell>) -> Vec<Cell> {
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
