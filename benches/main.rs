//! The figures of docs/performance.md, each beside its baseline. `cargo bench -- NAME...` runs some of them.

mod cluster;
mod dashboard;
mod fan_out;
mod history;
mod kubernetes;
mod latency;
mod measure;
mod offline;
mod record;
mod rollback;
mod shop;
mod writer;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/needs_browser/driver.rs"]
mod driver;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/http.rs"]
mod http;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/mod.rs"]
mod support;

const BENCHMARKS: [(&str, fn()); 9] = [
    ("latency", latency::run),
    ("fan-out", fan_out::run),
    ("writer", writer::run),
    ("offline", offline::run),
    ("history", history::run),
    ("record", record::run),
    ("dashboard", dashboard::run),
    ("rollback", rollback::run),
    ("kubernetes", kubernetes::run),
];

fn main() {
    // Cargo adds flags of its own, such as `--bench`.
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    for name in &chosen {
        assert!(names.contains(&name.as_str()), "the benchmarks are {names:?}");
    }

    for (name, run) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("\n## {name}");
            run();
        }
    }
}
