//! What a run asks of people: approvals, what comes of a step, and inputs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::start::field;
use crate::base::text::word;
use crate::daemon::queries::{ApprovalView, JobView, RunDetail, StepView};
use crate::engine::Choice;
use crate::model::entities::{Decision, Input};
use crate::system::access::Role;
use crate::ui::web::components::{Viewer, badge, changes, prose};
use crate::ui::web::layout::sentence;

const MOST_SHOWN: usize = 10;

pub fn render(viewer: &Viewer, detail: &RunDetail, awaited: &BTreeMap<String, Input>) -> Markup {
    let run = detail.run.id.to_string();
    let steps = detail
        .jobs
        .iter()
        .flat_map(|job| job.stages.iter().flat_map(|stage| &stage.steps).map(move |step| (job, step)));
    let asking = steps.filter(|(_, step)| step.choices.iter().any(|choice| *choice != Choice::MarkFailed));
    html! {
        @for approval in &detail.approvals {
            @if approval.pending { (pending(viewer, detail, approval)) } @else { (votes(viewer, approval)) }
        }
        @for (job, step) in asking.take(MOST_SHOWN) { (intervention(viewer, &run, job, step)) }
        @if !awaited.is_empty() {
            div.callout.wary #inputs {
                strong { "This run waits for inputs" }
                @if viewer.may(Role::Deployer) {
                    (viewer.form("input", &[("run", &run)], html! { div.fields { @for (name, input) in awaited { (field(name, input)) } } button.primary { "Go on" } }))
                } @else { p.faint { "Someone with the role " code { "deployer" } " can give them." } }
            }
        }
    }
}

fn pending(viewer: &Viewer, detail: &RunDetail, approval: &ApprovalView) -> Markup {
    let (run, rule) = (detail.run.id.to_string(), &approval.approvers);
    let fields = [("run", &*run), ("plan", &detail.plan), ("approval", &approval.id)];
    html! {
        div.callout.wary.approval id={ "approval-" (approval.id) } {
            strong { "Approval wanted: " (prose(&approval.name)) }
            p.faint {
                (approval.approved_by.len()) " of " (rule.minimum) " approved"
                @if let Some(allowed) = rule.describe() { " · only " (prose(&allowed)) " may decide" }
                @if let Some(deadline) = approval.deadline { " · expires " (viewer.time(deadline)) }
            }
            @if approval.has_hidden_authors { p.faint { "It needs one more vote than usual, because Git's history does not show every author of the change." } }
            @if let Some(message) = &approval.message { p.lines { (message) } }
            @for target in approval.changes.iter().take(MOST_SHOWN) {
                div.target-changes {
                    p { b { (target.target) } " " span.faint { (target.replaces.as_ref().map_or("its first deployment".to_owned(), |live| format!("replaces {live}"))) } }
                    (changes(&target.changes))
                }
            }
            @if approval.changes.len() > MOST_SHOWN {
                p.faint { "And " (approval.changes.len() - MOST_SHOWN) " more targets, which " code { "belay show " (run) } " lists." }
            }
            (votes(viewer, approval))
            @if !viewer.may(Role::Approver) {
                p.faint { "Someone with the role " code { "approver" } " can decide." }
            } @else if approval.may_reject {
                (viewer.form("approve", &fields, html! {
                    div.actions {
                        // Enter in the comment would press the first button, which must not be Approve.
                        button hidden disabled {}
                        input name="comment" placeholder="Comment (optional)" aria-label="Comment" autocomplete="off";
                        @if approval.may_approve { button.primary value="approve" { "Approve" } }
                        button formaction="/do/reject" value="reject" { "Reject" }
                    }
                }))
            }
            @if viewer.may(Role::Approver) {
                @if let Some(objection) = &approval.objection { p.faint { (prose(&sentence(objection))) } }
            }
        }
    }
}

fn votes(viewer: &Viewer, approval: &ApprovalView) -> Markup {
    html! {
        @for vote in &approval.votes {
            p.vote {
                (badge(&if vote.approves { "approved" } else { "rejected" })) " " (prose(&approval.name))
                @if let Some(message) = approval.message.as_ref().filter(|_| !approval.pending) { " (" (message) ")" }
                ", by " b { (vote.by) } " " span.faint { (viewer.time(vote.at)) }
                @if let Some(comment) = &vote.comment { " " q { (comment) } }
            }
        }
    }
}

fn intervention(viewer: &Viewer, run: &str, job: &JobView, step: &StepView) -> Markup {
    let (handle, message) = (step.handle.as_deref().unwrap_or_default(), step.message.as_deref().unwrap_or_default());
    let doubt = message.strip_prefix("inconclusive: ");
    let label = |choice: &Choice| match choice {
        Choice::Retry => {
            if doubt.is_some() {
                "Verify again"
            } else {
                "Try again"
            }
        }
        Choice::Decide(Decision::Success) => "Pass it",
        Choice::Decide(Decision::Ignore) => "Ignore it",
        Choice::Decide(Decision::StageRollback) => "Roll back",
        Choice::Decide(Decision::PipelineRollback) => "Roll back the whole run",
        Choice::Decide(Decision::Fail) => "Fail, and leave it",
        Choice::Decide(Decision::Abort) => "Abort",
        Choice::Decide(Decision::FailAll) => "Fail the whole run",
        Choice::Decide(Decision::ProceedWithDefault) => "Use the defaults",
        Choice::MarkFailed => "Mark as failed",
    };
    html! {
        div.callout.wary id={ "ask-" (handle) } {
            strong { "The step " code { (step.name) } " of " (prose(&job.label)) (if doubt.is_some() { " is inconclusive" } else { " has failed" }) }
            p { (prose(&sentence(doubt.unwrap_or(message)))) }
            @if viewer.may(Role::Deployer) {
                (viewer.form("intervene", &[("run", run), ("step", handle)], html! {
                    div.actions { @for choice in &step.choices { button.primary[*choice == Choice::Retry] name="choice" value=(word(choice)) { (label(choice)) } } }
                }))
            } @else { p.faint { "Someone with the role " code { "deployer" } " can say what comes of it." } }
        }
    }
}
