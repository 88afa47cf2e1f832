//! Tells what a pipeline does as one line: scripts that start together are joined by `|`.

use super::Simulation;
use crate::base::text::word;
use crate::base::time::format_duration;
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
    let (keys, files) =
        pipeline.split_once("\n#- ").map_or((pipeline, String::new()), |(keys, files)| (keys, format!("#- {files}")));
    let text = format!("{}#- p.yaml\npipeline: {{{keys}}}\n{files}", ENTITIES.replace("TAG", tag));
    text.replace("((", "${{ ").replace("))", " }}")
}

/// Runs a pipeline by hand.
pub fn waves(pipeline: &str) -> String {
    let mut simulation = Simulation::deployed(&fixture("1", pipeline));
    simulation.run("p", &[], Default::default()).unwrap();
    simulation.waves(0)
}

#[track_caller]
pub fn check_steps(cases: &[(&str, &str)]) {
    check(&Vec::from_iter(
        cases.iter().map(|(steps, expected)| (format!("stages: [{{steps: [{steps}]}}]"), *expected)),
    ));
}

#[track_caller]
pub fn check(cases: &[(impl AsRef<str>, &str)]) {
    let results = cases.iter().map(|(pipeline, expected)| (pipeline.as_ref(), waves(pipeline.as_ref()), expected));
    let wrong = results.filter(|(_, got, expected)| got != *expected);
    let wrong: String = wrong
        .map(|(pipeline, got, expected)| format!("\n{pipeline}\n  gave     {got}\n  and not  {expected}"))
        .collect();
    assert!(wrong.is_empty(), "{wrong}");
}

impl Simulation {
    /// Restarts before each wave. A script that says `slow` ends only when nothing else can, and one that
    /// says `hang` only when it is stopped. The clock moves when all are waiting, unless for a person.
    pub(super) fn waves(&mut self, mut told: usize) -> String {
        let mut line = Vec::new();
        for _ in 0..200 {
            self.restart();
            let new = Vec::from_iter(self.started[told..].iter().map(|script| script.text.as_str()));
            line.extend((!new.is_empty()).then(|| new.join(" | ")));
            told = self.started.len();
            let saying = |words: &[&str]| {
                let may_end = |(attempt, stopped): &(&AttemptId, &bool)| {
                    **stopped || !words.iter().any(|word| self.script(**attempt).text.contains(word))
                };
                Some(Vec::from_iter(self.running.iter().filter(may_end).map(|(attempt, _)| *attempt)))
                    .filter(|ending| !ending.is_empty())
            };
            let asks = self.state().jobs().find_map(|(_, job)| job.waiting.clone().filter(Wait::needs_person));
            if let Some(ending) = saying(&["slow", "hang"]).or_else(|| saying(&["hang"])) {
                for attempt in ending {
                    line.extend(self.running[&attempt].then(|| format!("stop {}", self.script(attempt).text)));
                    self.finish(attempt, self.natural_report(attempt));
                }
            } else if self.state().runs.is_empty() {
                return format!("{} => {}", line.join(", "), word(&self.status(self.state().next_run - 1)));
            } else if let Some(deadline) = self.state().next_deadline().filter(|_| asks.is_none()) {
                line.push(format!("+{}", format_duration(deadline.since(self.now), 2)));
                self.set_time(deadline);
            } else {
                return format!("{} => {}", line.join(", "), if asks.is_some() { "asks" } else { "stuck" });
            }
        }
        panic!("the work never ends: {line:?}")
    }

    pub(super) fn waves_after(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let told = self.started.len();
        act(self);
        self.waves(told)
    }
}
