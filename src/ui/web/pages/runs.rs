//! The list of runs.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use crate::base::text::count;
use crate::daemon::queries::{RunView, RunsQuery};
use crate::system::access::Role;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Viewer, badge, commit, link, table};
use crate::ui::web::visitor::Visitor;

const ROWS: usize = 50;

pub async fn runs(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    let form = Form::of_query(query);
    let (pipeline, before) = (form.get("pipeline"), form.number("before")?);
    let query = RunsQuery { pipeline: form.text("pipeline"), before, limit: Some(ROWS) };
    let gather = move |visible: &crate::daemon::queries::Visible| {
        let pipelines = Vec::from_iter(visible.pipelines().into_iter().map(str::to_owned));
        // Runs that this person may not see count too, or paging would stop at them.
        let all = visible.world.store.runs(query.pipeline.as_deref(), query.before.unwrap_or(u64::MAX), ROWS + 1)?;
        Ok((visible.runs(&query)?, pipelines, all.get(ROWS).map(|next| (next.id + 1).to_string())))
    };
    let render = |viewer: &Viewer, (runs, pipelines, older): (Vec<RunView>, Vec<String>, Option<String>)| {
        let content = html! {
            div.heading {
                h1 { "Runs" }
                div.actions {
                    form action="/runs" data-filter {
                        select #filter name="pipeline" aria-label="Pipeline" {
                            option value="" { "All pipelines" }
                            @for id in &pipelines { option value=(id) selected[pipeline == Some(id)] { (id) } }
                        }
                        noscript { button { "Show" } }
                    }
                    @if viewer.may(Role::Deployer) { a.button href=(link("/start", [("pipeline", pipeline)])) { "Run a pipeline" } }
                }
            }
            (list(viewer, &runs))
            nav.paging aria-label="Pages" {
                @if before.is_some() { a.button href=(link("/runs", [("pipeline", pipeline)])) { "Newest" } }
                @if older.is_some() { a.button rel="next" href=(link("/runs", [("pipeline", pipeline), ("before", older.as_deref())])) { "Older" } }
            }
        };
        ("Runs".to_owned(), content)
    };
    visitor.page("Runs", gather, render).await
}

pub fn list(viewer: &Viewer, runs: &[RunView]) -> Markup {
    let row = |run: &RunView| {
        html! {
            tr id={ "run-" (run.id) } {
                td.name { a data-row href={ "/runs/" (run.id) } { span.faint { "#" (run.id) } " " (run.pipeline) } }
                td { (badge(&run.status)) }
                td.wide { div.clip { (commit(&run.commit, &run.subject)) } }
                td.faint { @match &run.targets[..] { [] => {} [only] => (only), all => (count(all.len(), "target")) } }
                td.faint { (run.trigger) @if let Some(actor) = &run.actor { " by " (actor) } }
                td.faint { (viewer.time(run.created_at)) }
                td.faint.number { (viewer.took(run.started_at, run.ended_at)) }
            }
        }
    };
    table(
        &["Run", "Status", "Commit", "Targets", "Trigger", "Started", "Took"],
        "There are no runs yet.",
        runs.iter().map(row),
    )
}
