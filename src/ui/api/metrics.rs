//! `/metrics`, for Prometheus. Anyone may read the totals; only a token gets the series that name services.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::auth::identify;
use crate::base::text::word;
use crate::base::time::Time;
use crate::daemon::queries::{self, Agreement, DaemonState, Health, Status, TargetCondition, TargetView};
use crate::daemon::writer::Handle;
use crate::engine::RunStatus;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// How long a snapshot is reused. Callers need no token, so they must not be able to keep the writer busy.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub type Cache = Arc<tokio::sync::Mutex<Option<Snapshot>>>;

/// What the gauges need of the daemon's state.
pub struct Snapshot {
    taken_at: Instant,
    now: Time,
    status: Status,
    active_runs: Vec<RunStatus>,
    running_steps: usize,
    unsent_notifications: i64,
}

impl Snapshot {
    fn take(daemon: &DaemonState) -> Result<Self, Rejection> {
        Ok(Self {
            active_runs: daemon.state.runs.values().map(|run| run.status()).collect(),
            running_steps: daemon.state.ledger.running(),
            status: queries::status(daemon)?,
            unsent_notifications: daemon.store.outbox().count_waiting()?,
            taken_at: Instant::now(),
            now: daemon.now,
        })
    }
}

pub async fn scrape(
    State(handle): State<Handle>,
    Extension(cache): Extension<Cache>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Rejection> {
    let who = if headers.contains_key(header::AUTHORIZATION) { Some(identify(&handle, &headers)?) } else { None };

    let mut cached = cache.lock().await;
    let snapshot = match cached.take() {
        Some(recent) if recent.taken_at.elapsed() < FRESH_FOR => recent,
        _ => handle.read(Snapshot::take).await?,
    };
    let snapshot = cached.insert(snapshot);

    let mut registry = Registry::with_prefix("belay");
    handle.meters.register(&mut registry);
    register_daemon(&mut registry, &handle);
    register_target_totals(&mut registry, &snapshot.status.targets);
    register_workload(&mut registry, snapshot);
    register_record(&mut registry, snapshot);
    if let Some(who) = &who {
        register_each_target(&mut registry, &snapshot.status.targets, who);
    }

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| RejectionCode::Unavailable.because(error.to_string(), "try again"))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn register_daemon(registry: &mut Registry, handle: &Handle) {
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    registry.register("build_info", "The version that is running", gauges([(version, 1)]));
    registry.register("ready", "Whether /readyz answers 200", unlabelled(handle.is_ready().into()));
}

fn register_target_totals(registry: &mut Registry, targets: &[TargetView]) {
    let states = targets.iter().map(|view| word(&view.state));
    registry.register("targets", "Targets by state", count_by("state", TargetCondition::ALL.iter().map(word), states));

    let drifted = targets.iter().filter(|view| view.cluster.sync == Agreement::OutOfSync).count();
    registry.register("targets_out_of_sync", "Targets that have drifted", unlabelled(drifted as i64));

    let degraded = targets.iter().filter(|view| view.cluster.health == Health::Degraded).count();
    registry.register("targets_degraded", "Targets with a workload that is not ready", unlabelled(degraded as i64));

    let frozen = targets.iter().filter(|view| view.frozen.is_some()).count();
    registry.register("targets_frozen", "Targets that a freeze covers", unlabelled(frozen as i64));
}

fn register_record(registry: &mut Registry, snapshot: &Snapshot) {
    let Some(record) = &snapshot.status.record else { return };
    registry.register(
        "record_behind",
        "Whether the record lacks a change",
        unlabelled(record.behind_since.is_some().into()),
    );
    let behind_for = record.behind_since.map_or(0, |since| snapshot.now.since(since).as_secs());
    registry.register(
        "record_behind_seconds",
        "The age of the oldest change that it lacks",
        unlabelled(behind_for as i64),
    );
    registry.register("record_fenced", "Whether another daemon has the record", unlabelled(record.fenced.into()));
}

fn register_workload(registry: &mut Registry, snapshot: &Snapshot) {
    let statuses = [RunStatus::Queued, RunStatus::Running, RunStatus::Waiting];
    let runs = count_by("status", statuses.iter().map(word), snapshot.active_runs.iter().map(word));
    registry.register("runs_active", "Runs that have not ended", runs);

    let steps = unlabelled(snapshot.running_steps as i64);
    registry.register("steps_running", "Steps that count towards --max-parallel", steps);

    let severities = snapshot.status.diagnostics.iter().map(|diagnostic| word(&diagnostic.severity));
    let problems = count_by("severity", ["error", "warning"].map(str::to_owned), severities);
    registry.register("problems", "What `belay status` reports", problems);

    let unsent = unlabelled(snapshot.unsent_notifications);
    registry.register("outbox_waiting", "Notifications that have yet to be sent", unsent);
}

fn register_each_target(registry: &mut Registry, targets: &[TargetView], who: &Principal) {
    let visible = targets.iter().filter(|view| who.reaches(Some(&view.target.environment)));
    let series = visible.map(|view| (target_labels(view), 1));
    registry.register("target_info", "How each target stands", gauges(series));
}

type Labels = Vec<(&'static str, String)>;

fn target_labels(view: &TargetView) -> Labels {
    vec![
        ("service", view.target.service.clone()),
        ("environment", view.target.environment.clone()),
        ("infrastructure", view.target.infrastructure.clone()),
        ("version", view.version.clone().unwrap_or_default()),
        ("state", word(&view.state)),
        ("sync", word(&view.cluster.sync)),
        ("health", word(&view.cluster.health)),
    ]
}

fn gauges(series: impl IntoIterator<Item = (Labels, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    family
}

fn unlabelled(value: i64) -> Family<Labels, Gauge> {
    gauges([(Labels::new(), value)])
}

/// Counts each value of a label.
///
/// An `expected` value that is absent gets a zero, so that an alert can tell none from no data.
fn count_by(
    label: &'static str,
    expected: impl IntoIterator<Item = String>,
    values: impl Iterator<Item = String>,
) -> Family<Labels, Gauge> {
    let mut counts: BTreeMap<String, i64> = expected.into_iter().map(|value| (value, 0)).collect();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    gauges(counts.into_iter().map(|(value, count)| (vec![(label, value)], count)))
}
