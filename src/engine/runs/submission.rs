//! Takes in new runs, and retires the waiting work that they replace.

use std::collections::HashMap;

use crate::base::time::Time;
use crate::engine::Pins;
use crate::engine::{
    Command, Hold, JobId, Origin, Outcome, Proposal, Run, RunProgress, State, Trigger, jobs::version_pins as versions,
};

impl State {
    pub(in crate::engine) fn submit(&mut self, now: Time, proposal: Proposal, commands: &mut Vec<Command>) {
        let mut run = self.number(now, proposal);
        for job in &mut run.jobs {
            job.inherited.extend(
                versions::pins(&job.work.spec, &run.origin.inputs)
                    .into_iter()
                    .filter(|(_, pin)| !pin.inputs.is_empty()),
            );
        }
        let deployments = run.jobs.iter().enumerate().filter(|(_, job)| job.work.spec.deploys());
        let taken: HashMap<_, _> =
            deployments.filter_map(|(index, job)| Some((job.work.target.clone()?, index))).collect();
        for older in self.runs.values_mut().filter(|older| supersedes(&run.origin, &older.origin)) {
            let same_lane = older.origin.mark_key(None) == run.origin.mark_key(None);
            for index in 0..older.jobs.len() {
                let job = &older.jobs[index];
                let newer = job.work.target.as_ref().and_then(|target| taken.get(target));
                let Some(newer) = newer.filter(|_| job.can_be_superseded() && job.work.spec.deploys()) else {
                    continue;
                };
                if run.origin.keeps_versions && run.jobs[*newer].inherited.is_empty() {
                    run.jobs[*newer].inherited.clone_from(&job.inherited);
                }
                // Without a hold, the other pipeline would find its work owed again and overwrite this.
                let hold = (!same_lane).then_some(Hold::Superseded);
                older.turn(index, now, &mut self.ledger, commands).supersede(format!("run {} is newer", run.id), hold);
            }
        }
        run.progress.may_unwind = run.jobs.iter().any(|job| job.work.spec.may_roll_back_pipeline());
        run.find_gates_between();
        run.join_queue(now);
        self.admit(run);
    }

    pub(in crate::engine) fn number(&mut self, now: Time, Proposal { origin, nodes, jobs }: Proposal) -> Run {
        self.next_run += 1;
        Run {
            id: self.next_run - 1,
            origin: Origin { created: now, ..origin }.into(),
            nodes,
            jobs,
            progress: RunProgress { created: now, ..RunProgress::default() },
        }
    }

    pub(in crate::engine) fn admit(&mut self, run: Run) {
        let changes = &mut self.ledger.changes;
        changes.new_runs.insert(run.id);
        changes.runs.insert(run.id);
        changes.jobs.extend(run.jobs_with_ids().map(|(id, _)| id));
        self.runs.insert(run.id, run);
    }

    pub(in crate::engine) fn withdraw(&mut self, now: Time, jobs: &[JobId], reason: &str, commands: &mut Vec<Command>) {
        for id in jobs {
            self.with_job(now, *id, commands, |turn| {
                if turn.job.can_be_superseded() {
                    turn.supersede(reason.to_owned(), None);
                }
            });
        }
    }

    /// Gives each target a live release without running anything. No run is recorded.
    pub(in crate::engine) fn adopt(
        &mut self,
        now: Time,
        Proposal { origin, nodes, jobs }: Proposal,
        commands: &mut Vec<Command>,
    ) {
        let mut run = Run { id: 0, origin: origin.into(), nodes, jobs, progress: RunProgress::default() };
        for index in 0..run.jobs.len() {
            let mut turn = run.turn(index, now, &mut self.ledger, commands);
            let unknown = turn
                .job
                .work
                .target
                .clone()
                .filter(|target| turn.job.work.spec.deploys() && turn.ledger.good(target).is_none());
            if let Some(target) = unknown {
                turn.bind_versions(&Pins::new());
                let [artifacts, variables] = turn.artifacts_and_variables(0).map(Result::unwrap_or_default);
                let mut release = turn.new_release(target, artifacts, variables);
                release.stages_run =
                    (0..release.spec.stages.len()).filter(|index| release.spec.stages[*index].deploys()).collect();
                turn.job.release = Some(release.into());
                turn.seal_release();
            }
            turn.end(Outcome::Succeeded, None, None);
        }
        self.ledger.changes.runs.remove(&0);
        self.ledger.changes.jobs.retain(|job| job.run != 0);
    }
}

/// Two pipelines that one push fires are equally new, and take turns instead.
pub(in crate::engine) fn supersedes(newer: &Origin, older: &Origin) -> bool {
    let is_push = |origin: &Origin| origin.trigger == Trigger::Push;
    let same_push = is_push(newer)
        && is_push(older)
        && newer.commit.id == older.commit.id
        && newer.git_ref == older.git_ref
        && newer.pipeline != older.pipeline;
    !older.trigger.is_upkeep() && !same_push
}
