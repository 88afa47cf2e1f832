//! The `verify` step: samples its health sources for a window of time, and has them judged.
//!
//! Each round is saved, so after a restart the window goes on from where it was.

mod baseline;
mod format;
mod kind;
mod numbers;
mod resolve;
mod runner;
mod sources;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use self::kind::{Verify, Window};
use self::sources::Source;
use crate::base::expr::{Datum, Scope};
use crate::base::text::{count, word};
use crate::base::time::{Period, Time, format_duration};
use crate::engine::{Launch, Report};
use crate::model::analysis::{Evidence, Finding, Verification};
use crate::model::entities::{HealthSource, Script, Variables};
use crate::steps::kubernetes::Host;
use crate::system::progress::{Fallible, Fault, Observer};

/// What a runner lends to a `verify` step.
pub trait Site {
    fn log(&self) -> &dyn Observer;

    fn masked(&self, text: &str) -> String;

    /// Reads a file of the stage's workspace.
    fn read(&self, path: &str) -> Result<Vec<u8>, String>;

    /// Returns what a script printed. `names` is what its expressions read as `verify`.
    fn run_script(&self, script: Script, env: Variables, names: Datum, limit: Duration) -> Fallible<String>;

    fn save(&self, verification: &Verification) -> std::io::Result<()>;

    /// Lists the verifications of the release that was live before, newest first.
    fn earlier(&self) -> Vec<Verification>;
}

pub struct Verifier<'a> {
    pub launch: &'a Launch,
    pub step: &'a Verify,
    pub scope: &'a Scope,
    pub host: &'a Host<'a>,
    pub site: &'a dyn Site,
}

/// What a source knows of the window in which it is sampled.
struct Sampler<'a> {
    of: &'a Verifier<'a>,
    source: &'a HealthSource,
    window: Window,
    /// Whether the new release runs as a canary.
    is_canary: bool,
}

impl Verifier<'_> {
    pub fn run(&self, saved: Option<Verification>) -> Report {
        match self.window().and_then(|window| Ok((self.watch(window, saved)?, window))) {
            Ok((finding, window)) => Report::Verified { finding, asks: !window.fail_no_data },
            Err(Fault::Stopped) => Report::Stopped,
            Err(fault) => Report::Refused(fault.to_string()),
        }
    }

    fn window(&self) -> Fallible<Window> {
        let render = |(name, template): (&String, _)| Ok((name.clone(), self.scope.render(template)?));
        let settings: Result<HashMap<_, _>, crate::base::expr::ExprError> =
            self.step.settings.iter().map(render).collect();
        let settings = settings.map_err(|error| error.explain())?;
        let window = Verify::window(|name| settings.get(name).filter(|text| !text.is_empty()).cloned());
        Ok(window.map_err(|(name, why)| format!("`{name}`: {why}"))?)
    }

    fn watch(&self, window: Window, saved: Option<Verification>) -> Fallible<Finding> {
        let log = self.site.log();
        if saved.is_none() && !window.warmup.is_zero() {
            log.say(&format!("warming up for {}", format_duration(window.warmup, 2)));
            log.pause(window.warmup)?;
        }
        let mut samplers = Vec::new();
        for source in &self.step.sources {
            samplers.push((Sampler::new(self, source, window), sources::of(&source.probe)));
        }
        let mut all = match saved {
            Some(saved) if saved.finding.verdict.is_some() => saved,
            Some(saved) => {
                log.say(&format!("going on after a restart, with {} of {} rounds done", saved.done, saved.rounds));
                saved
            }
            None => self.open(window, &samplers)?,
        };
        let mut last = Instant::now();
        while all.finding.verdict.is_none() {
            // A full disk is no reason to roll back; it only makes a restart begin the window again.
            let _ = self.site.save(&all);
            log.pause(window.interval.saturating_sub(last.elapsed()))?;
            last = Instant::now();
            for ((sampler, source), evidence) in samplers.iter_mut().zip(&mut all.sources) {
                sampler.sample(source.as_mut(), evidence, all.done)?;
            }
            all.done += 1;
            all.judge();
            if all.done % all.rounds.div_ceil(10) == 0 && all.finding.verdict.is_none() {
                log.say(format!("{} of {}: {}", all.done, all.rounds, all.finding.detail).trim_end_matches([':', ' ']));
            }
        }
        if let Err(error) = self.site.save(&all) {
            log.say(&format!("warning: cannot keep the samples: {error}"));
        }
        log.say(&format!(
            "{} after {} of {} rounds: {}",
            word(&all.finding.verdict),
            all.done,
            all.rounds,
            all.finding.detail
        ));
        Ok(all.finding)
    }

    fn open(&self, window: Window, samplers: &[(Sampler, Box<dyn Source + '_>)]) -> Fallible<Verification> {
        let (interval, earlier) = (Period(window.interval), self.site.earlier());
        let sensitivity = word(&window.sensitivity);
        self.site
            .log()
            .say(&format!("{}, {interval} apart, at {sensitivity} sensitivity", count(window.rounds, "round")));
        Ok(Verification {
            step: self.launch.step.id.clone(),
            began: Time::now(),
            interval,
            rounds: window.rounds,
            done: 0,
            sensitivity: window.sensitivity,
            finding: Finding::default(),
            sources: samplers
                .iter()
                .map(|(sampler, source)| sampler.open(source.as_ref(), &earlier))
                .collect::<Fallible<_>>()?,
        })
    }
}

impl Sampler<'_> {
    /// A source that cannot answer leaves a gap. Only a stop is an error.
    fn sample(&self, source: &mut dyn Source, evidence: &mut Evidence, round: usize) -> Fallible<()> {
        let problem = match source.sample(self, evidence, round) {
            Err(Fault::Stopped) => return Err(Fault::Stopped),
            Err(fault) => self.of.site.masked(&fault.to_string()).chars().take(400).collect(),
            Ok(()) => return Ok(()),
        };
        if evidence.problem.as_ref() != Some(&problem) {
            self.of.site.log().say(&format!("{}: {problem}", evidence.name));
        }
        evidence.problem = Some(problem);
        Ok(())
    }

    /// Returns what expressions read as `verify`, for the new release or for the stable one beside it.
    fn names(&self, of_stable: bool) -> Fallible<Datum> {
        let mut pods = String::new();
        if self.source.reads("pods") {
            let tracks = self.of.host.tracks(self.of.launch, None)?;
            let names = if of_stable { &tracks.stable } else { &tracks.new }.iter().map(|pod| pod.name.as_str());
            pods = Vec::from_iter(names).join("|");
            if pods.is_empty() {
                return Err("there are no such pods".into());
            }
        }
        let track = if self.is_canary && !of_stable { "canary" } else { "stable" };
        Ok(Datum::map([("track", Datum::text(track)), ("pods", Datum::text(pods))]))
    }
}
