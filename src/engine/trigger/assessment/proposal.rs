//! Cuts the graph of a run out of a plan: the owed jobs, and what they rest on.

use std::collections::BTreeSet;

use super::{Assessment, TargetStatus, graph};
use crate::engine::{Job, Node, NodeKind, Origin, Proposal, Work};

/// Returns the run that does what is owed, or `None` if nothing can run.
pub(super) fn build(assessment: &Assessment, origin: Origin) -> Option<Proposal> {
    if !assessment.repeats_closing_gates && assessment.owed().next().is_none() {
        return None;
    }
    let mut builder = ProposalBuilder::new(assessment, origin);
    for (node, is_included) in nodes_to_include(assessment).into_iter().enumerate() {
        if is_included {
            builder.add_node(node)?;
        }
    }
    builder.finish()
}

/// Tells for each node of the plan whether the run has it. The run has the owed jobs, the closing gates that are due,
/// and everything before those.
fn nodes_to_include(assessment: &Assessment) -> Vec<bool> {
    let plan = assessment.plan;
    let has_chosen_target = |node: usize| {
        let Some(job) = plan.nodes[node].job else { return false };
        plan.jobs[job].target.is_some() && assessment.statuses[job] != TargetStatus::Unchosen
    };
    let leads_to_target = graph::with_ancestors(plan, has_chosen_target);

    let mut follows_owed_job = Vec::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let follows = assessment.is_node_owed(index) || node.after.iter().any(|earlier| follows_owed_job[*earlier]);
        follows_owed_job.push(follows);
    }

    // A gate with no target after it, such as an announcement, follows whatever is deployed.
    let is_due_closing_gate = |node: usize| {
        !leads_to_target[node]
            && assessment.obstacles.of_node(node).is_none()
            && (follows_owed_job[node] || assessment.repeats_closing_gates)
    };
    graph::with_ancestors(plan, |node| assessment.is_node_owed(node) || is_due_closing_gate(node))
}

/// Copies nodes and jobs from a plan into a proposal, which numbers them anew.
struct ProposalBuilder<'a> {
    assessment: &'a Assessment<'a>,
    proposal: Proposal,
    /// For each node of the plan that has been added, its index in the proposal.
    new_nodes: Vec<usize>,
    /// For each job of the plan, its index in the proposal.
    new_jobs: Vec<Option<usize>>,
}

impl<'a> ProposalBuilder<'a> {
    fn new(assessment: &'a Assessment<'a>, origin: Origin) -> Self {
        Self {
            assessment,
            proposal: Proposal { origin, nodes: Vec::new(), jobs: Vec::new() },
            new_nodes: vec![0; assessment.plan.nodes.len()],
            new_jobs: vec![None; assessment.plan.jobs.len()],
        }
    }

    /// Adds a node, after the nodes that it waits for. Returns `None` if its job is broken.
    fn add_node(&mut self, index: usize) -> Option<()> {
        let node = &self.assessment.plan.nodes[index];
        self.new_nodes[index] = self.proposal.nodes.len();
        let kind = match node.job {
            Some(job) => self.kind_of_stage(job, index)?,
            None => NodeKind::Join,
        };
        let after = node.after.iter().map(|earlier| self.new_nodes[*earlier]).collect();
        self.proposal.nodes.push(Node { after, kind, constraints: node.constraints.clone() });
        Some(())
    }

    /// Returns what a stage of `job` is in the run. Adds the job, if it is to run and this is its first stage.
    ///
    /// A job that is done does not run again. Its nodes only carry what it has proved, for the jobs after it.
    fn kind_of_stage(&mut self, job: usize, node: usize) -> Option<NodeKind> {
        let assessment = self.assessment;
        let planned = &assessment.plan.jobs[job];
        match assessment.statuses[job] {
            TargetStatus::Unchosen => Some(NodeKind::Join),
            TargetStatus::Done => {
                Some(NodeKind::Proved { target: planned.target.clone()?, proof: assessment.proofs[job].clone() })
            }
            _ => {
                let new_job = match self.new_jobs[job] {
                    Some(new_job) => new_job,
                    None => self.add_job(job, node)?,
                };
                let stage = planned.nodes.iter().position(|own_node| *own_node == node)?;
                Some(NodeKind::Stage { job: new_job, index: stage })
            }
        }
    }

    /// Returns the job's index in the proposal, or `None` if the job is broken.
    fn add_job(&mut self, job: usize, first_node: usize) -> Option<usize> {
        let assessment = self.assessment;
        let planned = &assessment.plan.jobs[job];
        let content = planned.content.as_ref().ok()?;
        let guards = if planned.target.is_none() { guarded_environments(assessment, first_node) } else { Vec::new() };
        let new_job = self.proposal.jobs.len();
        self.proposal.jobs.push(Job::new(Work {
            target: planned.target.clone(),
            spec: content.spec.clone(),
            fingerprint: content.fingerprint,
            // These are the plan's indexes until `finish`, since the later stages have no new index yet.
            nodes: planned.nodes.clone(),
            since: assessment.marks[job].map(|mark| mark.commit.clone()),
            guards,
            promotion: None,
            has_new_outputs: assessment.with_new_outputs.contains(&job),
        }));
        self.new_jobs[job] = Some(new_job);
        Some(new_job)
    }

    fn finish(mut self) -> Option<Proposal> {
        if self.proposal.jobs.is_empty() {
            return None;
        }
        for job in &mut self.proposal.jobs {
            for node in &mut job.work.nodes {
                *node = self.new_nodes[*node];
            }
        }
        Some(self.proposal)
    }
}

/// Lists the environments of the first targets that are to be deployed after a gate.
fn guarded_environments(assessment: &Assessment, gate: usize) -> Vec<String> {
    let plan = assessment.plan;
    let mut environments = BTreeSet::new();
    // Whether the search goes on past each node. It stops at an owed target.
    let mut is_passed_through = vec![false; plan.nodes.len()];
    is_passed_through[gate] = true;
    for (index, node) in plan.nodes.iter().enumerate().skip(gate + 1) {
        if !node.after.iter().any(|earlier| is_passed_through[*earlier]) {
            continue;
        }
        if assessment.is_node_owed(index)
            && let Some(job) = node.job
            && let Some(target) = &plan.jobs[job].target
        {
            environments.insert(target.environment.clone());
        } else {
            is_passed_through[index] = true;
        }
    }
    environments.into_iter().collect()
}
