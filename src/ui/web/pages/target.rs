//! A service's targets: how each stands and why, and their releases.

use std::sync::Arc;

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use super::grid::{flags, version};
use crate::daemon::queries::{
    JobStatus, Redactor, Rejection, RejectionCode, ReleaseView, TargetCondition, Visible, Why, World,
};
use crate::engine::{Outcome, Release, ReleaseStatus, left_as_is};
use crate::model::catalog::TargetId;
use crate::model::plan::Change;
use crate::system::access::Role;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Viewer, badge, changes, commit, link, prose, table, target_page};
use crate::ui::web::layout::sentence;
use crate::ui::web::visitor::Visitor;

/// What the "Roll back" button would do.
struct Rollback {
    to: Arc<Release>,
    changes: Vec<Change>,
    /// What it would not undo, as sentences.
    left_as_is: Vec<String>,
}

const RELEASES: usize = 50;
const MOST_RELEASES: usize = 1000;

pub async fn target(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    let form = Form::of_query(query);
    let (wanted, limit) = (form.targets()?, form.number("limit")?.unwrap_or(RELEASES).clamp(1, MOST_RELEASES));
    let (service, own) =
        (wanted.service.clone(), ["service", "environment", "infrastructure"].map(|name| (name, form.get(name))));
    let gather = move |visible: &Visible| {
        // A target that has been removed still has its history.
        let releases = visible.history(&wanted.clone().history(Some(limit)))?;
        let mut targets = match visible.why(&wanted) {
            Err(rejection) if rejection.code == RejectionCode::NotFound || !releases.is_empty() => Vec::new(),
            found => found?,
        };
        let order = visible.environments();
        targets.sort_by_key(|why| order.iter().position(|(id, _)| *id == why.target.target.environment));
        let redactor = visible.redactor(None);
        let with_rollback = |why: Why| Ok((preview_rollback(visible.world, &why.target.target, &redactor)?, why));
        let targets = targets.into_iter().map(with_rollback).collect::<Result<Vec<_>, Rejection>>()?;
        if targets.is_empty() && releases.is_empty() {
            visible.all().map(|()| (targets, releases))
        } else {
            Ok((targets, releases))
        }
    };
    let render = |viewer: &Viewer, (targets, releases): (Vec<(Option<Rollback>, Why)>, Vec<ReleaseView>)| {
        let (page, is_one) = (link("/target", own), form.get("environment").is_some() && targets.len() == 1);
        let title = if is_one { targets[0].1.target.target.to_string() } else { service.clone() };
        let content = html! {
            div.heading {
                h1 { (title) }
                div.actions {
                    @if form.get("environment").is_some() { a.button href=(link("/target", [own[0]])) { "All environments" } }
                    a.button href=(link("/dora", [own[0], own[1]])) { "Metrics" }
                }
            }
            @for (index, (back, why)) in targets.iter().enumerate() { (standing(viewer, index, why, back.as_ref(), &page)) }
            section #history {
                div.heading { h2 { "History" } }
                (table(&["Release", "Status", "Version", "Commit", "Where", "Run", "Started", ""], "It has had no releases yet.", releases.iter().map(|own| release(viewer, own))))
                @if releases.len() == limit && limit < MOST_RELEASES {
                    nav.paging { a.button href={ (page) "&limit=" (limit * 4) } { "Show more" } }
                }
            }
        };
        (title, content)
    };
    visitor.page("Overview", gather, render).await
}

fn preview_rollback(world: &World, target: &TargetId, redactor: &Redactor) -> Result<Option<Rollback>, Rejection> {
    let Some(to) = world.rollback_destination(target)? else { return Ok(None) };
    let state = world.state.ledger.targets.get(target);
    let running = state.and_then(|state| state.unconfirmed_release.as_ref().or(state.good.as_ref())).unwrap_or(&to);
    let mut changes = world.changes_of_rollback(running, &to)?;
    redactor.changes(&mut changes);
    let mut left_as_is = left_as_is(running, &to);
    for sentence in &mut left_as_is {
        redactor.names(sentence);
    }
    Ok(Some(Rollback { to, changes, left_as_is }))
}

fn rollback_button(viewer: &Viewer, index: usize, fields: &[(&str, &str)], rollback: &Rollback) -> Markup {
    let release = rollback.to.id.to_string();
    let fields = [fields, &[("to", &release)]].concat();
    let explanation = html! {
        p { "This restores " b { (rollback.to.describe()) } " on " (rollback.to.target) ", and pauses that until someone resumes it. What it undoes stays barred." }
        @if rollback.changes.is_empty() { p.faint { "belay knows of no difference." } } @else { (changes(&rollback.changes)) }
        @for left in &rollback.left_as_is { p { (prose(&sentence(left))) } }
    };
    viewer.confirm(&format!("rollback-{index}"), "Roll back", ("rollback", &fields), explanation)
}

fn fields(target: &TargetId) -> Vec<(&'static str, &str)> {
    vec![("service", &target.service), ("environment", &target.environment), ("infrastructure", &target.infrastructure)]
}

fn place(target: &TargetId) -> String {
    target.to_string().strip_prefix(&format!("{} in ", target.service)).unwrap_or_default().to_owned()
}

fn standing(viewer: &Viewer, index: usize, why: &Why, back: Option<&Rollback>, page: &str) -> Markup {
    let (view, mut fields) = (&why.target, fields(&why.target.target));
    fields.push(("next", page));
    let back = back.map(|rollback| rollback_button(viewer, index, &fields, rollback));
    let pause = html! { p { "No push, schedule or webhook deploys to " (view.target) " until someone resumes it." } label { "Reason" input name="reason" autocomplete="off"; } };
    let is_said_below = |detail: &&String| why.pipelines.iter().any(|reason| reason.explanation.contains(*detail));
    let is_stuck = matches!(view.state, TargetCondition::Held | TargetCondition::Failed);
    let to_retry = why
        .last_run
        .as_ref()
        .filter(|last| is_stuck && last.status != JobStatus::Ended(Outcome::Succeeded) && !last.trigger.is_upkeep());
    html! {
        article.card.job id={ "target-" (index) } {
            header {
                h2 { a href=(target_page(&view.target)) { (place(&view.target)) } }
                (version(view)) (badge(&view.state)) (flags(view))
                @if let Some(time) = view.deployed_at { span.faint { (viewer.time(time)) } }
                div.actions.release id={ "actions-" (index) } {
                    @if let Some(run) = view.active_run { a.button href={ "/runs/" (run) } { "Run #" (run) } }
                    @if viewer.may(Role::Deployer) {
                        @if view.paused || view.state == TargetCondition::NeedsAttention { (viewer.form("resume", &fields, html! { button.primary { "Resume" } })) }
                        @if !view.paused { (viewer.confirm(&format!("pause-{index}"), "Pause", ("pause", &fields), pause)) }
                        @if let Some(last) = to_retry { (viewer.form("retry", &[("run", &last.id.to_string())], html! { button { "Retry #" (last.id) } })) }
                        @if let Some(back) = back { (back) }
                    }
                }
            }
            @if let Some(detail) = view.detail.as_ref().filter(|detail| !is_said_below(detail)) { p.note { (prose(&sentence(detail))) } }
            @if let Some(good) = &view.last_good { p.note { "The last good one is " (good) "." } }
            @if !view.barred.is_empty() { p.note.faint { "Rolled back by hand, so no trigger deploys it here again: " (view.barred.join("; ")) "." } }
            @if let Some(detail) = &view.cluster.health_detail { p.note { (detail) } }
            @if let Some(detail) = &view.cluster.sync_detail { p.note.faint { "Drift: " (prose(detail)) "." } }
            @if let Some(name) = &view.frozen { p.note.faint { "Covered by " (prose(name)) "." } }
            @if !view.cluster.drift.is_empty() { div.stage { h3 { "Drift" } ul.changes { @for field in &view.cluster.drift { li { (field) } } } } }
            @for reason in &why.pipelines {
                div.stage {
                    p.note { span.tag { (reason.pipeline) } " " (prose(&reason.explanation)) @if let Some(hint) = &reason.hint { " " span.faint { "· " (prose(hint)) } } }
                    @if !reason.changes.is_empty() { (changes(&reason.changes)) }
                }
            }
            @if let Some((last, note)) = why.last_run.as_ref().and_then(|last| Some((last, last.note.as_ref()?))) {
                div.stage { h3 { "Last run " a href={ "/runs/" (last.id) } { "#" (last.id) } } p.note { (prose(&sentence(note))) } }
            }
        }
    }
}

fn release(viewer: &Viewer, release: &ReleaseView) -> Markup {
    let (id, mut fields) = (release.id.to_string(), fields(&release.target));
    fields.push(("to", &id));
    let warning = html! { p { "This restores release " (id) " on " (release.target) ", and pauses that until someone resumes it." } };
    html! {
        tr id={ "release-" (id) } {
            td.name { (id) }
            td {
                @if release.live { (badge(&"live")) } @else if release.status == ReleaseStatus::Succeeded { span.badge.idle { "replaced" } } @else { (badge(&release.status)) }
                @if let Some(last) = release.verifications.last() {
                    @let verdict = crate::base::text::word(&last.finding.verdict);
                    " " span class={ "flag " (crate::ui::web::components::tone(&verdict)) } title=(last.finding.detail) { @if verdict == "passed" { "verified" } @else { "verification " (verdict) } }
                }
            }
            td { span.version { (release.version.as_deref().unwrap_or_default()) } }
            td.wide { div.clip { (commit(&release.commit, &release.subject)) } }
            td.faint { (place(&release.target)) }
            td { @if let Some(run) = release.run { a data-row href={ "/runs/" (run) } { "#" (run) " " (release.pipeline) } } @else { span.faint { "adopted" } } }
            td.faint { (viewer.time(release.started_at)) }
            td.number {
                @if viewer.may(Role::Deployer) && !release.live && release.status == ReleaseStatus::Succeeded {
                    (viewer.confirm(&format!("restore-{id}"), "Restore", ("rollback", &fields), warning))
                }
            }
        }
    }
}
