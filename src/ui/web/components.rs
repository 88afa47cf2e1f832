//! The pieces of HTML that pages share, and that look the same to everyone.

use maud::{Markup, html};
use serde::Serialize;

use super::text::{sentence, truncate, with_full_stop};
use super::urls::run_page;
use crate::base::snapshot::short;
use crate::base::text::word;
use crate::daemon::queries::FreezeView;
use crate::engine::RunId;
use crate::model::plan::Change;

const MOST_CHANGES: usize = 30;
const LONGEST_VALUE: usize = 200;

/// Returns the CSS class for a status's colour and shape. No status is told by colour alone.
pub fn tone(status: &str) -> &'static str {
    match status {
        "succeeded" | "live" | "accepted" | "passed" | "sent" | "healthy" | "approved" => "good",
        "failed" | "needs-attention" | "broken" | "rejected" | "error" | "degraded" | "rolled-back" | "held"
        | "missed" => "bad",
        "running" | "deploying" | "rolling-back" => "busy",
        "queued" | "pending" | "skipped" | "superseded" | "not-run" | "not-deployed" | "retried" | "cancelled"
        | "duplicate" => "idle",
        _ => "wary",
    }
}

pub fn badge(status: &impl Serialize) -> Markup {
    let status = word(status);
    html! { span class={ "badge " (tone(&status)) } { (status.replace('-', " ")) } }
}

/// Shows a message, with what it has between backticks as code.
pub fn prose(text: &str) -> Markup {
    let are_backticks_paired = text.matches('`').count().is_multiple_of(2);
    if !are_backticks_paired {
        return html! { (text) };
    }
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Shows a message as [`prose`] that stands alone, with a capital and a full stop.
pub fn prose_sentence(text: &str) -> Markup {
    prose(&sentence(text))
}

/// Shows a note of a job, a step or a target as [`prose`]. It may start with a name, so it gets no capital.
pub fn prose_note(text: &str) -> Markup {
    prose(&with_full_stop(text))
}

pub fn commit(id: &str, subject: &str) -> Markup {
    html! { code.commit title=(id) { (short(id)) } " " bdi { (subject) } }
}

/// Links to a run from a cell of a table.
pub fn run_link(run: RunId) -> Markup {
    html! { a data-row href=(run_page(run)) { "#" (run) } " " }
}

/// A scheduled freeze has a name, and a manual one may have a reason.
pub fn freeze_title(freeze: &FreezeView) -> &str {
    freeze.name.as_deref().or(freeze.reason.as_deref()).unwrap_or_default()
}

pub fn change_list(changes: &[Change]) -> Markup {
    html! {
        ul.changes {
            @for change in changes.iter().take(MOST_CHANGES) {
                li { (change_line(change)) }
            }
            @if changes.len() > MOST_CHANGES {
                li.faint { "and " (changes.len() - MOST_CHANGES) " more" }
            }
        }
    }
}

fn change_line(change: &Change) -> Markup {
    match change {
        Change::Field { field, from, to } => html! {
            span { (prose(field.strip_prefix("artifacts.primary.").unwrap_or(field))) }
            span {
                @if let Some(from) = from { del { (truncate(from, LONGEST_VALUE, LONGEST_VALUE)) } }
                @if from.is_some() && to.is_some() { " → " }
                @if let Some(to) = to { ins { (truncate(to, LONGEST_VALUE, LONGEST_VALUE)) } }
            }
        },
        Change::File { path, verb } | Change::LooseFile { path, verb } => html! {
            span { (path) }
            span.faint { (verb) }
        },
        Change::Entity { verb } => html! { span { (verb) } },
    }
}

/// Shows `rows` in a table, or `if_empty` if there are none. On a phone each row becomes a card.
pub fn table(headings: &[&str], if_empty: &str, rows: impl IntoIterator<Item = Markup>) -> Markup {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return html! { p.card.empty { (prose(if_empty)) } };
    }
    html! {
        div.card {
            table.list {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for row in rows { (row) } }
            }
        }
    }
}
