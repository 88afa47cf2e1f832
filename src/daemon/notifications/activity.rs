//! Puts what has happened into the daemon's log, its meters and the audit trail.

use crate::base::diagnostic::Diagnostic;
use crate::base::expr::text_of;
use crate::base::snapshot::short;
use crate::base::text::{printable, word};
use crate::base::time::Time;
use crate::daemon::meters::{Meter, Meters};
use crate::daemon::store::{AuditEntry, Store, StoreError};
use crate::engine::{Changes, Job, JobId, Ledger, Origin, Release, ReleaseStatus, Run, RunId, State, Trigger};
use crate::model::catalog::TargetId;

/// One transaction's audit entries, and what it has to log and to count once it is on disk.
#[derive(Default)]
pub struct ActivityLog {
    lines: Vec<Line>,
    /// The counters to raise by one, each with the value of its label.
    counts: Vec<(Meter, String)>,
    /// How long each run that has ended took.
    run_seconds: Vec<f64>,
    /// The entries that [`Self::save_audit`] has yet to write.
    unsaved_audit: Vec<AuditEntry>,
}

struct Line {
    run: Option<RunId>,
    target: Option<TargetId>,
    text: String,
}

impl ActivityLog {
    pub fn log(&mut self, text: String) {
        self.log_about(None, None, text);
    }

    /// Queues a line whose run and target become fields of a structured log.
    pub fn log_about(&mut self, run: Option<RunId>, target: Option<&TargetId>, text: String) {
        self.lines.push(Line { run, target: target.cloned(), text });
    }

    pub fn count(&mut self, meter: Meter, label_value: String) {
        self.counts.push((meter, label_value));
    }

    /// Queues an audit entry, and returns it so that the caller can fill in more.
    pub fn audit(&mut self, entry: AuditEntry) -> &mut AuditEntry {
        self.unsaved_audit.push_mut(entry)
    }

    /// Writes the queued audit entries in the open transaction.
    ///
    /// Call [`Self::record_changes`] first, as it adds entries and completes those that are queued.
    pub fn save_audit(&mut self, store: &Store) -> Result<(), StoreError> {
        for entry in self.unsaved_audit.drain(..) {
            store.audit().add(&entry)?;
        }
        Ok(())
    }

    /// Writes the lines to the log, and updates the meters. Call this after the commit, as neither can be taken back.
    pub fn publish(self, meters: &Meters) {
        for Line { run, target, text } in self.lines {
            let service = target.as_ref().map(|target| target.service.as_str());
            let environment = target.as_ref().map(|target| target.environment.as_str());
            let infrastructure = target.as_ref().map(|target| target.infrastructure.as_str());
            tracing::info!(run, service, environment, infrastructure, "{}", printable(&text));
        }
        for (meter, label_value) in self.counts {
            meters.count(meter, label_value);
        }
        for seconds in self.run_seconds {
            meters.run_seconds.observe(seconds);
        }
    }

    /// Records the runs, jobs and releases that the engine has changed.
    pub fn record_changes(&mut self, state: &State, changes: &Changes, now: Time) {
        self.record_new_runs(state, changes, now);
        self.name_services_in_audit(state, changes);
        for (id, job) in changed_jobs(state, changes) {
            self.record_job(id, job, changes);
        }
        for release in changes.releases.values() {
            // `sealed` lists the releases that have just succeeded.
            let has_just_failed = release.ended == Some(now) && !release.succeeded;
            if has_just_failed || changes.sealed.contains(&release.id) || release.undone == Some(now) {
                self.record_release(release, now);
            }
        }
        for verdict in &changes.verdicts {
            self.count(Meter::Verifications, word(verdict));
        }
        for run in changes.ended.values() {
            let status = word(&run.status());
            self.log_about(Some(run.id), None, format!("run {} {status}", run.id));
            self.count(Meter::Runs, status);
            self.run_seconds.push(now.since(run.progress.created).as_secs_f64());
        }
    }

    /// Logs each run that has just started, and puts it in the audit trail.
    fn record_new_runs(&mut self, state: &State, changes: &Changes, now: Time) {
        let mut entries = Vec::new();
        for run in changes.new_runs.iter().filter_map(|id| find_run(state, changes, *id)) {
            let Origin { trigger, pipeline, commit, .. } = &*run.origin;
            let summary = format!("{trigger} run of `{pipeline}` at {} {}", short(&commit.id), commit.subject());
            let summary = summary.trim_end();
            self.log_about(Some(run.id), None, format!("run {}: {summary}", run.id));

            // The action that started such a run has made its own entry.
            if matches!(trigger, Trigger::Rollback | Trigger::Remove) {
                continue;
            }
            let author = if commit.author.is_empty() { String::new() } else { format!(" (by {})", commit.author) };
            entries.push(AuditEntry {
                at: now,
                actor: actor(&run.origin),
                action: "run".to_owned(),
                run: Some(run.id),
                detail: format!("{summary}{author}"),
                ..AuditEntry::default()
            });
        }
        // A run's start comes before the entries that refer to the run, such as an overridden freeze.
        self.unsaved_audit.splice(0..0, entries);
    }

    /// Gives the entries that name only a run the services of that run.
    fn name_services_in_audit(&mut self, state: &State, changes: &Changes) {
        for entry in &mut self.unsaved_audit {
            if entry.target.is_none()
                && entry.services.is_empty()
                && let Some(id) = entry.run
                && let Some(run) = find_run(state, changes, id)
            {
                name_services(entry, run, &run.jobs, &state.ledger);
            }
        }
    }

    /// Logs that a job has begun to wait, or has ended. Other changes to a job are not logged.
    fn record_job(&mut self, id: JobId, job: &Job, changes: &Changes) {
        let run = id.run;
        let target = job.work.target.as_ref();
        if let Some(wait) = &job.waiting
            && changes.waits.contains(&id)
        {
            self.log_about(Some(run), target, format!("run {run}: {} waits for {wait}", job.label()));
        }
        let Some(outcome) = job.outcome() else { return };
        let detail = match (&job.note, &job.release) {
            (Some(note), _) => format!(": {note}"),
            (None, Some(release)) => format!(": {}", release.describe()),
            (None, None) => String::new(),
        };
        self.log_about(Some(run), target, format!("run {run}: {} {}{detail}", job.label(), word(&outcome)));
    }

    /// Counts a release that has just succeeded, failed or been undone, and puts it in the audit trail.
    fn record_release(&mut self, release: &Release, now: Time) {
        // An adopted release has no run.
        let run = (release.run > 0).then_some(release.run);
        let (action, actor) = match release.status {
            ReleaseStatus::Deploying => return,
            ReleaseStatus::Succeeded if run.is_none() => ("adopt", actor(&release.origin)),
            ReleaseStatus::Succeeded => ("deploy", actor(&release.origin)),
            ReleaseStatus::Failed => ("fail", actor(&release.origin)),
            // A superseded release that is undone later has had its entry already.
            ReleaseStatus::Superseded if release.ended != Some(now) => return,
            ReleaseStatus::Superseded => ("supersede", "belay".to_owned()),
            ReleaseStatus::RolledBack => ("undo", "belay".to_owned()),
        };
        self.count(Meter::Releases, word(&release.status));
        self.audit(AuditEntry {
            at: now,
            actor,
            action: action.to_owned(),
            run,
            target: Some(release.target.clone()),
            release: Some(release.id),
            detail: release.describe(),
            ..AuditEntry::default()
        });
    }
}

/// Logs a problem at once, without waiting for a commit.
pub fn log_problem(problem: &Diagnostic) {
    let line = match &problem.hint {
        Some(hint) => printable(&format!("{problem} ({hint})")),
        None => printable(&problem.to_string()),
    };
    if problem.is_error() { tracing::error!("{line}") } else { tracing::warn!("{line}") }
}

/// Finds a run that is under way, or that has ended with these changes.
pub fn find_run<'a>(state: &'a State, changes: &'a Changes, id: RunId) -> Option<&'a Run> {
    state.runs.get(&id).or_else(|| changes.ended.get(&id))
}

/// Lists the jobs that have changed, including those of the runs that have just ended.
pub fn changed_jobs<'a>(state: &'a State, changes: &'a Changes) -> impl Iterator<Item = (JobId, &'a Job)> {
    changes.jobs.iter().filter_map(|id| {
        let run = find_run(state, changes, id.run)?;
        Some((*id, run.jobs.get(id.index)?))
    })
}

/// Notes in an entry which services some of a run's jobs deploy, and at which versions.
pub fn name_services<'a>(entry: &mut AuditEntry, run: &Run, jobs: impl IntoIterator<Item = &'a Job>, ledger: &Ledger) {
    for job in jobs {
        let Some(target) = &job.work.target else { continue };
        let versions = entry.services.entry(target.service.clone()).or_default();
        versions.extend(match &job.release {
            Some(release) => release.version().map(str::to_owned),
            None => expected_version(run, job, ledger),
        });
    }
}

/// Returns the version that a job without a release would deploy now, if its service has one and it is known yet.
pub(super) fn expected_version(run: &Run, job: &Job, ledger: &Ledger) -> Option<String> {
    let spec = &job.work.spec;
    let live = ledger.good(job.work.target.as_ref()?);
    let inputs = job.expected_inputs(&run.origin, live);
    let scope = spec.scope(spec.stages.first()?, Some(run.origin.facts(run.id, &inputs)), &job.outputs);
    let values = ["tag", "digest"].into_iter().filter_map(|field| scope.get(&["artifacts", "primary", field]).ok());
    values.map(|value| text_of(&value)).find(|text| !text.is_empty())
}

/// Names whoever asked for a run. A run that no person asked for, such as a push's, is put down to belay.
fn actor(origin: &Origin) -> String {
    if origin.actor.is_empty() { "belay".to_owned() } else { origin.actor.clone() }
}
