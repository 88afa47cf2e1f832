//! Takes a `verify` step through its window: a warm-up, and then rounds of samples until there is a verdict.

use std::collections::HashMap;
use std::time::Instant;

use super::context::VerifyContext;
use super::kind::{Verify, Window};
use super::sampler::Sampler;
use super::sources::{self, Source};
use super::storage;
use crate::base::text::{count, word};
use crate::base::time::{Period, Time, format_duration};
use crate::engine::Report;
use crate::model::analysis::{Finding, Verification};
use crate::system::progress::{Fallible, Fault, Observer};

/// About this many lines of progress are logged in one window.
const PROGRESS_LINES: usize = 10;

pub(super) fn verify(context: &VerifyContext, step: &Verify) -> Report {
    match verify_or_fail(context, step) {
        Ok(report) => report,
        Err(Fault::Stopped) => Report::Stopped,
        Err(fault) => Report::Refused(fault.to_string()),
    }
}

fn verify_or_fail(context: &VerifyContext, step: &Verify) -> Fallible<Report> {
    let saved = storage::load(context.attempt);
    let window = evaluate_window(context, step)?;
    if saved.is_none() && !window.warmup.is_zero() {
        context.log.say(&format!("warming up for {}", format_duration(window.warmup, 2)));
        context.log.pause(window.warmup)?;
    }
    let finding = Verifier::new(context, step, window).run(saved)?;
    Ok(Report::Verified { finding, asks: !window.fail_no_data })
}

/// A setting that is empty gets its default.
fn evaluate_window(context: &VerifyContext, step: &Verify) -> Fallible<Window> {
    let mut settings = HashMap::new();
    for (name, template) in &step.settings {
        let text = context.scope.render(template).map_err(|error| error.explain())?;
        if !text.is_empty() {
            settings.insert(name.clone(), text);
        }
    }
    let window = Verify::window(|name| settings.get(name).cloned());
    window.map_err(|error| Fault::Other(error.to_string()))
}

struct Verifier<'a> {
    context: &'a VerifyContext<'a>,
    window: Window,
    /// In the order of the verification's evidence.
    sources: Vec<(Sampler<'a>, Box<dyn Source + 'a>)>,
}

impl<'a> Verifier<'a> {
    fn new(context: &'a VerifyContext<'a>, step: &'a Verify, window: Window) -> Self {
        let mut sources = Vec::new();
        for source in &step.sources {
            sources.push((Sampler::new(context, source, window), sources::of(&source.probe)));
        }
        Self { context, window, sources }
    }

    fn run(mut self, saved: Option<Verification>) -> Fallible<Finding> {
        let VerifyContext { attempt, launch, log, .. } = *self.context;
        let mut verification = match saved {
            Some(saved) if saved.finding.verdict.is_some() => saved,
            Some(saved) => {
                log.say(&format!("going on after a restart, with {} of {} rounds done", saved.done, saved.rounds));
                saved
            }
            None => self.begin()?,
        };

        let mut last_round = Instant::now();
        while verification.finding.verdict.is_none() {
            // A full disk is no reason to roll back; it only makes a restart begin the window again.
            let _ = storage::save_progress(attempt, &verification);
            log.pause(self.window.interval.saturating_sub(last_round.elapsed()))?;
            last_round = Instant::now();
            self.take_round(&mut verification)?;
        }

        if let Err(error) = storage::save_finished(attempt, launch, &verification) {
            log.say(&format!("warning: cannot keep the samples: {error}"));
        }
        let Verification { finding, done, rounds, .. } = verification;
        log.say(&format!("{} after {done} of {rounds} rounds: {}", word(&finding.verdict), finding.detail));
        Ok(finding)
    }

    fn begin(&self) -> Fallible<Verification> {
        let VerifyContext { attempt, launch, log, .. } = *self.context;
        let Window { rounds, sensitivity, .. } = self.window;
        let interval = Period(self.window.interval);
        let earlier = storage::of_live_release(attempt, launch);
        log.say(&format!("{}, {interval} apart, at {} sensitivity", count(rounds, "round"), word(&sensitivity)));

        let began = Time::now();
        let mut evidence = Vec::new();
        for (sampler, source) in &self.sources {
            evidence.push(sampler.open(source.as_ref(), &earlier)?);
        }
        Ok(Verification {
            step: launch.step.id.clone(),
            began,
            interval,
            rounds,
            done: 0,
            sensitivity,
            finding: Finding::default(),
            sources: evidence,
        })
    }

    fn take_round(&mut self, verification: &mut Verification) -> Fallible<()> {
        for ((sampler, source), evidence) in self.sources.iter_mut().zip(&mut verification.sources) {
            sampler.sample(source.as_mut(), evidence, verification.done)?;
        }
        verification.done += 1;
        verification.judge();

        let Verification { finding, done, rounds, .. } = &*verification;
        if done.is_multiple_of(rounds.div_ceil(PROGRESS_LINES)) && finding.verdict.is_none() {
            let line = format!("{done} of {rounds}: {}", finding.detail);
            self.context.log.say(line.trim_end_matches([':', ' ']));
        }
        Ok(())
    }
}
