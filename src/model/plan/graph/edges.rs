//! Holds the nodes of a graph while it is laid out, and makes some wait for others.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::{Node, PartialTarget};

#[derive(Default)]
pub struct Graph<'a> {
    nodes: Vec<Node<'a>>,
}

/// The nodes of one service or target on the two sides of a link.
#[derive(Default)]
struct Lane {
    tails: Vec<usize>,
    heads: Vec<usize>,
}

impl<'a> Graph<'a> {
    pub fn next_index(&self) -> usize {
        self.nodes.len()
    }

    /// Adds a node, and returns its index.
    pub fn add(&mut self, node: Node<'a>) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Makes `heads` wait for `tails`.
    ///
    /// A service that is on both sides waits only for itself and for the services that do not go on. The same holds
    /// for a target among its service's. So `api` can move on to production while `web` is still in staging.
    pub fn link(&mut self, tails: &[usize], heads: &[usize]) {
        for service in self.link_between_lanes(tails, heads, PartialTarget::service_id) {
            for target in self.link_between_lanes(&service.tails, &service.heads, PartialTarget::key) {
                self.link_all(&target.tails, &target.heads);
            }
        }
    }

    /// Links the nodes whose lane is on one side only. Returns the lanes that go through, for the caller to link.
    fn link_between_lanes<K: Hash + Eq>(
        &mut self,
        tails: &[usize],
        heads: &[usize],
        lane_of: fn(PartialTarget<'a>) -> Option<K>,
    ) -> Vec<Lane> {
        let key_of = |node: usize| lane_of(self.nodes[node].target);
        let keys_of_heads: HashSet<K> = heads.iter().filter_map(|head| key_of(*head)).collect();

        let mut lanes: Vec<Lane> = Vec::new();
        let mut lane_of_key = HashMap::new();
        let mut ending = Vec::new();
        for &tail in tails {
            match key_of(tail) {
                Some(key) if keys_of_heads.contains(&key) => {
                    let lane = *lane_of_key.entry(key).or_insert(lanes.len());
                    if lane == lanes.len() {
                        lanes.push(Lane::default());
                    }
                    lanes[lane].tails.push(tail);
                }
                _ => ending.push(tail),
            }
        }
        let mut starting = Vec::new();
        for &head in heads {
            match key_of(head).and_then(|key| lane_of_key.get(&key)) {
                Some(&lane) => lanes[lane].heads.push(head),
                None => starting.push(head),
            }
        }

        let continuing: Vec<usize> = lanes.iter().flat_map(|lane| &lane.heads).copied().collect();
        self.link_all(tails, &starting);
        self.link_all(&ending, &continuing);
        lanes
    }

    /// Many-to-many goes through a meeting point, which keeps the number of edges linear.
    fn link_all(&mut self, tails: &[usize], heads: &[usize]) {
        let mut after = tails.to_vec();
        if tails.len() > 1 && heads.len() > 1 {
            let meeting_point = Node { after, stage: None, target: PartialTarget::default(), pools: Vec::new() };
            after = vec![self.add(meeting_point)];
        }
        for &head in heads {
            self.nodes[head].after.extend(&after);
        }
    }

    /// Returns the nodes, each after those that it waits for.
    ///
    /// Stages are added in order, but meeting points are added late. This moves each before its first user.
    pub fn into_sorted(self) -> Vec<Node<'a>> {
        let mut new_index = vec![None; self.nodes.len()];
        let mut placed = 0;
        for (index, node) in self.nodes.iter().enumerate() {
            if node.stage.is_none() {
                continue;
            }
            for &next in node.after.iter().chain([&index]) {
                if new_index[next].is_none() {
                    new_index[next] = Some(placed);
                    placed += 1;
                }
            }
        }

        let mut nodes: Vec<_> = new_index.iter().zip(self.nodes).collect();
        nodes.sort_by_key(|(index, _)| **index);
        let renumber = |after: &[usize]| after.iter().filter_map(|earlier| new_index[*earlier]).collect();
        nodes.into_iter().map(|(_, node)| Node { after: renumber(&node.after), ..node }).collect()
    }
}
