//! The audit trail: who did what.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::PageResult;
use crate::daemon::queries::Visible;
use crate::daemon::store::{AuditEntry, AuditQuery};
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;
use crate::ui::api::auth::authorize;
use crate::ui::web::components::{prose, run_link, table};
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::urls::{link, target_page};
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const ENTRIES_PER_PAGE: usize = 50;

pub async fn audit(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    authorize(&visitor.who, Permission::ViewAudit)?;
    let form = Form::from_query(query);
    let query = AuditQuery {
        actor: form.text("actor"),
        service: form.text("service"),
        run: None,
        before: form.number("before")?,
        limit: Some(ENTRIES_PER_PAGE),
    };
    visitor
        .page(Section::Audit, move |visible| gather(visible, &query), |viewer, entries| render(viewer, &entries, &form))
        .await
}

fn gather(visible: &Visible, query: &AuditQuery) -> Result<Vec<AuditEntry>, Rejection> {
    // The trail covers every environment, so a limited token is refused.
    visible.require_unlimited()?;
    Ok(visible.daemon.store.audit().list(query)?)
}

fn render(viewer: &Viewer, entries: &[AuditEntry], form: &Form) -> Page {
    let rows = entries.iter().map(|entry| entry_row(viewer, entry));
    let content = html! {
        div.heading {
            h1 { "Audit trail" }
            (filters(form))
        }
        (table(&["Who", "Action", "Target", "Detail", "Run", "When"], "There are no such entries.", rows))
        (paging_links(entries, form))
    };
    Page { title: "Audit trail".to_owned(), content }
}

fn filters(form: &Form) -> Markup {
    html! {
        form.actions action="/audit" data-filter {
            input #filter type="search" name="actor" value=[form.get("actor")] placeholder="Who" aria-label="Who";
            input type="search" name="service" value=[form.get("service")] placeholder="Service" aria-label="Service";
            noscript { button { "Show" } }
        }
    }
}

fn entry_row(viewer: &Viewer, entry: &AuditEntry) -> Markup {
    html! {
        tr id={ "entry-" (entry.id) } {
            td.name { (entry.actor) }
            td { span.tag { (entry.action) } }
            td { @if let Some(target) = &entry.target { a href=(target_page(target)) { (target) } } }
            td.wide { (prose(&entry.detail)) }
            td { @if let Some(run) = entry.run { (run_link(run)) } }
            td.faint { (viewer.time(entry.at)) }
        }
    }
}

fn paging_links(entries: &[AuditEntry], form: &Form) -> Markup {
    let actor = ("actor", form.get("actor"));
    let service = ("service", form.get("service"));
    let last_of_full_page = entries.get(ENTRIES_PER_PAGE - 1);
    html! {
        nav.paging aria-label="Pages" {
            @if form.get("before").is_some() {
                a.button href=(link("/audit", [actor, service])) { "Newest" }
            }
            @if let Some(last) = last_of_full_page {
                @let id = last.id.to_string();
                a.button rel="next" href=(link("/audit", [actor, service, ("before", Some(id.as_str()))])) { "Older" }
            }
        }
    }
}
