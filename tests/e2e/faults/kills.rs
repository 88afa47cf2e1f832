//! `kill -9` at random moments, under a stream of commits, schedules, webhooks and runs by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{client, readyz};
use crate::support::*;

const SERVICES: [&str; 3] = ["a", "b", "c"];

/// Each script notes something that is unique to its attempt, so a repeated note means a script that ran twice.
/// A deployment keeps a `.busy` folder for its target while it runs, and notes `overlap` if one is there already.
const PIPELINES: &str = r#"#- deploy.sh
#!/bin/sh
place=$SANDBOX/$BELAY_SERVICE-$BELAY_ENVIRONMENT
mkdir "$place.busy" || note overlap "$place"
$BELAY_ROLLBACK || note deploy "$BELAY_RUN" "$place"
note attempt "$BELAY_OUTPUT"; sleep "0.0$(($$ % 9))"; echo "$1" > "$place"
rmdir "$place.busy"
case $1 in bad*) exit 1 ;; esac
#- pipelines.yaml
environment: {name: staging}
---
environment: {name: live}
---
pipeline:
  name: ship
  on: push
  service: all
  environment: {sequential: true, items: [staging, live]}
  stages: [{steps: ['note attempt "$BELAY_OUTPUT"', './deploy.sh ${{ artifacts.primary.tag }}']}]
---
pipeline: {name: hook, on: webhook, stages: [{steps: ['note hook ${{ trigger.payload.key }}']}]}
---
pipeline: {name: tick, on: {schedule: [{cron: '* * * * *'}]}, stages: [{steps: ['note tick ${{ trigger.scheduled_at }}']}]}"#;

fn service(name: &str, tag: &str) -> String {
    format!("#- {name}.yaml\nservice: {{name: {name}, artifacts: {{primary: {{image: {name}, tag: {tag}}}}}}}\n")
}

/// What [`send_events`] has sent, and so what must not be lost.
#[derive(Default)]
struct Sent {
    /// The last tag that was committed for each service.
    tags: BTreeMap<&'static str, String>,
    /// The keys of the webhook calls that the daemon acknowledged.
    hooks: BTreeSet<String>,
    /// The ids of the runs by hand that the daemon acknowledged.
    runs: BTreeSet<u64>,
    commits: usize,
}

/// Commits, calls webhooks, starts runs and moves the clock at random, until `is_over` is set.
/// Sets `has_hook` once the daemon has acknowledged a webhook call.
fn send_events(sandbox: &Sandbox, mut random: fastrand::Rng, has_hook: &AtomicBool, is_over: &AtomicBool) -> Sent {
    let http = client();
    let token = sandbox.read("state/token");
    // Returns `None` unless the daemon acknowledges the request.
    let post = |path: &str, key: &str, body: Value| {
        let url = format!("{}{path}", sandbox.read("state/url"));
        let request = http.post(url).bearer_auth(token.trim()).header("idempotency-key", key);
        let response = request.json(&body).send().ok()?;
        if !response.status().is_success() {
            return None;
        }
        response.json::<Value>().ok()
    };

    let mut sent = Sent::default();
    let mut minute = 0;
    for event in 0.. {
        if is_over.load(Ordering::Relaxed) {
            break;
        }
        let name = SERVICES[random.usize(..SERVICES.len())];
        match random.u8(..10) {
            0..3 => {
                let tag = format!("{}{event}", if random.u8(..4) == 0 { "bad" } else { "v" });
                sandbox.commit(&service(name, &tag));
                sent.commits += 1;
                sent.tags.insert(name, tag);
            }
            // Some keys come again, as from a caller that has had no answer.
            3..7 => {
                let key = format!("k{}", event - random.u64(..3).min(event));
                if post("/hooks/pipelines/hook", &key, json!({"key": key})).is_some() {
                    sent.hooks.insert(key);
                }
                has_hook.store(!sent.hooks.is_empty(), Ordering::Relaxed);
            }
            7 => {
                let answer = post("/api/v1/runs", "", json!({"pipeline": "ship", "services": [name]}));
                if let Some(id) = answer.and_then(|answer| answer["runs"][0].as_u64()) {
                    sent.runs.insert(id);
                }
            }
            _ => {
                minute += 1;
                sandbox.write_time(&format!("{:02} {:02}:{:02}", 1 + minute / 1440, minute / 60 % 24, minute % 60));
            }
        }
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
    }
    sent
}

/// Lists every run, page by page.
fn all_runs(sandbox: &Sandbox) -> Vec<Value> {
    let mut runs = Vec::new();
    let mut before = u32::MAX.to_string();
    loop {
        let page = sandbox.json(&["runs", "--before", &before]);
        let Some(oldest) = list(&page).last() else { return runs };
        before = oldest["id"].to_string();
        runs.extend_from_slice(list(&page));
    }
}

/// Asserts that a target runs the tag that Git has, or that a bad tag was held in staging and never reached `live`.
fn assert_target_follows_git(sandbox: &Sandbox, target: &Value, sent: &Sent) {
    let [service, environment, state, version] =
        ["service", "environment", "state", "version"].map(|field| target[field].as_str().unwrap());
    let wanted = sent.tags.get(service).map_or("first", String::as_str);
    assert_eq!(sandbox.read(&format!("{service}-{environment}")).trim(), version);
    if wanted.starts_with("bad") {
        let expected_state = if environment == "staging" { "held" } else { "blocked" };
        assert!(!version.starts_with("bad"), "{target}");
        assert_eq!(state, expected_state, "{target}");
    } else {
        assert_eq!(state, "live", "{target}");
        assert_eq!(version, wanted, "{target}");
    }
}

#[test]
fn kills_lose_nothing_repeat_nothing_and_end_where_git_or_a_hold_says() {
    let kills = super::length(30, 500);
    let mut random = super::random();
    let is_over = AtomicBool::new(false);
    let sandbox = Sandbox::with(&(SERVICES.map(|name| service(name, "first")).concat() + PIPELINES));
    let daemon = sandbox.serve_at("01 00:00");
    sandbox.settle();
    drop(daemon);

    let clock = ["--clock-file", &sandbox.text("clock")];
    let has_hook = AtomicBool::new(false);
    let senders_random = random.fork();
    let sent = std::thread::scope(|threads| {
        let sending = threads.spawn(|| send_events(&sandbox, senders_random, &has_hook, &is_over));
        for kill in 0..kills * 10 {
            // On a busy machine, it may take more daemons before one has answered a webhook.
            if kill >= kills && has_hook.load(Ordering::Relaxed) {
                break;
            }
            let _killed = sandbox.spawn(sandbox.command(BELAY).args(["serve", "--repo", "."]).args(clock));
            // Three in four daemons get as far as serving, however slow the machine. The rest may be killed as they start.
            if random.u8(..4) > 0 {
                wait_for("the daemon", || client().get(format!("{}/readyz", sandbox.read("state/url"))).send().ok());
            }
            std::thread::sleep(Duration::from_millis(random.u64(..400)));
        }
        is_over.store(true, Ordering::Relaxed);
        sending.join().unwrap()
    });
    let _daemon = sandbox.serve(&clock);
    wait_until("the repository", || readyz(&sandbox) == 200);
    let status = sandbox.settle();

    let journal = sandbox.journal();
    let runs = all_runs(&sandbox);

    // No script ran twice, and no two deployments to one target overlapped.
    let mut notes = BTreeSet::new();
    for note in &journal {
        let is_new = notes.insert(note);
        assert!(is_new, "repeated: {note}");
        assert!(!note.starts_with("overlap"), "{note}");
    }

    // Nothing that the daemon acknowledged was lost.
    for key in &sent.hooks {
        assert!(notes.contains(&format!("hook {key}")), "lost the webhook call {key}");
    }
    for id in &sent.runs {
        assert!(runs.iter().any(|run| run["id"] == *id && run["trigger"] == "manual"), "lost run {id}");
    }
    for kind in ["hook", "tick"] {
        let started = runs.iter().filter(|run| run["pipeline"] == kind && run["status"] == "succeeded").count();
        assert!(started > 0, "{kind}");
        assert_eq!(started, notes.iter().filter(|note| note.starts_with(kind)).count(), "{kind}");
    }

    // No kill made a run fail.
    for run in &runs {
        assert!(matches!(run["status"].as_str(), Some("succeeded" | "rolled-back" | "superseded")), "{run}");
    }
    assert!(!sandbox.read("daemon.log").contains("delegate-restart"));

    // Firings that were due while the daemon was down become one.
    // It is skipped only if an earlier one is still running.
    let deliveries = sandbox.json(&["deliveries", "--pipeline", "tick"]);
    let last_firing = &deliveries[0];
    let now = sandbox.read("clock");
    assert!(last_firing["event"].as_str().unwrap().starts_with(now.trim_end_matches('Z')), "{last_firing} at {now}");
    let was_skipped = last_firing["detail"].as_str().unwrap().contains("has not ended");
    let has_run = notes.contains(&format!("tick {}", now.replace('Z', ".000Z")));
    assert_ne!(has_run, was_skipped, "{last_firing}");

    assert_eq!(list(&status["targets"]).len(), 2 * SERVICES.len());
    for target in list(&status["targets"]) {
        assert_target_follows_git(&sandbox, target, &sent);
    }
    println!(
        "{kills} kills: {} commits, {} acknowledged webhooks, {} runs, {} scripts",
        sent.commits,
        sent.hooks.len(),
        runs.len(),
        journal.len()
    );
}
