//! The page of what is wrong: the repository's errors and warnings, and how recent notifications fared.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::PageResult;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::daemon::queries::{OutboxMessageView, OutboxQuery, Status, Visible, outbox_messages};
use crate::system::rejection::Rejection;
use crate::ui::web::components::{badge, prose, prose_sentence, run_link, table};
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::paging::Paging;
use crate::ui::web::text::join;
use crate::ui::web::urls::link;
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const PROBLEMS_PER_PAGE: usize = 50;
const MOST_NOTIFICATIONS: usize = 20;

struct Problems {
    status: Status,
    /// Empty for a limited token, since the outbox belongs to no one environment.
    notifications: Vec<OutboxMessageView>,
}

pub async fn problems(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    let page = Form::from_query(query).number("page")?;
    visitor.page(Section::Problems, gather, |viewer, problems| render(viewer, problems, page)).await
}

fn gather(visible: &Visible) -> Result<Problems, Rejection> {
    let status = visible.status()?;
    let notifications = if visible.is_limited() {
        Vec::new()
    } else {
        outbox_messages(&visible.daemon.store, &OutboxQuery { limit: Some(MOST_NOTIFICATIONS) })?
    };
    Ok(Problems { status, notifications })
}

fn render(viewer: &Viewer, Problems { mut status, notifications }: Problems, page: Option<usize>) -> Page {
    status.diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    let paging = Paging::new(page, PROBLEMS_PER_PAGE, status.diagnostics.len());
    let content = html! {
        div.heading {
            div {
                h1 { "Problems" }
                p.faint { "A broken file stops only what depends on it." }
            }
        }
        div.calls {
            @if status.diagnostics.is_empty() { (all_is_well(viewer)) }
            @for diagnostic in &status.diagnostics[paging.range()] { (diagnostic_card(diagnostic)) }
            @for mixed in &status.mixed_versions {
                p.callout.wary {
                    (mixed.service) " runs different versions in " (mixed.environment) ": "
                    (join(&mixed.versions, ", "))
                }
            }
        }
        (paging.links("problems", |page| link("/problems", [("page", Some(page))])))
        @if !notifications.is_empty() { (recent_notifications(viewer, &notifications)) }
    };
    Page { title: "Problems".to_owned(), content }
}

fn all_is_well(viewer: &Viewer) -> Markup {
    html! {
        p.card.empty {
            @if viewer.is_limited() {
                "The files that this token may read have no errors and no warnings."
            } @else {
                "The repository has no errors and no warnings."
            }
        }
    }
}

fn diagnostic_card(diagnostic: &Diagnostic) -> Markup {
    html! {
        article.card.problem {
            p {
                (badge(&diagnostic.severity)) " "
                code { @if diagnostic.code == Code::Source { (diagnostic.at.file) } @else { (diagnostic.at) } }
            }
            p { strong { (prose(&diagnostic.message)) } }
            @if let Some(line) = &diagnostic.snippet {
                pre {
                    span.faint { (diagnostic.at.line) "  " }
                    (mark_word(line, diagnostic.at.column))
                }
            }
            @if let Some(hint) = &diagnostic.hint { p.faint.lines { (prose_sentence(hint)) } }
        }
    }
}

/// Highlights the word that starts at `column`, which counts characters from 1.
fn mark_word(line: &str, column: usize) -> Markup {
    let word_start = line.char_indices().nth(column.saturating_sub(1)).map_or(line.len(), |(offset, _)| offset);
    let (before, rest) = line.split_at(word_start);
    let word_length = rest.find([' ', ',', ':', '}', ']']).unwrap_or(rest.len());
    let (word, after) = rest.split_at(word_length);
    html! { (before) mark { (word) } (after) }
}

fn recent_notifications(viewer: &Viewer, notifications: &[OutboxMessageView]) -> Markup {
    let rows = notifications.iter().map(|message| notification_row(viewer, message));
    html! {
        section {
            div.heading { h2 { "Recent notifications" } }
            (table(&["Notification", "State", "Message", "Run", "When"], "", rows))
        }
    }
}

fn notification_row(viewer: &Viewer, message: &OutboxMessageView) -> Markup {
    html! {
        tr {
            td.name { (message.notification) }
            td { (badge(&message.state)) }
            td.wide {
                (prose(&message.title))
                @if let Some(problem) = &message.problem {
                    p.faint {
                        (prose(problem))
                        @if let Some(next_try) = message.next_try { " · next try " (viewer.time(next_try)) }
                    }
                }
            }
            td { @if let Some(run) = message.run { (run_link(run)) } }
            td.faint { (viewer.time(message.at)) }
        }
    }
}
