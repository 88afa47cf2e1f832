//! Draws a graph as `git log --graph` does: one node to a line, and a vertical lane for each edge.

use std::collections::BTreeSet;

/// A line of the drawing.
pub struct Line {
    pub text: String,
    /// The node on this line. A line without a node only carries edges.
    pub node: Option<usize>,
}

/// The characters for the first, the middle and the last of the lanes that a line joins.
struct Joints {
    first: char,
    middle: char,
    last: char,
}

const MERGE: Joints = Joints { first: '├', middle: '┴', last: '╯' };
const FORK: Joints = Joints { first: '├', middle: '┬', last: '╮' };
const NODE: Joints = Joints { first: '●', middle: '●', last: '●' };

/// Draws the nodes in order. `dependencies[n]` holds the earlier nodes that node `n` waits for.
pub fn draw(dependencies: &[&BTreeSet<usize>]) -> Vec<Line> {
    let mut lanes = Lanes::default();
    let mut lines: Vec<Line> = Vec::new();
    for node in 0..dependencies.len() {
        let incoming = lanes.leading_to(node);
        let follows_a_node = lines.last().is_some_and(|line| line.node.is_some());
        if incoming.len() > 1 {
            lines.push(Line { text: lanes.draw(&incoming, &MERGE), node: None });
        } else if follows_a_node {
            // A line that joins no lanes keeps the two nodes apart.
            lines.push(Line { text: lanes.draw(&[], &MERGE), node: None });
        }
        for &lane in &incoming {
            lanes.destinations[lane] = None;
        }

        let own_lane = match incoming.first() {
            Some(&lane) => lane,
            None => lanes.free_lane(0),
        };
        lines.push(Line { text: lanes.draw(&[own_lane], &NODE), node: Some(node) });

        let mut outgoing = Vec::new();
        for (later_node, waits_for) in dependencies.iter().enumerate().skip(node) {
            if waits_for.contains(&node) {
                let lane = lanes.free_lane(own_lane);
                lanes.destinations[lane] = Some(later_node);
                outgoing.push(lane);
            }
        }
        if outgoing.len() > 1 {
            lines.push(Line { text: lanes.draw(&outgoing, &FORK), node: None });
        }
    }
    lines
}

#[derive(Default)]
struct Lanes {
    /// For each lane, from the left, the node that it leads to. A free lane has `None`.
    destinations: Vec<Option<usize>>,
}

impl Lanes {
    fn leading_to(&self, node: usize) -> Vec<usize> {
        (0..self.destinations.len()).filter(|&lane| self.destinations[lane] == Some(node)).collect()
    }

    /// Returns the first free lane at or after `from`, and adds a lane if all are taken.
    fn free_lane(&mut self, from: usize) -> usize {
        for lane in from..self.destinations.len() {
            if self.destinations[lane].is_none() {
                return lane;
            }
        }
        self.destinations.push(None);
        self.destinations.len() - 1
    }

    /// Draws a line on which the `joined` lanes are connected, and the other lanes pass by.
    fn draw(&self, joined: &[usize], joints: &Joints) -> String {
        let connected = match (joined.first(), joined.last()) {
            (Some(&first), Some(&last)) => first..last,
            _ => 0..0,
        };
        let mut text = String::new();
        for (lane, destination) in self.destinations.iter().enumerate() {
            let continues_right = connected.contains(&lane);
            let filler = if continues_right { '─' } else { ' ' };
            let symbol = match joined.iter().position(|&other| other == lane) {
                Some(0) => joints.first,
                Some(_) if continues_right => joints.middle,
                Some(_) => joints.last,
                None if destination.is_some() => '│',
                None => filler,
            };
            text.push(symbol);
            text.push(filler);
        }
        text.trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ui::cli::output::prefixed;

    #[test]
    fn lanes_part_meet_and_cross() {
        let dependencies: [&[usize]; 7] = [&[], &[0], &[0], &[0], &[1, 3], &[2, 4], &[]];
        let dependencies = dependencies.map(|nodes| nodes.iter().copied().collect::<BTreeSet<_>>());
        let mut drawing = String::new();
        for line in draw(&dependencies.each_ref()) {
            drawing.push_str(&format!("{}{}\n", line.text, prefixed(" ", line.node)));
        }
        expect_test::expect![[r#"
            ● 0
            ├─┬─╮
            ● │ │ 1
            │ │ │
            │ ● │ 2
            │ │ │
            │ │ ● 3
            ├─│─╯
            ● │ 4
            ├─╯
            ● 5

            ● 6
        "#]]
        .assert_eq(&drawing);
    }
}
