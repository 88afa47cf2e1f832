//! Counts what has happened since the start, for `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meter {
    Runs,
    Releases,
    Verifications,
    Notifications,
}

/// Each counter's name, meaning, label and values. Those start at zero, or `increase` would miss the first of each.
const COUNTERS: [(&str, &str, &str, &str); 4] = [
    ("runs", "Runs that have ended", "status", "succeeded failed rolled-back needs-attention cancelled superseded"),
    ("releases", "Verdicts on releases", "status", "succeeded failed rolled-back superseded"),
    ("verifications", "Verdicts of verify steps ", "verdict", "passed inconclusive failed"),
    ("notifications", "Tries at sending a notification", "result", "sent waiting failed"),
];

#[derive(Clone)]
pub struct Meters {
    counters: [Family<[(&'static str, String); 1], Counter>; 4],
    pub run_seconds: Histogram,
    pub source_read_at: Gauge,
}

impl Default for Meters {
    fn default() -> Self {
        let counters = COUNTERS.map(|(_, _, label, values)| {
            let family = Family::default();
            values.split(' ').for_each(|value| drop(family.get_or_create(&[(label, value.to_owned())])));
            family
        });
        let run_seconds = Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14400.0]);
        Self { counters, run_seconds, source_read_at: Gauge::default() }
    }
}

impl Meters {
    pub fn count(&self, meter: Meter, value: String) {
        self.counters[meter as usize].get_or_create(&[(COUNTERS[meter as usize].2, value)]).inc();
    }

    pub fn register(&self, registry: &mut Registry) {
        COUNTERS
            .iter()
            .zip(&self.counters)
            .for_each(|((name, help, ..), family)| registry.register(*name, *help, family.clone()));
        registry.register("run_duration_seconds", "From a run's creation to its end", self.run_seconds.clone());
        registry.register(
            "source_read_timestamp_seconds",
            "When the repository last answered",
            self.source_read_at.clone(),
        );
    }
}
