//! One target's part of a run: what changed, its steps, and their logs.

use maud::{Markup, html};

use super::verification;
use crate::base::text::word;
use crate::daemon::queries::{JobView, StageView, StepView};
use crate::engine::{Role, RunId, StageStatus, StepStatus};
use crate::model::analysis::{Verdict, Verification};
use crate::model::plan::Change;
use crate::system::files::read_json;
use crate::ui::web::components::{badge, change_list, prose, prose_note, tone};
use crate::ui::web::urls::target_page;
use crate::ui::web::viewer::Viewer;

/// This many of a stage's steps are always listed. After them, only steps that need a look are.
const STEPS_ALWAYS_LISTED: usize = 100;
const MOST_STEPS_LISTED: usize = 200;
/// The style sheet indents nested steps no further than this.
const DEEPEST_INDENT: usize = 4;

pub struct JobCard<'a> {
    pub run: RunId,
    /// The job's place in its run, from which the elements' ids are made.
    pub index: usize,
    pub job: &'a JobView,
    /// What Git changed for the job's target.
    pub changes: &'a [Change],
    /// Whether the top of the page shows the job's note already.
    pub is_note_shown_above: bool,
}

impl JobCard<'_> {
    pub fn render(&self, viewer: &Viewer) -> Markup {
        html! {
            article.card.job id={ "job-" (self.index) } {
                (header(self.job))
                (self.notes())
                @if !self.changes.is_empty() {
                    div.stage {
                        h3 { "What changed" }
                        (change_list(self.changes))
                    }
                }
                @for (position, stage) in self.job.stages.iter().enumerate() {
                    @if stage.status != StageStatus::NotRun || stage.role == Role::Deploy {
                        (self.stage(viewer, position, stage))
                    }
                }
            }
        }
    }

    fn notes(&self) -> Markup {
        let note = if self.is_note_shown_above { None } else { self.job.note.as_deref() };
        html! {
            @if let Some(wait) = &self.job.waiting_for { p.note { "Waits for " (prose(wait)) "." } }
            @if let Some(note) = note { p.note { (prose_note(note)) } }
            @for warning in &self.job.warnings { p.note { "A policy warns: " (warning) } }
        }
    }

    fn stage(&self, viewer: &Viewer, position: usize, stage: &StageView) -> Markup {
        let is_rollback = matches!(stage.role, Role::Rollback | Role::Replay | Role::Restore | Role::Observe);
        let was_passed_over = matches!(stage.status, StageStatus::NotRun | StageStatus::Skipped);
        html! {
            div.stage id={ "stage-" (self.index) "-" (position) } {
                h3 {
                    @if is_rollback { span.flag.wary { "rollback" } " " }
                    (stage.name)
                    @if was_passed_over { " " (badge(&stage.status)) }
                }
                @if !was_passed_over { (step_list(viewer, self.run, &stage.steps)) }
            }
        }
    }
}

fn header(job: &JobView) -> Markup {
    html! {
        header {
            h2 {
                @if let Some(target) = &job.target {
                    a href=(target_page(target)) { (job.label) }
                } @else {
                    (job.label)
                }
            }
            (badge(&job.status))
            span.faint.release {
                @if let Some(version) = &job.version { span.version { (version) } " · " }
                @if let Some(release) = job.release { "release " (release) }
                @if let Some(replaced) = &job.replaces { ", after " (replaced) }
                @if let Some(source) = &job.promoted_from { " · promoted from " (source) }
            }
        }
    }
}

fn step_list(viewer: &Viewer, run: RunId, steps: &[StepView]) -> Markup {
    let (first, later) = steps.split_at(steps.len().min(STEPS_ALWAYS_LISTED));
    let later = later.iter().filter(|step| needs_a_look(step));
    let listed: Vec<&StepView> = first.iter().chain(later).take(MOST_STEPS_LISTED).collect();
    let left_out = steps.len() - listed.len();
    html! {
        @for step in listed { (step_entry(viewer, run, step)) }
        @if left_out > 0 {
            p.note.faint { "And " (left_out) " more steps, which " code { "belay show " (run) } " lists." }
        }
    }
}

fn needs_a_look(step: &StepView) -> bool {
    !matches!(step.status, StepStatus::Succeeded | StepStatus::Skipped | StepStatus::Pending)
}

/// Shows a step as a line, which opens to its log if it has one.
fn step_entry(viewer: &Viewer, run: RunId, step: &StepView) -> Markup {
    let samples = read_samples(viewer, step);
    let line = step_line(viewer, step, samples.as_ref());
    let indent = format!("depth-{}", step.depth.min(DEEPEST_INDENT));
    let attempt = match &step.attempt {
        Some(attempt) if step.is_run_by_runner => attempt,
        _ => return html! { div class={ "step line " (indent) } { (line) } },
    };
    let is_running = step.status == StepStatus::Running;
    let starts_open = step.kind != "verify" && (is_running || step.status == StepStatus::Failed);
    html! {
        details class={ "step " (indent) } id={ "step-" (attempt) } open[starts_open] {
            summary.line data-row { (line) }
            (log_pane(step, &format!("/runs/{run}/logs/{attempt}")))
        }
        @if let Some(samples) = &samples { (verification::render(attempt, samples, is_running)) }
    }
}

fn read_samples(viewer: &Viewer, step: &StepView) -> Option<Verification> {
    if step.kind != "verify" {
        return None;
    }
    let attempt = step.attempt.as_ref()?.parse().ok()?;
    read_json(&viewer.folder.verification(attempt))
}

fn step_line(viewer: &Viewer, step: &StepView, samples: Option<&Verification>) -> Markup {
    // The charts of a verification that has decided say what its step's message does, and more.
    let verdict = samples.and_then(|samples| samples.finding.verdict);
    let is_explained_by_charts = verdict.is_some_and(|verdict| verdict != Verdict::Inconclusive);
    let message = if is_explained_by_charts { None } else { step.message.as_deref() };
    let status = word(&step.status);
    let mark_says_enough = matches!(step.status, StepStatus::Succeeded | StepStatus::Failed);
    html! {
        span class={ "mark " (tone(&status)) } role="img" aria-label=(status) title=(status) {}
        span.name { (step.name) }
        span.faint.clip {
            @if !mark_says_enough {
                (status)
                @if message.is_some() { ": " }
            }
            @if let Some(message) = message { (prose(message)) }
        }
        span.faint { (viewer.took(step.started_at, step.ended_at)) }
    }
}

/// Makes the empty pane that the script fills from `log_url`.
fn log_pane(step: &StepView, log_url: &str) -> Markup {
    html! {
        div.log data-log=(log_url) data-live[step.status == StepStatus::Running] {
            pre tabindex="0" aria-label={ "Log of " (step.name) } data-keep {}
            div.tools {
                button.quiet type="button" data-earlier data-keep hidden { "Show earlier lines" }
                button.quiet type="button" data-newer data-keep hidden { "Show newer lines" }
                a href={ (log_url) "/all" } { "Download" }
            }
        }
    }
}
