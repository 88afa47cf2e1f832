//! The front page: what waits for a person, the grid, and the latest runs.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::PageResult;
use super::grid::{self, Environment, GridQuery};
use super::runs::run_table;
use crate::base::text::count;
use crate::daemon::queries::{FreezeView, RunView, RunsQuery, Status, TargetCondition, TargetView, Visible};
use crate::engine::{Job, Run, RunId, Wait};
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;
use crate::ui::web::components::{commit, freeze_title, prose};
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::urls::{run_page, target_page};
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const MOST_CALLOUTS_OF_A_KIND: usize = 5;
const LATEST_RUNS: usize = 6;

struct Overview {
    status: Status,
    /// The subject of the commit at the tip of the first branch.
    tip_subject: String,
    environments: Vec<Environment>,
    waiting_runs: Vec<WaitingRun>,
    latest_runs: Vec<RunView>,
}

/// A run that waits for a person.
struct WaitingRun {
    id: RunId,
    /// For example "Run 7 of ship waits for inputs".
    title: String,
    commit_subject: String,
}

/// A line at the top of the page that asks for attention, with a button.
struct Callout<'a> {
    tone: &'a str,
    title: &'a str,
    detail: &'a str,
    href: &'a str,
    button: &'a str,
}

pub async fn overview(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    let query = GridQuery::parse(&Form::from_query(query))?;
    visitor.page(Section::Overview, gather, |viewer, overview| render(viewer, &overview, &query)).await
}

fn gather(visible: &Visible) -> Result<Overview, Rejection> {
    let daemon = visible.daemon;
    let status = visible.status()?;
    let environments =
        visible.environments().into_iter().map(|(id, is_production)| Environment { id, is_production }).collect();
    let latest_runs = visible.runs(&RunsQuery { limit: Some(LATEST_RUNS), ..RunsQuery::default() })?;

    let redactor = visible.redactor(None);
    let mut tip_subject = daemon.first_tip().map(|(_, tip)| tip.commit.subject().to_owned()).unwrap_or_default();
    redactor.names(&mut tip_subject);
    let mut waiting_runs = Vec::new();
    for run in daemon.state.runs.values() {
        let Some(awaited) = awaited_from_a_person(visible, run) else { continue };
        let mut title = format!("Run {} of {} waits for {awaited}", run.id, run.origin.pipeline);
        let mut commit_subject = run.origin.commit.subject().to_owned();
        redactor.names(&mut title);
        redactor.names(&mut commit_subject);
        waiting_runs.push(WaitingRun { id: run.id, title, commit_subject });
    }
    Ok(Overview { status, tip_subject, environments, waiting_runs, latest_runs })
}

/// Says what the first visible job that needs a person is waiting for.
fn awaited_from_a_person(visible: &Visible, run: &Run) -> Option<String> {
    for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
        if is_seen
            && let Some(wait) = &job.waiting
            && wait.needs_person()
        {
            return describe_wait(run, job, wait);
        }
    }
    None
}

fn describe_wait(run: &Run, job: &Job, wait: &Wait) -> Option<String> {
    Some(match wait {
        Wait::Approval { key, .. } => format!("approval of {}", run.progress.approvals.get(key)?.name),
        Wait::Judgement(_) => format!("a decision, as the verification of {} is inconclusive", job.label()),
        Wait::Intervention(step) => format!("a decision, as the step `{step}` has failed"),
        _ => "inputs".to_owned(),
    })
}

fn render(viewer: &Viewer, overview: &Overview, query: &GridQuery) -> Page {
    let status = &overview.status;
    let stuck: Vec<&TargetView> =
        status.targets.iter().filter(|view| view.state == TargetCondition::NeedsAttention).collect();
    let content = html! {
        div.heading #heading {
            div {
                h1 { "Overview" }
                (source_line(overview))
            }
            @if viewer.may(Permission::Run) { a.button href="/start" { "Run a pipeline" } }
        }
        div.calls #calls {
            @for view in stuck.iter().take(MOST_CALLOUTS_OF_A_KIND) { (stuck_callout(view)) }
            @for run in overview.waiting_runs.iter().take(MOST_CALLOUTS_OF_A_KIND) { (waiting_callout(run)) }
            @if overview.waiting_runs.len() > MOST_CALLOUTS_OF_A_KIND {
                (more_waiting_callout(overview.waiting_runs.len() - MOST_CALLOUTS_OF_A_KIND))
            }
            (errors_callout(status))
            @for freeze in status.freezes.iter().filter(|freeze| freeze.active) { (freeze_callout(viewer, freeze)) }
        }
        (grid::render(viewer, status, &overview.environments, query))
        section #latest {
            div.heading {
                h2 { "Latest runs" }
                a href="/runs" { "All runs" }
            }
            (run_table(viewer, &overview.latest_runs))
        }
    };
    let title = match stuck.len() + overview.waiting_runs.len() {
        0 => "Overview".to_owned(),
        need_a_person => format!("({need_a_person}) Overview"),
    };
    Page { title, content }
}

/// Names the repository, the branch and the commit at its tip.
fn source_line(overview: &Overview) -> Markup {
    let Status { repository: Some(repository), branch: Some(branch), commit: Some(id), .. } = &overview.status else {
        return html! {};
    };
    let short_name = repository.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or(repository);
    html! {
        p.faint.clip {
            span title=(repository) { (short_name) } " · " (branch) " · " (commit(id, &overview.tip_subject))
        }
    }
}

fn stuck_callout(view: &TargetView) -> Markup {
    callout(Callout {
        tone: "bad",
        title: &format!("{} needs attention", view.target),
        detail: view.detail.as_deref().unwrap_or_default(),
        href: &target_page(&view.target),
        button: "Look",
    })
}

fn waiting_callout(run: &WaitingRun) -> Markup {
    let href = &run_page(run.id);
    callout(Callout { tone: "wary", title: &run.title, detail: &run.commit_subject, href, button: "Review" })
}

fn more_waiting_callout(more: usize) -> Markup {
    let title = &format!("{more} more wait for someone");
    callout(Callout { tone: "wary", title, detail: "", href: "/?show=waiting", button: "Show" })
}

fn errors_callout(status: &Status) -> Markup {
    let errors: Vec<_> = status.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).collect();
    let Some(first) = errors.first() else { return html! {} };
    callout(Callout {
        tone: "bad",
        title: &format!("The repository has {}", count(errors.len(), "error")),
        detail: &first.to_string(),
        href: "/problems",
        button: "See why",
    })
}

fn callout(Callout { tone, title, detail, href, button }: Callout) -> Markup {
    html! {
        div class={ "callout row " (tone) } {
            div {
                strong { (prose(title)) }
                p.faint.clip { (prose(detail)) }
            }
            a.button href=(href) { (button) }
        }
    }
}

fn freeze_callout(viewer: &Viewer, freeze: &FreezeView) -> Markup {
    html! {
        div.callout.row.cold {
            div {
                strong { "Frozen: " (freeze.covers) }
                p.faint.clip {
                    (freeze_title(freeze))
                    @if let Some(by) = &freeze.by { ", by " (by) }
                    @if let Some(until) = freeze.until { " · ends " (viewer.time(until)) }
                }
            }
            a.button href="/schedule" { "Schedule" }
        }
    }
}
