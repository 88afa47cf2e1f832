//! The time until Chromium has drawn a page: the grid with 1,000 services beside one with 10, and a run with
//! a log of 50 MiB beside one with a line.

use std::time::Duration;

use crate::driver::Browser;
use crate::measure::compare;
use crate::support::{Daemon, Sandbox, wait_for};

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

pub fn run() {
    if std::process::Command::new("chromedriver").arg("--version").output().is_err() {
        return println!("not measured: it needs Chromium and chromedriver");
    }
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
        compare(what, ROUNDS, |_| {
            sizes.each_ref().map(|(sandbox, _)| {
                browser.go(&format!("{}{path}", sandbox.read("state/url")));
                Duration::from_secs_f64(wait_for("the page", || browser.eval("window.drawn").as_f64()) / 1000.0)
            })
        });
    }
}
