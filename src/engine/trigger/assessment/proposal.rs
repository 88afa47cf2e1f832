//! Cuts the graph of a run out of a plan: the owed jobs, and what they rest on.

use std::collections::BTreeSet;

use super::{Assessment, TargetStatus};
use crate::base::expr::Value;
use crate::base::snapshot::RefName;
use crate::engine::{Job, Node, NodeKind, Origin, Proposal, Trigger, Work};
use crate::model::plan::{Plan, Values};

pub(super) fn origin(plan: &Plan, git_ref: &RefName, trigger: Trigger) -> Origin {
    Origin {
        pipeline: plan.id().to_owned(),
        trigger,
        actor: String::new(),
        git_ref: git_ref.clone(),
        commit: plan.commit.clone(),
        inputs: Values::new(),
        retry_of: None,
        earlier_actors: Vec::new(),
        event: Value::Null,
        keeps_versions: true,
        fingerprint: plan.fingerprint,
        gates: plan.gates,
        stages: if trigger == Trigger::Push { plan.push_stages.clone() } else { Vec::new() },
        keeps_stages: trigger == Trigger::Push,
        created: Default::default(),
    }
}

impl Assessment<'_> {
    /// Returns `None` if nothing can run.
    pub fn propose(&self, origin: Origin) -> Option<Proposal> {
        let plan = self.plan;
        if !self.repeats_closing_gates && self.owed().next().is_none() {
            return None;
        }
        let has_target = |node: usize| {
            plan.nodes[node]
                .job
                .is_some_and(|job| plan.jobs[job].target.is_some() && self.standings[job] != TargetStatus::Unchosen)
        };
        let before_a_target = self.with_ancestors(has_target);
        let mut after_owed = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            after_owed.push(self.is_owed(index) || node.after.iter().any(|earlier| after_owed[*earlier]));
        }
        // A gate with no target after it, such as an announcement, follows whatever is deployed.
        let is_closing_gate = |node: usize| {
            !before_a_target[node] && self.obstacles[node].is_none() && (after_owed[node] || self.repeats_closing_gates)
        };
        let included = self.with_ancestors(|node| self.is_owed(node) || is_closing_gate(node));

        let mut proposal = Proposal { origin, nodes: Vec::new(), jobs: Vec::new() };
        let mut new_nodes = vec![0; plan.nodes.len()];
        let mut new_jobs = vec![None; plan.jobs.len()];
        for (index, node) in plan.nodes.iter().enumerate().filter(|(index, _)| included[*index]) {
            new_nodes[index] = proposal.nodes.len();
            let kind = match node.job.map(|job| (job, &plan.jobs[job], self.marks[job])) {
                None => NodeKind::Join,
                Some((job, ..)) if self.standings[job] == TargetStatus::Unchosen => NodeKind::Join,
                Some((job, planned, _)) if self.standings[job] == TargetStatus::Done => {
                    NodeKind::Proved { target: planned.target.clone()?, proof: self.proofs[job].clone() }
                }
                Some((job, planned, mark)) => {
                    let content = planned.content.as_ref().ok()?;
                    let job = *new_jobs[job].get_or_insert_with(|| {
                        proposal.jobs.push(Job::new(Work {
                            target: planned.target.clone(),
                            spec: content.spec.clone(),
                            fingerprint: content.fingerprint,
                            nodes: planned.nodes.clone(),
                            since: mark.map(|mark| mark.commit.clone()),
                            guards: if planned.target.is_none() { self.next_environments(index) } else { Vec::new() },
                            promotion: None,
                            has_new_outputs: self.with_new_outputs.contains(&job),
                        }));
                        proposal.jobs.len() - 1
                    });
                    NodeKind::Stage { job, index: planned.nodes.iter().position(|node| *node == index)? }
                }
            };
            proposal.nodes.push(Node {
                after: node.after.iter().map(|earlier| new_nodes[*earlier]).collect(),
                kind,
                ties: node.ties.clone(),
            });
        }
        proposal.jobs.iter_mut().flat_map(|job| &mut job.work.nodes).for_each(|node| *node = new_nodes[*node]);
        (!proposal.jobs.is_empty()).then_some(proposal)
    }

    /// Lists the environments of the first targets that are to be deployed after a gate.
    fn next_environments(&self, gate: usize) -> Vec<String> {
        let mut open = vec![false; self.plan.nodes.len()];
        let mut environments = BTreeSet::new();
        open[gate] = true;
        for (index, node) in self.plan.nodes.iter().enumerate().skip(gate + 1) {
            if node.after.iter().any(|earlier| open[*earlier]) {
                let target =
                    node.job.filter(|_| self.is_owed(index)).and_then(|job| self.plan.jobs[job].target.as_ref());
                open[index] = target.is_none();
                environments.extend(target.map(|target| target.environment.clone()));
            }
        }
        environments.into_iter().collect()
    }
}
