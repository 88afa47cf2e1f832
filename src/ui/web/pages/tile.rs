//! One target at a glance: its version, its state and its flags.

use maud::{Markup, html};

use crate::base::snapshot::short;
use crate::base::text::word;
use crate::daemon::queries::{Agreement, Health, TargetCondition, TargetView};
use crate::engine::Adoption;
use crate::model::analysis::Verdict;
use crate::model::catalog::DEFAULT;
use crate::ui::web::components::{badge, tone};
use crate::ui::web::urls::{run_page, target_page};
use crate::ui::web::viewer::Viewer;

/// Makes a tile for the grid. It leads to the run that is at work on the target, or else to the target's page.
pub fn render(viewer: &Viewer, view: &TargetView) -> Markup {
    let state = word(&view.state);
    let is_live = view.state == TargetCondition::Live;
    let tone = if is_live && view.cluster.health == Health::Degraded { "bad" } else { tone(&state) };
    let calm = if is_live && tone == "good" { " calm" } else { "" };
    let href = match view.active_run {
        Some(run) => run_page(run),
        None => target_page(&view.target),
    };
    let tooltip = view.detail.as_ref().map(|detail| detail.replace('`', ""));
    // A live target's detail only says that Git is ahead, which its flag says too.
    let detail = if is_live { None } else { tooltip.as_deref() };
    html! {
        a class={ "tile " (tone) (calm) } href=(href) title=[&tooltip] data-state=(state) {
            span.top { (version(view)) (badge(&view.state)) }
            span.notes {
                @if view.target.infrastructure != DEFAULT { span.place { (view.target.infrastructure) } }
                @if detail.is_none() {
                    @if let Some(time) = view.deployed_at { (viewer.time(time)) }
                }
                (flags(view))
                @if let Some(detail) = detail { span.clip { (detail) } }
            }
        }
    }
}

/// Shows the live version, and the one that is on its way if that differs.
pub fn version(view: &TargetView) -> Markup {
    let live = view.version.as_deref().or(view.commit.as_deref().map(short));
    let incoming = view.incoming.as_deref().filter(|incoming| Some(*incoming) != live);
    html! {
        span.version.clip {
            @if let Some(live) = live { (live) } @else if incoming.is_none() { "none" }
            @if let Some(incoming) = incoming { span.incoming { " → " (incoming) } }
        }
    }
}

/// Shows what is true of a target beside its state.
pub fn flags(view: &TargetView) -> Markup {
    let is_verified = view.state == TargetCondition::Live && view.verified == Some(Verdict::Passed);
    html! {
        @if view.may_be_running { (flag("bad", "may be running", None)) }
        (health_flag(view))
        @if is_verified { (flag("good", "verified", None)) }
        (drift_flags(view))
        @if view.held && view.state != TargetCondition::Held { (flag("bad", "held", None)) }
        @if view.paused && view.state != TargetCondition::Paused { (flag("wary", "paused", None)) }
        @if let Some(freeze) = &view.frozen { (flag("cold", "frozen", Some(freeze))) }
        @if view.adoption.is_some_and(Adoption::is_unverified) { (flag("wary", "unverified", None)) }
        @if view.git_ahead && view.active_run.is_none() { (flag("wary", "Git is ahead", None)) }
    }
}

fn health_flag(view: &TargetView) -> Markup {
    let detail = view.cluster.health_detail.as_deref();
    match view.cluster.health {
        Health::Healthy => flag("good", "healthy", None),
        Health::Degraded => flag("bad", "degraded", detail),
        Health::Unknown if detail.is_some() => flag("wary", "health unknown", detail),
        _ => html! {},
    }
}

fn drift_flags(view: &TargetView) -> Markup {
    let detail = view.cluster.sync_detail.as_deref();
    html! {
        @if view.cluster.sync == Agreement::OutOfSync { (flag("wary", "drifted", detail)) }
        @if view.cluster.sync_error.is_some() { (flag("wary", "unknown", detail)) }
    }
}

fn flag(tone: &str, name: &str, tooltip: Option<&str>) -> Markup {
    html! { span class={ "flag " (tone) } title=[tooltip] { (name) } }
}
