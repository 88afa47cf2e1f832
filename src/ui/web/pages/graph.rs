//! Draws a run's stages from left to right.

use maud::{Markup, html};

use crate::base::text::word;
use crate::daemon::queries::GraphNode;
use crate::engine::StageStatus;
use crate::ui::web::components::tone;
use crate::ui::web::text::truncate;

const BOX_WIDTH: usize = 196;
const BOX_HEIGHT: usize = 56;
const COLUMN_GAP: usize = 44;
const ROW_GAP: usize = 14;
/// Leaves room for the boxes' borders.
const MARGIN: usize = 1;
/// How many characters fit on a box's two lines.
const LONGEST_NAME: usize = 19;
const LONGEST_DETAIL: usize = 28;

/// A stage has a status for each of its targets. Its box shows the first of these that any target has.
const STATUS_PRECEDENCE: [StageStatus; 8] = [
    StageStatus::Failed,
    StageStatus::Running,
    StageStatus::Pending,
    StageStatus::Cancelled,
    StageStatus::Superseded,
    StageStatus::Succeeded,
    StageStatus::Skipped,
    StageStatus::NotRun,
];

/// Where a stage's box is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    column: usize,
    row: usize,
}

impl Cell {
    fn left(self) -> usize {
        MARGIN + self.column * (BOX_WIDTH + COLUMN_GAP)
    }

    fn top(self) -> usize {
        MARGIN + self.row * (BOX_HEIGHT + ROW_GAP)
    }
}

pub fn render(nodes: &[GraphNode]) -> Markup {
    if nodes.is_empty() {
        return html! {};
    }
    let cells = lay_out(nodes);
    let width = cells.iter().map(|cell| cell.left() + BOX_WIDTH + MARGIN).max().unwrap_or(0);
    let height = cells.iter().map(|cell| cell.top() + BOX_HEIGHT + MARGIN).max().unwrap_or(0);
    html! {
        section.graph.scrolls #graph tabindex="0" aria-label="Stages" {
            svg width=(width) height=(height) role="list" {
                @for (node, cell) in nodes.iter().zip(&cells) {
                    @for earlier in &node.after { path.edge d=(edge_path(cells[*earlier], *cell)) {} }
                }
                @for (node, cell) in nodes.iter().zip(&cells) { (stage_box(node, *cell)) }
            }
        }
    }
}

/// Puts each node to the right of all that it waits for, level with the highest of them or in the next free row.
fn lay_out(nodes: &[GraphNode]) -> Vec<Cell> {
    let mut cells: Vec<Cell> = Vec::new();
    for node in nodes {
        let column = node.after.iter().map(|earlier| cells[*earlier].column + 1).max().unwrap_or(0);
        let row = node.after.iter().map(|earlier| cells[*earlier].row).min().unwrap_or(0);
        let mut cell = Cell { column, row };
        while cells.contains(&cell) {
            cell.row += 1;
        }
        cells.push(cell);
    }
    cells
}

/// An edge runs level until the gap before its destination, and curves to the right height there.
fn edge_path(from: Cell, to: Cell) -> String {
    let start_x = from.left() + BOX_WIDTH;
    let start_y = from.top() + BOX_HEIGHT / 2;
    let end_x = to.left();
    let end_y = to.top() + BOX_HEIGHT / 2;
    let bend_x = end_x - COLUMN_GAP;
    let control_x = (bend_x + end_x) / 2;
    format!("M{start_x} {start_y}H{bend_x}C{control_x} {start_y} {control_x} {end_y} {end_x} {end_y}")
}

fn stage_box(node: &GraphNode, cell: Cell) -> Markup {
    let status = ShownStatus::of(node);
    let (name, detail) = match &node.environment {
        Some(environment) if has_generated_name(node) => (environment, status.text),
        Some(environment) => (&node.name, format!("{environment} · {}", status.text)),
        None => (&node.name, status.text),
    };
    let transform = format!("translate({} {})", cell.left(), cell.top());
    html! {
        g class={ "node " (status.tone) } role="listitem" transform=(transform) {
            title { (name) ": " (detail) }
            rect width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="8" {}
            circle cx="17" cy="20" r="4.5" {}
            text.name x="29" y="24.5" { (truncate(name, LONGEST_NAME, LONGEST_NAME - 1)) }
            text x="13" y="43" { (truncate(&detail, LONGEST_DETAIL, LONGEST_DETAIL - 1)) }
        }
    }
}

/// A stage that its author did not name is called `stage-1`, `stage-2` and so on.
fn has_generated_name(node: &GraphNode) -> bool {
    node.name.strip_prefix("stage-").is_some_and(|number| number.parse::<u32>().is_ok())
}

struct ShownStatus {
    /// For example "not run", or "2 of 5 failed".
    text: String,
    tone: &'static str,
}

impl ShownStatus {
    fn of(node: &GraphNode) -> Self {
        let foremost = STATUS_PRECEDENCE.into_iter().find(|status| node.statuses.contains(status));
        let foremost = foremost.unwrap_or(StageStatus::Pending);
        let count = node.statuses.iter().filter(|status| **status == foremost).count();
        let are_all_waiting = foremost == StageStatus::Running && node.waiting == count;
        let status = if are_all_waiting { "waiting".to_owned() } else { word(&foremost) };

        let mut text = status.replace('-', " ");
        if count < node.statuses.len() {
            text = format!("{count} of {} {text}", node.statuses.len());
        }
        Self { text, tone: tone(&status) }
    }
}
