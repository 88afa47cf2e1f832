//! The form that runs a pipeline by hand.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use crate::access::Role;
use crate::expr::text_of;
use crate::report::Visible;
use crate::spec::{Input, InputType, Kind};
use crate::web::actions::Form;
use crate::web::parts::Viewer;
use crate::web::visitor::Visitor;

#[derive(Default)]
struct Choices {
    pipelines: Vec<String>,
    chosen: Option<String>,
    inputs: BTreeMap<String, Input>,
    input_sets: BTreeSet<String>,
    services: BTreeSet<String>,
    environments: BTreeSet<String>,
}

fn gather(visible: &Visible, wanted: Option<&str>) -> Choices {
    let Some((_, tip)) = visible.world.first_tip() else { return Choices::default() };
    let plan = visible.plans().find(|plan| Some(plan.id()) == wanted).or(visible.plans().next());
    let Some(plan) = plan else { return Choices::default() };
    let targets = || plan.jobs.iter().flat_map(|job| &job.target).filter(|target| visible.sees(target));
    let sets =
        tip.catalog.of_kind(Kind::InputSet).filter(|(key, _)| key.within.as_deref().is_none_or(|own| own == plan.id()));
    Choices {
        pipelines: visible.plans().map(|plan| plan.id().to_owned()).collect(),
        chosen: Some(plan.id().to_owned()),
        // An input set, or what is live, may give what is required, so the daemon is left to say what is missing.
        inputs: plan
            .inputs()
            .filter(|(_, input)| !input.fixed && !input.asked)
            .map(|(name, input)| (name.clone(), input.clone()))
            .collect(),
        input_sets: sets.map(|(key, _)| key.id.clone()).collect(),
        services: targets().map(|target| target.service.clone()).collect(),
        environments: targets().map(|target| target.environment.clone()).collect(),
    }
}

pub async fn start(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    crate::api::allow(visitor.who.clone(), Role::Deployer)?;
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
            div.card.sheet {
                form.fields action="/start" data-filter {
                    label { "Pipeline" select #filter name="pipeline" { @for id in &choices.pipelines { option value=(id) selected[id == chosen] { (id) } } } }
                    noscript { button { "Choose" } }
                }
                div id={ "start-" (chosen) } {
                    (viewer.form("run", &[("pipeline", chosen)], html! {
                        div.fields {
                            (narrow("service", "Service", "All", &choices.services, 2))
                            (narrow("environment", "Environment", "All", &choices.environments, if viewer.who.reaches(None) { 2 } else { 1 }))
                            (narrow("input_set", "Input set", "None", &choices.input_sets, 1))
                            @for (name, input) in &choices.inputs { (field(name, input)) }
                        }
                        button.primary #start { "Run " (chosen) }
                    }))
                }
            }
        } @else { p.card.empty { "The first branch has no pipeline that can run." } }
    }
}

/// A field that is left empty gives nothing, so the input keeps its default.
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
        other => crate::text::word(&other),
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
                    option value="" { (default.as_ref().map_or(String::new(), |value| format!("Default ({value})"))) }
                    @for choice in &listed { option value=(text_of(choice)) { (text_of(choice)) } }
                }
            } @else if matches!(input.kind, InputType::Array | InputType::Object) {
                textarea name=(key) placeholder=[default] rows="3" spellcheck="false" {}
            } @else {
                input name=(key) placeholder=[default] autocomplete="off" spellcheck="false";
            }
        }
    }
}
