//! The pieces that pages share.

use std::time::Duration;

use maud::{Markup, html};
use serde::Serialize;

use crate::base::snapshot::short;
use crate::base::text::word;
use crate::base::time::{Time, format_duration};
use crate::daemon::store::StateFolder;
use crate::model::catalog::TargetId;
use crate::model::plan::Change;
use crate::system::access::{Principal, Role};

/// Who a page is for, and when.
pub struct Viewer<'a> {
    pub who: &'a Principal,
    pub proof: String,
    /// New for each rendering, so that a form which is sent twice can be told from one that is filled in twice.
    pub page_id: String,
    pub now: Time,
    pub folder: &'a StateFolder,
}

impl Viewer<'_> {
    pub fn may(&self, role: Role) -> bool {
        self.who.has(role)
    }

    pub fn form(&self, action: &str, fields: &[(&str, &str)], content: Markup) -> Markup {
        html! {
            form method="post" action={ "/do/" (action) } {
                input type="hidden" name="proof" value=(self.proof);
                input type="hidden" name="page_id" value=(self.page_id);
                @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
                (content)
            }
        }
    }

    /// Makes a button that first says what it will do. `id` keeps it open while its page changes.
    pub fn confirm(
        &self,
        id: &str,
        label: &str,
        (action, fields): (&str, &[(&str, &str)]),
        explanation: Markup,
    ) -> Markup {
        html! {
            details.menu id=(id) {
                summary.button { (label) "…" }
                div.popup { (self.form(action, fields, html! {
                    strong { (label) "?" }
                    (explanation)
                    div.actions { button.danger { (label) } button type="button" data-close { "Close" } }
                })) }
            }
        }
    }

    pub fn time(&self, time: Time) -> Markup {
        let text = match (self.now.since(time), time.since(self.now)) {
            (_, ahead) if ahead.as_secs() > 0 => {
                format!("in {}", format_duration(Duration::from_secs(ahead.as_secs()), 2))
            }
            (past, _) if past.as_secs() < 60 => "just now".to_owned(),
            (past, _) => format!("{} ago", format_duration(past, 1)),
        };
        html! { time datetime=(time) title=(crate::base::calendar::Zone::default().show(time)) { (text) } }
    }

    /// The script counts on for one that has not ended.
    pub fn took(&self, started: Option<Time>, ended: Option<Time>) -> Markup {
        let elapsed = started.map(|started| ended.unwrap_or(self.now).since(started));
        html! { @if let Some(elapsed) = elapsed { span.took data-elapsed=[ended.is_none().then_some(elapsed.as_secs())] { (length(elapsed)) } } }
    }
}

pub fn length(duration: Duration) -> String {
    if duration.as_secs() == 0 { "<1s".to_owned() } else { format_duration(Duration::from_secs(duration.as_secs()), 2) }
}

/// Gives the class for a status's colour and shape. No status is told by colour alone.
pub fn tone(word: &str) -> &'static str {
    match word {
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
    let word = word(status);
    html! { span class={ "badge " (tone(&word)) } { (word.replace('-', " ")) } }
}

/// Shows a message, with what it has between backticks as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! { @if is_paired { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } } @else { (text) } }
}

/// Leaves out the fields that have no value.
pub fn link<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn target_page(target: &TargetId) -> String {
    format!("/target?{}", target.query())
}

pub fn commit(id: &str, subject: &str) -> Markup {
    html! { code.commit title=(id) { (short(id)) } " " bdi { (subject) } }
}

pub fn changes(all: &[Change]) -> Markup {
    const MOST: usize = 30;
    let shown = |text: &str| {
        if text.chars().nth(200).is_some() { text.chars().take(200).chain(['…']).collect() } else { text.to_owned() }
    };
    html! {
        ul.changes {
            @for change in all.iter().take(MOST) {
                li {
                    @match change {
                        Change::Field { field, from, to } => {
                            span { (prose(field.strip_prefix("artifacts.primary.").unwrap_or(field))) }
                            span { @if let Some(from) = from { del { (shown(from)) } } @if from.is_some() && to.is_some() { " → " } @if let Some(to) = to { ins { (shown(to)) } } }
                        }
                        Change::File { path, verb } | Change::LooseFile { path, verb } => { span { (path) } span.faint { (verb) } }
                        Change::Entity { verb } => span { (verb) }
                    }
                }
            }
            @if all.len() > MOST { li.faint { "and " (all.len() - MOST) " more" } }
        }
    }
}

/// One page of a list. Pages count from 1.
#[derive(Clone, Copy)]
pub struct Paging {
    page: usize,
    size: usize,
    total: usize,
}

impl Paging {
    pub fn new(page: Option<usize>, size: usize, total: usize) -> Self {
        Self { page: page.unwrap_or(1).clamp(1, total.div_ceil(size).max(1)), size, total }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        (self.page - 1) * self.size..self.total.min(self.page * self.size)
    }

    pub fn links(self, noun: &str, to: impl Fn(&str) -> String) -> Markup {
        let range = self.range();
        html! {
            @if self.total > self.size {
                nav.paging aria-label="Pages" {
                    span.faint { (range.start + 1) "–" (range.end) " of " (self.total) " " (noun) }
                    @if range.start > 0 { a.button rel="prev" href=(to(&(self.page - 1).to_string())) { "Previous" } }
                    @if range.end < self.total { a.button rel="next" href=(to(&(self.page + 1).to_string())) { "Next" } }
                }
            }
        }
    }
}

/// On a phone each row becomes a card.
pub fn table(headings: &[&str], empty: &str, rows: impl IntoIterator<Item = Markup>) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        @if rows.is_empty() { p.card.empty { (prose(empty)) } } @else {
            div.card { table.list { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { @for row in rows { (row) } } } }
        }
    }
}
