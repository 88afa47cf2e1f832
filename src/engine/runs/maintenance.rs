//! Runs that no pipeline describes: a manual rollback, healing, and removing a target.

use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::jobs::job::Undo;
use crate::engine::jobs::stages::JobContext;
use crate::engine::{
    Job, Ledger, Node, NodeKind, Origin, Outcome, Phase, Proposal, Release, Role, StageRun, State, Trigger, Work,
};
use crate::model::catalog::TargetId;

impl Ledger {
    /// Says why a target that has drifted is left as it is, if it is.
    pub fn obstacle_to_healing(&self, target: &TargetId, now: Time) -> Option<String> {
        let state = self.targets.get(target).cloned().unwrap_or_default();
        match &state.good {
            None => Some("it has no live release".to_owned()),
            _ if state.paused.is_some() => Some("it is paused".to_owned()),
            _ if state.attention.is_some() => Some("it needs attention".to_owned()),
            _ if let Some(unconfirmed_release) = &state.unconfirmed_release => {
                Some(format!("{} was not undone", unconfirmed_release.describe()))
            }
            Some(good) if let Some(problem) = self.gate_rules.problem(&good.spec) => {
                Some(format!("a rule is broken: {problem}"))
            }
            Some(good) => self.freeze_on(&good.spec, now).map(|wait| format!("it waits for {wait}")),
        }
    }
}

impl State {
    /// Its one job has no stages until it has the lock, as the target may change meanwhile.
    pub(in crate::engine) fn start_upkeep(
        &mut self,
        now: Time,
        trigger: Trigger,
        of: &Release,
        by: String,
        note: Option<String>,
    ) {
        let origin = Origin {
            trigger,
            actor: by,
            retry_of: None,
            fingerprint: None,
            stages: Vec::new(),
            ..Origin::clone(&of.origin)
        };
        let work = Work {
            target: Some(of.target.clone()),
            spec: of.spec.clone(),
            fingerprint: of.fingerprint,
            nodes: vec![0],
            since: None,
            guards: Vec::new(),
            promotion: None,
            has_new_outputs: false,
        };
        let job = Job { stages: Vec::new(), note, ..Job::new(work) };
        let nodes =
            vec![Node { after: Vec::new(), kind: NodeKind::Stage { job: 0, index: 0 }, ties: Default::default() }];
        let run = self.number(now, Proposal { origin, nodes, jobs: vec![job] });
        self.admit(run);
    }
}

impl JobContext<'_> {
    pub fn begin_upkeep(&mut self) {
        let Some(target) = self.job.work.target.clone() else { return };
        let state = self.ledger.targets.get(&target).cloned().unwrap_or_default();
        match (self.origin.trigger, state.unconfirmed_release, state.good) {
            (Trigger::Heal, ..) if let Some(why) = self.ledger.obstacle_to_healing(&target, self.now) => {
                self.end(Outcome::Cancelled, Some(format!("not healed, as {why}")), None);
            }
            (Trigger::Heal, _, Some(good)) => self.run_alone(Role::Restore, good),
            (Trigger::Remove, Some(last), _) | (Trigger::Remove, None, Some(last)) => {
                self.run_alone(Role::Remove, last)
            }
            // By now the release to go back to is the target's good one, and what is there is the stray.
            (_, Some(unconfirmed_release), Some(good)) => {
                self.undo(unconfirmed_release, good, Outcome::Succeeded, None)
            }
            (_, _, good) => self.end(Outcome::Succeeded, good.map(|good| format!("{} is live", good.describe())), None),
        }
    }

    fn run_alone(&mut self, role: Role, release: Arc<Release>) {
        self.job.stages.push(StageRun::new(role, 0));
        self.job.undo = Some(Undo {
            from: release.clone(),
            to: release,
            outcome: Outcome::Succeeded,
            hold: None,
            restores_secrets: false,
            left: Vec::new(),
        });
        self.job.phase = Phase::Undoing;
    }
}
