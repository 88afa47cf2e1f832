//! Draws a run's stages from left to right.

use maud::{Markup, html};

use crate::base::text::word;
use crate::daemon::queries::GraphNode;
use crate::engine::StageStatus;
use crate::ui::web::components::tone;

const WIDTH: usize = 196;
const HEIGHT: usize = 56;
const ACROSS: usize = WIDTH + 44;
const DOWN: usize = HEIGHT + 14;

pub fn render(nodes: &[GraphNode]) -> Markup {
    // Each node is in the column after the last that it waits for, and as near as there is room to that one's row.
    let mut places: Vec<(usize, usize)> = Vec::new();
    for node in nodes {
        let (column, row) = node
            .after
            .iter()
            .map(|earlier| places[*earlier])
            .fold((0, usize::MAX), |(column, row), other| (column.max(other.0 + 1), row.min(other.1)));
        let free = (if column == 0 { 0 } else { row }..).find(|row| !places.contains(&(column, *row)));
        places.push((column, free.unwrap_or_default()));
    }
    let corners = Vec::from_iter(places.iter().map(|(column, row)| (column * ACROSS + 1, row * DOWN + 1)));
    let (width, height) =
        corners.iter().fold((0, 0), |(width, height), (x, y)| (width.max(x + WIDTH + 1), height.max(y + HEIGHT + 1)));
    let edge = |from: (usize, usize), to: (usize, usize)| {
        let (start, bend, [first, last]) =
            (from.0 + WIDTH, to.0 - (ACROSS - WIDTH), [from.1, to.1].map(|y| y + HEIGHT / 2));
        format!("M{start} {first}H{bend}C{0} {first} {0} {last} {1} {last}", (bend + to.0) / 2, to.0)
    };
    html! {
        @if !nodes.is_empty() {
            section.graph.scrolls #graph tabindex="0" aria-label="Stages" {
                svg width=(width) height=(height) role="list" {
                    @for (node, corner) in nodes.iter().zip(&corners) { @for earlier in &node.after { path.edge d=(edge(corners[*earlier], *corner)) {} } }
                    @for (node, (x, y)) in nodes.iter().zip(&corners) { (stage(node, *x, *y)) }
                }
            }
        }
    }
}

fn stage(node: &GraphNode, x: usize, y: usize) -> Markup {
    use StageStatus::*;
    let is_named = node.name.strip_prefix("stage-").is_none_or(|number| number.parse::<u32>().is_err());
    let order = [Failed, Running, Pending, Cancelled, Superseded, Succeeded, Skipped, NotRun];
    let shown = order.into_iter().find(|status| node.statuses.contains(status)).unwrap_or(Pending);
    let alike = node.statuses.iter().filter(|status| **status == shown).count();
    let status = if shown == Running && node.waiting == alike { "waiting".to_owned() } else { word(&shown) };
    let state = status.replace('-', " ");
    let state = if alike < node.statuses.len() { format!("{alike} of {} {state}", node.statuses.len()) } else { state };
    let (name, detail) = match &node.environment {
        Some(environment) if is_named => (&node.name, format!("{environment} · {state}")),
        Some(environment) => (environment, state),
        None => (&node.name, state),
    };
    let fit = |text: &str, most: usize| {
        if text.chars().nth(most).is_some() {
            text.chars().take(most - 1).chain(['…']).collect()
        } else {
            text.to_owned()
        }
    };
    html! {
        g class={ "node " (tone(&status)) } role="listitem" transform={ "translate(" (x) " " (y) ")" } {
            title { (name) ": " (detail) }
            rect width=(WIDTH) height=(HEIGHT) rx="8" {}
            circle cx="17" cy="20" r="4.5" {}
            text.name x="29" y="24.5" { (fit(name, 19)) }
            text x="13" y="43" { (fit(&detail, 28)) }
        }
    }
}
