//! A run's page.

use std::collections::BTreeMap;

use axum::extract::{Path, RawQuery};
use maud::{Markup, html};

use super::job::JobCard;
use super::{PageResult, decisions, graph};
use crate::base::expr::text_of;
use crate::base::text::word;
use crate::daemon::queries::{DaemonState, JobStatus, JobView, Redactor, RunDetail, RunView, Visible};
use crate::engine::{Outcome, Run, RunId, RunStatus};
use crate::model::entities::Input;
use crate::model::plan::Change;
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;
use crate::ui::web::components::{badge, commit, prose, prose_note};
use crate::ui::web::form::{Form, invalid_field};
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::paging::Paging;
use crate::ui::web::urls::{link, run_page};
use crate::ui::web::viewer::{Confirmation, Viewer};
use crate::ui::web::visitor::Visitor;

const JOBS_PER_PAGE: usize = 20;
const MOST_FAILURES: usize = 3;

struct RunPage {
    detail: RunDetail,
    /// The commit's message, without its subject.
    commit_body: String,
    paging: Paging,
    shown_jobs: Vec<ShownJob>,
    awaited_inputs: BTreeMap<String, Input>,
}

/// A job on the current page.
struct ShownJob {
    /// Its place in `detail.jobs`.
    index: usize,
    /// What Git changed for its target.
    changes: Vec<Change>,
}

/// Why a job failed or was rolled back, for the top of the page.
struct Failure<'a> {
    job_index: usize,
    title: String,
    note: &'a str,
}

pub async fn run(visitor: Visitor, Path(id): Path<String>, RawQuery(query): RawQuery) -> PageResult {
    let id = id.parse().map_err(|_| invalid_field("run"))?;
    let page = Form::from_query(query).number("page")?;
    visitor.page(Section::Runs, move |visible| gather(visible, id, page), |viewer, page| render(viewer, &page)).await
}

fn gather(visible: &Visible, id: RunId, page: Option<usize>) -> Result<RunPage, Rejection> {
    let detail = visible.run(id)?;
    let run = visible.daemon.run(id)?;
    let redactor = visible.redactor(Some(&run));

    let paging = Paging::new(page, JOBS_PER_PAGE, detail.jobs.len());
    let mut shown_jobs = Vec::new();
    for &index in &display_order(&detail.jobs)[paging.range()] {
        let mut changes = changes_for(visible.daemon, &run, &detail.jobs[index])?;
        redactor.changes(&mut changes);
        shown_jobs.push(ShownJob { index, changes });
    }

    let (_, body) = run.origin.commit.message.split_once('\n').unwrap_or_default();
    let mut commit_body = body.trim().to_owned();
    redactor.names(&mut commit_body);

    let awaited_inputs = awaited_inputs(visible, &run, &redactor);
    Ok(RunPage { detail, commit_body, paging, shown_jobs, awaited_inputs })
}

/// Returns the jobs' indexes. If they fill more than a page, those that have gone wrong or wait come first.
fn display_order(jobs: &[JobView]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    if order.len() > JOBS_PER_PAGE {
        order.sort_by_key(|index| match jobs[*index].status {
            JobStatus::RollingBack
            | JobStatus::Ended(Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention) => 0,
            JobStatus::Waiting => 1,
            JobStatus::Running => 2,
            _ => 3,
        });
    }
    order
}

fn changes_for(daemon: &DaemonState, run: &Run, view: &JobView) -> Result<Vec<Change>, Rejection> {
    if view.target.is_none() {
        return Ok(Vec::new());
    }
    let Some(job) = run.jobs.iter().find(|job| job.work.target == view.target) else { return Ok(Vec::new()) };
    Ok(daemon.changes().of_job(job, &run.origin)?.unwrap_or_default())
}

fn awaited_inputs(visible: &Visible, run: &Run, redactor: &Redactor) -> BTreeMap<String, Input> {
    let mut inputs = BTreeMap::new();
    for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
        if !is_seen {
            continue;
        }
        let awaited: Vec<&String> = job.awaited_inputs().collect();
        for (name, input) in job.work.spec.declared_inputs() {
            if awaited.contains(&name) {
                inputs.insert(name.clone(), redactor.input(input));
            }
        }
    }
    inputs
}

fn render(viewer: &Viewer, page: &RunPage) -> Page {
    let detail = &page.detail;
    let run = &detail.run;
    let jobs = detail.jobs.iter().enumerate();
    let failures: Vec<Failure> = jobs.filter_map(|(index, job)| Failure::of(index, job)).take(MOST_FAILURES).collect();
    let content = html! {
        (heading(viewer, run))
        (facts(viewer, detail))
        @if !page.commit_body.is_empty() {
            details.message #message {
                summary { "Commit message" }
                pre { (page.commit_body) }
            }
        }
        div.calls #calls {
            @for failure in &failures { (failure.callout()) }
            (decisions::render(viewer, detail, &page.awaited_inputs))
        }
        (graph::render(&detail.graph))
        section #jobs aria-label="Targets" {
            @for shown in &page.shown_jobs { (job_card(detail, shown, &failures).render(viewer)) }
            (page.paging.links("targets", |number| link(&run_page(run.id), [("page", Some(number))])))
        }
    };
    let title = format!("{} #{} {}", run.pipeline, run.id, word(&run.status).replace('-', " "));
    Page { title, content }
}

fn heading(viewer: &Viewer, run: &RunView) -> Markup {
    html! {
        div.heading #heading {
            div {
                h1 { (run.pipeline) " " span.faint { "#" (run.id) } " " (badge(&run.status)) }
                p.subject { (commit(&run.commit, &run.subject)) }
            }
            @if viewer.may(Permission::Retry) || viewer.may(Permission::Cancel) {
                div.actions { (buttons(viewer, run)) }
            }
        }
    }
}

fn buttons(viewer: &Viewer, run: &RunView) -> Markup {
    if run.trigger.is_maintenance() {
        return html! {};
    }
    let id = run.id.to_string();
    let can_retry = run.status.is_over() && run.status != RunStatus::Succeeded;
    html! {
        @if viewer.may(Permission::Retry) && can_retry {
            (viewer.form("retry", &[("run", &id)], html! { button #retry { "Retry" } }))
        }
        @if viewer.may(Permission::Cancel) && !run.status.is_over() { (cancel_button(viewer, &id)) }
    }
}

fn cancel_button(viewer: &Viewer, run: &str) -> Markup {
    viewer.confirm(Confirmation {
        id: "cancel",
        label: "Cancel the run",
        action: "cancel",
        hidden_fields: &[("run", run)],
        explanation: html! {
            p {
                "This stops the run, and rolls back what it has begun to change. "
                "Its commit is held until someone retries it."
            }
        },
    })
}

fn facts(viewer: &Viewer, detail: &RunDetail) -> Markup {
    let run = &detail.run;
    html! {
        dl.meta #facts {
            div { dt { "Trigger" } dd { (trigger(run)) } }
            @if !run.author.is_empty() {
                div { dt { "Author" } dd { bdi { (run.author) } } }
            }
            div { dt { "From" } dd { (run.git_ref) } }
            div { dt { "Started" } dd { (viewer.time(run.created_at)) } }
            @if run.started_at.is_some() {
                div { dt { "Took" } dd { (viewer.took(run.started_at, run.ended_at)) } }
            }
            @for (name, value) in &run.inputs {
                div { dt { "Input " (name) } dd { code { (text_of(value)) } } }
            }
            @if let Some(reason) = &detail.freeze_override {
                div { dt { "Freezes overridden" } dd { (reason) } }
            }
        }
    }
}

fn trigger(run: &RunView) -> Markup {
    html! {
        (run.trigger)
        @if let Some(original) = run.retry_of { " of " a href=(run_page(original)) { "#" (original) } }
        @if let Some(actor) = &run.actor { " by " (actor) }
    }
}

fn job_card<'a>(detail: &'a RunDetail, shown: &'a ShownJob, failures: &[Failure]) -> JobCard<'a> {
    JobCard {
        run: detail.run.id,
        index: shown.index,
        job: &detail.jobs[shown.index],
        changes: &shown.changes,
        is_note_shown_above: failures.iter().any(|failure| failure.job_index == shown.index),
    }
}

impl<'a> Failure<'a> {
    fn of(job_index: usize, job: &'a JobView) -> Option<Self> {
        let mut note = job.note.as_deref()?;
        let name = match &job.version {
            Some(version) => format!("{} ({version})", job.label),
            None => job.label.clone(),
        };
        let title = match (job.status, &job.restores) {
            (JobStatus::Ended(Outcome::NeedsAttention), _) => format!("{name} needs attention"),
            (JobStatus::Ended(Outcome::Failed), _) => format!("{name} failed"),
            (JobStatus::RollingBack, Some(restored)) => format!("{name} is being rolled back to {restored}"),
            (JobStatus::Ended(Outcome::RolledBack | Outcome::Cancelled), Some(restored)) => {
                // The title gives the outcome, so the note need not repeat it.
                note = job.reason_for_rollback.as_deref()?;
                format!("{name} was rolled back to {restored}")
            }
            _ => return None,
        };
        Some(Self { job_index, title, note })
    }

    fn callout(&self) -> Markup {
        html! {
            div.callout.bad.reason {
                strong { (prose(&self.title)) }
                @if !self.note.is_empty() { p { (prose_note(self.note)) } }
            }
        }
    }
}
