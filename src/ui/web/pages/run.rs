//! A run's page.

use std::collections::BTreeMap;

use axum::extract::{Path, RawQuery};
use maud::{Markup, html};

use super::{Page, decisions, graph, job};
use crate::base::expr::text_of;
use crate::daemon::queries::{JobStatus, JobView, Rejection, RunDetail, Visible};
use crate::engine::{Outcome, RunId, RunStatus};
use crate::model::entities::Input;
use crate::model::plan::Change;
use crate::system::access::Role;
use crate::ui::web::actions::{Form, invalid};
use crate::ui::web::components::{Paging, Viewer, badge, commit, link, prose};
use crate::ui::web::layout::sentence;
use crate::ui::web::visitor::Visitor;

const JOBS: usize = 20;
const MOST_REASONS: usize = 3;

struct Whole {
    detail: RunDetail,
    message: String,
    paging: Paging,
    /// The places in `detail.jobs` of those on this page, each with what Git changed for it.
    shown: Vec<(usize, Option<Vec<Change>>)>,
    awaited: BTreeMap<String, Input>,
}

fn gather(visible: &Visible, id: RunId, page: Option<usize>) -> Result<Whole, Rejection> {
    let (detail, run) = (visible.run(id)?, visible.world.run(id)?);
    let (mut order, paging) = (Vec::from_iter(0..detail.jobs.len()), Paging::new(page, JOBS, detail.jobs.len()));
    // Among many, those that have gone wrong or wait come first.
    if order.len() > JOBS {
        order.sort_by_key(|index| match detail.jobs[*index].status {
            JobStatus::RollingBack
            | JobStatus::Ended(Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention) => 0,
            JobStatus::Waiting => 1,
            JobStatus::Running => 2,
            _ => 3,
        });
    }
    let changes = |index: &usize| {
        let own =
            run.jobs.iter().find(|job| job.work.target.is_some() && job.work.target == detail.jobs[*index].target);
        Ok((*index, own.map(|job| visible.world.changes_of(job, &run.origin)).transpose()?.flatten()))
    };
    let mut shown = order[paging.range()].iter().map(changes).collect::<Result<Vec<_>, Rejection>>()?;
    let redactor = visible.redactor(Some(&run));
    for changes in shown.iter_mut().filter_map(|(_, changes)| changes.as_mut()) {
        redactor.changes(changes);
    }
    let seen = run.jobs.iter().zip(visible.jobs_seen(&run)).filter(|(_, is_seen)| *is_seen);
    let awaited = seen.flat_map(|(job, _)| {
        let wanted = Vec::from_iter(job.awaited_inputs());
        job.work.spec.declared_inputs().filter(move |(name, _)| wanted.contains(name))
    });
    let awaited = awaited.map(|(name, input)| (name.clone(), redactor.input(input))).collect();
    let mut message =
        run.origin.commit.message.split_once('\n').map(|(_, body)| body.trim().to_owned()).unwrap_or_default();
    redactor.names(&mut message);
    Ok(Whole { detail, message, paging, shown, awaited })
}

pub async fn run(visitor: Visitor, Path(id): Path<String>, RawQuery(query): RawQuery) -> Page {
    let (id, page) = (id.parse().map_err(|_| invalid("run"))?, Form::of_query(query).number("page")?);
    visitor.page("Runs", move |visible| gather(visible, id, page), |viewer, whole| render(viewer, &whole)).await
}

fn render(viewer: &Viewer, Whole { detail, message, paging, shown, awaited }: &Whole) -> (String, Markup) {
    let (run, own_page) = (&detail.run, format!("/runs/{}", detail.run.id));
    let reasons = Vec::from_iter(
        detail.jobs.iter().enumerate().filter_map(|(index, job)| Some((index, reason(job)?))).take(MOST_REASONS),
    );
    let is_explained = |index: usize| reasons.iter().any(|(own, _)| *own == index);
    let content = html! {
        div.heading #heading {
            div {
                h1 { (run.pipeline) " " span.faint { "#" (run.id) } " " (badge(&run.status)) }
                p.subject { (commit(&run.commit, &run.subject)) }
            }
            @if viewer.may(Role::Deployer) { (controls(viewer, detail)) }
        }
        dl.meta #facts {
            div { dt { "Trigger" } dd { (run.trigger) @if let Some(first) = run.retry_of { " of " a href={ "/runs/" (first) } { "#" (first) } } @if let Some(actor) = &run.actor { " by " (actor) } } }
            @if !run.author.is_empty() { div { dt { "Author" } dd { bdi { (run.author) } } } }
            div { dt { "From" } dd { (run.git_ref) } }
            div { dt { "Started" } dd { (viewer.time(run.created_at)) } }
            @if run.started_at.is_some() { div { dt { "Took" } dd { (viewer.took(run.started_at, run.ended_at)) } } }
            @for (name, value) in &run.inputs { div { dt { "Input " (name) } dd { code { (text_of(value)) } } } }
            @if let Some(reason) = &detail.freeze_override { div { dt { "Freezes overridden" } dd { (reason) } } }
        }
        @if !message.is_empty() { details.message #message { summary { "Commit message" } pre { (message) } } }
        div.calls #calls {
            @for (_, reason) in &reasons { (reason) }
            (decisions::render(viewer, detail, awaited))
        }
        (graph::render(&detail.graph))
        section #jobs aria-label="Targets" {
            @for (index, changes) in shown { (job::render(viewer, run.id, *index, &detail.jobs[*index], changes.as_deref(), is_explained(*index))) }
            (paging.links("targets", |page| link(&own_page, [("page", Some(page))])))
        }
    };
    (format!("{} #{} {}", run.pipeline, run.id, crate::base::text::word(&run.status).replace('-', " ")), content)
}

fn controls(viewer: &Viewer, detail: &RunDetail) -> Markup {
    let (id, status) = (detail.run.id.to_string(), detail.run.status);
    let can_retry = status.is_over() && status != RunStatus::Succeeded && !detail.run.trigger.is_upkeep();
    let warning = html! { p { "This stops the run, and rolls back what it has begun to change. Its commit is held until someone retries it." } };
    html! {
        div.actions {
            @if can_retry { (viewer.form("retry", &[("run", &id)], html! { button #retry { "Retry" } })) }
            @if !status.is_over() && !detail.run.trigger.is_upkeep() { (viewer.confirm("cancel", "Cancel the run", ("cancel", &[("run", &id)]), warning)) }
        }
    }
}

/// Says why a job went back, or failed.
fn reason(job: &JobView) -> Option<Markup> {
    let name = job.version.as_ref().map_or_else(|| job.label.clone(), |version| format!("{} ({version})", job.label));
    let (title, note) = match (job.status, &job.restores, job.note.as_deref()?) {
        (JobStatus::Ended(Outcome::NeedsAttention), _, note) => (format!("{name} needs attention"), note),
        (JobStatus::RollingBack, Some(to), note) => (format!("{name} is being rolled back to {to}"), note),
        (JobStatus::Ended(Outcome::RolledBack | Outcome::Cancelled), Some(to), note) => {
            let last = format!("rolled back to {to}");
            (format!("{name} was {last}"), note.trim_end_matches(&last).trim_end_matches([';', ' ']))
        }
        (JobStatus::Ended(Outcome::Failed), _, note) => (format!("{name} failed"), note),
        _ => return None,
    };
    Some(
        html! { div.callout.bad.reason { strong { (prose(&title)) } @if !note.is_empty() { p { (prose(&sentence(note))) } } } },
    )
}
