//! What a transaction means for the record.

use crate::base::time::Time;
use crate::daemon::notifications::activity::{changed_jobs, find_run};
use crate::daemon::record::Unrecorded;
use crate::engine::{Changes, Command, Job, JobId, Ledger, ReleaseStatus, State, Trigger};

/// It is gathered while the transaction is open, and handed to the recorder once that is on disk.
#[derive(Default)]
pub struct RecordEffects {
    pub unrecorded: Unrecorded,
    /// The jobs that are to start nothing before the record has heard of them.
    pub intents: Vec<(JobId, Intent)>,
    /// Whether it answers a command or a webhook, whose caller counts on the state being recorded.
    pub has_caller: bool,
    /// The state's new revision, if the record has to be written.
    pub revision: Option<u64>,
}

/// Why a job waits for the record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// It does what a rebuilt daemon could not work out, such as deploying a version from an input.
    Unexplained,
    /// It deploys the live version again, which Git does not have. If a newer daemon has taken the record, that
    /// version may be an old one by now. The push is how this daemon finds out.
    KeepsVersion,
}

impl RecordEffects {
    /// Notes what the engine has changed.
    pub fn note(&mut self, state: &State, changes: &Changes) {
        self.unrecorded.note(state, changes);
        for (id, job) in changed_jobs(state, changes) {
            let is_of_new_run = changes.new_runs.contains(&id.run);
            let trigger = find_run(state, changes, id.run).map(|run| run.origin.trigger);
            let intent = match trigger {
                Some(Trigger::Heal) if is_of_new_run => Some(Intent::KeepsVersion),
                _ => intent_of_release(job, &state.ledger, changes),
            };
            if let Some(intent) = intent {
                self.intents.push((id, intent));
                self.unrecorded.make_due();
            }
        }
    }

    /// Notes the jobs that are about to start their first step, and that deploy nothing, such as a backup. No release
    /// shows that they have begun, so a rebuilt daemon would start them again.
    pub fn note_commands(&mut self, state: &State, commands: &[Command], now: Time) {
        for command in commands {
            let Command::Start(launch) = command else { continue };
            let id = launch.attempt.workspace.job;
            let Some(run) = state.runs.get(&id.run) else { continue };
            let job = &run.jobs[id.index];
            if job.started != Some(now) || job.work.spec.deploys() || run.origin.trigger.is_maintenance() {
                continue;
            }
            self.unrecorded.make_due();
            if run.origin.trigger != Trigger::Push {
                self.intents.push((id, Intent::Unexplained));
            }
        }
    }
}

/// Returns `None` unless the job's release has just begun, and Git alone does not explain it.
fn intent_of_release(job: &Job, ledger: &Ledger, changes: &Changes) -> Option<Intent> {
    let release = job.release.as_ref()?;
    let has_just_begun = changes.releases.contains_key(&release.id)
        && release.status == ReleaseStatus::Deploying
        && release.stages_run.len() == 1;
    if !has_just_begun {
        return None;
    }
    let live = ledger.good(&release.target).map(|live| &**live);
    if !release.follows_from_git_and(live) {
        return Some(Intent::Unexplained);
    }
    release.has_version_outside_git().then_some(Intent::KeepsVersion)
}
