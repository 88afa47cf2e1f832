//! The page of what is to come: scheduled runs and freezes, and the triggers that fired lately.

use maud::{Markup, html};

use super::PageResult;
use crate::base::calendar::Zone;
use crate::daemon::queries::{BrokenKind, FreezeView, ScheduleView, Status, Visible};
use crate::daemon::store::Delivery;
use crate::system::rejection::Rejection;
use crate::ui::web::components::{badge, freeze_title, prose, prose_sentence, run_link, table};
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::text::join;
use crate::ui::web::urls::link;
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const MOST_DELIVERIES: usize = 20;

struct Schedule {
    status: Status,
    /// `None` for a limited token, since deliveries belong to no one environment.
    deliveries: Option<Vec<Delivery>>,
}

pub async fn schedule(visitor: Visitor) -> PageResult {
    visitor.page(Section::Schedule, gather, render).await
}

fn gather(visible: &Visible) -> Result<Schedule, Rejection> {
    let status = visible.status()?;
    let deliveries =
        if visible.is_limited() { None } else { Some(visible.daemon.store.deliveries().list(None, MOST_DELIVERIES)?) };
    Ok(Schedule { status, deliveries })
}

fn render(viewer: &Viewer, Schedule { mut status, deliveries }: Schedule) -> Page {
    status.schedules.sort_by_key(|schedule| (schedule.next.is_empty(), schedule.next.first().copied()));
    status.freezes.sort_by_key(|freeze| (!freeze.active, freeze.next));
    let content = html! {
        div.heading { h1 { "Schedule" } }
        (upcoming_runs(viewer, &status))
        (freezes(viewer, &status))
        @if let Some(deliveries) = &deliveries { (recent_triggers(viewer, deliveries)) }
    };
    Page { title: "Schedule".to_owned(), content }
}

fn upcoming_runs(viewer: &Viewer, status: &Status) -> Markup {
    let headings = ["Pipeline", "Next", "Cron", "Times"];
    let rows = status.schedules.iter().map(|schedule| schedule_row(viewer, schedule)).collect();
    html! {
        section {
            div.heading { h2 { "Upcoming runs" } }
            (rules(status, BrokenKind::Schedule, &headings, "No pipeline has `on.schedule`.", rows))
        }
    }
}

fn freezes(viewer: &Viewer, status: &Status) -> Markup {
    let headings = ["Freeze", "State", "Covers", "When"];
    let rows = status.freezes.iter().map(|freeze| freeze_row(viewer, freeze)).collect();
    html! {
        section {
            div.heading { h2 { "Freezes" } }
            (rules(status, BrokenKind::Freeze, &headings, "No freeze is on, or to come.", rows))
        }
    }
}

fn recent_triggers(viewer: &Viewer, deliveries: &[Delivery]) -> Markup {
    let headings = ["Pipeline", "Verdict", "Kind", "Detail", "When"];
    let rows = deliveries.iter().map(|delivery| delivery_row(viewer, delivery));
    html! {
        section {
            div.heading { h2 { "Recent triggers" } }
            (table(&headings, "No schedule, webhook or artifact has fired yet.", rows))
        }
    }
}

/// Lists the broken schedules or freezes, and then the working ones. `if_empty` is shown only if none is broken.
fn rules(status: &Status, kind: BrokenKind, headings: &[&str], if_empty: &str, rows: Vec<Markup>) -> Markup {
    // A file that cannot be read may hold a rule of either kind.
    let broken: Vec<_> =
        status.broken_rules.iter().filter(|rule| rule.kind == kind || rule.kind == BrokenKind::File).collect();
    html! {
        @if !broken.is_empty() {
            div.calls {
                @for rule in &broken { p.callout.bad { (prose_sentence(&rule.to_string())) } }
            }
        }
        @if broken.is_empty() || !rows.is_empty() { (table(headings, if_empty, rows)) }
    }
}

fn schedule_row(viewer: &Viewer, schedule: &ScheduleView) -> Markup {
    let zone = Zone::named(&schedule.timezone).unwrap_or_default();
    let runs_page = link("/runs", [("pipeline", Some(schedule.pipeline.as_str()))]);
    html! {
        tr {
            td.name { a data-row href=(runs_page) { (schedule.pipeline) } }
            td { @if let Some(next) = schedule.next.first() { (viewer.time(*next)) } @else { "never again" } }
            td { code { (schedule.cron) } }
            td.wide.faint { (join(schedule.next.iter().map(|time| zone.show(*time)), " · ")) }
        }
    }
}

fn freeze_row(viewer: &Viewer, freeze: &FreezeView) -> Markup {
    html! {
        tr {
            td.name {
                (freeze_title(freeze))
                @if let Some(by) = &freeze.by { span.faint { " by " (by) } }
            }
            td { @if freeze.active { span.flag.cold { "frozen" } } @else { span.badge.idle { "upcoming" } } }
            td { (freeze.covers) }
            td.wide { (next_change(viewer, freeze)) }
        }
    }
}

/// Says when an active freeze ends, or when an upcoming one starts.
fn next_change(viewer: &Viewer, freeze: &FreezeView) -> Markup {
    let time = if freeze.active { freeze.until } else { freeze.next };
    let Some(time) = time else {
        return html! { "until " code { "belay unfreeze" } };
    };
    html! {
        @if freeze.active { "ends " } @else { "starts " }
        (viewer.time(time))
        span.faint { " · " (Zone::default().show(time)) }
    }
}

fn delivery_row(viewer: &Viewer, delivery: &Delivery) -> Markup {
    html! {
        tr {
            td.name { (delivery.pipeline.as_deref().unwrap_or_default()) }
            td { (badge(&delivery.verdict)) }
            td.faint { (delivery.kind) }
            td.wide {
                @for run in &delivery.runs { (run_link(*run)) }
                (prose(&delivery.detail))
            }
            td.faint { (viewer.time(delivery.at)) }
        }
    }
}
