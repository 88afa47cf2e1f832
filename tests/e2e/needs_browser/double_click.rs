//! A double click is one decision, even when another target's button moves under the pointer.

use serde_json::json;

use super::driver::Browser;
use super::logged_in;
use crate::support::*;

/// `count` is the click's place in a series of quick ones, as the system counts them.
fn click_first_ignore(browser: &Browser, count: u32) {
    let place = browser.eval("document.querySelector('[name=choice][value=ignore]').getBoundingClientRect().toJSON()");
    let x = place["x"].as_f64().unwrap() + 10.0;
    let y = place["y"].as_f64().unwrap() + 10.0;
    for kind in ["mousePressed", "mouseReleased"] {
        let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
        browser.devtools("Input.dispatchMouseEvent", &event);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_double_click_on_ignore_it_decides_one_target() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {id: api}
---
service: {id: db}
---
service: {id: web}
---
pipeline:
  id: ship
  on: push
  service: [api, db, web]
  stages: [{steps: [{run: 'false', on-failure: {errors: all, action: manual-intervention}}]}]",
    );
    let _daemon = sandbox.serve(&[]);
    assert_eq!(sandbox.rest()["active_runs"], json!([1]));
    let browser = logged_in(&sandbox);
    browser.go(&format!("{}/runs/1", sandbox.read("state/url")));
    browser.until("document.querySelectorAll('[value=ignore]').length == 3");
    browser.eval("document.addEventListener('submit', () => window.submits = (window.submits ?? 0) + 1)");

    // The second click counts neither at once nor after the page has settled.
    click_first_ignore(&browser, 1);
    browser.until("document.querySelectorAll('[value=ignore]').length == 2");
    click_first_ignore(&browser, 2);
    browser.until("!('settling' in document.body.dataset)");
    click_first_ignore(&browser, 2);
    assert_eq!(browser.eval("window.submits"), 1);

    // A new click does.
    click_first_ignore(&browser, 1);
    browser.until("document.querySelectorAll('[value=ignore]').length == 1");
    let actions = column(&sandbox.json(&["audit"]), "action");
    assert_eq!(actions.iter().filter(|action| *action == "intervene").count(), 2);
}
