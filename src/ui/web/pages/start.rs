//! The form that runs a pipeline by hand.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use crate::base::expr::text_of;
use crate::daemon::queries::Visible;
use crate::model::entities::{Input, InputType, Kind};
use crate::system::access::Role;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Viewer, link, prose};
use crate::ui::web::layout::sentence;
use crate::ui::web::visitor::Visitor;

#[derive(Default)]
struct Choices {
    pipelines: Vec<String>,
    chosen: Option<String>,
    /// Why the chosen pipeline cannot be run.
    problem: Option<String>,
    inputs: BTreeMap<String, Input>,
    input_sets: BTreeSet<String>,
    services: BTreeSet<String>,
    environments: BTreeSet<String>,
}

/// The chosen pipeline stays chosen when it breaks or goes, so that an open form never becomes another pipeline's.
fn gather(visible: &Visible, wanted: Option<&str>) -> Choices {
    let Some((_, tip)) = visible.world.first_tip() else { return Choices::default() };
    let pipelines = visible.pipelines();
    let Some(chosen) = wanted.or(pipelines.first().copied()) else { return Choices::default() };
    let mut choices = Choices {
        pipelines: pipelines.iter().map(|id| (*id).to_owned()).collect(),
        chosen: Some(chosen.to_owned()),
        ..Choices::default()
    };
    let redactor = visible.redactor(None);
    let plan = match tip.plans.get(chosen) {
        Some(Ok(plan)) if pipelines.contains(chosen) => plan,
        Some(Err(problem)) if pipelines.contains(chosen) => {
            let mut message = format!("the pipeline `{chosen}` is broken: {problem}");
            redactor.sentence(&mut message);
            return Choices { problem: Some(message), ..choices };
        }
        _ => return Choices { problem: Some(format!("the first branch has no pipeline `{chosen}`")), ..choices },
    };
    // An input set, or what is live, may give what is required, so the daemon is left to say what is missing.
    for (name, input) in plan.inputs() {
        if !input.fixed && !input.asked && !redactor.is_hidden_name(name) {
            choices.inputs.insert(name.clone(), redactor.input(input));
        }
    }
    for (key, _) in tip.catalog.of_kind(Kind::InputSet) {
        if key.within.as_deref().is_none_or(|own| own == chosen) && !redactor.hides(&key.id) {
            choices.input_sets.insert(key.id.clone());
        }
    }
    for target in plan.jobs.iter().flat_map(|job| &job.target).filter(|target| visible.sees(target)) {
        choices.services.insert(target.service.clone());
        choices.environments.insert(target.environment.clone());
    }
    choices
}

pub async fn start(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    crate::ui::api::allow(visitor.who.clone(), Role::Deployer)?;
    let wanted = Form::of_query(query).text("pipeline");
    visitor
        .page(
            "Runs",
            move |visible| Ok(gather(visible, wanted.as_deref())),
            |viewer, choices| ("Run a pipeline".to_owned(), render(viewer, &choices)),
        )
        .await
}

fn render(viewer: &Viewer, choices: &Choices) -> Markup {
    let narrow = |name: &str, label: &str, any: &str, all: &BTreeSet<String>, fewest: usize| {
        html! { @if all.len() >= fewest { label { (label) select name=(name) { @if fewest > 1 || name != "environment" { option value="" { (any) } } @for id in all { option value=(id) { (id) } } } } } }
    };
    html! {
        div.heading { div { h1 { "Run a pipeline" } p.faint { "It runs at the tip of the first branch, through the usual approvals and freezes." } } }
        @if let Some(chosen) = &choices.chosen {
            div.card.sheet data-address=(link("/start", [("pipeline", Some(&**chosen))])) {
                form.fields action="/start" data-filter {
                    label { "Pipeline" select #filter name="pipeline" {
                        @if !choices.pipelines.contains(chosen) { option value=(chosen) selected { (chosen) } }
                        @for id in &choices.pipelines { option value=(id) selected[id == chosen] { (id) } }
                    } }
                    noscript { button { "Choose" } }
                }
                @if let Some(problem) = &choices.problem {
                    p.callout.bad #problem role="alert" { (prose(&sentence(problem))) }
                } @else { div id={ "start-" (chosen) } {
                    (viewer.form("run", &[("pipeline", chosen)], html! {
                        div.fields {
                            (narrow("service", "Service", "All", &choices.services, 2))
                            (narrow("environment", "Environment", "All", &choices.environments, if viewer.who.reaches(None) { 2 } else { 1 }))
                            (narrow("input_set", "Input set", "None", &choices.input_sets, 1))
                            @for (name, input) in &choices.inputs { (field(name, input)) }
                        }
                        @if !choices.inputs.is_empty() {
                            p.faint { "An input that you leave empty has its default, except that a version stays as it is until someone gives another." }
                        }
                        button.primary #start { "Run " (chosen) }
                    }))
                } }
            }
        } @else { p.card.empty { "The first branch has no pipeline that can run." } }
    }
}

/// A field that is left empty gives nothing, so a default is never sent as if a person had chosen it.
pub fn field(name: &str, input: &Input) -> Markup {
    let (key, default) = (format!("input:{name}"), input.default.as_ref().map(text_of));
    let listed = if input.kind == InputType::Boolean { vec![true.into(), false.into()] } else { input.choices.clone() };
    let kind = match input.kind {
        _ if input.multiple => {
            format!("any of {}, with commas between", Vec::from_iter(listed.iter().map(text_of)).join(", "))
        }
        InputType::String | InputType::Boolean => {
            input.pattern.as_ref().map(|pattern| format!("matches {pattern}")).unwrap_or_default()
        }
        InputType::Secret => "a secret's id".to_owned(),
        InputType::Array | InputType::Object => "JSON".to_owned(),
        other => crate::base::text::word(&other),
    };
    let hint = Vec::from_iter(
        [if input.needs_value() { "required" } else { "" }, &kind].into_iter().filter(|part| !part.is_empty()),
    )
    .join(" · ");
    html! {
        label {
            span { (name) " " span.faint { (hint) } }
            @if !listed.is_empty() && !input.multiple {
                select name=(key) {
                    option value="" { (default.as_ref().map_or(String::new(), |value| format!("Not given (default: {value})"))) }
                    @for choice in &listed { option value=(text_of(choice)) { (text_of(choice)) } }
                }
            } @else if matches!(input.kind, InputType::Array | InputType::Object) {
                textarea name=(key) placeholder=[default] rows="3" spellcheck="false" {}
            } @else {
                input name=(key) placeholder=[default.map(|value| format!("default: {value}"))] autocomplete="off" spellcheck="false";
            }
        }
    }
}
