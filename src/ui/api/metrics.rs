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

use crate::base::text::word;
use crate::daemon::queries::{Agreement, Health, Rejection, RejectionCode, Status, TargetCondition, World};
use crate::daemon::writer::Handle;
use crate::engine::RunStatus;
use crate::system::access::Principal;

/// Callers need no token, so they must not be able to keep the writer busy.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Snapshot {
    taken: Instant,
    status: Status,
    runs: Vec<RunStatus>,
    steps: usize,
    letters: i64,
}

pub type Cache = Arc<tokio::sync::Mutex<Option<Snapshot>>>;

type Labels = Vec<(&'static str, String)>;

pub async fn scrape(
    State(handle): State<Handle>,
    Extension(cache): Extension<Cache>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Rejection> {
    let who = headers.contains_key(header::AUTHORIZATION).then(|| super::identify(&handle, &headers)).transpose()?;
    let mut cached = cache.lock().await;
    let snapshot = match cached.take().filter(|old| old.taken.elapsed() < FRESH_FOR) {
        Some(recent) => cached.insert(recent),
        None => cached.insert(handle.read(take).await?),
    };
    let mut registry = Registry::with_prefix("belay");
    handle.meters.register(&mut registry);
    gauges(&mut registry, snapshot, handle.is_ready(), who.as_ref());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| RejectionCode::Unavailable.because(error.to_string(), "try again"))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn take(world: &World) -> Result<Snapshot, Rejection> {
    let (runs, steps) = (world.state.runs.values().map(|run| run.status()).collect(), world.state.ledger.running());
    Ok(Snapshot {
        status: world.status()?,
        runs,
        steps,
        letters: world.store.letters_waiting()?,
        taken: Instant::now(),
    })
}

/// Counts words, with a zero for each of `all` that is absent, so that an alert can tell none from no data.
fn tally(label: &'static str, all: Vec<String>, found: impl Iterator<Item = String>) -> Vec<(Labels, i64)> {
    let mut counts = BTreeMap::from_iter(all.into_iter().map(|word| (word, 0)));
    found.for_each(|word| *counts.entry(word).or_default() += 1);
    counts.into_iter().map(|(word, count)| (vec![(label, word)], count)).collect()
}

fn gauges(registry: &mut Registry, snapshot: &Snapshot, is_ready: bool, who: Option<&Principal>) {
    let mut add = |name: &str, help: &str, series: Vec<(Labels, i64)>| {
        let family = Family::<Labels, Gauge>::default();
        series.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
        registry.register(name, help, family);
    };
    let (Status { targets, diagnostics, .. }, one) =
        (&snapshot.status, |value: usize| vec![(Labels::new(), value as i64)]);
    add(
        "build_info",
        "The version that is running",
        vec![(vec![("version", env!("CARGO_PKG_VERSION").to_owned())], 1)],
    );
    add("ready", "Whether /readyz answers 200", one(is_ready.into()));
    let states = TargetCondition::ALL.iter().map(word).collect();
    add("targets", "Targets by state", tally("state", states, targets.iter().map(|view| word(&view.state))));
    add(
        "targets_out_of_sync",
        "Targets that have drifted",
        one(targets.iter().filter(|view| view.cluster.sync == Agreement::OutOfSync).count()),
    );
    add(
        "targets_degraded",
        "Targets with a workload that is not ready",
        one(targets.iter().filter(|view| view.cluster.health == Health::Degraded).count()),
    );
    add(
        "targets_frozen",
        "Targets that a freeze covers",
        one(targets.iter().filter(|view| view.frozen.is_some()).count()),
    );
    let open = [RunStatus::Queued, RunStatus::Running, RunStatus::Waiting].iter().map(word).collect();
    add("runs_active", "Runs that have not ended", tally("status", open, snapshot.runs.iter().map(word)));
    add("steps_running", "Steps that count towards --max-parallel", one(snapshot.steps));
    let severities = vec!["error".to_owned(), "warning".to_owned()];
    add(
        "problems",
        "What `belay status` reports",
        tally("severity", severities, diagnostics.iter().map(|found| word(&found.severity))),
    );
    add("outbox_waiting", "Notifications that have yet to be sent", vec![(Labels::new(), snapshot.letters)]);
    let Some(who) = who else { return };
    let visible = targets.iter().filter(|view| who.reaches(Some(&view.target.environment)));
    let info = visible.map(|view| {
        let (target, version) = (view.target.clone(), view.version.clone().unwrap_or_default());
        let labels = [
            ("service", target.service),
            ("environment", target.environment),
            ("infrastructure", target.infrastructure),
            ("version", version),
            ("state", word(&view.state)),
            ("sync", word(&view.cluster.sync)),
            ("health", word(&view.cluster.health)),
        ];
        (labels.to_vec(), 1)
    });
    add("target_info", "How each target stands", info.collect());
}
