//! The page that lists runs.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::PageResult;
use crate::base::text::count;
use crate::daemon::queries::{RunView, RunsQuery, Visible};
use crate::engine::RunId;
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;
use crate::ui::web::components::{badge, commit, table};
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::urls::{link, run_page};
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const RUNS_PER_PAGE: usize = 50;

struct RunList {
    query: RunsQuery,
    runs: Vec<RunView>,
    pipelines: Vec<String>,
    /// The `before` of the next page, if there is one.
    next_page_before: Option<RunId>,
}

pub async fn runs(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    let form = Form::from_query(query);
    let query =
        RunsQuery { pipeline: form.text("pipeline"), before: form.number("before")?, limit: Some(RUNS_PER_PAGE) };
    visitor.page(Section::Runs, move |visible| gather(visible, query), |viewer, list| render(viewer, &list)).await
}

fn gather(visible: &Visible, query: RunsQuery) -> Result<RunList, Rejection> {
    let pipelines = visible.pipelines().into_iter().map(str::to_owned).collect();
    // Runs that this person may not see count too, or paging would stop at them.
    let before = query.before.unwrap_or(u64::MAX);
    let with_hidden = visible.daemon.store.runs().list(query.pipeline.as_deref(), before, RUNS_PER_PAGE + 1)?;
    let next_page_before = with_hidden.get(RUNS_PER_PAGE).map(|first_of_next_page| first_of_next_page.id + 1);
    Ok(RunList { runs: visible.runs(&query)?, query, pipelines, next_page_before })
}

fn render(viewer: &Viewer, list: &RunList) -> Page {
    let pipeline = list.query.pipeline.as_deref();
    let content = html! {
        div.heading {
            h1 { "Runs" }
            div.actions {
                (pipeline_filter(&list.pipelines, pipeline))
                @if viewer.may(Permission::Run) {
                    a.button href=(link("/start", [("pipeline", pipeline)])) { "Run a pipeline" }
                }
            }
        }
        (run_table(viewer, &list.runs))
        (paging_links(list))
    };
    Page { title: "Runs".to_owned(), content }
}

fn pipeline_filter(pipelines: &[String], chosen: Option<&str>) -> Markup {
    html! {
        form action="/runs" data-filter {
            select #filter name="pipeline" aria-label="Pipeline" {
                option value="" { "All pipelines" }
                @for id in pipelines { option value=(id) selected[chosen == Some(id)] { (id) } }
            }
            noscript { button { "Show" } }
        }
    }
}

fn paging_links(list: &RunList) -> Markup {
    let pipeline = ("pipeline", list.query.pipeline.as_deref());
    let before = list.next_page_before.map(|id| id.to_string());
    html! {
        nav.paging aria-label="Pages" {
            @if list.query.before.is_some() {
                a.button href=(link("/runs", [pipeline])) { "Newest" }
            }
            @if before.is_some() {
                a.button rel="next" href=(link("/runs", [pipeline, ("before", before.as_deref())])) { "Older" }
            }
        }
    }
}

pub fn run_table(viewer: &Viewer, runs: &[RunView]) -> Markup {
    let headings = ["Run", "Status", "Commit", "Targets", "Trigger", "Started", "Took"];
    table(&headings, "There are no runs yet.", runs.iter().map(|run| run_row(viewer, run)))
}

fn run_row(viewer: &Viewer, run: &RunView) -> Markup {
    let targets = match &run.targets[..] {
        [] => String::new(),
        [only] => only.to_string(),
        several => count(several.len(), "target"),
    };
    html! {
        tr id={ "run-" (run.id) } {
            td.name { a data-row href=(run_page(run.id)) { span.faint { "#" (run.id) } " " (run.pipeline) } }
            td { (badge(&run.status)) }
            td.wide { div.clip { (commit(&run.commit, &run.subject)) } }
            td.faint { (targets) }
            td.faint { (run.trigger) @if let Some(actor) = &run.actor { " by " (actor) } }
            td.faint { (viewer.time(run.created_at)) }
            td.faint.number { (viewer.took(run.started_at, run.ended_at)) }
        }
    }
}
