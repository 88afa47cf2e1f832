//! Pages stay small, however much there is to show. `benches/dashboard.rs` measures how quick that makes them.

use super::logged_in;
use crate::support::*;

#[test]
#[ignore = "needs Chromium"]
fn a_thousand_services_and_a_log_of_fifty_mebibytes_make_small_pages() {
    let services = Vec::from_iter((0..1000).map(|number| format!("service: {{id: s{number:03}}}"))).join("\n---\n");
    let sandbox = Sandbox::with(&format!(
        "#- services.yaml\n{services}
#- ship.yaml\npipeline: {{on: push, service: all, stages: [{{steps: ['true']}}]}}
#- talk.yaml\npipeline: {{stages: [{{steps: [\"seq -f '%.0f é{}' 520000; hold more; echo the end\"]}}]}}",
        ".".repeat(92)
    ));
    let _daemon = sandbox.serve(&["--adopt"]);
    sandbox.settle();
    let browser = logged_in(&sandbox);
    browser.sees(".paging", "1–100 of 1000 services");
    browser.click("[rel=next]");
    browser.sees(".grid", "s199");
    browser.fill("#filter", "s99");
    browser.until("document.querySelectorAll('.grid tbody tr').length == 10");

    sandbox.belay(&["run", "talk"]).ok();
    browser.click("#run-1 a");
    browser.sees(".log pre", "\n520000 é");
    sandbox.open("more");
    browser.sees(".log pre", "\nthe end");
    assert!(sandbox.path("state/logs/1/1-0-0-0.log").metadata().unwrap().len() > 50 << 20);
    let first = "parseInt(document.querySelector('.log pre').textContent)";
    for _ in 0..10 {
        let before = browser.eval(first);
        browser.click("[data-earlier]");
        browser.until(&format!("{first} < {before}"));
    }
    let is_whole = format!(
        "document.querySelector('.log pre').textContent.trimEnd().split('\\n').every((line, at, all) => line == `${{{first} + at}} é{}`)",
        ".".repeat(92)
    );
    assert_eq!(browser.eval(&is_whole.replace(&format!("{first} + at"), "parseInt(all[0]) + at")), true);
    assert_eq!(browser.eval("document.querySelector('.log pre').textContent.length <= 1 << 20"), true);
    assert_eq!(browser.errors(), [""; 0]);
}
