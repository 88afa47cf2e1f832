//! Walks each run's graph, and moves every job that can move.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::execute::Rest;
use super::verdict::Failure;
use super::{Command, Hold, Job, Ledger, Mark, NodeKind, Outcome, Phase, Run, RunStatus, StageStatus, State};
use super::{JobId, Wait};
use crate::plan::{Fingerprint, Outputs};
use crate::time::Time;

/// How a node stands for those that wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Open,
    Passed,
    /// It will never pass, because of the node given.
    Stopped(usize),
}

impl State {
    pub(super) fn advance(&mut self, now: Time, commands: &mut Vec<Command>) {
        // What each job waits for is found anew, so that no reason outlives its cause.
        let jobs =
            self.runs.values_mut().flat_map(|run| (run.id..=run.id).cycle().zip(run.jobs.iter_mut().enumerate()));
        let waited: BTreeMap<JobId, Wait> =
            jobs.filter_map(|(run, (index, job))| Some((JobId { run, index }, job.waiting.take()?))).collect();
        // Jobs that hold locks get free slots first, so what has begun ends before more begins.
        while self.pass(now, false, commands) || self.pass(now, true, commands) {}

        for (id, job) in
            self.runs.values().flat_map(Run::jobs_with_ids).filter(|(id, job)| job.waiting.as_ref() != waited.get(id))
        {
            let changes = &mut self.ledger.changes;
            changes.waits.extend(job.waiting.as_ref().map(|_| id));
            changes.jobs.insert(id);
            changes.runs.insert(id.run);
        }

        let ended = self.runs.extract_if(.., |_, run| run.jobs.iter().all(|job| job.outcome().is_some()));
        for (id, mut run) in ended {
            run.progress.ended = Some(now);
            self.ledger.note_tests(&run);
            if let Some(fingerprint) = run.origin.fingerprint {
                let hold = match run.status() {
                    RunStatus::Succeeded => None,
                    RunStatus::Cancelled => Some(Hold::Cancelled),
                    _ => Some(Hold::Failed),
                };
                let mark = Mark {
                    run: Some(id),
                    age: run.origin.retry_of.unwrap_or(id),
                    hold,
                    ..Mark::recorded(fingerprint, &run.origin.commit)
                };
                self.ledger.set_mark(run.origin.mark_key(None), mark);
            }
            self.ledger.changes.runs.insert(id);
            self.ledger.changes.ended.insert(id, run);
        }
    }

    /// Returns whether any job ended or turned back, which may let others move.
    fn pass(&mut self, now: Time, begin: bool, commands: &mut Vec<Command>) -> bool {
        let mut moved = false;
        let promotions = self.jobs().filter(|(_, job)| job.work.promotion.is_some() && job.outcome().is_none());
        let promoting = &promotions.map(|(_, job)| job.work.fingerprint).collect();
        for run in self.runs.values_mut() {
            let settled = |run: &Run| {
                run.jobs
                    .iter()
                    .map(|job| job.undo.iter().count() + job.verdict.iter().count() + job.outcome().iter().count())
                    .sum::<usize>()
            };
            let before = settled(run);
            Pass { run, now, ledger: &mut self.ledger, commands, promoting, flows: Vec::new() }.walk(begin);
            moved |= settled(run) != before;
        }
        moved
    }
}

pub(super) struct Pass<'a> {
    pub run: &'a mut Run,
    now: Time,
    pub ledger: &'a mut Ledger,
    commands: &'a mut Vec<Command>,
    /// The promotions that had not ended when the pass began.
    promoting: &'a HashSet<Fingerprint>,
    /// For the nodes that the walk has passed.
    pub flows: Vec<Flow>,
}

impl Pass<'_> {
    fn walk(&mut self, begin: bool) {
        self.drop_needless_gates();
        for node in 0..self.run.nodes.len() {
            let before = self.flow_before(node);
            let revoked =
                |run: &Run, release: Option<u64>| release.is_some_and(|id| run.progress.revoked.contains(&id));
            let own = match self.run.nodes[node].kind {
                NodeKind::Proved { ref proof, .. } if revoked(self.run, proof.release) => Flow::Stopped(node),
                NodeKind::Join | NodeKind::Proved { .. } => before,
                NodeKind::Awaited { fingerprint, .. } if self.promoting.contains(&fingerprint) => Flow::Open,
                NodeKind::Awaited { ref target, fingerprint } => {
                    let mark = self.ledger.marks.get(&self.run.origin.mark_key(Some(target)));
                    if mark.is_some_and(|mark| mark.proves(fingerprint)) { before } else { Flow::Stopped(node) }
                }
                NodeKind::Stage { job, index } => {
                    self.move_job(job, index, before, begin);
                    let job = &self.run.jobs[job];
                    match job.phase {
                        _ if revoked(self.run, job.release.as_ref().map(|release| release.id)) => Flow::Stopped(node),
                        Phase::Ended(outcome) if outcome.passed() => before,
                        Phase::Ended(_) | Phase::Undoing => Flow::Stopped(node),
                        _ if job.stages.get(index).is_some_and(|stage| stage.passed()) => before,
                        Phase::Pending | Phase::Active => Flow::Open,
                    }
                }
            };
            self.flows.push(if let Flow::Stopped(_) = before { before } else { own });
        }
    }

    fn flow_before(&self, node: usize) -> Flow {
        let flows = || self.run.nodes[node].after.iter().map(|node| self.flows[*node]);
        let stopped = flows().find(|flow| matches!(flow, Flow::Stopped(_)));
        stopped.unwrap_or(if flows().all(|flow| flow == Flow::Passed) { Flow::Passed } else { Flow::Open })
    }

    pub fn turn(&mut self, job: usize) -> super::execute::Turn<'_> {
        self.run.turn(job, self.now, self.ledger, self.commands)
    }

    fn move_job(&mut self, index: usize, stage: usize, before: Flow, begin: bool) {
        let job = &self.run.jobs[index];
        let is_next = job.current() == Some(stage);
        let entered = job.stages.get(stage).is_some_and(|stage| stage.status == StageStatus::Running);
        match (job.phase, before) {
            (Phase::Pending, _) if begin && self.run.origin.trigger.is_upkeep() => {
                self.begin(index);
                if self.run.jobs[index].holds_lock() {
                    self.turn(index).drive(None);
                }
            }
            (Phase::Pending, Flow::Stopped(cause)) => self.block(index, cause),
            (Phase::Pending, Flow::Passed) if begin && is_next => self.approach(index, stage, entered),
            (Phase::Undoing, _) => {
                self.turn(index).drive(None);
            }
            (Phase::Active, _) if entered || job.verdict.is_some() => {
                self.turn(index).drive(None);
            }
            (Phase::Active, Flow::Stopped(cause)) if is_next => {
                // It has done nothing wrong itself, so it is held only if a gate says so.
                let (_, reason, hold) = self.explain(cause);
                self.turn(index).fail(Failure {
                    outcome: Outcome::Blocked,
                    hold,
                    ..Failure::new(format!("it cannot go on, because {reason}"))
                });
            }
            (Phase::Active, Flow::Passed) if is_next => {
                let outputs = self.outputs_before(index, stage);
                self.turn(index).drive(Some(outputs));
            }
            _ => {}
        }
    }

    /// Takes a job without a lock through its checks, and up to its first script.
    fn approach(&mut self, index: usize, stage: usize, entered: bool) {
        let mut halt = Rest::Waiting;
        if entered {
            halt = self.turn(index).drive(None);
        } else if let Err(failure) = self.bind(index).and_then(|()| self.judge_early(index)) {
            self.turn(index).fail(failure);
        } else {
            let outputs = self.outputs_before(index, stage);
            halt = self.turn(index).drive(Some(outputs));
        }
        if halt == Rest::ForLock {
            self.begin(index);
            self.turn(index).drive(None);
        }
    }

    /// Nobody is asked to approve what a policy is sure to deny.
    fn judge_early(&mut self, index: usize) -> Result<(), Failure> {
        if self.run.jobs[index].work.recipe.reads_other_stages() { Ok(()) } else { self.turn(index).consult_policies() }
    }

    /// Lists everything that `node` comes after.
    pub fn earlier(&self, node: usize) -> Vec<&NodeKind> {
        let mut seen = BTreeSet::new();
        self.run.ancestors(node, &mut seen, |_| true);
        seen.into_iter().map(|node| &self.run.nodes[node].kind).collect()
    }

    /// Gathers what other jobs published. Of several runs of one stage, the job's own service's wins.
    fn outputs_before(&self, index: usize, stage: usize) -> Outputs {
        let job = &self.run.jobs[index];
        if !job.work.recipe.reads_other_stages() {
            return Outputs::new();
        }
        let published = self.earlier(job.work.nodes[stage]).into_iter().filter_map(|kind| match kind {
            NodeKind::Stage { job: other, .. } if *other != index => {
                Some((self.run.jobs[*other].service(), &self.run.jobs[*other].outputs))
            }
            NodeKind::Proved { target, proof } => Some((Some(target.service.as_str()), &proof.outputs)),
            _ => None,
        });
        let mut published: Vec<_> = published.collect();
        published.sort_by_key(|(theirs, _)| *theirs == job.service());
        published.into_iter().flat_map(|(_, outputs)| outputs.clone()).collect()
    }

    fn block(&mut self, index: usize, cause: usize) {
        let (outcome, reason, hold) = self.explain(cause);
        self.turn(index).end(outcome, Some(reason), hold);
    }

    /// Says how a job that waits for the stopped node `cause` ends.
    fn explain(&self, cause: usize) -> (Outcome, String, Option<Hold>) {
        let job = match &self.run.nodes[cause].kind {
            NodeKind::Stage { job, .. } => &self.run.jobs[*job],
            NodeKind::Proved { target, .. } => return (Outcome::Blocked, format!("{target} was rolled back"), None),
            NodeKind::Awaited { target, .. } => return (Outcome::Blocked, format!("{target} was not promoted"), None),
            NodeKind::Join => return (Outcome::Blocked, "an earlier stage did not succeed".to_owned(), None),
        };
        let (outcome, what) = match job.outcome() {
            Some(Outcome::Superseded) => (Outcome::Superseded, "was superseded"),
            Some(Outcome::Succeeded) => (Outcome::Blocked, "was rolled back"),
            Some(Outcome::Blocked) => (Outcome::Blocked, "did not run"),
            Some(Outcome::Cancelled) => (Outcome::Blocked, "was cancelled"),
            _ => (Outcome::Blocked, "failed"),
        };
        let gate_failed = job.work.target.is_none() && job.outcome() == Some(Outcome::Failed);
        (outcome, format!("{} {what}", job.label()), gate_failed.then_some(Hold::Gate(self.run.origin.gates)))
    }

    fn drop_needless_gates(&mut self) {
        let is_idle_gate = |job: &Job| !job.work.guards.is_empty() && job.phase == Phase::Pending;
        if !self.run.jobs.iter().any(is_idle_gate) {
            return;
        }
        let mut needed = vec![false; self.run.nodes.len()];
        for node in (0..needed.len()).rev() {
            if let NodeKind::Stage { job: index, .. } = self.run.nodes[node].kind {
                let job = &self.run.jobs[index];
                needed[node] |= job.work.target.is_some() && job.outcome().is_none();
                if !needed[node] && is_idle_gate(job) {
                    self.turn(index).end(Outcome::Skipped, Some("nothing after it is left to deploy".to_owned()), None);
                }
            }
            if needed[node] {
                self.run.nodes[node].after.iter().for_each(|earlier| needed[*earlier] = true);
            }
        }
    }
}
