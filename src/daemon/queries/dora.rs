//! The four DORA metrics. docs/dashboard.md defines each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Rejection, RejectionCode, Visible};
use crate::base::time::Time;
use crate::daemon::store::DoraRecord;
use crate::engine::ReleaseStatus;
use crate::model::catalog::TargetFilter;

const DAY: Duration = Duration::from_secs(86_400);
pub const MOST_DAYS: u32 = 730;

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

/// One run's releases of one service in one environment.
struct Deployment {
    started: Time,
    lead: Option<Duration>,
    /// If it failed, how long that lasted; the inner `None` while it still does.
    outage: Option<Option<Duration>>,
}

impl Visible<'_> {
    pub fn dora(&self, query: &DoraQuery) -> Result<Dora, Rejection> {
        let (world, days) = (self.world, query.days.unwrap_or(30));
        if !(1..=MOST_DAYS).contains(&days) {
            return Err(
                RejectionCode::Invalid.because(format!("the metrics cover 1 to {MOST_DAYS} days"), "ask for fewer")
            );
        }
        let from = Time(world.now.0 - world.now.0.rem_euclid(DAY.as_millis() as i64)).minus(DAY * (days - 1));
        let mut all = world.store.dora_records(from)?;
        all.retain(|dora_record| self.sees(&dora_record.target));
        let mut filter = TargetFilter {
            services: Vec::from_iter(query.service.clone()),
            environments: Vec::from_iter(query.environment.clone()),
            ..Default::default()
        };
        world.first_tip().into_iter().for_each(|(_, tip)| filter.resolve_names(&tip.catalog));
        let known = world.known_targets().into_iter().filter(|target| self.sees(target));
        let known = BTreeSet::from_iter(known.chain(all.iter().map(|dora_record| &dora_record.target)));
        let unknown = |(missing, hint)| RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint);
        filter.check(&Vec::from_iter(known.iter().copied())).map_err(unknown)?;

        let mut environments = BTreeSet::from_iter(
            known.iter().filter(|target| filter.matches(target)).map(|target| target.environment.clone()),
        );
        let was_production = BTreeSet::from_iter(
            all.iter()
                .filter(|dora_record| dora_record.is_production)
                .map(|dora_record| &dora_record.target.environment),
        );
        let is_production =
            |id: &String| was_production.contains(id) || world.state.ledger.gate_rules.is_for_production(id);
        if environments.iter().any(is_production) {
            environments.retain(is_production);
        }
        all.retain(|dora_record| {
            filter.matches(&dora_record.target) && environments.contains(&dora_record.target.environment)
        });
        // A promotion carries a change that was made for its source.
        let changed_at = |dora_record: &DoraRecord| {
            let sources =
                std::iter::successors(Some(dora_record.clone()), |own| world.store.dora_record(own.source?).ok()?);
            dora_record.changed_at.and(sources.take(10).filter_map(|own| own.changed_at).last())
        };
        let deployments = deployments(&all, changed_at);
        let step = if days > 45 { 7 } else { 1 };
        let period = |first: u32| figures(&deployments, from.plus(DAY * first), step.min(days - first));
        Ok(Dora {
            days,
            environments,
            total: figures(&deployments, from, days),
            periods: (0..days).step_by(step as usize).map(period).collect(),
        })
    }
}

/// `all` is oldest first.
fn deployments(all: &[DoraRecord], changed_at: impl Fn(&DoraRecord) -> Option<Time>) -> Vec<Deployment> {
    let mut found = BTreeMap::new();
    let mut next_success = BTreeMap::new();
    // For each target, when the next failed release began, and when that failure ended.
    let mut next_failure: BTreeMap<_, (Time, Option<Time>)> = BTreeMap::new();
    for dora_record in all.iter().rev().filter(|dora_record| dora_record.is_deployment) {
        let DoraRecord { target, started, ended, undone, .. } = dora_record;
        let deployment = found.entry((dora_record.run, &target.service, &target.environment)).or_insert(Deployment {
            started: *started,
            lead: None,
            outage: None,
        });
        deployment.started = deployment.started.min(*started);
        if dora_record.status == ReleaseStatus::Succeeded {
            deployment.lead =
                deployment.lead.max(ended.zip(changed_at(dora_record)).map(|(ended, changed)| ended.since(changed)));
            next_success.extend(ended.map(|ended| (target, ended)));
            continue;
        }
        // Releases that one rollback takes back together have all left the target only once it has worked.
        let undone = match next_failure.get(target) {
            Some((next_began, next_ended)) if undone.is_some_and(|undone| *next_began < undone) => *next_ended,
            _ => *undone,
        };
        let end = undone.into_iter().chain(next_success.get(target).copied()).min();
        next_failure.insert(target, (*started, end));
        let outage = end.map(|end| end.since(*started));
        deployment.outage = Some(deployment.outage.map_or(outage, |other| other.zip(outage).map(|(a, b)| a.max(b))));
    }
    found.into_values().collect()
}

fn figures(all: &[Deployment], from: Time, days: u32) -> Figures {
    let within =
        Vec::from_iter(all.iter().filter(|deployment| (from..from.plus(DAY * days)).contains(&deployment.started)));
    let outages = Vec::from_iter(within.iter().filter_map(|deployment| deployment.outage));
    Figures {
        from,
        deployments: within.len(),
        deployments_per_day: within.len() as f64 / f64::from(days),
        lead_time_seconds: median(
            within.iter().filter(|deployment| deployment.outage.is_none()).filter_map(|deployment| deployment.lead),
        ),
        failures: outages.len(),
        change_failure_rate: (!within.is_empty()).then(|| outages.len() as f64 / within.len() as f64),
        time_to_restore_seconds: median(outages.iter().flatten().copied()),
        unrestored: outages.iter().filter(|outage| outage.is_none()).count(),
    }
}

fn median(values: impl Iterator<Item = Duration>) -> Option<u64> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort();
    Some(((*sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2).as_secs())
}
