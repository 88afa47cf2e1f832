//! A runner that runs nothing: it records the daemon's commands, and a test says when and how each script ends.

use std::collections::{BTreeMap, BTreeSet};

use super::script::Script;
use crate::engine::{AttemptId, Command, Launch, Report};
use crate::model::entities::{Action, FailureKind};
use crate::model::step_kind::OnOutage;

/// The result of a step that could not reach its cluster.
pub(super) fn outage() -> Report {
    Report::Refused("cannot reach the cluster".into()).because(Some(FailureKind::Connectivity))
}

#[derive(Default)]
pub(super) struct FakeRunner {
    /// Every script that has been started, in order.
    started: Vec<Script>,
    running: BTreeMap<AttemptId, Progress>,
    asked_to_give_way: BTreeSet<AttemptId>,
    /// Results are kept until the daemon acknowledges them.
    results: BTreeMap<AttemptId, Report>,
}

#[derive(PartialEq)]
enum Progress {
    Working,
    ToldToStop,
}

impl FakeRunner {
    /// Lists every script that has been started, in order.
    pub fn started(&self) -> &[Script] {
        &self.started
    }

    /// Lists the texts of the scripts that were started after the first `skipped`.
    pub fn texts_since(&self, skipped: usize) -> Vec<&str> {
        self.started[skipped..].iter().map(|script| script.text.as_str()).collect()
    }

    /// Returns the script that an attempt last started.
    pub fn script(&self, attempt: AttemptId) -> &Script {
        self.started.iter().rfind(|script| script.attempt == attempt).unwrap()
    }

    /// Lists the attempts that are running, in the order of their ids.
    pub fn running(&self) -> Vec<AttemptId> {
        self.running.keys().copied().collect()
    }

    pub fn is_running(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    /// Panics if the attempt is not running.
    pub fn was_told_to_stop(&self, attempt: AttemptId) -> bool {
        self.running[&attempt] == Progress::ToldToStop
    }

    pub fn asked_to_give_way(&self) -> &BTreeSet<AttemptId> {
        &self.asked_to_give_way
    }

    pub fn unacknowledged_results(&self) -> &BTreeMap<AttemptId, Report> {
        &self.results
    }

    pub fn execute(&mut self, command: Command) {
        match command {
            Command::Start(launch) => self.start(&launch),
            Command::Stop(attempt) => {
                if !self.results.contains_key(&attempt) {
                    self.running.insert(attempt, Progress::ToldToStop);
                }
            }
            Command::GiveWay(attempt, is_asked) => {
                if is_asked {
                    self.asked_to_give_way.insert(attempt);
                } else {
                    self.asked_to_give_way.remove(&attempt);
                }
            }
            Command::Acknowledge(attempt) => self.acknowledge(attempt),
            Command::Release(_) => {}
        }
    }

    /// Carries out the commands of a daemon that has just restarted. Only these may repeat a start.
    pub fn recover(&mut self, commands: impl IntoIterator<Item = Command>) {
        // A built-in step keeps no result, and asks again.
        self.results.retain(|_, report| !matches!(report, Report::Unconfirmed(_)));
        for command in commands {
            let is_repeated = matches!(&command, Command::Start(launch) if self.has_started(launch.attempt));
            if !is_repeated {
                self.execute(command);
            }
        }
    }

    /// Ends every script without a result, as the machine is lost. A rebuilt daemon may start those that are safe to
    /// repeat again, even if they had ended. That includes a custom approval's, which is written to be run many times.
    pub fn lose_machine(&mut self) {
        self.running.clear();
        self.asked_to_give_way.clear();
        self.results.clear();
        for script in &mut self.started {
            let effects = script.launch.step.effects();
            script.may_start_anew |= effects.is_some_and(|effects| effects.is_repeatable || !effects.changes_target);
            script.may_start_anew |= matches!(script.launch.step.action, Action::Poll(_));
        }
    }

    /// Ends a script, and keeps its result for the daemon.
    pub fn finish(&mut self, attempt: AttemptId, report: Report) {
        self.running.remove(&attempt);
        self.script_mut(attempt).may_start_anew = matches!(report, Report::Unconfirmed(_));
        self.results.insert(attempt, report);
    }

    /// Returns the result that a running script comes to when left alone.
    ///
    /// Words in its text decide: `bad` fails, `flaky` fails its first two tries, `unreachable` cannot connect, and
    /// `KEY=value` publishes an output.
    pub fn natural_report(&self, attempt: AttemptId) -> Report {
        let text = &self.script(attempt).text;
        if self.was_told_to_stop(attempt) {
            return Report::Stopped;
        }
        if self.asked_to_give_way.contains(&attempt) {
            return Report::GaveWay("a pod is not ready".into());
        }
        if text.contains("unreachable") {
            return Report::Refused("no route".into()).because(Some(FailureKind::Connectivity));
        }
        let assignments = text.split(' ').filter_map(|word| word.split_once('='));
        let outputs = assignments.map(|(key, value)| (key.into(), value.into())).collect();
        if text.contains("bad") || self.is_flaking(text) {
            return Report::Failed("exited with status 1".into(), outputs);
        }
        Report::Succeeded(outputs)
    }

    fn is_flaking(&self, text: &str) -> bool {
        text.contains("flaky") && self.started.iter().filter(|script| script.text == text).count() <= 2
    }

    fn start(&mut self, launch: &Launch) {
        assert!(!self.has_started(launch.attempt), "attempt {} was started twice", launch.attempt);
        self.started.push(Script::of(launch));
        self.running.entry(launch.attempt).or_insert(Progress::Working);
    }

    /// Tells whether an attempt has had a start that must not be repeated.
    fn has_started(&self, attempt: AttemptId) -> bool {
        self.started.iter().any(|script| script.attempt == attempt && !script.may_start_anew)
    }

    fn acknowledge(&mut self, attempt: AttemptId) {
        self.asked_to_give_way.remove(&attempt);
        let result = self.results.remove(&attempt);
        if result == Some(outage()) {
            let script = self.script_mut(attempt);
            let effects = script.launch.step.effects();
            script.may_start_anew = effects.is_some_and(|effects| effects.on_outage == OnOutage::RetrySameAttempt);
        }
    }

    fn script_mut(&mut self, attempt: AttemptId) -> &mut Script {
        self.started.iter_mut().rfind(|script| script.attempt == attempt).unwrap()
    }
}
