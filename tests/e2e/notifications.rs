//! Notifications, to stand-ins for the hosted services.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::receiver::{Received, Receiver};
use crate::support::*;

const PUBLIC: &str = "https://belay.example";

/// Returns a file of notifications, each given as its keys in flow style. `URL` stands for the receiver's.
pub fn rules(receiver: &Receiver, notifications: &[&str]) -> String {
    let mut documents = Vec::new();
    for keys in notifications {
        documents.push(format!("notification: {{{keys}}}").replace("URL", &receiver.url));
    }
    format!("#- notify.yaml\n{}\n", documents.join("\n---\n"))
}

/// Starts a daemon with a public URL, and with `hunter22` as the secret `key`.
fn serve(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    let mut command = sandbox.command(BELAY);
    command.env("BELAY_SECRET_KEY", "hunter22");
    command.args(["serve", "--repo", ".", "--public-url", PUBLIC]).args(options);
    sandbox.start(&mut command)
}

/// Returns the text at a JSON pointer in each request's body, or `-` where there is none.
fn field(requests: &[Received], pointer: &str) -> Vec<String> {
    let mut values = Vec::new();
    for request in requests {
        let value = request.json.pointer(pointer).and_then(Value::as_str);
        values.push(value.unwrap_or("-").to_owned());
    }
    values
}

#[test]
fn a_signed_webhook_hears_of_each_event_once_and_in_order() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let production = "#- live.yaml\nenvironment: {name: live, type: production}\n#- release.yaml\npipeline: {service: api, environment: live, stages: [{steps: ['true']}]}\n";
    let everywhere = "name: all, uses: webhook, on: [start, success, failure, rollback, approval, broken-commit], with: {url: 'URL/all', secret: '${{ secrets.key }}'}";
    let live_only =
        "name: live, uses: webhook, on: all, environments: live, with: {url: 'URL/live', headers: {x-team: shop}}";
    sandbox.commit(&[&app("bad-0"), production, &rules(&receiver, &[everywhere, live_only])].concat());
    let daemon = serve(&sandbox, &[]);
    sandbox.settle();
    sandbox.deploy(&app("1"));
    let commit = sandbox.commit(&app("bad-1"));
    sandbox.settle();
    sandbox.belay(&["run", "release"]).ok();
    sandbox.drain();

    // A restart sends nothing again.
    daemon.stop();
    let _daemon = serve(&sandbox, &[]);
    sandbox.belay(&["reject", "4"]).ok();
    // A commit that breaks a notification is still reported through that notification.
    sandbox.deploy(&rules(&receiver, &[&everywhere.replace("uses", "usez"), live_only]));
    sandbox.deploy("#- README.md\nStill broken, and no news.");
    sandbox.drain();

    let requests = receiver.under("/all");
    assert_eq!(
        field(&requests, "/event"),
        ["start", "failure", "start", "success", "start", "rollback", "start", "approval", "broken-commit"]
    );
    assert_eq!(field(&receiver.under("/live"), "/event"), ["start", "approval", "end", "broken-commit"]);
    assert_eq!(receiver.under("/live")[0].headers["x-team"], "shop");

    let body_of = |event: &str| &requests.iter().find(|request| request.json["event"] == event).unwrap().json;
    let rollback = body_of("rollback");
    assert_eq!(rollback["title"], "api in default (bad-1) was rolled back to release 2 (1)");
    assert_eq!(rollback["url"], format!("{PUBLIC}/runs/3"));
    assert_eq!(rollback["commit"], commit);
    assert_eq!(rollback["targets"][0]["service"], "api");
    assert_has(rollback["detail"].as_str().unwrap(), "exited with status 3");
    assert_has(body_of("broken-commit")["detail"].as_str().unwrap(), "notify.yaml:1:27: unknown key `usez`");

    for request in &requests {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(b"hunter22").unwrap().chain_update(&request.text);
        let signature: String = mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(request.headers["x-hub-signature-256"], format!("sha256={signature}"));
        assert_eq!(request.headers["idempotency-key"], request.json["id"].as_str().unwrap());
    }
}

#[test]
fn each_service_gets_its_own_form_and_a_commit_message_stays_text() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let notifications = [
        "name: slack, uses: slack, with: {webhook: 'URL/slack/${{ secrets.key }}'}",
        "name: teams, uses: ms-teams, with: {keys: ['URL/teams/1', 'URL/teams/2']}",
        "name: pager, uses: pager-duty, on: [failure, success], with: {key: '${{ secrets.key }}', url: 'URL/pager'}",
        "name: github, uses: github, with: {token: '${{ secrets.key }}', url: 'URL/github', repo: a/b}",
        "name: gitlab, uses: gitlab, with: {token: '${{ secrets.key }}', url: 'URL/gitlab', repo: a/b, context: cd}",
    ];
    sandbox.commit(&[app("1"), rules(&receiver, &notifications)].concat());
    let _daemon = serve(&sandbox, &[]);
    sandbox.settle();
    sandbox.write(&app("bad"));
    let commit = sandbox.shell("git commit -qam '<!channel> & [a](http://b.example)'; git rev-parse HEAD");
    sandbox.settle();
    sandbox.deploy(&app("2"));
    sandbox.drain();

    let title = "api in default (bad) was rolled back to release 1 (1)";
    let link = format!("{PUBLIC}/runs/2");
    let origin = format!("Run 2 of ship · {} <!channel> & [a](http://b.example) · by Tester", &commit[..7]);

    let [slack] = &receiver.under("/slack/hunter22")[..] else { panic!("Slack is told once") };
    assert_eq!(slack.json["text"], title);
    assert_eq!(
        slack.json["attachments"][0]["blocks"][1],
        json!({"type": "context", "elements": [
            {"type": "plain_text", "text": origin.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "emoji": false},
            {"type": "mrkdwn", "text": format!("<{link}|Open in belay>"), "verbatim": true},
        ]})
    );

    let teams = receiver.under("/teams");
    assert_eq!(field(&teams, "/attachments/0/contentType"), ["application/vnd.microsoft.card.adaptive"; 2]);
    let card = &teams[0].json["attachments"][0]["content"];
    let origin_line = &card["body"][2]["inlines"][0];
    assert_eq!(card["version"], "1.4");
    assert_eq!(origin_line["type"], "TextRun");
    assert_eq!(origin_line["text"], origin);
    assert_eq!(card["actions"][0]["url"], link);

    let alerts = receiver.under("/pager/v2/enqueue");
    let changes = receiver.under("/pager/v2/change/enqueue");
    assert_eq!(field(&alerts, "/event_action"), ["trigger", "resolve"]);
    assert_eq!(alerts[0].json["dedup_key"], alerts[1].json["dedup_key"]);
    let payload = &alerts[0].json["payload"];
    assert_eq!(alerts[0].json["routing_key"], "hunter22");
    assert_eq!(payload["summary"], title);
    assert_eq!(payload["severity"], "error");
    assert_eq!(payload["component"], "api");
    assert_eq!(field(&changes, "/payload/summary"), ["Run 1 of ship succeeded", "Run 3 of ship succeeded"]);

    let github = receiver.under(&format!("/github/api/v3/repos/a/b/statuses/{commit}"));
    assert_eq!(field(&github, "/context"), ["belay/validate", "belay/ship", "belay/ship"]);
    assert_eq!(field(&github, "/state"), ["success", "pending", "failure"]);
    let failure = &github[2];
    assert_eq!(failure.json["target_url"], link);
    assert_eq!(failure.headers["authorization"], "Bearer hunter22");

    let gitlab = receiver.under(&format!("/gitlab/api/v4/projects/a%2Fb/statuses/{commit}"));
    assert_eq!(field(&gitlab, "/name"), ["cd/validate", "cd/ship", "cd/ship"]);
    assert_eq!(field(&gitlab, "/state"), ["success", "running", "failed"]);
    assert_eq!(gitlab[0].headers["private-token"], "hunter22");
    assert_eq!(sandbox.shell_in("", "grep -rl hunter22 state daemon.log || true"), "");
}

#[test]
fn the_outbox_outlasts_a_crash_respects_retry_after_and_holds_up_nothing() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let stuck = "name: stuck, uses: webhook, on: start, with: {url: 'URL/hang'}";
    let busy = "name: busy, uses: webhook, on: [start, success], with: {url: 'URL/busy/${{ secrets.key }}'}";
    receiver.answers.lock().unwrap().extend([(429, Some("600")), (503, None), (202, None), (410, None)]);
    sandbox.commit(&[app("1"), rules(&receiver, &[stuck, busy])].concat());
    sandbox.write_time("01 09:00");
    let clock = ["--clock-file", &sandbox.text("clock")];
    let daemon = serve(&sandbox, &clock);
    assert_eq!(targets(&sandbox.settle()), ["api default live 1"]);
    assert_has(
        sandbox.wait_for_problem("notification busy")["message"].as_str().unwrap(),
        "cannot send it yet: got status 429 /busy/***",
    );
    receiver.wait("/hang", 1);
    drop(daemon);

    // The request that the crash cut short is sent again, with the same id.
    let _daemon = serve(&sandbox, &clock);
    let hung = receiver.wait("/hang", 2);
    assert_eq!(hung[0].json["id"], hung[1].json["id"]);

    let oldest_busy_message = || {
        let outbox = sandbox.json(&["notifications"]);
        list(&outbox).iter().rfind(|message| message["notification"] == "busy").unwrap().clone()
    };
    // Editing the notification does not cut short the wait that `Retry-After` asked for.
    sandbox.deploy(&rules(&receiver, &[stuck, &busy.replace("[start, success]", "[success, start]")]));
    sandbox.set_time("01 09:09");
    assert_eq!(oldest_busy_message()["tries"], 1);
    assert_eq!(oldest_busy_message()["next_try"], "2035-01-01T09:10:00.000Z");
    sandbox.set_time("01 09:10");
    wait_until("the second try", || oldest_busy_message()["tries"] == 2);
    sandbox.set_time("01 09:11");
    assert_eq!(field(&receiver.wait("/busy", 4), "/event"), ["start", "start", "start", "success"]);
    assert_has(sandbox.wait_for_problem("gave up")["hint"].as_str().unwrap(), "belay notifications --test 'busy'");

    assert_has(&sandbox.belay(&["notifications", "--test", "bussy"]).failed(), "did you mean `busy`?");
    sandbox.belay(&["notifications", "--test", "busy"]).ok();
    sandbox.wait_for_status("the warning to go", |status| list(&status["diagnostics"]).is_empty());
}

#[test]
fn letters_that_wait_follow_a_corrected_address_and_once_waits_for_a_first_try() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let without_address = "name: chat, uses: webhook, on: [start, end], with: {url: '${{ secrets.unset }}'}";
    sandbox.commit(&(app("1") + &rules(&receiver, &[without_address])));
    assert_has(&sandbox.once(&[]).stderr, "the secret `unset` is not set");
    sandbox.commit(&rules(&receiver, &["name: chat, uses: webhook, on: [start, end], with: {url: 'URL/chat'}"]));
    sandbox.once(&[]).ok();
    assert_eq!(field(&receiver.under("/chat"), "/event"), ["start", "success"]);
}

#[test]
fn a_pipelines_own_notifications_take_harnesss_events_in_both_versions() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let files = "#- one.yaml
pipeline:
  on: push
  env: {ROOM: ops}
  notifications:
    - {id: hook, uses: webhook, with: {url: 'URL/one/<+pipeline.variables.ROOM>'}, on: [{pipeline: [failed]}, {stage: [start, {failed: [b]}]}, {step: failed}]}
    - {id: off, disabled: true, uses: webhook, with: {url: 'URL/off'}}
  stages: [{id: a, steps: ['true']}, {id: b, steps: ['false']}]
#- zero.yaml
pipeline:
  identifier: zero
  on: push
  notificationRules:
    - name: Hook
      enabled: true
      pipelineEvents: [{type: PipelineSuccess}, {type: StageSuccess, forStages: [AllStages]}]
      notificationMethod: {type: Webhook, spec: {webhookUrl: 'URL/zero', userGroups: []}}
  stages: [{steps: ['true']}]";
    sandbox.commit(&files.replace("URL", &receiver.url));
    sandbox.once(&[]).failed();
    assert_eq!(
        field(&receiver.under("/one/ops"), "/event"),
        ["stage-start", "stage-start", "step-failed", "stage-failed", "run-failed"]
    );
    assert_eq!(field(&receiver.under("/zero"), "/event"), ["stage-success", "success"]);
    assert_eq!(receiver.under("/").len(), 7);
}

#[test]
fn a_commit_that_fails_everywhere_sends_a_bounded_number_of_messages() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let services: Vec<String> = (0..25).map(|number| format!("service: {{id: s{number}}}")).collect();
    let services = services.join("\n---\n");
    let pipeline = "#- ship.yaml\npipeline: {on: push, service: all, stages: [{steps: ['false']}]}\n";
    let notifications = rules(
        &receiver,
        &[
            "name: all, uses: slack, with: {webhook: URL/all}",
            "name: one, services: s9, uses: slack, with: {webhook: URL/one}",
        ],
    );
    sandbox.commit(&format!("#- services.yaml\n{services}\n{pipeline}{notifications}"));
    sandbox.once(&[]).failed();
    assert_eq!(field(&receiver.under("/one"), "/text"), ["s9 in default failed"]);
    let titles = field(&receiver.under("/all"), "/text");
    assert_eq!(titles.len(), 21);
    assert_eq!(titles.iter().filter(|title| title.starts_with("More than 20 targets")).count(), 1);
}

#[test]
fn an_alert_ends_only_with_the_trouble_that_it_names() {
    let receiver = Receiver::start();
    let sandbox = Sandbox::new();
    let files = "#- more.yaml
service: {name: web}
---
environment: {name: live, type: production}
---
pipeline: {name: backup, service: api, stages: [{release: false, steps: ['test -e \"$SANDBOX/fine\"']}]}
---
pipeline: {name: both, service: [api, web], environment: test, stages: [{steps: ['test $BELAY_SERVICE = web']}]}
---
environment: {name: test}
---
pipeline: {name: release, service: api, environment: live, stages: [{steps: ['true']}]}
";
    let pager = "name: pager, uses: pagerduty, on: [failure, approval], with: {key: k, url: URL/pager}";
    let statuses = "name: statuses, uses: github, with: {token: t, url: URL/github, repo: a/b}";
    sandbox.commit(&[&app("1"), files, &*rules(&receiver, &[pager, statuses])].concat());
    let _daemon = serve(&sandbox, &[]);
    sandbox.settle();
    let open_alerts = || {
        sandbox.rest();
        sandbox.drain();
        let mut keys = std::collections::BTreeSet::new();
        for alert in receiver.under("/pager/v2/enqueue") {
            let key = alert.json["dedup_key"].to_string();
            if alert.json["event_action"] == "trigger" {
                keys.insert(key);
            } else {
                keys.remove(&key);
            }
        }
        keys.len()
    };
    // A good deployment does not resolve the backup's alert, nor a good backup the deployment's.
    sandbox.belay(&["run", "backup", "--wait"]).failed();
    sandbox.deploy(&app("2"));
    assert_eq!(open_alerts(), 1);
    sandbox.deploy(&app("bad"));
    std::fs::write(sandbox.path("fine"), "").unwrap();
    sandbox.belay(&["run", "backup", "--wait"]).ok();
    assert_eq!(open_alerts(), 1);

    // An alert is resolved even after its notification has been renamed.
    sandbox.deploy(&rules(&receiver, &[&pager.replace("name: pager", "name: ops"), statuses]));
    sandbox.belay(&["rollback", "api", "default"]).ok();
    assert_eq!(open_alerts(), 0);

    // An approval's alert is resolved once someone has decided.
    sandbox.belay(&["run", "release"]).ok();
    assert_eq!(open_alerts(), 1);
    sandbox.belay(&["reject", &sandbox.json(&["runs"])[0]["id"].to_string()]).ok();
    assert_eq!(open_alerts(), 0);
    let commit_status = || receiver.under("/github").pop().unwrap().json;
    assert_eq!(commit_status()["state"], "failure");

    // A later success for `web` does not hide the failure of `api`.
    sandbox.belay(&["run", "both", "--wait"]).failed();
    sandbox.belay(&["run", "both", "--service", "web", "--wait"]).ok();
    assert_eq!(open_alerts(), 1);
    assert_eq!(commit_status()["state"], "failure");
    assert_has(commit_status()["description"].as_str().unwrap(), "succeeded, but api in test has failed");
}

#[test]
fn a_notification_that_could_not_work_is_refused() {
    let sandbox = Sandbox::with(&app("1"));
    for (rule, expected) in [
        ("uses: slak, with: {}", "did you mean `slack`?"),
        ("uses: slack, with: {}", "needs `webhook`"),
        ("uses: slack, with: {webhook: hooks}", "this is not a URL"),
        ("uses: slack, on: [failur], with: {webhook: 'http://a'}", "did you mean `failure`?"),
        ("uses: slack, with: {webhook: '${{ service.name }}'}", "`service`"),
        ("uses: email, with: {to: ops}", "`ops` is not an e-mail address"),
        ("uses: github, on: failure, with: {token: a}", "remove `on`"),
    ] {
        sandbox.write(&format!("#- notify.yaml\nnotification: {{{rule}}}"));
        let said = sandbox.belay(&["validate"]).failed();
        assert_has_all(&said, &[expected, "notify.yaml:1"]);
    }
    sandbox.write("#- notify.yaml\nnotification: {uses: email, services: apu, with: {to: ops@example.com}}");
    let said = sandbox.belay(&["validate"]).ok();
    assert_has_all(&said, &["there is no `smtp` connector", "did you mean `api`?"]);
}
