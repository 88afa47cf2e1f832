//! A real Prometheus: as a health source, and as a reader of `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;

use crate::http::*;
use crate::receiver::serve;
use crate::support::*;
use crate::verification::verified;

/// Starts a Prometheus that scrapes one URL, and returns its own URL and its process.
/// `job` is the other keys of the scrape job, in flow style.
fn prometheus(sandbox: &Sandbox, scraped: &str, job: &str) -> (String, Daemon) {
    let target = scraped.trim_start_matches("http://");
    let config = format!(
        "{{global: {{scrape_interval: 200ms}}, scrape_configs: [{{job_name: it, static_configs: [{{targets: ['{target}']}}], {job}}}]}}"
    );
    std::fs::write(sandbox.path("prometheus.yml"), config).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let flags = ["--config.file=prometheus.yml", "--log.level=warn", &format!("--web.listen-address={address}")];
    let server = sandbox.spawn(sandbox.command("prometheus").args(flags).current_dir(sandbox.path("")));
    (format!("http://{address}"), server)
}

/// Waits for a query to give a series, and returns that.
fn wait_for_series(url: &str, query: &str) -> Value {
    wait_for(query, || {
        let request = client().get(format!("{url}/api/v1/query")).query(&[("query", query)]);
        let mut answer: Value = request.send().ok()?.json().ok()?;
        Some(answer["data"]["result"].get_mut(0)?.take())
    })
}

#[test]
#[ignore = "needs Prometheus"]
fn a_service_that_goes_bad_is_rolled_back_against_the_time_before_it() {
    let sandbox = Sandbox::new();
    // Between scrapes, the service handles 1,000 requests. 1% fail, or 20% while a bad version is live.
    let live = sandbox.path("live");
    let successes = Arc::new(AtomicU64::new(0));
    let failures = Arc::new(AtomicU64::new(0));
    let service = serve(axum::Router::new().fallback(async move || {
        let failing = if std::fs::read_to_string(&live).unwrap_or_default().contains("bad") { 200 } else { 10 };
        let good = successes.fetch_add(1000 - failing, Ordering::Relaxed);
        let bad = failures.fetch_add(failing, Ordering::Relaxed);
        format!("requests_total{{code=\"200\"}} {good}\nrequests_total{{code=\"500\"}} {bad}\n")
    }));
    let (url, _server) = prometheus(&sandbox, &service, "");
    let rate = "sum(irate(requests_total{code=~\"5..\"}[10s])) / sum(irate(requests_total[10s]))";
    let step = |query: &str| {
        format!(
            "verify: {{duration: 4s, interval: 200ms, health_sources: [{{name: errors, prometheus: {{url: '{url}/', query: '{query}'}}}}]}}"
        )
    };
    // Prometheus needs some healthy history to serve as the first baseline.
    let has_history = format!("max_over_time(({rate})[5s:200ms]) < 0.02 and count_over_time(({rate})[5s:200ms]) > 20");
    wait_for_series(&url, &has_history);

    sandbox.commit(&verified("1", &step(rate)));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_eq!(sandbox.samples()["detail"], "errors: 0.01 against 0.01 (1.00x)");

    // `bad-2` would pass if `bad-1` were its baseline.
    for tag in ["bad-1", "bad-2"] {
        sandbox.deploy(&verified(tag, &step(rate)));
        let samples = sandbox.samples();
        assert_has(samples["detail"].as_str().unwrap(), " against 0.01 (");
        assert!(samples["done"].as_u64() < Some(20), "a clear regression fails early: {samples}");
    }
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "rolled-back"]);
    assert_eq!(sandbox.read("live"), "1\n");

    for (query, expected) in
        [("requests_total", "gives 2 series"), ("absent_metric", "has no result"), ("sum(", "Prometheus says: ")]
    {
        let quick_step =
            step(query).replace("duration: 4s, interval: 200ms", "fail_no_data: true, duration: 80ms, interval: 10ms");
        sandbox.deploy(&verified("2", &quick_step));
        assert_has(sandbox.newest_run()["jobs"][0]["note"].as_str().unwrap(), expected);
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn it_reads_the_daemons_own_metrics() {
    let sandbox =
        Sandbox::with(&app("1").replace("name: api", "name: 'a\"p\\i'").replace("service: api", "service: all"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let (url, _server) =
        prometheus(&sandbox, &sandbox.read("state/url"), "authorization: {credentials_file: state/token}");
    assert_eq!(wait_for_series(&url, "belay_target_info{state=\"live\"}")["metric"]["service"], "a\"p\\i");
    for query in [
        "belay_runs_total{status=\"succeeded\"}",
        "belay_targets{state=\"live\"}",
        "belay_run_duration_seconds_count",
        "belay_ready",
    ] {
        assert_eq!(wait_for_series(&url, query)["value"][1], "1", "{query}");
    }
}
