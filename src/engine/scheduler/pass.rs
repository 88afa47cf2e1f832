//! Walks each run's graph, and moves every job that can move.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::scheduler::barriers::PoolState;
use crate::engine::scheduler::next_move::Arrival;
use crate::engine::{Command, Hold, Job, Ledger, Mark, NodeKind, Outcome, Phase, Run, RunStatus, State};
use crate::engine::{JobId, Wait};
use crate::model::plan::{Fingerprint, Outputs, PinnedVersions, hand_on_pinned_versions, pinned_versions_in};

/// How a node stands for those that wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Flow {
    Open,
    Passed,
    /// It will never pass, because of the node given.
    Stopped(usize),
}

impl State {
    pub(in crate::engine) fn advance(&mut self, now: Time, commands: &mut Vec<Command>) {
        let jobs =
            self.runs.values_mut().flat_map(|run| (run.id..=run.id).cycle().zip(run.jobs.iter_mut().enumerate()));
        let waited: BTreeMap<JobId, Wait> =
            jobs.filter_map(|(run, (index, job))| Some((JobId { run, index }, job.waiting.take()?))).collect();
        loop {
            // Jobs that hold locks get free slots first, so what has begun ends before more begins.
            while self.pass(now, false, commands) || self.pass(now, true, commands) {}
            self.end_runs(now);
            let has_moved = self.unwind(now, commands) | self.grant_turns(now, commands)
                || self.supersede_idle_holders(now, commands);
            if !has_moved && !self.roll_back_abandoned_rollouts(now) {
                break;
            }
        }
        self.ask_to_give_way(now, commands);

        self.runs.values_mut().flat_map(|run| &mut run.jobs).for_each(crate::engine::Job::show_stall);
        for (id, job) in
            self.runs.values().flat_map(Run::jobs_with_ids).filter(|(id, job)| job.waiting.as_ref() != waited.get(id))
        {
            let changes = &mut self.ledger.changes;
            changes.waits.extend(job.waiting.as_ref().map(|_| id));
            changes.jobs.insert(id);
            changes.runs.insert(id.run);
        }
    }

    fn end_runs(&mut self, now: Time) {
        let ended = self.runs.extract_if(.., |_, run| run.is_over());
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
        self.ledger.ready.clear();
        let promotions = self.jobs().filter(|(_, job)| job.work.promotion.is_some() && job.outcome().is_none());
        let promoting = &promotions.map(|(_, job)| job.work.fingerprint).collect();
        for run in self.runs.values_mut() {
            let pools = run.pools();
            let is_tied = !pools.is_empty();
            let settled = |run: &Run| {
                let stages = |job: &Job| job.stages.iter().filter(|stage| is_tied && stage.passed()).count();
                let marks = |job: &Job| {
                    [job.undo.is_some(), job.verdict.is_some(), job.outcome().is_some(), job.stopping.is_some()]
                };
                Vec::from_iter(run.jobs.iter().map(|job| (marks(job), job.stages.len(), stages(job))))
            };
            let before = settled(run);
            // What each job waits for is found anew, so that no reason outlives its cause.
            run.jobs.iter_mut().filter(|job| job.holds_lock() || begin).for_each(|job| job.waiting = None);
            let (flows, at_rest) = Default::default();
            let mut pass = Pass { run, now, ledger: &mut self.ledger, commands, promoting, flows, at_rest, pools };
            pass.walk(begin);
            moved |= pass.open_barriers() || settled(run) != before;
        }
        moved
    }
}

pub(in crate::engine) struct Pass<'a> {
    pub run: &'a mut Run,
    pub now: Time,
    pub ledger: &'a mut Ledger,
    commands: &'a mut Vec<Command>,
    /// The promotions that had not ended when the pass began.
    promoting: &'a HashSet<Fingerprint>,
    /// For the nodes that the walk has passed.
    pub flows: Vec<Flow>,
    /// For those nodes, whether they and all before them are over, rollbacks included.
    at_rest: Vec<bool>,
    pub pools: BTreeMap<usize, PoolState>,
}

impl Pass<'_> {
    fn walk(&mut self, begin: bool) {
        self.drop_needless_gates();
        for node in 0..self.run.nodes.len() {
            let before = self.flow_before(node);
            let mut is_at_rest = self.run.nodes[node].after.iter().all(|earlier| self.at_rest[*earlier]);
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
                    let may_enter = self.keeps_pace(node, job, index);
                    self.move_job(job, index, Arrival { before, is_at_rest, may_enter }, begin);
                    let job = &self.run.jobs[job];
                    let is_done = job.outcome().is_some()
                        || job.phase != Phase::Undoing && job.stages.get(index).is_some_and(|stage| stage.passed());
                    is_at_rest &= is_done && !(self.run.progress.is_unwinding && job.is_to_unwind());
                    match job.phase {
                        _ if revoked(self.run, job.release.as_ref().map(|release| release.id)) => Flow::Stopped(node),
                        Phase::Ended(outcome) if outcome.passed() => before,
                        Phase::Ended(_) | Phase::Undoing => Flow::Stopped(node),
                        _ if job.stages.get(index).is_some_and(|stage| stage.passed()) => before,
                        Phase::Pending | Phase::Active => Flow::Open,
                    }
                }
            };
            self.at_rest.push(is_at_rest);
            self.flows.push(if let Flow::Stopped(_) = before { before } else { own });
        }
    }

    fn flow_before(&self, node: usize) -> Flow {
        let flows = || self.run.nodes[node].after.iter().map(|node| self.flows[*node]);
        let stopped = flows().find(|flow| matches!(flow, Flow::Stopped(_)));
        stopped.unwrap_or(if flows().all(|flow| flow == Flow::Passed) { Flow::Passed } else { Flow::Open })
    }

    pub fn turn(&mut self, job: usize) -> crate::engine::jobs::stages::JobContext<'_> {
        self.run.turn(job, self.now, self.ledger, self.commands)
    }

    /// Lists everything that `node` comes after.
    pub fn earlier(&self, node: usize) -> Vec<&NodeKind> {
        let mut seen = BTreeSet::new();
        self.run.ancestors(node, &mut seen, |_| true);
        seen.into_iter().map(|node| &self.run.nodes[node].kind).collect()
    }

    /// Gathers what other jobs published. Of several runs of one stage, the job's own service's wins.
    pub fn outputs_before(&self, index: usize, stage: usize) -> Outputs {
        let job = &self.run.jobs[index];
        let reads_other_stages = job.work.spec.reads_other_stages();
        if !reads_other_stages && job.work.spec.main_step().is_none() {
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

        let mut pinned = PinnedVersions::new();
        if let Some(target) = &job.work.target
            && !self.run.origin.trigger.is_by_hand()
        {
            pinned = self.ledger.pins_kept_back(target);
        }
        let mut all = Outputs::new();
        for (service, outputs) in published {
            if service == job.service() {
                pinned.extend(pinned_versions_in(outputs));
            }
            if reads_other_stages {
                all.extend(outputs.clone());
            }
        }
        hand_on_pinned_versions(&mut all, &pinned);
        all
    }

    fn drop_needless_gates(&mut self) {
        let is_idle_gate = |job: &Job| {
            let is_idle = !job.work.guards.is_empty() && job.has_yet_to_begin() && job.stopping.is_none();
            is_idle && !job.stages.iter().any(|stage| stage.follows_failure)
        };
        let has_failure = self.run.jobs.iter().any(|job| {
            job.phase == Phase::Undoing && !job.is_superseded()
                || matches!(job.outcome(), Some(Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention))
        });
        let is_idle_gate =
            |job: &Job| is_idle_gate(job) && !(has_failure && job.work.spec.stages[0].may_follow_failure());
        if !self.run.jobs.iter().any(is_idle_gate) {
            return;
        }
        let mut needed = vec![false; self.run.nodes.len()];
        for node in (0..needed.len()).rev() {
            if let NodeKind::Stage { job: index, .. } = self.run.nodes[node].kind {
                let job = &self.run.jobs[index];
                needed[node] |= job.work.target.is_some() && job.outcome().is_none();
                if !needed[node] && is_idle_gate(job) {
                    let failure = Failure::new("nothing after it is left to deploy".to_owned());
                    self.turn(index).fail(Failure { outcome: Outcome::Skipped, hold: None, ..failure });
                }
            }
            if needed[node] {
                self.run.nodes[node].after.iter().for_each(|earlier| needed[*earlier] = true);
            }
        }
    }
}
