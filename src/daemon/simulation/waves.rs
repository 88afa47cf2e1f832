//! Tells what a pipeline does as one line: scripts that start together are joined by `|`.
//!
//! In `a, b | c, +10s, stop c => failed`, `b` and `c` start together after `a`. Ten seconds pass, `c` is stopped, and
//! the run fails.

use super::Simulation;
use super::runner::FakeRunner;
use crate::base::text::word;
use crate::base::time::format_duration;
use crate::daemon::writer::RunRequest;
use crate::engine::{AttemptId, Wait};

const ENTITIES: &str = "#- entities.yaml
service: {name: a, artifacts: {primary: {tag: 'TAG'}}, tags: {team: x}}
---
service: {name: b, artifacts: {primary: {tag: 'TAG'}}}
---
environment: {name: qa, tags: {tier: test}}
---
environment: {name: live, infrastructures: [{name: eu, tags: {zone: eu}}, {name: us}]}
";

/// Services `a` and `b` at a tag, environments `qa` and `live`, and the pipeline `p`. `((x))` is `${{ x }}`.
/// More files may follow the pipeline's keys.
pub fn fixture(tag: &str, pipeline: &str) -> String {
    let (keys, files) = match pipeline.split_once("\n#- ") {
        Some((keys, files)) => (keys, format!("#- {files}")),
        None => (pipeline, String::new()),
    };
    let entities = ENTITIES.replace("TAG", tag);
    let text = format!("{entities}#- p.yaml\npipeline: {{{keys}}}\n{files}");
    text.replace("((", "${{ ").replace("))", " }}")
}

/// Commits `pipeline` as the keys of `p`, and starts it by hand.
pub fn started(pipeline: &str) -> Simulation {
    let mut simulation = Simulation::deployed(&fixture("1", pipeline));
    simulation.run("p", &[], Default::default()).unwrap();
    simulation
}

/// Commits `pipeline` as the keys of `p`, and asks for a run. Returns the run's waves, or why it was refused.
pub fn waves_or_refusal(pipeline: &str, request: RunRequest) -> String {
    let mut simulation = Simulation::deployed(&fixture("1", pipeline));
    match simulation.fire(request) {
        Ok(()) => simulation.waves(),
        Err(refusal) => refusal.to_string(),
    }
}

/// Like [`check`], for pipelines of one stage. Each case gives that stage's steps.
#[track_caller]
pub fn check_steps(cases: &[(&str, &str)]) {
    let mut pipelines = Vec::new();
    for &(steps, expected) in cases {
        pipelines.push((format!("stages: [{{steps: [{steps}]}}]"), expected));
    }
    check(&pipelines);
}

/// Runs each case's pipeline by hand, and reports all those whose waves are not as expected.
#[track_caller]
pub fn check(cases: &[(impl AsRef<str>, &str)]) {
    let mut wrong = String::new();
    for (pipeline, expected) in cases {
        let pipeline = pipeline.as_ref();
        let got = started(pipeline).waves();
        if got != *expected {
            wrong += &format!("\n{pipeline}\n  gave     {got}\n  and not  {expected}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

impl Simulation {
    /// Lets the work go as far as it can, and tells it from the first script on.
    pub(super) fn waves(&mut self) -> String {
        self.waves_since(0)
    }

    /// Lets the work go as far as it can after `act`, and tells what `act` has led to.
    pub(super) fn waves_after(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let told = self.runner.started().len();
        act(self);
        self.waves_since(told)
    }

    /// Leaves out the first `told` scripts. The daemon restarts before each wave. The clock moves when everything is
    /// waiting, unless for a person.
    fn waves_since(&mut self, mut told: usize) -> String {
        let mut line = Vec::new();
        for _ in 0..200 {
            self.restart();
            let wave = self.runner.texts_since(told);
            if !wave.is_empty() {
                line.push(wave.join(" | "));
            }
            told = self.runner.started().len();

            let ending = next_to_end(&self.runner);
            if !ending.is_empty() {
                for attempt in ending {
                    if self.runner.was_told_to_stop(attempt) {
                        line.push(format!("stop {}", self.runner.script(attempt).text));
                    }
                    self.finish_naturally(attempt);
                }
                continue;
            }

            let state = self.state();
            let outcome = if state.runs.is_empty() {
                word(&self.status(state.next_run - 1))
            } else if state.jobs().any(|(_, job)| job.waiting.as_ref().is_some_and(Wait::needs_person)) {
                "asks".to_owned()
            } else if let Some(deadline) = state.next_deadline() {
                line.push(format!("+{}", format_duration(deadline.since(self.now), 2)));
                self.set_time(deadline);
                continue;
            } else {
                "stuck".to_owned()
            };
            return format!("{} => {outcome}", line.join(", "));
        }
        panic!("the work never ends: {line:?}")
    }
}

/// Lists the scripts that end next. A script that says `slow` ends only when no other can, and a script that says
/// `hang` only when it is stopped.
fn next_to_end(runner: &FakeRunner) -> Vec<AttemptId> {
    let mut prompt = Vec::new();
    let mut slow = Vec::new();
    for attempt in runner.running() {
        let text = &runner.script(attempt).text;
        if runner.was_told_to_stop(attempt) {
            prompt.push(attempt);
        } else if text.contains("hang") {
            continue;
        } else if text.contains("slow") {
            slow.push(attempt);
        } else {
            prompt.push(attempt);
        }
    }
    if prompt.is_empty() { slow } else { prompt }
}
