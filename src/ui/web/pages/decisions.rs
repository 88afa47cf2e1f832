//! What a run asks of people: approvals, manual interventions, and inputs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::input_field;
use crate::base::text::word;
use crate::daemon::queries::{ApprovalView, JobView, RunDetail, StepView};
use crate::engine::{Choice, WHY_AUTHORS_ARE_HIDDEN};
use crate::model::entities::{Decision, Input};
use crate::system::roles::Permission;
use crate::ui::web::components::{badge, change_list, prose, prose_note, prose_sentence};
use crate::ui::web::viewer::Viewer;

const MOST_INTERVENTIONS: usize = 10;
const MOST_TARGETS: usize = 10;

pub fn render(viewer: &Viewer, detail: &RunDetail, awaited_inputs: &BTreeMap<String, Input>) -> Markup {
    let run = detail.run.id.to_string();
    html! {
        @for approval in &detail.approvals {
            @if approval.pending { (pending_approval(viewer, detail, approval)) } @else { (votes(viewer, approval)) }
        }
        @for (job, step) in steps_awaiting_a_choice(detail).into_iter().take(MOST_INTERVENTIONS) {
            (intervention(viewer, &run, job, step))
        }
        @if !awaited_inputs.is_empty() { (inputs_request(viewer, &run, awaited_inputs)) }
    }
}

/// Takes the place of a form that the viewer may not send.
fn who_can(permission: Permission, what: &str) -> Markup {
    html! { p.faint { "Someone with the role " code { (word(&permission.required_role())) } " can " (what) "." } }
}

fn pending_approval(viewer: &Viewer, detail: &RunDetail, approval: &ApprovalView) -> Markup {
    html! {
        div.callout.wary.approval id={ "approval-" (approval.id) } {
            strong { "Approval wanted: " (prose(&approval.name)) }
            (requirements(viewer, approval))
            @if let Some(message) = &approval.message { p.lines { (message) } }
            (changes_to_approve(detail, approval))
            (votes(viewer, approval))
            @if viewer.may(Permission::Approve) {
                @if approval.may_reject { (vote_form(viewer, detail, approval)) }
                @if let Some(objection) = &approval.objection { p.faint { (prose_sentence(objection)) } }
            } @else {
                (who_can(Permission::Approve, "decide"))
            }
        }
    }
}

fn requirements(viewer: &Viewer, approval: &ApprovalView) -> Markup {
    html! {
        p.faint {
            (approval.approved_by.len()) " of " (approval.approvers.minimum) " approved"
            @if let Some(allowed) = approval.approvers.describe() { " · only " (prose(&allowed)) " may decide" }
            @if let Some(deadline) = approval.deadline { " · expires " (viewer.time(deadline)) }
        }
        @if approval.has_hidden_authors {
            p.faint {
                "It needs one more vote than usual, because " (WHY_AUTHORS_ARE_HIDDEN) "."
            }
        }
    }
}

fn changes_to_approve(detail: &RunDetail, approval: &ApprovalView) -> Markup {
    let left_out = approval.changes.len().saturating_sub(MOST_TARGETS);
    html! {
        @for target in approval.changes.iter().take(MOST_TARGETS) {
            div.target-changes {
                p {
                    b { (target.target) } " "
                    span.faint {
                        @if let Some(live) = &target.replaces { "replaces " (live) } @else { "its first deployment" }
                    }
                }
                (change_list(&target.changes))
            }
        }
        @if left_out > 0 {
            p.faint { "And " (left_out) " more targets, which " code { "belay show " (detail.run.id) } " lists." }
        }
    }
}

fn vote_form(viewer: &Viewer, detail: &RunDetail, approval: &ApprovalView) -> Markup {
    let run = detail.run.id.to_string();
    let content = html! {
        div.actions {
            // Enter in the comment would press the first button, which must not be Approve.
            button hidden disabled {}
            input name="comment" placeholder="Comment (optional)" aria-label="Comment" autocomplete="off";
            @if approval.may_approve { button.primary value="approve" { "Approve" } }
            button formaction="/do/reject" value="reject" { "Reject" }
        }
    };
    viewer.form("approve", &[("run", &run), ("plan", &detail.plan), ("approval", &approval.id)], content)
}

fn votes(viewer: &Viewer, approval: &ApprovalView) -> Markup {
    // A pending approval shows its message above the votes.
    let message = if approval.pending { None } else { approval.message.as_deref() };
    html! {
        @for vote in &approval.votes {
            @let verdict = if vote.approves { "approved" } else { "rejected" };
            p.vote {
                (badge(&verdict)) " " (prose(&approval.name))
                @if let Some(message) = message { " (" (message) ")" }
                ", by " b { (vote.by) } " " span.faint { (viewer.time(vote.at)) }
                @if let Some(comment) = &vote.comment { " " q { (comment) } }
            }
        }
    }
}

fn steps_awaiting_a_choice(detail: &RunDetail) -> Vec<(&JobView, &StepView)> {
    let mut awaiting = Vec::new();
    for job in &detail.jobs {
        for step in job.stages.iter().flat_map(|stage| &stage.steps) {
            // A step that can only be marked as failed is not waiting for anyone.
            if step.choices.iter().any(|choice| *choice != Choice::MarkFailed) {
                awaiting.push((job, step));
            }
        }
    }
    awaiting
}

/// Why a step waits for a person.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Failed,
    Inconclusive,
}

fn intervention(viewer: &Viewer, run: &str, job: &JobView, step: &StepView) -> Markup {
    let handle = step.handle.as_deref().unwrap_or_default();
    let cause = if step.why_inconclusive.is_some() { Cause::Inconclusive } else { Cause::Failed };
    let explanation = step.why_inconclusive.as_deref().or(step.message.as_deref()).unwrap_or_default();
    html! {
        div.callout.wary id={ "ask-" (handle) } {
            strong {
                "The step " code { (step.name) } " of " (prose(&job.label))
                @if cause == Cause::Inconclusive { " is inconclusive" } @else { " has failed" }
            }
            p { (prose_note(explanation)) }
            @if viewer.may(Permission::Intervene) {
                (viewer.form("intervene", &[("run", run), ("step", handle)], choice_buttons(&step.choices, cause)))
            } @else {
                (who_can(Permission::Intervene, "say what comes of it"))
            }
        }
    }
}

fn choice_buttons(choices: &[Choice], cause: Cause) -> Markup {
    html! {
        div.actions {
            @for choice in choices {
                button.primary[*choice == Choice::Retry] name="choice" value=(word(choice)) {
                    (choice_label(choice, cause))
                }
            }
        }
    }
}

fn choice_label(choice: &Choice, cause: Cause) -> &'static str {
    match choice {
        Choice::Retry if cause == Cause::Inconclusive => "Verify again",
        Choice::Retry => "Try again",
        Choice::Decide(Decision::Success) => "Pass it",
        Choice::Decide(Decision::Ignore) => "Ignore it",
        Choice::Decide(Decision::StageRollback) => "Roll back",
        Choice::Decide(Decision::PipelineRollback) => "Roll back the whole run",
        Choice::Decide(Decision::Fail) => "Fail, and leave it",
        Choice::Decide(Decision::Abort) => "Abort",
        Choice::Decide(Decision::FailAll) => "Fail the whole run",
        Choice::Decide(Decision::ProceedWithDefault) => "Use the defaults",
        Choice::MarkFailed => "Mark as failed",
    }
}

fn inputs_request(viewer: &Viewer, run: &str, inputs: &BTreeMap<String, Input>) -> Markup {
    let fields = html! {
        div.fields {
            @for (name, input) in inputs { (input_field::render(name, input)) }
        }
        button.primary { "Go on" }
    };
    html! {
        div.callout.wary #inputs {
            strong { "This run waits for inputs" }
            @if viewer.may(Permission::Input) {
                (viewer.form("input", &[("run", run)], fields))
            } @else {
                (who_can(Permission::Input, "give them"))
            }
        }
    }
}
