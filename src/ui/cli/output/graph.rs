//! Draws a graph whose nodes are in order, one to a line, with a lane for each edge.

use std::collections::BTreeSet;

/// `after` lists the earlier nodes that each waits for. Returns each line, with its node if it has one.
pub fn draw(after: &[&BTreeSet<usize>]) -> Vec<(String, Option<usize>)> {
    // Each lane leads to a node.
    let mut lanes: Vec<Option<usize>> = Vec::new();
    let mut lines: Vec<(String, Option<usize>)> = Vec::new();
    for node in 0..after.len() {
        let arriving = Vec::from_iter((0..lanes.len()).filter(|lane| lanes[*lane] == Some(node)));
        if arriving.len() > 1 {
            lines.push((row(&lanes, &arriving, ['├', '┴', '╯']), None));
        } else if lines.last().is_some_and(|(_, node)| node.is_some()) {
            lines.push((row(&lanes, &[], [' '; 3]), None));
        }
        arriving.iter().for_each(|lane| lanes[*lane] = None);
        let own = arriving.first().copied().unwrap_or_else(|| free_lane(&mut lanes, 0));
        lines.push((row(&lanes, &[own], ['●'; 3]), Some(node)));
        let mut leaving = Vec::new();
        for next in (node..after.len()).filter(|next| after[*next].contains(&node)) {
            let lane = free_lane(&mut lanes, own);
            lanes[lane] = Some(next);
            leaving.push(lane);
        }
        lines.extend((leaving.len() > 1).then(|| (row(&lanes, &leaving, ['├', '┬', '╮']), None)));
    }
    lines
}

fn free_lane(lanes: &mut Vec<Option<usize>>, from: usize) -> usize {
    (from..lanes.len()).find(|lane| lanes[*lane].is_none()).unwrap_or_else(|| {
        lanes.push(None);
        lanes.len() - 1
    })
}

/// Joins some lanes, with one sign for the first, one for those between and one for the last.
fn row(lanes: &[Option<usize>], joined: &[usize], signs: [char; 3]) -> String {
    let cell = |lane: usize| {
        let is_spanned =
            joined.first().is_some_and(|first| *first <= lane) && joined.last().is_some_and(|last| lane < *last);
        let line = if is_spanned { '─' } else { ' ' };
        match joined.iter().position(|other| *other == lane) {
            Some(0) => [signs[0], line],
            Some(_) => [signs[if is_spanned { 1 } else { 2 }], line],
            None => [if lanes[lane].is_some() { '│' } else { line }, line],
        }
    };
    (0..lanes.len()).flat_map(cell).collect::<String>().trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_part_meet_and_cross() {
        let after =
            [&[][..], &[0], &[0], &[0], &[1, 3], &[2, 4], &[]].map(|nodes| BTreeSet::from_iter(nodes.iter().copied()));
        let lines = draw(&after.each_ref())
            .into_iter()
            .map(|(line, node)| format!("{line} {}", node.map(|node| node.to_string()).unwrap_or_default()));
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
        .assert_eq(&lines.map(|line| line.trim_end().to_owned() + "\n").collect::<String>());
    }
}
