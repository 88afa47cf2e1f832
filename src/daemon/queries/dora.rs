//! The four DORA metrics. docs/dashboard.md defines each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::known_targets::KnownTargets;
use crate::base::time::Time;
use crate::daemon::store::{DoraRecord, DoraTable};
use crate::engine::ReleaseStatus;
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::plan::GateRules;
use crate::system::rejection::{Rejection, RejectionCode};

const DAY: Duration = Duration::from_secs(86_400);
const DEFAULT_DAYS: u32 = 30;
pub const MOST_DAYS: u32 = 730;
/// A longer span is shown by week.
const MOST_DAYS_SHOWN_DAILY: u32 = 45;
/// How many promotions in a row are followed back to find when a change was made.
const MOST_PROMOTIONS_FOLLOWED: usize = 9;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DoraQuery {
    /// 30 by default.
    pub days: Option<u32>,
    pub service: Option<String>,
    /// By default, the production environments, or all if there are none.
    pub environment: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dora {
    pub days: u32,
    /// Those that it counts.
    pub environments: BTreeSet<String>,
    #[serde(flatten)]
    pub total: Figures,
    /// By day in UTC, or by week for more than 45 days; oldest first.
    pub periods: Vec<Figures>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub from: Time,
    pub deployments: usize,
    pub deployments_per_day: f64,
    /// The median.
    pub lead_time_seconds: Option<u64>,
    pub failures: usize,
    /// From 0 to 1.
    pub change_failure_rate: Option<f64>,
    /// The median.
    pub time_to_restore_seconds: Option<u64>,
    /// Failures that are still on their targets.
    pub unrestored: usize,
}

/// Works out the metrics from the stored records.
pub(super) struct DoraCalculator<'a> {
    pub records: DoraTable<'a>,
    pub known_targets: KnownTargets<'a>,
    pub gate_rules: &'a GateRules,
    pub now: Time,
}

impl DoraCalculator<'_> {
    /// Counts only the targets that `is_seen` holds for.
    pub fn calculate(&self, query: &DoraQuery, is_seen: impl Fn(&TargetId) -> bool) -> Result<Dora, Rejection> {
        let days = query.days.unwrap_or(DEFAULT_DAYS);
        if !(1..=MOST_DAYS).contains(&days) {
            let message = format!("the metrics cover 1 to {MOST_DAYS} days");
            return Err(RejectionCode::Invalid.because(message, "ask for fewer"));
        }
        let from = start_of_day(self.now).minus(DAY * (days - 1));
        let mut records = self.records.since(from)?;
        records.retain(|record| is_seen(&record.target));

        let mut candidates = self.known_targets.all();
        candidates.retain(|target| is_seen(target));
        candidates.extend(records.iter().map(|record| &record.target));
        let mut filter = TargetFilter {
            services: query.service.iter().cloned().collect(),
            environments: query.environment.iter().cloned().collect(),
            ..TargetFilter::default()
        };
        let targets = self.known_targets.select(&mut filter, candidates)?;
        let environments = self.environments_to_count(&targets, &records);
        records.retain(|record| filter.matches(&record.target) && environments.contains(&record.target.environment));

        let deployments = self.deployments(&records);
        let total = Figures::of(&deployments, from, days);
        Ok(Dora { days, environments, total, periods: periods(&deployments, from, days) })
    }

    /// Returns the targets' production environments, or all their environments if none is for production.
    fn environments_to_count(&self, targets: &[&TargetId], records: &[DoraRecord]) -> BTreeSet<String> {
        let was_production: BTreeSet<&String> =
            records.iter().filter(|record| record.is_production).map(|record| &record.target.environment).collect();
        let is_production = |id: &String| was_production.contains(id) || self.gate_rules.is_for_production(id);

        let mut environments: BTreeSet<String> = targets.iter().map(|target| target.environment.clone()).collect();
        if environments.iter().any(is_production) {
            environments.retain(is_production);
        }
        environments
    }

    /// Groups releases into deployments. `records` is oldest first.
    fn deployments(&self, records: &[DoraRecord]) -> Vec<Deployment> {
        let mut deployments = BTreeMap::new();
        // The records are read newest first, so what came after each release on its target is known by then.
        let mut later_releases: BTreeMap<&TargetId, LaterReleases> = BTreeMap::new();
        for record in records.iter().rev().filter(|record| record.is_deployment) {
            let target = &record.target;
            let later = later_releases.entry(target).or_default();
            let key = (record.run, &target.service, &target.environment);
            let deployment =
                deployments.entry(key).or_insert(Deployment { started: record.started, lead_time: None, outage: None });
            deployment.started = deployment.started.min(record.started);

            if record.status == ReleaseStatus::Succeeded {
                deployment.lead_time = deployment.lead_time.max(self.lead_time(record));
                later.add_success(record);
            } else {
                let outage = later.add_failure(record);
                deployment.outage = deployment.outage.max(Some(outage));
            }
        }
        deployments.into_values().collect()
    }

    /// Returns the time from a change to the end of its release.
    ///
    /// A promotion carries a change that was made for its source.
    fn lead_time(&self, record: &DoraRecord) -> Option<Duration> {
        let ended = record.ended?;
        let mut changed_at = record.changed_at?;
        let mut next_source = record.source;
        for _ in 0..MOST_PROMOTIONS_FOLLOWED {
            let Some(id) = next_source else { break };
            let Ok(Some(source)) = self.records.get(id) else { break };
            changed_at = source.changed_at.unwrap_or(changed_at);
            next_source = source.source;
        }
        Some(ended.since(changed_at))
    }
}

/// One run's releases of one service in one environment.
struct Deployment {
    started: Time,
    /// The longest of its releases' lead times.
    lead_time: Option<Duration>,
    /// The longest outage that its releases caused, if any of them failed.
    outage: Option<Outage>,
}

/// How long a failed release stayed on its target. An outage that goes on is longer than any other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outage {
    RestoredAfter(Duration),
    Ongoing,
}

/// What came next on one target, while its releases are read from the newest back.
#[derive(Default)]
struct LaterReleases {
    /// When the next release that succeeded ended.
    next_success_ended: Option<Time>,
    next_failure: Option<Failure>,
}

/// A release that has failed or was rolled back.
struct Failure {
    started: Time,
    /// When its outage ended, if it has.
    restored: Option<Time>,
}

impl LaterReleases {
    fn add_success(&mut self, record: &DoraRecord) {
        if record.ended.is_some() {
            self.next_success_ended = record.ended;
        }
    }

    /// Returns the release's outage, which ends when the release is undone or a later one succeeds.
    fn add_failure(&mut self, record: &DoraRecord) -> Outage {
        // Releases that one rollback takes back together have all left the target only once that rollback has worked.
        let undone = match (&self.next_failure, record.undone) {
            (Some(next_failure), Some(undone)) if next_failure.started < undone => next_failure.restored,
            _ => record.undone,
        };
        let restored = [undone, self.next_success_ended].into_iter().flatten().min();
        self.next_failure = Some(Failure { started: record.started, restored });
        match restored {
            Some(restored) => Outage::RestoredAfter(restored.since(record.started)),
            None => Outage::Ongoing,
        }
    }
}

impl Figures {
    /// Counts the deployments that started within `days` of `from`.
    fn of(deployments: &[Deployment], from: Time, days: u32) -> Self {
        let period = from..from.plus(DAY * days);
        let mut count = 0;
        let mut lead_times = Vec::new();
        let mut times_to_restore = Vec::new();
        let mut unrestored = 0;
        for deployment in deployments.iter().filter(|deployment| period.contains(&deployment.started)) {
            count += 1;
            match deployment.outage {
                None => lead_times.extend(deployment.lead_time),
                Some(Outage::RestoredAfter(duration)) => times_to_restore.push(duration),
                Some(Outage::Ongoing) => unrestored += 1,
            }
        }
        let failures = times_to_restore.len() + unrestored;
        Self {
            from,
            deployments: count,
            deployments_per_day: count as f64 / f64::from(days),
            lead_time_seconds: median_seconds(lead_times),
            failures,
            change_failure_rate: (count > 0).then(|| failures as f64 / count as f64),
            time_to_restore_seconds: median_seconds(times_to_restore),
            unrestored,
        }
    }
}

/// Returns the figures of each day or week. The last week may be short.
fn periods(deployments: &[Deployment], from: Time, days: u32) -> Vec<Figures> {
    let period_days = if days > MOST_DAYS_SHOWN_DAILY { 7 } else { 1 };
    let mut periods = Vec::new();
    for first_day in (0..days).step_by(period_days as usize) {
        periods.push(Figures::of(deployments, from.plus(DAY * first_day), period_days.min(days - first_day)));
    }
    periods
}

/// Returns the last midnight in UTC.
fn start_of_day(time: Time) -> Time {
    Time(time.0 - time.0.rem_euclid(DAY.as_millis() as i64))
}

fn median_seconds(mut durations: Vec<Duration>) -> Option<u64> {
    if durations.is_empty() {
        return None;
    }
    durations.sort();
    let lower = durations[(durations.len() - 1) / 2];
    let upper = durations[durations.len() / 2];
    Some(((lower + upper) / 2).as_secs())
}
