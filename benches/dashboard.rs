//! The time until Chromium has drawn a page: the grid with 1,000 services beside one with 10, and a run with
//! a log of 50 MiB beside one with a line.

// The benchmark uses only part of what the tests share.
#![allow(dead_code)]

#[path = "../tests/e2e/needs_browser/driver.rs"]
mod driver;
#[path = "../tests/e2e/http.rs"]
mod http;
#[path = "../tests/e2e/support.rs"]
mod support;

use self::driver::Browser;
use self::support::{Daemon, Sandbox};

const ROUNDS: usize = 30;

/// Each service is in three environments.
fn serving(services: usize, script: &str) -> (Sandbox, Daemon) {
    let names = (0..services)
        .map(|number| format!("service: {{id: s{number}}}"))
        .chain(["a", "b", "c"].map(|id| format!("environment: {{id: {id}}}")));
    let sandbox = Sandbox::with(&format!(
        "#- all.yaml\n{}
#- ship.yaml\npipeline: {{on: push, service: all, environment: [a, b, c], stages: [{{steps: ['true']}}]}}
#- talk.yaml\npipeline: {{stages: [{{steps: ['{script}; echo end; false']}}]}}",
        Vec::from_iter(names).join("\n---\n")
    ));
    let daemon = sandbox.serve(&["--adopt"]);
    sandbox.settle();
    sandbox.belay(&["run", "talk", "--wait"]).failed();
    (sandbox, daemon)
}

fn main() {
    let sizes = [
        serving(10, "true"),
        serving(1000, "yes a line of a long log, of fifty bytes with its end | head -c 52428800"),
    ];
    let browser = Browser::start(&sizes[0].0);
    sizes.iter().for_each(|(sandbox, _)| browser.go(&sandbox.belay(&["dashboard"]).ok()));
    let watcher = "const look = () => document.querySelector('.grid, pre[data-read]') && document.readyState != 'loading'
        ? requestAnimationFrame(() => setTimeout(() => window.drawn = performance.now())) : requestAnimationFrame(look); look()";
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", &serde_json::json!({"source": watcher}));
    for (what, path) in
        [("the grid, with 10 and 1,000 services", "/"), ("a run, with a log of a line and of 50 MiB", "/runs/1")]
    {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((sandbox, _), times) in sizes.iter().zip(&mut times) {
                browser.go(&format!("{}{path}", sandbox.read("state/url")));
                times.push(support::wait_for("the page", || browser.eval("window.drawn").as_f64()));
            }
        }
        let [small, large] = times.map(|mut all| {
            all.sort_by(f64::total_cmp);
            all[ROUNDS / 2]
        });
        println!("{what}: median {small:.0} ms and {large:.0} ms, {:.1} times as long", large / small);
    }
}
