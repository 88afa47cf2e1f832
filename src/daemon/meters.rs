//! Counts what has happened since the start, for `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// A counter. The variants are in the order of `COUNTERS`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meter {
    Runs,
    Releases,
    Verifications,
    Notifications,
}

struct CounterSpec {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    /// The label's values. Each starts at zero, or Prometheus's `increase` would miss its first count.
    values: &'static [&'static str],
}

const COUNTERS: [CounterSpec; 4] = [
    CounterSpec {
        name: "runs",
        help: "Runs that have ended",
        label: "status",
        values: &["succeeded", "failed", "rolled-back", "needs-attention", "cancelled", "superseded"],
    },
    CounterSpec {
        name: "releases",
        help: "Verdicts on releases",
        label: "status",
        values: &["succeeded", "failed", "rolled-back", "superseded"],
    },
    CounterSpec {
        name: "verifications",
        help: "Verdicts of verify steps ",
        label: "verdict",
        values: &["passed", "inconclusive", "failed"],
    },
    CounterSpec {
        name: "notifications",
        help: "Tries at sending a notification",
        label: "result",
        values: &["sent", "waiting", "failed"],
    },
];

/// The daemon's Prometheus metrics. Clones share their values.
#[derive(Clone)]
pub struct Meters {
    counters: [Family<[(&'static str, String); 1], Counter>; 4],
    pub run_seconds: Histogram,
    pub source_read_at: Gauge,
}

impl Default for Meters {
    fn default() -> Self {
        let counters = COUNTERS.map(|spec| {
            let family = Family::default();
            for &value in spec.values {
                drop(family.get_or_create(&[(spec.label, value.to_owned())]));
            }
            family
        });
        let run_seconds = Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14400.0]);
        Self { counters, run_seconds, source_read_at: Gauge::default() }
    }
}

impl Meters {
    pub fn count(&self, meter: Meter, value: String) {
        self.counters[meter as usize].get_or_create(&[(COUNTERS[meter as usize].label, value)]).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        for (spec, family) in COUNTERS.iter().zip(&self.counters) {
            registry.register(spec.name, spec.help, family.clone());
        }
        registry.register("run_duration_seconds", "From a run's creation to its end", self.run_seconds.clone());
        registry.register(
            "source_read_timestamp_seconds",
            "When the repository last answered",
            self.source_read_at.clone(),
        );
    }
}
