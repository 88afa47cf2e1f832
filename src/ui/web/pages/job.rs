//! One target's part of a run: what changed, its steps, and their logs.

use maud::{Markup, html};

use super::verification;
use crate::base::text::word;
use crate::daemon::queries::{JobView, StageView, StepView};
use crate::engine::{Role, RunId, StageStatus, StepStatus};
use crate::model::analysis::{Verdict, Verification};
use crate::model::plan::Change;
use crate::ui::web::components::{Viewer, badge, changes, prose, target_page, tone};
use crate::ui::web::layout::sentence;

/// Of a longer loop, only the steps that did not simply succeed are listed beyond these.
const MOST_STEPS: usize = 100;

/// `is_explained` if the top of the page has its note already.
pub fn render(
    viewer: &Viewer,
    run: RunId,
    index: usize,
    job: &JobView,
    changed: Option<&[Change]>,
    is_explained: bool,
) -> Markup {
    let stages = job
        .stages
        .iter()
        .enumerate()
        .filter(|(_, stage)| stage.status != StageStatus::NotRun || stage.role == Role::Deploy);
    html! {
        article.card.job id={ "job-" (index) } {
            header {
                h2 { @if let Some(target) = &job.target { a href=(target_page(target)) { (job.label) } } @else { (job.label) } }
                (badge(&job.status))
                span.faint.release {
                    @if let Some(version) = &job.version { span.version { (version) } " · " }
                    @if let Some(release) = job.release { "release " (release) }
                    @if let Some(old) = &job.replaces { ", after " (old) }
                    @if let Some(source) = &job.promoted_from { " · promoted from " (source) }
                }
            }
            @if let Some(wait) = &job.waiting_for { p.note { "Waits for " (prose(wait)) "." } }
            @if let Some(note) = job.note.as_ref().filter(|_| !is_explained) { p.note { (prose(&sentence(note))) } }
            @for warning in &job.warnings { p.note { "A policy warns: " (warning) } }
            @if let Some(changed) = changed.filter(|changed| !changed.is_empty()) { div.stage { h3 { "What changed" } (changes(changed)) } }
            @for (position, own) in stages { (stage(viewer, run, &format!("{index}-{position}"), own)) }
        }
    }
}

fn stage(viewer: &Viewer, run: RunId, key: &str, stage: &StageView) -> Markup {
    let is_dull =
        |step: &StepView| matches!(step.status, StepStatus::Succeeded | StepStatus::Skipped | StepStatus::Pending);
    let steps = stage.steps.iter().enumerate().filter(|(place, step)| *place < MOST_STEPS || !is_dull(step));
    let steps = Vec::from_iter(steps.take(2 * MOST_STEPS));
    html! {
        div.stage id={ "stage-" (key) } {
            h3 {
                @if matches!(stage.role, Role::Rollback | Role::Replay | Role::Restore) { span.flag.wary { "rollback" } " " }
                (stage.name) @if matches!(stage.status, StageStatus::NotRun | StageStatus::Skipped) { " " (badge(&stage.status)) }
            }
            @if !matches!(stage.status, StageStatus::NotRun | StageStatus::Skipped) {
                @for (_, own) in &steps { (step(viewer, run, own)) }
                @if steps.len() < stage.steps.len() { p.note.faint { "And " (stage.steps.len() - steps.len()) " more steps, which " code { "belay show " (run) } " lists." } }
            }
        }
    }
}

fn step(viewer: &Viewer, run: RunId, step: &StepView) -> Markup {
    let attempt = step.attempt.as_ref().filter(|_| step.kind == "verify").and_then(|attempt| attempt.parse().ok());
    let samples: Option<Verification> =
        attempt.and_then(|id| crate::daemon::store::read_json(&viewer.folder.verification(id)));
    // Charts say what their step's message does, and more.
    let message = step.message.as_deref().filter(|_| {
        samples
            .as_ref()
            .is_none_or(|all| all.finding.verdict.is_none() || all.finding.verdict == Some(Verdict::Inconclusive))
    });
    let state = word(&step.status);
    let line = html! {
        span class={ "mark " (tone(&state)) } role="img" aria-label=(state) title=(state) {}
        span.name { (step.name) }
        span.faint.clip { @if !matches!(step.status, StepStatus::Succeeded | StepStatus::Failed) { (state) @if message.is_some() { ": " } } (message.map(prose).unwrap_or_default()) }
        span.faint { (viewer.took(step.started_at, step.ended_at)) }
    };
    let depth = format!("depth-{}", step.depth.min(4));
    let has_log = ["run", "background", "built-in", "http", "verify", "approval"].contains(&&*step.kind);
    let Some(attempt) = step.attempt.as_ref().filter(|_| has_log) else {
        return html! { div class={ "step line " (depth) } { (line) } };
    };
    let (log, is_running) = (format!("/runs/{run}/logs/{attempt}"), step.status == StepStatus::Running);
    html! {
        details class={ "step " (depth) } id={ "step-" (attempt) } open[step.kind != "verify" && (is_running || step.status == StepStatus::Failed)] {
            summary.line data-row { (line) }
            div.log data-log=(log) data-live[is_running] {
                pre tabindex="0" aria-label={ "Log of " (step.name) } data-keep {}
                div.tools {
                    button.quiet type="button" data-earlier data-keep hidden { "Show earlier lines" }
                    button.quiet type="button" data-newer data-keep hidden { "Show newer lines" }
                    a href={ (log) "/all" } { "Download" }
                }
            }
        }
        @if let Some(samples) = samples { (verification::render(attempt, &samples, is_running)) }
    }
}
