//! Takes one health source through a window, and gives that source the expressions and limits that it needs.

use std::time::Duration;

use super::baseline;
use super::context::VerifyContext;
use super::kind::Window;
use super::sources::Source;
use crate::base::expr::{Datum, Scope, Template};
use crate::model::analysis::{Against, Evidence, Verification};
use crate::model::entities::HealthSource;
use crate::system::progress::{Fallible, Fault, Observer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PROBLEM_CHARS: usize = 400;

/// Which of two releases that run side by side is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    New,
    Stable,
}

pub(super) struct Sampler<'a> {
    pub context: &'a VerifyContext<'a>,
    pub source: &'a HealthSource,
    pub window: Window,
    /// Whether the new release runs as a canary.
    is_canary: bool,
}

impl<'a> Sampler<'a> {
    pub fn new(context: &'a VerifyContext<'a>, source: &'a HealthSource, window: Window) -> Self {
        Self { context, source, window, is_canary: baseline::is_canary(context, source, window.mode) }
    }

    /// Makes the source's evidence, with no samples yet. `earlier` has the verifications of the previous release.
    pub fn open(&self, source: &dyn Source, earlier: &[Verification]) -> Fallible<Evidence> {
        let launch = self.context.launch;
        let comparison = baseline::choose(launch, self.source, self.window.mode, self.is_canary);
        let mut evidence = Evidence {
            name: self.source.name.clone(),
            kind: self.source.probe.kind().to_owned(),
            definition: baseline::definition_of(&self.source.probe),
            against: comparison.against,
            needs_baseline: comparison.is_required,
            ..Evidence::default()
        };
        let previous = match comparison.against {
            Against::Previous => baseline::find_previous(earlier, &launch.step.id, &evidence),
            Against::Threshold | Against::Stable => None,
        };
        source.open(self, &mut evidence, previous)?;

        let compared_with = match comparison.against {
            Against::Threshold => "its limits",
            Against::Stable => "the stable release",
            Against::Previous => "the previous release",
        };
        self.context.log.say(&format!("{}: held against {compared_with}", evidence.name));
        Ok(evidence)
    }

    /// Adds one round. A source that cannot answer leaves a gap; only a stop is an error.
    pub fn sample(&self, source: &mut dyn Source, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        let fault = match source.sample(self, evidence, round) {
            Ok(()) => return Ok(()),
            Err(Fault::Stopped) => return Err(Fault::Stopped),
            Err(fault) => fault,
        };
        let log = self.context.log;
        let problem: String = log.masked(&fault.to_string()).chars().take(MAX_PROBLEM_CHARS).collect();
        if evidence.problem.as_ref() != Some(&problem) {
            log.say(&format!("{}: {problem}", evidence.name));
        }
        evidence.problem = Some(problem);
        Ok(())
    }

    /// Returns what expressions read as `verify`: the `track`, and the names of the `pods` as a regular expression.
    pub fn verify_datum(&self, side: Side) -> Fallible<Datum> {
        let pods = if self.source.reads("pods") { self.pod_names(side)? } else { String::new() };
        let track = if self.is_canary && side == Side::New { "canary" } else { "stable" };
        Ok(Datum::map([("track", Datum::text(track)), ("pods", Datum::text(pods))]))
    }

    fn pod_names(&self, side: Side) -> Fallible<String> {
        let tracks = self.context.host.tracks(self.context.launch, None)?;
        let pods = match side {
            Side::New => &tracks.new,
            Side::Stable => &tracks.stable,
        };
        let names = pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>().join("|");
        if names.is_empty() {
            return Err("there are no such pods".into());
        }
        Ok(names)
    }

    /// Returns the step's scope, with `verify` set for one side.
    pub fn scope(&self, side: Side) -> Fallible<Scope> {
        let mut scope = self.context.scope.clone();
        scope.set("verify", self.verify_datum(side)?);
        Ok(scope)
    }

    /// Returns the query, URL or script that measures one side. The source's `baseline` replaces `own` for the stable
    /// one.
    pub fn template_for<'t>(&'t self, own: &'t Template, side: Side) -> &'t Template {
        match &self.source.baseline {
            Some(baseline) if side == Side::Stable => baseline,
            _ => own,
        }
    }

    pub fn request_timeout(&self) -> Duration {
        self.source.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0)
    }
}
