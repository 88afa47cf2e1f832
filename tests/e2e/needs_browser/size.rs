//! Pages stay small, however much there is to show. `benches/dashboard.rs` measures how quick that makes them.

use super::logged_in;
use crate::support::*;

#[test]
#[ignore = "needs Chromium"]
fn a_thousand_services_and_a_log_of_fifty_mebibytes_make_small_pages() {
    let services: Vec<String> = (0..1000).map(|number| format!("service: {{id: s{number:03}}}")).collect();
    let services = services.join("\n---\n");
    let padding = ".".repeat(92);
    let sandbox = Sandbox::with(&format!(
        "#- services.yaml\n{services}
#- ship.yaml\npipeline: {{on: push, service: all, stages: [{{steps: ['true']}}]}}
#- talk.yaml\npipeline: {{stages: [{{steps: [\"seq -f '%.0f é{padding}' 520000; hold more; echo the end\"]}}]}}"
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

    // Earlier lines are loaded on request. None is lost or cut, and the page does not grow beyond a mebibyte.
    let first_number = "parseInt(document.querySelector('.log pre').textContent)";
    for _ in 0..10 {
        let before = browser.eval(first_number);
        browser.click("[data-earlier]");
        browser.until(&format!("{first_number} < {before}"));
    }
    let lines = "document.querySelector('.log pre').textContent.trimEnd().split('\\n')";
    let is_whole = format!("{lines}.every((line, at, all) => line == `${{parseInt(all[0]) + at}} é{padding}`)");
    assert_eq!(browser.eval(&is_whole), true);
    assert_eq!(browser.eval("document.querySelector('.log pre').textContent.length <= 1 << 20"), true);
    assert_eq!(browser.errors(), [""; 0]);
}
