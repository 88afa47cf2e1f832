//! The front page: what waits for a person, the grid, and the latest runs.

use axum::extract::RawQuery;

use maud::{Markup, html};

use super::grid::{self, Lens};
use super::{Page, runs};
use crate::base::text::count;
use crate::daemon::queries::{FreezeView, Rejection, RunView, RunsQuery, Status, TargetCondition, Visible};
use crate::engine::{RunId, Wait};
use crate::system::access::Role;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Viewer, commit, prose, target_page};
use crate::ui::web::visitor::Visitor;

const MOST_CALLS: usize = 5;

struct Overview {
    status: Status,
    subject: String,

    environments: Vec<(String, bool)>,
    /// The runs that wait for a person, each with what for and its commit's subject.
    waits: Vec<(RunId, String, String)>,
    latest: Vec<RunView>,
}

fn gather(visible: &Visible) -> Result<Overview, Rejection> {
    let (world, status) = (visible.world, visible.status()?);
    let tip = world.first_tip().map(|(_, tip)| tip);
    let environments = visible.environments();
    let waits = world.state.runs.values().filter_map(|run| {
        let jobs = run.jobs.iter().zip(visible.jobs_seen(run)).filter(|(_, is_seen)| *is_seen).map(|(job, _)| job);
        let (job, wait) =
            jobs.filter_map(|job| Some((job, job.waiting.as_ref()?))).find(|(_, wait)| wait.needs_person())?;
        let what = match wait {
            Wait::Approval { key, .. } => format!("approval of {}", run.progress.approvals.get(key)?.name),
            Wait::Judgement(_) => format!("a decision, as the verification of {} is inconclusive", job.label()),
            Wait::Intervention(step) => format!("a decision, as the step `{step}` has failed"),
            _ => "inputs".to_owned(),
        };
        Some((
            run.id,
            format!("Run {} of {} waits for {what}", run.id, run.origin.pipeline),
            run.origin.commit.subject().to_owned(),
        ))
    });
    let latest = visible.runs(&RunsQuery { limit: Some(6), ..RunsQuery::default() })?;
    let mut subject = tip.map(|tip| tip.commit.subject().to_owned()).unwrap_or_default();
    let mut waits = Vec::from_iter(waits);
    let redactor = visible.redactor(None);
    redactor.names(&mut subject);
    for (_, what, subject) in &mut waits {
        redactor.names(what);
        redactor.names(subject);
    }
    Ok(Overview { waits, status, subject, environments, latest })
}

pub async fn overview(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    let lens = Lens::of(&Form::of_query(query))?;
    visitor.page("Overview", gather, |viewer, all| render(viewer, &all, &lens)).await
}

fn render(viewer: &Viewer, all: &Overview, lens: &Lens) -> (String, Markup) {
    let status = &all.status;
    let stuck = Vec::from_iter(status.targets.iter().filter(|view| view.state == TargetCondition::NeedsAttention));
    let errors = Vec::from_iter(status.diagnostics.iter().filter(|found| found.is_error()));
    let calls = stuck.len() + all.waits.len();
    let content = html! {
        div.heading #heading {
            div {
                h1 { "Overview" }
                @if let (Some(repository), Some(branch), Some(id)) = (&status.repository, &status.branch, &status.commit) {
                    p.faint.clip { span title=(repository) { (repository.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or(repository)) } " · " (branch) " · " (commit(id, &all.subject)) }
                }
            }
            @if viewer.may(Role::Deployer) { a.button href="/start" { "Run a pipeline" } }
        }
        div.calls #calls {
            @for view in stuck.iter().take(MOST_CALLS) {
                (call("bad", &format!("{} needs attention", view.target), view.detail.as_deref().unwrap_or_default(), &target_page(&view.target), "Look"))
            }
            @for (run, what, subject) in all.waits.iter().take(MOST_CALLS) { (call("wary", what, subject, &format!("/runs/{run}"), "Review")) }
            @if all.waits.len() > MOST_CALLS { (call("wary", &format!("{} more wait for someone", all.waits.len() - MOST_CALLS), "", "/?show=waiting", "Show")) }
            @if let Some(first) = errors.first() {
                (call("bad", &format!("The repository has {}", count(errors.len(), "error")), &first.to_string(), "/problems", "See why"))
            }
            @for freeze in status.freezes.iter().filter(|freeze| freeze.active) { (frozen(viewer, freeze)) }
        }
        (grid::render(viewer, status, &all.environments, lens))
        section #latest {
            div.heading { h2 { "Latest runs" } a href="/runs" { "All runs" } }
            (runs::list(viewer, &all.latest))
        }
    };
    (if calls > 0 { format!("({calls}) Overview") } else { "Overview".to_owned() }, content)
}

fn call(tone: &str, title: &str, detail: &str, href: &str, label: &str) -> Markup {
    html! { div class={ "callout row " (tone) } { div { strong { (prose(title)) } p.faint.clip { (prose(detail)) } } a.button href=(href) { (label) } } }
}

fn frozen(viewer: &Viewer, freeze: &FreezeView) -> Markup {
    html! {
        div.callout.row.cold {
            div {
                strong { "Frozen: " (freeze.covers) }
                p.faint.clip {
                    (freeze.name.as_ref().or(freeze.reason.as_ref()).map_or("", String::as_str))
                    @if let Some(by) = &freeze.by { ", by " (by) }
                    @if let Some(until) = freeze.until { " · ends " (viewer.time(until)) }
                }
            }
            a.button href="/schedule" { "Schedule" }
        }
    }
}
