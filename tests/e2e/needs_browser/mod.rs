//! The dashboard, in headless Chromium. With `SCREENSHOTS=DIR`, these tests save what they see.

mod double_click;
mod driver;
mod needs_gitea;
mod shop;
mod size;

use self::driver::Browser;
use crate::support::*;

// WebDriver's codes for keys.
const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const DOWN: &str = "\u{e015}";
const ESCAPE: &str = "\u{e00c}";

fn logged_in(sandbox: &Sandbox) -> Browser {
    let browser = Browser::start(sandbox);
    browser.go(&sandbox.belay(&["dashboard"]).ok());
    browser
}

#[test]
#[ignore = "needs Chromium"]
fn a_person_logs_in_watches_a_commit_deploy_approves_production_and_sees_a_rollback() {
    let sandbox = shop::opened();
    let _daemon = sandbox.serve(&[]);
    shop::stock(&sandbox);
    let browser = Browser::start(&sandbox);
    let url = sandbox.read("state/url");

    browser.emulate(1280, "light");
    browser.go(&url);
    browser.screenshot("login");
    let token = sandbox.token("ops", &["--role", "approver", "--role", "deployer"]);
    browser.fill("[name=token]", &format!("{token}{ENTER}"));
    browser.sees("#service-checkout [data-label=staging]", "2.7.0");
    browser.eval("window.isSamePage = true");

    // The page follows a commit without being loaded again.
    shop::release(&sandbox, "checkout", "2.8.0", "Round totals to the cent");
    browser.sees("#service-checkout [data-label=staging] [data-state=deploying]", "2.7.0 → 2.8.0");
    assert_eq!(browser.eval("window.isSamePage"), true);
    browser.click("#service-checkout [data-state=deploying]");
    browser.sees("[data-live] pre", "installing checkout 2.8.0");
    browser.screenshot("run-deploying");
    sandbox.open("2.8.0");
    browser.sees("details[open] pre", "checkout is up");

    browser.sees(".approval", "2.7.0 → 2.8.0");
    browser.screenshot("run-approval");
    browser.fill(".approval [name=comment]", &format!("Staging looks fine{ENTER}"));
    browser.click("button[value=approve]");
    browser.sees("h1", "succeeded");
    browser.sees(".vote", "Staging looks fine");

    // The keys `g` and `o` lead to the overview, which then shows a rollback, an approval and a deployment.
    browser.press("go");
    browser.sees("#service-checkout [data-label=production]", "2.8.0");
    let run = shop::release(&sandbox, "search", "5.1.0", "Rank results by margin");
    browser.sees("#service-search [data-state=held]", "5.0.2");
    shop::release(&sandbox, "catalog", "1.15.0", "Add seasonal ranges");
    browser.sees("#calls", "waits for approval of deployments to production");
    shop::release(&sandbox, "payments", "3.5.0", "Retry declined cards once");
    browser.sees("#service-payments [data-state=deploying]", "3.5.0");
    browser.screenshot("overview");
    browser.click(&format!("#run-{run} a"));
    browser.sees(".reason", "search in staging (5.1.0) was rolled back to release");
    browser.sees(".reason", "failed: latency: ");
    browser.sees("figure", "previous release");
    browser.screenshot("run-rollback");
    assert_eq!(browser.errors(), [""; 0]);

    browser.click("#account summary");
    browser.click("[action='/logout'] button");
    browser.sees("h1", "Log in");
    assert!(browser.errors().iter().all(|error| error.contains("401")));

    // Every page takes its colours and fits its window, and loads nothing from elsewhere.
    let pages = [
        ("overview", "/".to_owned()),
        ("run", format!("/runs/{run}")),
        ("target", "/target?service=checkout".to_owned()),
    ];
    let others = ["runs", "dora", "schedule", "problems", "audit", "start"].map(|name| (name, format!("/{name}")));
    browser.go(&sandbox.belay(&["dashboard"]).ok());
    for (width, scheme, background) in [(1280, "dark", "rgb(14, 17, 22)"), (360, "light", "rgb(245, 246, 248)")] {
        browser.emulate(width, scheme);
        for (name, path) in pages.iter().chain(&others) {
            browser.go(&format!("{url}{path}"));
            assert_eq!(browser.eval("getComputedStyle(document.body).backgroundColor"), background);
            let fits = "document.documentElement.scrollWidth <= innerWidth";
            assert_eq!(browser.eval(fits), true, "{path} is wider than {width}");
            let is_self_contained =
                "performance.getEntriesByType('resource').every(entry => entry.name.startsWith(location.origin))";
            assert_eq!(browser.eval(is_self_contained), true);
            browser.screenshot(&format!("{name}-{width}-{scheme}"));
        }
    }
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn runs_and_targets_are_acted_on_and_outside_text_stays_text() {
    const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";
    let sandbox = Sandbox::with(&format!(
        "{}#- web.yaml\nservice: {{id: web}}\n---\nenvironment: {{name: live, type: production}}
#- ask.yaml
pipeline:
  inputs: {{note: {{required: true}}, size: {{enum: [s, l], default: s}}, late: {{execution_input: true}}}}
  stages:
    - service: web
      environment: live
      steps:
        - {{run: 'printf \"\\033[31m%s\\033[0m\\n\" \"$NOTE\"; note $SIZE; test -e \"$SANDBOX/open-step\"', env: {{NOTE: '${{{{ inputs.note }}}}', SIZE: '${{{{ inputs.size }}}}'}}, on-failure: {{errors: all, action: manual-intervention}}}}
        - note ${{{{ inputs.late }}}}",
        app("1")
    ));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let browser = logged_in(&sandbox);

    // A run whose commit message is markup is cancelled, and tried again.
    sandbox.write(&app("slow"));
    sandbox.shell(&format!("git commit -qam '{MARKUP}' -m '{MARKUP}'"));
    browser.sees("#run-2", MARKUP);
    browser.click("#run-2 a");
    browser.click("#cancel summary");
    browser.click("#cancel button");
    browser.sees("h1", "cancelled");
    sandbox.open("slow");
    browser.click("#retry");
    browser.sees("h1", "#3 succeeded");

    // From here to the rollback, only keys are used.
    browser.press("go");
    browser.sees("h1", "Overview");
    browser.press(&format!("j{DOWN}"));
    assert_eq!(browser.eval("document.activeElement.innerText"), "web");
    browser.press("/ap");
    browser.until("document.querySelectorAll('.grid tbody tr').length == 1 && document.activeElement.value == 'ap'");
    browser.press(&format!("{ESCAPE}j{RIGHT}{ENTER}"));
    browser.sees("h1", "api in default");
    browser.fill("#rollback-0 summary", ENTER);
    browser.press(&format!("{TAB}{ENTER}"));
    browser.sees("h1", "#4 succeeded");
    browser.click(".job h2 a");
    browser.click("[action='/do/resume'] button");
    browser.sees("#target-0 header", "held");
    assert_eq!(sandbox.take_journal(), ["1", "slow", "1", "slow", "1"]);

    // A form starts a run whose input is markup, which then appears in a log.
    for (decision, shown) in [("reject", "rejected"), ("approve", "approved")] {
        browser.go(&format!("{}/start?pipeline=ask", sandbox.read("state/url")));
        browser.click("#start");
        browser.sees("#toast.bad", "note");
        browser.fill("[name='input:note']", MARKUP);
        browser.click("[name='input:size'] [value=l]");
        browser.click("#start");
        browser.click(&format!("button[value={decision}]"));
        browser.sees(".vote", shown);
    }
    browser.sees("[name=choice]", "Try again");
    browser.click("summary.line:not([open] > *), .step[open] pre");
    browser.until(&format!("document.querySelector('.step pre').textContent == '{MARKUP}\\n'"));
    sandbox.open("step");
    browser.click("[name=choice][value=retry]");
    browser.fill("[name='input:late']", &format!("later{ENTER}"));
    browser.sees("h1", "#6 succeeded");
    assert_eq!(sandbox.journal(), ["l", "l", "later"]);
    assert_eq!(browser.eval("document.querySelectorAll('main img, main script').length"), 0);

    browser.click("#account summary");
    browser.click("button[data-theme=dark]");
    browser.press(&format!("{ESCAPE}ga"));
    browser.sees("main", "intervene");
    assert_eq!(browser.eval("getComputedStyle(document.body).backgroundColor"), "rgb(14, 17, 22)");
    assert!(browser.errors().iter().all(|error| error.contains("/do/run") && error.contains("422")));
}

#[test]
#[ignore = "needs Chromium"]
fn an_update_leaves_what_a_person_is_typing_or_reading_and_still_brings_the_end_of_a_log() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let browser = logged_in(&sandbox);
    let url = sandbox.read("state/url");

    browser.go(&format!("{url}/target?service=api"));
    browser.click("#pause-0 summary");
    browser.fill("[name=reason]", "incident");
    sandbox.commit(&app("slow"));
    browser.sees("#target-0 header", "deploying");
    sandbox.open("slow");
    browser.sees("#target-0 header", "live");
    assert_eq!(browser.eval("document.activeElement.checkVisibility() && document.activeElement.value"), "incident");

    sandbox.commit("#- long.yaml\npipeline: {on: push, stages: [{steps: ['seq 300; hold end; echo last; exit 1']}]}");
    wait_for("the run", || sandbox.json(&["runs"]).get(2).cloned());
    browser.go(&format!("{url}/runs/3"));
    browser.sees("[data-live] pre", "300");
    browser.eval("document.querySelector('.log pre').scrollTop = 100");
    sandbox.open("end");
    browser.sees(".log pre", "last");
    assert_eq!(browser.eval("document.querySelector('.log pre').scrollTop"), 100);
}
