//! Puts what the engine has changed into the log, the meters and the audit trail.

use super::core::Core;
use super::meters::{Meter, Meters};
use crate::base::expr::text_of;
use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::base::text::word;
use crate::daemon::store::AuditEntry;
use crate::engine::RunId;
use crate::engine::{Changes, Job, Ledger, Origin, ReleaseStatus, Run, RunStatus, Trigger};
use crate::model::catalog::TargetId;

/// What nobody asked for is belay's own doing.
fn actor(origin: &Origin) -> String {
    if origin.actor.is_empty() { "belay".to_owned() } else { origin.actor.clone() }
}

/// Notes in an entry which services some of a run's jobs deploy, and at which versions.
pub(super) fn name_services<'a>(
    entry: &mut AuditEntry,
    run: &Run,
    jobs: impl IntoIterator<Item = &'a Job>,
    ledger: &Ledger,
) {
    for job in jobs {
        let Some(target) = &job.work.target else { continue };
        entry.services.entry(target.service.clone()).or_default().extend(incoming_version(run, job, ledger));
    }
}

/// Returns the version that a job deploys, if its service has one and it is known yet.
fn incoming_version(run: &Run, job: &Job, ledger: &Ledger) -> Option<String> {
    if let Some(release) = &job.release {
        return release.version().map(str::to_owned);
    }
    let spec = &job.work.spec;
    let inputs = job.expected_inputs(&run.origin, ledger.good(job.work.target.as_ref()?));
    let scope = spec.scope(&spec.stages[0], Some(run.origin.facts(run.id, &inputs)), &job.outputs);
    let values = ["tag", "digest"].into_iter().filter_map(|field| scope.get(&["artifacts", "primary", field]).ok());
    values.map(|value| text_of(&value)).find(|text| !text.is_empty())
}

/// What a transaction has to log and to count, once it is on disk.
#[derive(Default)]
pub(super) struct Lines {
    lines: Vec<(Option<RunId>, Option<TargetId>, String)>,
    pub counts: Vec<(Meter, String)>,
    run_seconds: Vec<f64>,
}

impl Lines {
    pub fn push(&mut self, text: String) {
        self.about(None, None, text);
    }

    pub fn extend(&mut self, texts: impl IntoIterator<Item = String>) {
        texts.into_iter().for_each(|text| self.push(text));
    }

    pub fn about(&mut self, run: Option<RunId>, target: Option<&TargetId>, text: String) {
        self.lines.push((run, target.cloned(), text));
    }

    pub fn publish(self, meters: &Meters) {
        for (run, target, text) in self.lines {
            let parts = target.as_ref().map(|target| [&target.service, &target.environment, &target.infrastructure]);
            let [service, environment, infrastructure] = [0, 1, 2].map(|part| parts.map(|parts| parts[part].as_str()));
            tracing::info!(run, service, environment, infrastructure, "{}", printable(&text));
        }
        self.counts.into_iter().for_each(|(meter, value)| meters.count(meter, value));
        self.run_seconds.into_iter().for_each(|seconds| meters.run_seconds.observe(seconds));
    }
}

impl Core {
    pub fn note(&mut self, changes: &Changes) {
        let (state, at, batch) = (&self.world.state, self.world.now, &mut self.batch);
        let find = |id| state.runs.get(id).or_else(|| changes.ended.get(id));
        let mut started = Vec::new();
        for run in changes.new_runs.iter().filter_map(find) {
            let origin = &run.origin;
            let what = format!(
                "{} run of `{}` at {} {}",
                origin.trigger,
                origin.pipeline,
                short(&origin.commit.id),
                origin.commit.subject()
            );
            batch.news.about(Some(run.id), None, format!("run {}: {}", run.id, what.trim_end()));
            let author =
                if origin.commit.author.is_empty() { String::new() } else { format!(" (by {})", origin.commit.author) };
            let entry = AuditEntry {
                at,
                actor: actor(origin),
                action: "run".to_owned(),
                run: Some(run.id),
                detail: format!("{}{author}", what.trim_end()),
                ..AuditEntry::default()
            };
            started.extend((!matches!(origin.trigger, Trigger::Rollback | Trigger::Remove)).then_some(entry));
        }
        batch.audit.splice(0..0, started);
        for entry in &mut batch.audit {
            if entry.target.is_none()
                && entry.services.is_empty()
                && let Some(id) = entry.run
                && let Some(run) = state.runs.get(&id).or(changes.ended.get(&id))
            {
                name_services(entry, run, &run.jobs, &state.ledger);
            }
        }
        for (id, job) in changes.jobs.iter().filter_map(|id| Some((id, find(&id.run)?.jobs.get(id.index)?))) {
            let wait = job.waiting.as_ref().filter(|_| changes.waits.contains(id));
            let (run, target) = (Some(id.run), job.work.target.as_ref());
            wait.into_iter().for_each(|wait| {
                batch.news.about(run, target, format!("run {}: {} waits for {wait}", id.run, job.label()))
            });
            job.work.target.iter().filter(|_| job.started.is_some()).for_each(|target| self.drift.forget(target));
            // A commit that came meanwhile may have made the question, or the next try, needless.
            batch.reconcile |= wait.is_some() && job.holds_lock() && job.can_be_superseded();
            let Some(outcome) = job.outcome() else { continue };
            let detail = job.note.clone().or_else(|| job.release.as_ref().map(|release| release.describe()));
            batch.news.about(
                run,
                target,
                format!(
                    "run {}: {} {}{}",
                    id.run,
                    job.label(),
                    word(&outcome),
                    detail.map(|text| format!(": {text}")).unwrap_or_default()
                ),
            );
            batch.reconcile = true;
        }
        for release in changes.releases.values().filter(|release| {
            release.ended == Some(at) && !release.succeeded
                || changes.sealed.contains(&release.id)
                || release.undone == Some(at)
        }) {
            let (action, actor) = match release.status {
                ReleaseStatus::Deploying => continue,
                ReleaseStatus::Succeeded => (if release.run == 0 { "adopt" } else { "deploy" }, actor(&release.origin)),
                ReleaseStatus::Failed => ("fail", actor(&release.origin)),
                ReleaseStatus::Superseded if release.ended != Some(at) => continue,
                ReleaseStatus::Superseded => ("supersede", "belay".to_owned()),
                ReleaseStatus::RolledBack => ("undo", "belay".to_owned()),
            };
            batch.news.counts.push((Meter::Releases, word(&release.status)));
            let (run, target) = (Some(release.run).filter(|run| *run > 0), Some(release.target.clone()));
            batch.audit.push(AuditEntry {
                at,
                actor,
                action: action.to_owned(),
                run,
                target,
                release: Some(release.id),
                detail: release.describe(),
                ..AuditEntry::default()
            });
        }
        changes.releases.values().for_each(|release| self.drift.forget(&release.target));
        batch.news.counts.extend(changes.verdicts.iter().map(|verdict| (Meter::Verifications, word(verdict))));
        for run in changes.ended.values() {
            batch.news.about(Some(run.id), None, format!("run {} {}", run.id, word(&run.status())));
            batch.news.counts.push((Meter::Runs, word(&run.status())));
            batch.news.run_seconds.push(at.since(run.progress.created).as_secs_f64());
            batch.failed_run |= !matches!(run.status(), RunStatus::Succeeded | RunStatus::Superseded);
        }
    }
}
