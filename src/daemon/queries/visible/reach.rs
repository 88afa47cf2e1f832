//! Decides which environments, targets and jobs a token reaches.

use crate::engine::{Job, NodeKind, Run};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, PlanJob};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// The environments that one token reaches.
#[derive(Clone, Copy)]
pub(super) struct Reach<'a> {
    who: &'a Principal,
}

impl<'a> Reach<'a> {
    pub fn new(who: &'a Principal) -> Self {
        Self { who }
    }

    pub fn principal(self) -> &'a Principal {
        self.who
    }

    pub fn is_limited(self) -> bool {
        !self.who.reaches(None)
    }

    /// Lists the environments that the token is limited to.
    pub fn environments(self) -> &'a [String] {
        &self.who.environments
    }

    pub fn require_unlimited(self) -> Result<(), Rejection> {
        if !self.is_limited() {
            return Ok(());
        }
        let message = format!("the token `{}` is limited to {}", self.who.name, self.environments().join(", "));
        Err(RejectionCode::Forbidden.because(message, "use another token"))
    }

    pub fn includes(self, environment: &str) -> bool {
        self.who.reaches(Some(environment))
    }

    pub fn sees(self, target: &TargetId) -> bool {
        self.includes(&target.environment)
    }

    pub fn sees_spec(self, spec: &DeploymentSpec) -> bool {
        self.who.reaches(environment_of_spec(spec))
    }

    pub fn sees_planned_job(self, job: &PlanJob) -> bool {
        match (&job.target, &job.content) {
            (Some(target), _) => self.sees(target),
            (None, Ok(content)) => self.sees_spec(&content.spec),
            (None, Err(_)) => !self.is_limited(),
        }
    }

    /// Tells for each of a run's jobs whether it is seen.
    ///
    /// A stage that has an environment belongs to it, with or without a service. A stage that has none, such as a
    /// build, is seen by whoever reaches something that waits for it. If nothing waits for it, it may have read any
    /// stage's outputs, so it is seen only by whoever reaches the whole run.
    pub fn jobs_seen(self, run: &Run) -> Vec<bool> {
        if !self.is_limited() {
            return vec![true; run.jobs.len()];
        }
        let mut seen: Vec<bool> = run.jobs.iter().map(|job| self.who.reaches(environment_of_job(job))).collect();
        let mut environments = run.jobs.iter().filter_map(environment_of_job);
        let reaches_whole_run = seen.contains(&true) && environments.all(|id| self.includes(id));

        // A node waits only for earlier nodes, so one pass from the end finds all that lead to a visible stage.
        let mut leads_within_reach = vec![false; run.nodes.len()];
        for (index, node) in run.nodes.iter().enumerate().rev() {
            if let NodeKind::Stage { job, .. } = node.kind {
                if environment_of_job(&run.jobs[job]).is_some() {
                    leads_within_reach[index] |= seen[job];
                } else {
                    seen[job] |= reaches_whole_run || leads_within_reach[index];
                }
            }
            for earlier in &node.after {
                leads_within_reach[*earlier] |= leads_within_reach[index];
            }
        }
        seen
    }

    /// Lists the specs of a run's visible jobs.
    pub fn specs_seen(self, run: &Run) -> Vec<&DeploymentSpec> {
        let jobs = run.jobs.iter().zip(self.jobs_seen(run));
        jobs.filter(|(_, is_seen)| *is_seen).map(|(job, _)| &*job.work.spec).collect()
    }
}

pub(super) fn environment_of_spec(spec: &DeploymentSpec) -> Option<&str> {
    Some(&spec.environment.as_ref()?.identity.id)
}

/// Returns the environment that a job belongs to. The target's is preferred, as a rollback after a rename has a spec
/// with the old name.
fn environment_of_job(job: &Job) -> Option<&str> {
    match &job.work.target {
        Some(target) => Some(&target.environment),
        None => environment_of_spec(&job.work.spec),
    }
}

/// Checks that a token reaches every environment given. Only an unlimited token reaches `None`.
pub fn within_reach<'a>(
    who: &Principal,
    environments: impl IntoIterator<Item = Option<&'a str>>,
) -> Result<(), Rejection> {
    if environments.into_iter().all(|environment| who.reaches(environment)) {
        return Ok(());
    }
    Err(RejectionCode::Forbidden.because(
        format!("the token `{}` is limited to {}, and this concerns more", who.name, who.environments.join(", ")),
        "name the environment that you mean, or use another token",
    ))
}

/// Prepares environments for [`within_reach`]. An empty list means everywhere, which needs an unlimited token.
pub fn or_everywhere<'a>(environments: impl IntoIterator<Item = &'a str>) -> Vec<Option<&'a str>> {
    let named: Vec<_> = environments.into_iter().map(Some).collect();
    if named.is_empty() { vec![None] } else { named }
}
