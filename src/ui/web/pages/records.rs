//! The pages that are lists: what is to come, what is wrong, and who did what.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use crate::base::calendar::Zone;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::daemon::queries::{BrokenKind, FreezeView, OutboxMessageView, OutboxQuery, ScheduleView, Status, Visible};
use crate::daemon::store::{AuditEntry, AuditQuery, Delivery};
use crate::engine::RunId;
use crate::system::access::Role;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Paging, Viewer, badge, link, prose, table, target_page};
use crate::ui::web::layout::sentence;
use crate::ui::web::visitor::Visitor;

const ROWS: usize = 50;

fn run_link(run: RunId) -> Markup {
    html! { a data-row href={ "/runs/" (run) } { "#" (run) } " " }
}

pub async fn schedule(visitor: Visitor) -> Page {
    let gather = |visible: &Visible| {
        Ok((visible.status()?, visible.all().ok().map(|()| visible.world.store.deliveries(None, 20)).transpose()?))
    };
    let render = |viewer: &Viewer, (mut status, deliveries): (Status, Option<Vec<Delivery>>)| {
        status.schedules.sort_by_key(|schedule| (schedule.next.is_empty(), schedule.next.first().copied()));
        status.freezes.sort_by_key(|freeze| (!freeze.active, freeze.next));
        let firing = |schedule: &ScheduleView| {
            let zone = Zone::named(&schedule.timezone).unwrap_or_default();
            html! { tr {
                td.name { a data-row href=(link("/runs", [("pipeline", Some(&*schedule.pipeline))])) { (schedule.pipeline) } }
                td { @if let Some(next) = schedule.next.first() { (viewer.time(*next)) } @else { "never again" } }
                td { code { (schedule.cron) } }
                td.wide.faint { (Vec::from_iter(schedule.next.iter().map(|time| zone.show(*time))).join(" · ")) }
            } }
        };
        let freeze = |freeze: &FreezeView| {
            html! { tr {
                td.name { (freeze.name.as_ref().or(freeze.reason.as_ref()).map_or("", String::as_str)) @if let Some(by) = &freeze.by { span.faint { " by " (by) } } }
                td { @if freeze.active { span.flag.cold { "frozen" } } @else { span.badge.idle { "upcoming" } } }
                td { (freeze.covers) }
                td.wide {
                    @match (freeze.active, freeze.until, freeze.next) {
                        (true, Some(time), _) | (false, _, Some(time)) => { (if freeze.active { "ends " } else { "starts " }) (viewer.time(time)) span.faint { " · " (Zone::default().show(time)) } }
                        _ => { "until " code { "belay unfreeze" } }
                    }
                }
            } }
        };
        let delivery = |delivery: &Delivery| {
            html! { tr {
                td.name { (delivery.pipeline.as_deref().unwrap_or_default()) }
                td { (badge(&delivery.verdict)) }
                td.faint { (delivery.kind) }
                td.wide { @for run in &delivery.runs { (run_link(*run)) } (prose(&delivery.detail)) }
                td.faint { (viewer.time(delivery.at)) }
            } }
        };
        let schedules = Vec::from_iter(status.schedules.iter().map(firing));
        let freezes = Vec::from_iter(status.freezes.iter().map(freeze));
        let content = html! {
            div.heading { h1 { "Schedule" } }
            section {
                div.heading { h2 { "Upcoming runs" } }
                (rules(&status, BrokenKind::Schedule, &["Pipeline", "Next", "Cron", "Times"], "No pipeline has `on.schedule`.", schedules))
            }
            section {
                div.heading { h2 { "Freezes" } }
                (rules(&status, BrokenKind::Freeze, &["Freeze", "State", "Covers", "When"], "No freeze is on, or to come.", freezes))
            }
            @if let Some(deliveries) = deliveries {
                section {
                    div.heading { h2 { "Recent triggers" } }
                    (table(&["Pipeline", "Verdict", "Kind", "Detail", "When"], "No schedule, webhook or artifact has fired yet.", deliveries.iter().map(delivery)))
                }
            }
        };
        ("Schedule".to_owned(), content)
    };
    visitor.page("Schedule", gather, render).await
}

/// Lists schedules or freezes after those that are broken. It says that there are none only if none is broken.
fn rules(status: &Status, kind: BrokenKind, headings: &[&str], empty: &str, rows: Vec<Markup>) -> Markup {
    let broken =
        Vec::from_iter(status.broken_rules.iter().filter(|rule| [kind, BrokenKind::File].contains(&rule.kind)));
    html! {
        @if !broken.is_empty() {
            div.calls { @for rule in &broken { p.callout.bad { (prose(&sentence(&rule.to_string()))) } } }
        }
        @if broken.is_empty() || !rows.is_empty() { (table(headings, empty, rows)) }
    }
}

pub async fn problems(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    let page = Form::of_query(query).number("page")?;
    let gather = |visible: &Visible| {
        Ok((
            visible.status()?,
            visible.all().ok().map(|()| visible.world.letters(&OutboxQuery { limit: Some(20) })).transpose()?,
        ))
    };
    let render = |viewer: &Viewer, (mut status, letters): (Status, Option<Vec<OutboxMessageView>>)| {
        status.diagnostics.sort_by_key(|found| found.severity);
        let paging = Paging::new(page, ROWS, status.diagnostics.len());
        let letter = |letter: &OutboxMessageView| {
            html! { tr {
                td.name { (letter.notification) }
                td { (badge(&letter.state)) }
                td.wide { (prose(&letter.title)) @if let Some(problem) = &letter.problem { p.faint { (prose(problem)) @if let Some(next) = letter.next_try { " · next try " (viewer.time(next)) } } } }
                td { @if let Some(run) = letter.run { (run_link(run)) } }
                td.faint { (viewer.time(letter.at)) }
            } }
        };
        let content = html! {
            div.heading { div { h1 { "Problems" } p.faint { "A broken file stops only what depends on it." } } }
            div.calls {
                @if status.diagnostics.is_empty() {
                    p.card.empty {
                        @if viewer.who.reaches(None) { "The repository has no errors and no warnings." }
                        @else { "The files that this token may read have no errors and no warnings." }
                    }
                }
                @for found in &status.diagnostics[paging.range()] { (problem(found)) }
                @for mixed in &status.mixed_versions {
                    p.callout.wary { (mixed.service) " runs different versions in " (mixed.environment) ": " (Vec::from_iter(mixed.versions.iter().cloned()).join(", ")) }
                }
            }
            (paging.links("problems", |page| link("/problems", [("page", Some(page))])))
            @if let Some(letters) = letters.filter(|letters| !letters.is_empty()) {
                section { div.heading { h2 { "Recent notifications" } } (table(&["Notification", "State", "Message", "Run", "When"], "", letters.iter().map(letter))) }
            }
        };
        ("Problems".to_owned(), content)
    };
    visitor.page("Problems", gather, render).await
}

fn problem(found: &Diagnostic) -> Markup {
    html! {
        article.card.problem {
            p { (badge(&found.severity)) " " code { @if found.code == Code::Source { (found.at.file) } @else { (found.at) } } }
            p { strong { (prose(&found.message)) } }
            @if let Some(line) = &found.snippet {
                @let (before, rest) = line.split_at(line.char_indices().nth(found.at.column.saturating_sub(1)).map_or(line.len(), |(at, _)| at));
                @let (word, after) = rest.split_at(rest.find([' ', ',', ':', '}', ']']).unwrap_or(rest.len()));
                pre { span.faint { (found.at.line) "  " } (before) mark { (word) } (after) }
            }
            @if let Some(hint) = &found.hint { p.faint.lines { (prose(&sentence(hint))) } }
        }
    }
}

pub async fn audit(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    crate::ui::api::allow(visitor.who.clone(), Role::Admin)?;
    let form = Form::of_query(query);
    let query = AuditQuery {
        actor: form.text("actor"),
        service: form.text("service"),
        run: None,
        before: form.number("before")?,
        limit: Some(ROWS),
    };
    let gather = move |visible: &Visible| Ok(visible.all().map(|()| visible.world.store.audit(&query))??);
    let render = |viewer: &Viewer, entries: Vec<AuditEntry>| {
        let row = |entry: &AuditEntry| {
            html! { tr id={ "entry-" (entry.id) } {
                td.name { (entry.actor) }
                td { span.tag { (entry.action) } }
                td { @if let Some(target) = &entry.target { a href=(target_page(target)) { (target) } } }
                td.wide { (prose(&entry.detail)) }
                td { @if let Some(run) = entry.run { (run_link(run)) } }
                td.faint { (viewer.time(entry.at)) }
            } }
        };
        let (filters, older) = (
            ["actor", "service"].map(|name| (name, form.get(name))),
            entries.get(ROWS - 1).map(|last| last.id.to_string()),
        );
        let content = html! {
            div.heading {
                h1 { "Audit trail" }
                form.actions action="/audit" data-filter {
                    input #filter type="search" name="actor" value=[form.get("actor")] placeholder="Who" aria-label="Who";
                    input type="search" name="service" value=[form.get("service")] placeholder="Service" aria-label="Service";
                    noscript { button { "Show" } }
                }
            }
            (table(&["Who", "Action", "Target", "Detail", "Run", "When"], "There are no such entries.", entries.iter().map(row)))
            nav.paging aria-label="Pages" {
                @if form.get("before").is_some() { a.button href=(link("/audit", filters)) { "Newest" } }
                @if older.is_some() { a.button rel="next" href=(link("/audit", filters.into_iter().chain([("before", older.as_deref())]))) { "Older" } }
            }
        };
        ("Audit trail".to_owned(), content)
    };
    visitor.page("Audit", gather, render).await
}
