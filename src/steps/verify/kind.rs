//! What a `verify` step means: its window, and the health sources that it samples.

use std::time::Duration;

use crate::base::expr::{Condition, Datum, Scope, Template};
use crate::base::time::{DurationError, parse_duration};
use crate::model::catalog::Problem;
use crate::model::entities::{
    Action, Fields, HealthSource, Item, Name, Probe, Script, Sensitivity, SimpleTemplate, Step,
};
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

const DEFAULT_DURATION: Duration = Duration::from_secs(300);
const DEFAULT_ROUNDS: u32 = 60;
const MOST_ROUNDS: u128 = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verify {
    /// By the first spelling of each of [`SETTINGS`].
    pub settings: Variables,
    pub sources: Vec<HealthSource>,
    /// The names of the service's sources that the step asks for. Planning moves those to `sources`.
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

/// What the samples are compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Threshold,
    Canary,
    Previous,
}

const SETTINGS: [&[&str]; 6] =
    [&["duration"], &["interval"], &["warmup"], &["mode"], &["sensitivity"], &["fail_no_data", "failOnNoAnalysis"]];

const MODE: Choice<Mode> = Choice {
    setting: "mode",
    words: &[
        ("auto", Mode::Auto),
        ("threshold", Mode::Threshold),
        ("canary", Mode::Canary),
        ("previous", Mode::Previous),
    ],
    harness_words: &[("rolling", Mode::Previous), ("bluegreen", Mode::Previous), ("loadtest", Mode::Previous)],
    default: Mode::Auto,
};
const SENSITIVITY: Choice<Sensitivity> = Choice {
    setting: "sensitivity",
    words: &[("low", Sensitivity::Low), ("medium", Sensitivity::Medium), ("high", Sensitivity::High)],
    harness_words: &[],
    default: Sensitivity::Medium,
};
const FAIL_NO_DATA: Choice<bool> =
    Choice { setting: "fail_no_data", words: &[("true", true), ("false", false)], harness_words: &[], default: false };

#[derive(Debug, thiserror::Error)]
#[error("`{name}`: {problem}")]
pub struct BadSetting {
    name: &'static str,
    problem: SettingProblem,
}

#[derive(Debug, thiserror::Error)]
enum SettingProblem {
    #[error(transparent)]
    InvalidDuration(#[from] DurationError),
    #[error("this makes {rounds} samples, and there must be 1 to {MOST_ROUNDS}")]
    RoundsOutOfRange { rounds: u128 },
    #[error("`{text}` is not one of {}", .offered.join(", "))]
    UnknownWord { text: String, offered: Vec<&'static str> },
}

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
        let mut scripts = Vec::new();
        for source in &self.sources {
            if let Probe::Script { script, .. } = &source.probe {
                scripts.push(script);
            }
        }
        scripts
    }

    fn resolve(&self, step: &Step, spec: &DeploymentSpec) -> Result<Option<AnyStepKind>, Problem> {
        Ok(Some(AnyStepKind::new(super::resolve::with_sources(self, step, spec)?)))
    }
}

impl Verify {
    /// Works out the window. `setting` gives a setting's text, or `None` for its default.
    pub fn window(setting: impl Fn(&str) -> Option<String>) -> Result<Window, BadSetting> {
        let duration = parse_period("duration", &setting)?.unwrap_or(DEFAULT_DURATION);
        let default_interval = (duration / DEFAULT_ROUNDS).max(Duration::from_secs(1)).min(duration);
        let given_interval = parse_period("interval", &setting)?;
        let interval = given_interval.unwrap_or(default_interval);
        let rounds = duration.as_millis().checked_div(interval.as_millis()).unwrap_or(0);
        if !(1..=MOST_ROUNDS).contains(&rounds) {
            let name = if given_interval.is_some() { "interval" } else { "duration" };
            return Err(BadSetting { name, problem: SettingProblem::RoundsOutOfRange { rounds } });
        }
        Ok(Window {
            warmup: parse_period("warmup", &setting)?.unwrap_or_default(),
            interval,
            rounds: rounds as usize,
            mode: MODE.parse(&setting)?,
            sensitivity: SENSITIVITY.parse(&setting)?,
            fail_no_data: FAIL_NO_DATA.parse(&setting)?,
        })
    }

    /// Returns the window, if no expression decides it.
    pub fn literal_window(&self) -> Option<Window> {
        if self.settings.keys().any(|name| self.has_expression(name)) {
            return None;
        }
        Self::window(|name| self.literal(name)).ok()
    }

    /// Checks the settings that have no expression, as if the others had their defaults.
    fn check_literals(&self) -> Result<(), BadSetting> {
        // The number of samples is known only if both of the settings that make it are.
        let are_rounds_known = !self.has_expression("duration") && !self.has_expression("interval");
        Self::window(|name| match name {
            "duration" | "interval" if !are_rounds_known => None,
            _ => self.literal(name),
        })?;
        Ok(())
    }

    fn literal(&self, setting: &str) -> Option<String> {
        self.settings.get(setting)?.as_literal().map(str::to_owned)
    }

    fn has_expression(&self, setting: &str) -> bool {
        self.settings.get(setting).is_some_and(|template| template.as_literal().is_none())
    }
}

fn parse_period(name: &'static str, setting: impl Fn(&str) -> Option<String>) -> Result<Option<Duration>, BadSetting> {
    let Some(mut text) = setting(name) else { return Ok(None) };
    // Harness gives the duration as a number of minutes.
    if name == "duration" && text.parse::<f64>().is_ok() {
        text.push('m');
    }
    parse_duration(&text).map(Some).map_err(|error| BadSetting { name, problem: error.into() })
}

/// A setting that is one of a few words.
struct Choice<T: 'static> {
    setting: &'static str,
    words: &'static [(&'static str, T)],
    /// These are accepted too, but messages do not offer them.
    harness_words: &'static [(&'static str, T)],
    default: T,
}

impl<T: Copy> Choice<T> {
    fn parse(&self, setting: impl Fn(&str) -> Option<String>) -> Result<T, BadSetting> {
        let Some(text) = setting(self.setting) else { return Ok(self.default) };
        for (word, value) in self.words.iter().chain(self.harness_words) {
            if same_key(word, &text) {
                return Ok(*value);
            }
        }
        let offered: Vec<&str> = self.words.iter().map(|(word, _)| *word).collect();
        Err(BadSetting { name: self.setting, problem: SettingProblem::UnknownWord { text, offered } })
    }
}

fn read(item: Item) -> Option<AnyStepKind> {
    item.fields("a `verify` step", |fields| {
        // These tell Harness what belay knows by itself.
        fields.ignore(&["deploymentTag", "baseline_end", "verify_start", "service", "env", "infra", "context"]);
        fields.without_effect(&["baseline", "trafficsplit", "control_regex", "test_regex"]);
        if let Some(fail_metric) = fields.get("fail_metric")
            && fail_metric.is("false")
        {
            let hint = "write `on-failure: {errors: verification, action: ignore}`";
            fail_metric.unsupported::<()>("`fail_metric: false`", hint);
        }
        let mut step = read_settings(fields);

        let listed = fields.any(&["health_sources", "sources"]).map(Item::items).unwrap_or_default();
        let (inline, named): (Vec<Item>, Vec<Item>) = listed.into_iter().partition(|source| source.is_map());
        step.sources = read_health_sources(inline);
        step.named = named.into_iter().filter_map(Item::name).collect();
        Some(AnyStepKind::new(step))
    })
}

/// Reads a step that has only its settings so far.
fn read_settings(fields: &mut Fields) -> Verify {
    let mut given = Vec::new();
    for spellings in SETTINGS {
        if let Some(item) = fields.any(spellings) {
            given.push((spellings[0], item));
        }
    }
    let mut step = Verify::default();
    for (name, item) in &given {
        if let Some(template) = item.template() {
            step.settings.insert((*name).to_owned(), template);
        }
    }
    if let Err(error) = step.check_literals() {
        let culprit = match given.iter().find(|(given_name, _)| *given_name == error.name) {
            Some((_, item)) => *item,
            None => fields.item,
        };
        culprit.reject(error.to_string(), "change it, or leave it out for the default");
    }
    step
}
