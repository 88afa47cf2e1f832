//! The time until Chromium has drawn a page: the grid with 1,000 services beside one with 10, and a run with
//! a log of 50 MiB beside one with a line.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::driver::Browser;
use crate::measure::{Round, compare};
use crate::support::{Daemon, Sandbox, wait_for};

const ROUNDS: usize = 30;
const PRINT_50_MIB: &str = "yes a line of a long log, of fifty bytes with its end | head -c 52428800";

/// Sets `window.drawn` to the page's age in milliseconds, after the first frame that has the grid or the log.
const NOTE_WHEN_DRAWN: &str = "
    const look = () => document.querySelector('.grid, pre[data-read]') && document.readyState != 'loading'
        ? requestAnimationFrame(() => setTimeout(() => window.drawn = performance.now()))
        : requestAnimationFrame(look);
    look()";

pub fn run() {
    if Command::new("chromedriver").arg("--version").output().is_err() {
        println!("not measured: it needs Chromium and chromedriver");
        return;
    }
    let (small, _small_daemon) = serving(10, "true");
    let (large, _large_daemon) = serving(1000, PRINT_50_MIB);

    let browser = Browser::start(&small);
    for sandbox in [&small, &large] {
        let login_link = sandbox.belay(&["dashboard"]).ok();
        browser.go(&login_link);
    }
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", &json!({"source": NOTE_WHEN_DRAWN}));

    let compare_page = |what: &str, path: &str| {
        compare(what, ROUNDS, |_| Round {
            baseline: time_page(&browser, &small, path),
            subject: time_page(&browser, &large, path),
        });
    };
    compare_page("the grid, with 10 and 1,000 services", "/");
    compare_page("a run, with a log of a line and of 50 MiB", "/runs/1");
}

/// Serves this many services in three environments each. Run 1 has failed, with the output of `script` as its log.
fn serving(services: usize, script: &str) -> (Sandbox, Daemon) {
    let mut entities = Vec::new();
    for number in 0..services {
        entities.push(format!("service: {{id: s{number}}}"));
    }
    for id in ["a", "b", "c"] {
        entities.push(format!("environment: {{id: {id}}}"));
    }
    let sandbox = Sandbox::with(&format!(
        "#- all.yaml\n{}
#- ship.yaml\npipeline: {{on: push, service: all, environment: [a, b, c], stages: [{{steps: ['true']}}]}}
#- talk.yaml\npipeline: {{stages: [{{steps: ['{script}; echo end; false']}}]}}",
        entities.join("\n---\n")
    ));
    let daemon = sandbox.serve(&["--adopt"]);
    sandbox.settle();
    sandbox.belay(&["run", "talk", "--wait"]).failed();
    (sandbox, daemon)
}

fn time_page(browser: &Browser, sandbox: &Sandbox, path: &str) -> Duration {
    browser.go(&format!("{}{path}", sandbox.read("state/url")));
    let milliseconds = wait_for("the page", || browser.eval("window.drawn").as_f64());
    Duration::from_secs_f64(milliseconds / 1000.0)
}
