//! The page that runs a pipeline by hand.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::{PageResult, input_field};
use crate::daemon::queries::Visible;
use crate::model::entities::{Input, Kind};
use crate::model::statement::Statement;
use crate::system::roles::Permission;
use crate::ui::api::auth::authorize;
use crate::ui::web::components::prose_sentence;
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::urls::link;
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

struct Start {
    pipelines: Vec<String>,
    /// This stays chosen when it breaks or is deleted, so that an open form never becomes another pipeline's.
    chosen: String,
    /// What can be given to the chosen pipeline, or why it cannot be run.
    options: Result<RunOptions, String>,
}

#[derive(Default)]
struct RunOptions {
    inputs: BTreeMap<String, Input>,
    input_sets: BTreeSet<String>,
    services: BTreeSet<String>,
    environments: BTreeSet<String>,
}

pub async fn start(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    authorize(&visitor.who, Permission::Run)?;
    let wanted = Form::from_query(query).text("pipeline");
    visitor.page(Section::Runs, move |visible| Ok(gather(visible, wanted.as_deref())), render).await
}

/// Returns `None` if there is no pipeline to choose.
fn gather(visible: &Visible, wanted: Option<&str>) -> Option<Start> {
    let (_, tip) = visible.daemon.first_tip()?;
    let pipelines = visible.pipelines();
    let chosen = wanted.or(pipelines.first().copied())?;
    let redactor = visible.redactor(None);
    let start = |options| Start {
        pipelines: pipelines.iter().map(|id| (*id).to_owned()).collect(),
        chosen: chosen.to_owned(),
        options,
    };

    let is_visible = pipelines.contains(chosen);
    let plan = match tip.plans.get(chosen) {
        Some(Ok(plan)) if is_visible => plan,
        Some(Err(problem)) if is_visible => {
            let message = Statement::quoting(problem).preceded_by(format!("the pipeline `{chosen}` is broken: "));
            return Some(start(Err(redactor.statement(&message).text.to_string())));
        }
        _ => return Some(start(Err(format!("the first branch has no pipeline `{chosen}`")))),
    };

    let mut options = RunOptions::default();
    // An input set, or what is live, may give what is required, so the daemon is left to say what is missing.
    for (name, input) in plan.inputs() {
        if !input.fixed && !input.asked && !redactor.is_hidden_name(name) {
            options.inputs.insert(name.clone(), redactor.input(input));
        }
    }
    for (key, _) in tip.catalog.of_kind(Kind::InputSet) {
        let is_for_this_pipeline = key.within.as_deref().is_none_or(|pipeline| pipeline == chosen);
        if is_for_this_pipeline && !redactor.hides(&key.id) {
            options.input_sets.insert(key.id.clone());
        }
    }
    for target in plan.jobs.iter().flat_map(|job| &job.target) {
        if visible.sees(target) {
            options.services.insert(target.service.clone());
            options.environments.insert(target.environment.clone());
        }
    }
    Some(start(Ok(options)))
}

fn render(viewer: &Viewer, start: Option<Start>) -> Page {
    let content = html! {
        div.heading {
            div {
                h1 { "Run a pipeline" }
                p.faint { "It runs at the tip of the first branch, through the usual approvals and freezes." }
            }
        }
        @if let Some(start) = &start {
            (sheet(viewer, start))
        } @else {
            p.card.empty { "The first branch has no pipeline that can run." }
        }
    };
    Page { title: "Run a pipeline".to_owned(), content }
}

fn sheet(viewer: &Viewer, start: &Start) -> Markup {
    let chosen = start.chosen.as_str();
    html! {
        div.card.sheet data-address=(link("/start", [("pipeline", Some(chosen))])) {
            (pipeline_chooser(start))
            @match &start.options {
                Ok(options) => { div id={ "start-" (chosen) } { (run_form(viewer, chosen, options)) } }
                Err(problem) => { p.callout.bad #problem role="alert" { (prose_sentence(problem)) } }
            }
        }
    }
}

fn pipeline_chooser(Start { pipelines, chosen, .. }: &Start) -> Markup {
    html! {
        form.fields action="/start" data-filter {
            label {
                "Pipeline"
                select #filter name="pipeline" {
                    @if !pipelines.contains(chosen) { option value=(chosen) selected { (chosen) } }
                    @for id in pipelines { option value=(id) selected[id == chosen] { (id) } }
                }
            }
            noscript { button { "Choose" } }
        }
    }
}

fn run_form(viewer: &Viewer, pipeline: &str, options: &RunOptions) -> Markup {
    let content = html! {
        div.fields {
            @if options.services.len() > 1 { (select("service", "Service", Some("All"), &options.services)) }
            (environment_select(viewer, &options.environments))
            @if !options.input_sets.is_empty() {
                (select("input_set", "Input set", Some("None"), &options.input_sets))
            }
            @for (name, input) in &options.inputs { (input_field::render(name, input)) }
        }
        @if !options.inputs.is_empty() {
            p.faint {
                "An input that you leave empty has its default, "
                "except that a version stays as it is until someone gives another."
            }
        }
        button.primary #start { "Run " (pipeline) }
    };
    viewer.form("run", &[("pipeline", pipeline)], content)
}

fn environment_select(viewer: &Viewer, environments: &BTreeSet<String>) -> Markup {
    if viewer.is_limited() && !environments.is_empty() {
        // A limited token must name an environment, since "All" may include some that it cannot reach.
        select("environment", "Environment", None, environments)
    } else if environments.len() > 1 {
        select("environment", "Environment", Some("All"), environments)
    } else {
        html! {}
    }
}

/// `blank_label` names an option that gives no value.
fn select(name: &str, label: &str, blank_label: Option<&str>, ids: &BTreeSet<String>) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                @if let Some(blank_label) = blank_label { option value="" { (blank_label) } }
                @for id in ids { option value=(id) { (id) } }
            }
        }
    }
}
