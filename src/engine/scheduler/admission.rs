//! Lets waiting jobs take their locks: settles their versions, and sees them through the gates.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::expr::text_of;
use crate::engine::jobs::ending::Failure;
use crate::engine::scheduler::pass::{Flow, Pass};
use crate::engine::{Job, JobId, NodeKind, Phase, Pins};
use crate::model::plan::Values;

impl Pass<'_> {
    /// Takes the job's lock, together with those of every job that it would have to wait for
    /// while holding it. No job ever waits for a lock while it holds one, so none can deadlock.
    pub fn begin(&mut self, index: usize) {
        let together = self.entangled(index);
        let is_rollback = self.run.origin.trigger.is_upkeep();
        let mut cleared = true;
        for &job in together.iter().filter(|_| !is_rollback) {
            let checked =
                self.bind(job).and_then(|()| self.check_versions(job)).and_then(|()| self.turn(job).is_cleared());
            cleared &= checked.unwrap_or_else(|failure| {
                self.turn(job).fail(failure);
                false
            });
        }
        if !cleared {
            return;
        }
        let mut targets = together.iter().flat_map(|job| &self.run.jobs[*job].work.target);
        if self.ledger.has_slot(is_rollback) && targets.all(|target| self.ledger.lock_holder(target).is_none()) {
            together.into_iter().for_each(|job| self.turn(job).begin());
        } else if !is_rollback {
            together.into_iter().for_each(|job| self.note_ready(job));
        }
    }

    /// Notes that a deployment has passed its gates, where another job's work stands on its target.
    fn note_ready(&mut self, index: usize) {
        let work = &self.run.jobs[index].work;
        if let Some(target) = &work.target
            && (self.ledger.lock_holder(target).is_some() || self.ledger.awaiting_successor.contains(target))
            && work.spec.deploys()
        {
            self.ledger.ready.insert(target.clone(), JobId { run: self.run.id, index });
        }
    }

    fn entangled(&self, index: usize) -> BTreeSet<usize> {
        let mut together = BTreeSet::from([index]);
        let mut pending = vec![index];
        let mut seen = BTreeSet::new();
        while let Some(job) = pending.pop() {
            pending.extend(self.run.companions(job).into_iter().filter(|other| together.insert(*other)));
            for node in &self.run.jobs[job].work.nodes {
                self.run.ancestors(*node, &mut seen, |node| {
                    let open = self.flows.get(node) != Some(&Flow::Passed);
                    if let NodeKind::Stage { job, .. } = self.run.nodes[node].kind {
                        pending.extend((open && together.insert(job)).then_some(job));
                    }
                    open
                });
            }
        }
        let jobs = &self.run.jobs;
        together
            .retain(|job| jobs[*job].phase == Phase::Pending && (*job == index || jobs[*job].work.target.is_some()));
        together
    }

    /// Works out the inputs that a job would run with if it began now.
    pub fn bind(&mut self, index: usize) -> Result<(), Failure> {
        self.bind_target(index);
        if self.run.jobs[index].work.target.is_none() && self.run.origin.keeps_versions {
            let kept = self.versions_after(index);
            self.run.jobs[index].inputs.extend(kept);
        }
        let job = &self.run.jobs[index];
        let Some(name) = job.work.spec.required.iter().find(|name| !job.inputs.contains_key(*name)) else {
            return Ok(());
        };
        Err(Failure::new(format!(
            "the input `{name}` has no value: give it a default, or start with `belay run {} --input {name}=VALUE`",
            self.run.origin.pipeline
        )))
    }

    /// A version that was inherited from superseded work goes on only if the service's earlier
    /// deployments had it too. It may have failed in one of them since.
    fn bind_target(&mut self, index: usize) {
        let job = &self.run.jobs[index];
        let mut inherited = job.inherited.clone();
        for (pins, _) in if inherited.is_empty() { Vec::new() } else { self.earlier_versions(job) } {
            inherited.retain(|artifact, pin| pins.get(artifact).is_some_and(|theirs| theirs.values == pin.values));
        }
        self.turn(index).bind_versions(&inherited);
    }

    /// A gate tests the versions that are about to pass it, where they agree.
    fn versions_after(&mut self, gate: usize) -> Values {
        let mut after = vec![false; self.run.nodes.len()];
        let mut values = BTreeMap::new();
        for node in self.run.jobs[gate].work.nodes[0]..after.len() {
            after[node] = node == self.run.jobs[gate].work.nodes[0]
                || self.run.nodes[node].after.iter().any(|earlier| after[*earlier]);
            let NodeKind::Stage { job, .. } = self.run.nodes[node].kind else { continue };
            if after[node]
                && !self.run.jobs[job].work.spec.version_inputs.is_empty()
                && self.run.jobs[job].outcome().is_none()
            {
                if self.run.jobs[job].phase == Phase::Pending {
                    self.bind_target(job);
                }
                for (name, value) in self.run.jobs[job].pins.values().flat_map(|pin| &pin.values) {
                    let agreed = values.entry(name.clone()).or_insert_with(|| Some(value.clone()));
                    agreed.take_if(|agreed| agreed != value);
                }
            }
        }
        values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Lists the versions that the service's earlier deployments had, each with those that have failed there.
    fn earlier_versions(&self, job: &Job) -> Vec<(&Pins, &[Values])> {
        let earlier = self.earlier(job.work.nodes[0]).into_iter().filter_map(|kind| match kind {
            NodeKind::Stage { job: other, .. } => {
                Some((self.run.jobs[*other].service()?, &self.run.jobs[*other].pins, &[][..]))
            }
            NodeKind::Proved { target, proof } => Some((target.service.as_str(), &proof.pins, &proof.failed[..])),
            NodeKind::Join | NodeKind::Awaited { .. } => None,
        });
        earlier
            .filter(|(service, ..)| Some(*service) == job.service())
            .map(|(_, pins, failed)| (pins, failed))
            .collect()
    }

    /// Inputs are no part of a fingerprint, so an earlier success may have been with another
    /// version. A version that is new to a target must not have failed before it, and unless the
    /// run names it, must be the one that passed there.
    fn check_versions(&self, index: usize) -> Result<(), Failure> {
        let job = &self.run.jobs[index];
        let live = job.work.target.as_ref().and_then(|target| self.ledger.good(target));
        let is_live = |artifact: &String, values: &Values| {
            live.and_then(|live| live.pins.get(artifact)).is_some_and(|pin| pin.values == *values)
        };
        for (artifact, pin) in job.pins.iter().filter(|(artifact, pin)| !is_live(artifact, &pin.values)) {
            let is_named = pin.values.keys().any(|name| self.run.origin.inputs.contains_key(name));
            let earlier = self.earlier_versions(job);
            let failed = earlier.iter().any(|(_, failed)| failed.contains(&pin.values));
            let untried =
                earlier.iter().any(|(pins, _)| pins.get(artifact).is_some_and(|theirs| theirs.values != pin.values));
            let tested_another = |gate: &Job| {
                let reads = |name: &String| gate.work.target.is_none() && gate.work.spec.read_inputs.contains(name);
                gate.outcome().is_some()
                    && pin.inputs.iter().any(|(name, value)| reads(name) && gate.inputs.get(name) != Some(value))
            };
            let mut before = self.earlier(job.work.nodes[0]).into_iter();
            if failed
                || untried && !is_named
                || before
                    .any(|kind| matches!(kind, NodeKind::Stage { job, .. } if tested_another(&self.run.jobs[*job])))
            {
                let inputs: String =
                    pin.values.iter().map(|(name, value)| format!(" --input {name}={}", text_of(value))).collect();
                let pipeline = &self.run.origin.pipeline;
                return Err(Failure::new(format!(
                    "this version has not passed the stages before it; `belay run {pipeline}{inputs}` takes it through them"
                )));
            }
        }
        Ok(())
    }
}
