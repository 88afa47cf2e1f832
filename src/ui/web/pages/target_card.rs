//! One target's card: its state, the reasons for that state, and the buttons that act on it.

use std::sync::Arc;

use maud::{Markup, html};

use super::tile;
use crate::daemon::queries::{DaemonState, JobStatus, Redactor, TargetCondition, Why};
use crate::engine::{Outcome, Release, RunId, left_as_is};
use crate::model::catalog::TargetId;
use crate::model::plan::Change;
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;
use crate::ui::web::components::{badge, change_list, prose, prose_note, prose_sentence};
use crate::ui::web::urls::{run_page, target_page};
use crate::ui::web::viewer::{Confirmation, Viewer};

pub struct TargetCard {
    why: Why,
    /// `None` if there is no release to go back to.
    rollback: Option<RollbackPreview>,
}

/// What the "Roll back" button would do.
struct RollbackPreview {
    to: Arc<Release>,
    changes: Vec<Change>,
    /// What the rollback would not undo, as sentences.
    left_as_is: Vec<String>,
}

impl TargetCard {
    pub fn gather(daemon: &DaemonState, why: Why, redactor: &Redactor) -> Result<Self, Rejection> {
        let rollback = RollbackPreview::gather(daemon, &why.target.target, redactor)?;
        Ok(Self { why, rollback })
    }

    pub fn target(&self) -> &TargetId {
        &self.why.target.target
    }

    /// `index` is the card's place on the page, and `this_page` is where its buttons lead back to.
    pub fn render(&self, viewer: &Viewer, index: usize, this_page: &str) -> Markup {
        let view = &self.why.target;
        html! {
            article.card.job id={ "target-" (index) } {
                header {
                    h2 { a href=(target_page(&view.target)) { (view.target.location()) } }
                    (tile::version(view))
                    (badge(&view.state))
                    (tile::flags(view))
                    @if let Some(time) = view.deployed_at { span.faint { (viewer.time(time)) } }
                    div.actions.release id={ "actions-" (index) } { (self.buttons(viewer, index, this_page)) }
                }
                (self.notes())
                (self.drift())
                (self.pipeline_reasons())
                (self.last_run_note())
            }
        }
    }

    fn buttons(&self, viewer: &Viewer, index: usize, this_page: &str) -> Markup {
        let view = &self.why.target;
        let mut fields = target_fields(&view.target);
        fields.push(("next", this_page));
        let can_resume = view.paused || view.state == TargetCondition::NeedsAttention;
        html! {
            @if let Some(run) = view.active_run { a.button href=(run_page(run)) { "Run #" (run) } }
            @if viewer.may(Permission::Resume) && can_resume {
                (viewer.form("resume", &fields, html! { button.primary { "Resume" } }))
            }
            @if viewer.may(Permission::Pause) && !view.paused {
                (pause_button(viewer, index, &view.target, &fields))
            }
            @if viewer.may(Permission::Retry) {
                @if let Some(run) = self.run_to_retry() {
                    (viewer.form("retry", &[("run", &run.to_string())], html! { button { "Retry #" (run) } }))
                }
            }
            @if viewer.may(Permission::Rollback) {
                @if let Some(rollback) = &self.rollback { (rollback.button(viewer, index, &fields)) }
            }
        }
    }

    fn run_to_retry(&self) -> Option<RunId> {
        let last_run = self.why.last_run.as_ref()?;
        let is_stuck = matches!(self.why.target.state, TargetCondition::Held | TargetCondition::Failed);
        let has_succeeded = last_run.status == JobStatus::Ended(Outcome::Succeeded);
        (is_stuck && !has_succeeded && !last_run.trigger.is_maintenance()).then_some(last_run.id)
    }

    fn notes(&self) -> Markup {
        let view = &self.why.target;
        html! {
            @if let Some(detail) = self.detail_unless_repeated() { p.note { (prose_note(detail)) } }
            @if let Some(text) = self.why.unverified_unless_repeated() { p.note { (prose_note(text)) } }
            @if let Some(good) = &view.last_good { p.note { "The last good one is " (good) "." } }
            @if !view.barred.is_empty() {
                p.note.faint {
                    "Rolled back by hand, so no trigger deploys it here again: " (view.barred.join("; ")) "."
                }
            }
            @if let Some(detail) = &view.cluster.health_detail { p.note { (detail) } }
            @if let Some(detail) = &view.cluster.sync_detail { p.note.faint { "Drift: " (prose(detail)) "." } }
            @if let Some(freeze) = &view.frozen { p.note.faint { "Covered by " (prose(freeze)) "." } }
        }
    }

    /// Returns the detail of the target's state, unless a pipeline's reason further down says the same.
    fn detail_unless_repeated(&self) -> Option<&str> {
        let is_repeated = self.why.pipelines.iter().any(|reason| reason.repeats_detail);
        if is_repeated { None } else { self.why.target.detail.as_deref() }
    }

    fn drift(&self) -> Markup {
        let fields = &self.why.target.cluster.drift;
        html! {
            @if !fields.is_empty() {
                div.stage {
                    h3 { "Drift" }
                    ul.changes { @for field in fields { li { (field) } } }
                }
            }
        }
    }

    /// Says why each pipeline did or did not deploy to the target.
    fn pipeline_reasons(&self) -> Markup {
        html! {
            @for reason in &self.why.pipelines {
                div.stage {
                    p.note {
                        span.tag { (reason.pipeline) } " " (prose(&reason.explanation))
                        @if let Some(hint) = &reason.hint { " " span.faint { "· " (prose(hint)) } }
                    }
                    @if !reason.changes.is_empty() { (change_list(&reason.changes)) }
                }
            }
        }
    }

    fn last_run_note(&self) -> Markup {
        let Some(last_run) = &self.why.last_run else { return html! {} };
        let Some(note) = &last_run.note else { return html! {} };
        html! {
            div.stage {
                h3 { "Last run " a href=(run_page(last_run.id)) { "#" (last_run.id) } }
                p.note { (prose_note(note)) }
            }
        }
    }
}

fn pause_button(viewer: &Viewer, index: usize, target: &TargetId, fields: &[(&str, &str)]) -> Markup {
    viewer.confirm(Confirmation {
        id: &format!("pause-{index}"),
        label: "Pause",
        action: "pause",
        hidden_fields: fields,
        explanation: html! {
            p { "No push, schedule or webhook deploys to " (target) " until someone resumes it." }
            label { "Reason" input name="reason" autocomplete="off"; }
        },
    })
}

impl RollbackPreview {
    fn gather(daemon: &DaemonState, target: &TargetId, redactor: &Redactor) -> Result<Option<Self>, Rejection> {
        let Some(to) = daemon.rollbacks().destination(target)? else { return Ok(None) };
        let state = daemon.state.ledger.targets.get(target);
        let running = state.and_then(|state| state.unconfirmed_release.as_ref().or(state.good.as_ref())).unwrap_or(&to);
        let mut changes = daemon.changes().of_rollback(running, &to)?;
        redactor.changes(&mut changes);
        let mut left_as_is = left_as_is(running, &to);
        for sentence in &mut left_as_is {
            redactor.names(sentence);
        }
        Ok(Some(Self { to, changes, left_as_is }))
    }

    fn button(&self, viewer: &Viewer, index: usize, fields: &[(&str, &str)]) -> Markup {
        let release = self.to.id.to_string();
        viewer.confirm(Confirmation {
            id: &format!("rollback-{index}"),
            label: "Roll back",
            action: "rollback",
            hidden_fields: &[fields, &[("to", &release)]].concat(),
            explanation: self.explanation(),
        })
    }

    fn explanation(&self) -> Markup {
        html! {
            p {
                "This restores " b { (self.to.describe()) } " on " (self.to.target)
                ", and pauses that until someone resumes it. What it undoes stays barred."
            }
            @if self.changes.is_empty() {
                p.faint { "belay knows of no difference." }
            } @else {
                (change_list(&self.changes))
            }
            @for sentence in &self.left_as_is { p { (prose_sentence(sentence)) } }
        }
    }
}

/// Returns the hidden fields by which a form names a target.
pub fn target_fields(target: &TargetId) -> Vec<(&'static str, &str)> {
    vec![("service", &target.service), ("environment", &target.environment), ("infrastructure", &target.infrastructure)]
}
