//! What a `verify` step means: its window, and the health sources that it samples.

use std::time::Duration;

use crate::base::expr::{Condition, Datum, Scope, Template};
use crate::base::time::parse_duration;
use crate::model::catalog::Problem;
use crate::model::entities::{Action, HealthSource, Item, Name, Probe, Script, Sensitivity, SimpleTemplate, Step};
use crate::model::entities::{Variables, read_health_sources, same_key};
use crate::model::plan::{DeploymentSpec, add_response};
use crate::model::step_kind::{self, AnyStepKind, Registration, StepKey, StepKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo};

pub(super) const TAG: &str = "verify";

inventory::submit! {
    Registration {
        tag: TAG,
        rank: 50,
        load: step_kind::load::<Verify>,
        keys: &[StepKey { key: "verify", read: |body, _| read(body) }],
        templates: || vec![&TEMPLATE],
        default_steps: None,
    }
}

static TEMPLATE: SimpleTemplate = SimpleTemplate {
    names: "verify aiVerifyStep",
    description: "Watches a release's health for a time",
    inputs: "health_sources:array duration:duration interval:duration warmup:duration mode sensitivity \
             fail_no_data:boolean",
    read: |with| read(with).map(Action::Execute),
};

const USUAL_DURATION: Duration = Duration::from_secs(300);
const USUAL_ROUNDS: u32 = 60;
const MOST_ROUNDS: u128 = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verify {
    /// By the names of [`SETTINGS`].
    pub settings: Variables,
    pub sources: Vec<HealthSource>,
    /// The service's sources that it names. Planning moves them to `sources`.
    pub named: Vec<Name>,
}

/// A step's settings, once their expressions have values.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub warmup: Duration,
    pub interval: Duration,
    pub rounds: usize,
    pub mode: Mode,
    pub sensitivity: Sensitivity,
    pub fail_no_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Threshold,
    Canary,
    Previous,
}

const SETTINGS: [&[&str]; 6] =
    [&["duration"], &["interval"], &["warmup"], &["mode"], &["sensitivity"], &["fail_no_data", "failOnNoAnalysis"]];
/// The later ones are Harness's.
const MODES: [(&str, Mode); 7] = [
    ("auto", Mode::Auto),
    ("threshold", Mode::Threshold),
    ("canary", Mode::Canary),
    ("previous", Mode::Previous),
    ("rolling", Mode::Previous),
    ("bluegreen", Mode::Previous),
    ("loadtest", Mode::Previous),
];
const SENSITIVITIES: [(&str, Sensitivity); 3] =
    [("low", Sensitivity::Low), ("medium", Sensitivity::Medium), ("high", Sensitivity::High)];

/// A setting's name, and what is wrong with it.
type Unfit = (&'static str, String);

impl StepKind for Verify {
    fn tag(&self) -> &'static str {
        TAG
    }

    fn effects(&self) -> Effects {
        Effects {
            changes_target: false,
            gating: Gating::WhenItChanges,
            is_repeatable: true,
            is_interruptible: false,
            explains_timeout: false,
            on_outage: OnOutage::Fail,
            occupancy: Occupancy::Light,
            deploys: Deploys::Nothing,
            // A release that is restored has been verified once.
            undo: Undo::Nothing,
        }
    }

    fn reads(&self) -> Reads {
        Reads { manifests: Renders::Nothing, infrastructure: true, workspace: true }
    }

    fn templates(&self) -> Vec<&Template> {
        self.settings.values().chain(self.sources.iter().flat_map(HealthSource::templates)).collect()
    }

    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }

    fn result_templates(&self) -> Vec<&Template> {
        self.sources.iter().filter_map(HealthSource::assertion).map(Condition::template).collect()
    }

    fn add_names(&self, scope: &mut Scope) {
        scope.set("verify", Datum::map([("track", Datum::Later), ("pods", Datum::Later)]));
    }

    fn add_result_names(&self, scope: &mut Scope) {
        add_response(scope, None);
    }

    fn helper_scripts(&self) -> Vec<&Script> {
        let scripts = self.sources.iter().filter_map(|source| match &source.probe {
            Probe::Script { script, .. } => Some(script),
            _ => None,
        });
        scripts.collect()
    }

    fn resolve(&self, step: &Step, spec: &DeploymentSpec) -> Result<Option<AnyStepKind>, Problem> {
        Ok(Some(AnyStepKind::new(super::resolve::with_sources(self, step, spec)?)))
    }
}

impl Verify {
    /// `value` gives a setting's text, or `None` for the default.
    pub fn window(value: impl Fn(&str) -> Option<String>) -> Result<Window, Unfit> {
        let period = |name: &'static str| {
            let Some(text) = value(name) else { return Ok(None) };
            // Harness gives the duration in minutes.
            let unit = if name == "duration" && text.parse::<f64>().is_ok() { "m" } else { "" };
            parse_duration(&format!("{text}{unit}")).map(Some).map_err(|why| (name, why))
        };
        let duration = period("duration")?.unwrap_or(USUAL_DURATION);
        let usual = (duration / USUAL_ROUNDS).max(Duration::from_secs(1)).min(duration);
        let interval = period("interval")?.unwrap_or(usual);
        let rounds = duration.as_millis().checked_div(interval.as_millis()).unwrap_or(0);
        if !(1..=MOST_ROUNDS).contains(&rounds) {
            let name = if value("interval").is_some() { "interval" } else { "duration" };
            return Err((name, format!("this makes {rounds} samples, and there must be 1 to {MOST_ROUNDS}")));
        }
        Ok(Window {
            warmup: period("warmup")?.unwrap_or_default(),
            interval,
            rounds: rounds as usize,
            mode: one_of("mode", value("mode"), &MODES, 4)?.unwrap_or(Mode::Auto),
            sensitivity: one_of("sensitivity", value("sensitivity"), &SENSITIVITIES, 3)?.unwrap_or(Sensitivity::Medium),
            fail_no_data: one_of("fail_no_data", value("fail_no_data"), &[("true", true), ("false", false)], 2)?
                == Some(true),
        })
    }

    /// Returns the window, if no expression decides it.
    pub fn literal_window(&self) -> Option<Window> {
        self.settings.values().try_for_each(|template| template.as_literal().map(drop))?;
        Self::window(|name| Some(self.settings.get(name)?.as_literal()?.to_owned())).ok()
    }
}

/// Only the first `shown` words are offered.
fn one_of<T: Copy>(
    name: &'static str,
    text: Option<String>,
    words: &[(&str, T)],
    shown: usize,
) -> Result<Option<T>, Unfit> {
    let Some(text) = text else { return Ok(None) };
    let found = words.iter().find(|(word, _)| same_key(word, &text)).map(|(_, value)| Some(*value));
    let offered = || Vec::from_iter(words[..shown].iter().map(|(word, _)| *word)).join(", ");
    found.ok_or_else(|| (name, format!("`{text}` is not one of {}", offered())))
}

fn read(item: Item) -> Option<AnyStepKind> {
    item.fields("a `verify` step", |fields| {
        // These tell Harness what belay knows by itself.
        fields.ignore(&["deploymentTag", "baseline_end", "verify_start", "service", "env", "infra", "context"]);
        fields.without_effect(&["baseline", "trafficsplit", "control_regex", "test_regex"]);
        if let Some(lenient) = fields.get("fail_metric").filter(|item| item.is("false")) {
            lenient.unsupported::<()>(
                "`fail_metric: false`",
                "write `on-failure: {errors: verification, action: ignore}`",
            );
        }
        let given = Vec::from_iter(SETTINGS.iter().filter_map(|keys| Some((keys[0], fields.any(keys)?))));
        let settings = given.iter().filter_map(|(name, item)| Some(((*name).to_owned(), item.template()?)));
        let mut step = Verify { settings: settings.collect(), ..Verify::default() };
        // The number of samples is known only if both of the settings that make it are.
        let is_open = |name| step.settings.get(name).is_some_and(|template| template.as_literal().is_none());
        let known = |name: &str| {
            let is_unknown = matches!(name, "duration" | "interval") && (is_open("duration") || is_open("interval"));
            step.settings.get(name)?.as_literal().filter(|_| !is_unknown).map(str::to_owned)
        };
        if let Err((name, why)) = Verify::window(known) {
            let at = given.iter().find(|(known, _)| *known == name).map_or(item, |(_, item)| *item);
            at.invalid::<()>(format!("`{name}`: {why}"), "change it, or leave it out for the default");
        }
        let listed = fields.any(&["health_sources", "sources"]).map(Item::items).unwrap_or_default();
        let (own, named): (Vec<Item>, Vec<Item>) = listed.into_iter().partition(|source| source.is_map());
        (step.sources, step.named) = (read_health_sources(own), named.into_iter().filter_map(Item::name).collect());
        Some(AnyStepKind::new(step))
    })
}
