//! Notifications, to stand-ins for the hosted services.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::receiver::{Received, Receiver};
use crate::support::*;

const PUBLIC: &str = "https://belay.example";

/// Each is the rest of a notification, in flow style. `URL` stands for the receiver's address.
pub fn rules(receiver: &Receiver, all: &[&str]) -> String {
    let documents =
        Vec::from_iter(all.iter().map(|rule| format!("notification: {{{rule}}}").replace("URL", &receiver.url)));
    format!("#- notify.yaml\n{}\n", documents.join("\n---\n"))
}

fn serve(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    let mut command = sandbox.command(BELAY);
    sandbox.start(
        command
            .env("BELAY_SECRET_KEY", "hunter22")
            .args(["serve", "--repo", ".", "--public-url", PUBLIC])
            .args(options),
    )
}

fn field(all: &[Received], pointer: &str) -> Vec<String> {
    all.iter().map(|one| one.json.pointer(pointer).and_then(Value::as_str).unwrap_or("-").to_owned()).collect()
}

#[test]
fn a_signed_webhook_hears_of_each_event_once_and_in_order() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
    let production = "#- live.yaml\nenvironment: {name: live, type: production}\n#- release.yaml\npipeline: {service: api, environment: live, stages: [{steps: ['true']}]}\n";
    let all = [
        "name: all, uses: webhook, on: [start, success, failure, rollback, approval, broken-commit], with: {url: 'URL/all', secret: '${{ secrets.key }}'}",
        "name: live, uses: webhook, on: all, environments: live, with: {url: 'URL/live', headers: {x-team: shop}}",
    ];
    sandbox.commit(&[&app("bad-0"), production, &rules(&receiver, &all)].concat());
    let daemon = serve(&sandbox, &[]);
    sandbox.settle();
    sandbox.deploy(&app("1"));
    let commit = sandbox.commit(&app("bad-1"));
    sandbox.settle();
    sandbox.belay(&["run", "release"]).ok();
    sandbox.drain();
    daemon.stop();
    let _daemon = serve(&sandbox, &[]);
    sandbox.belay(&["reject", "4"]).ok();
    // The commit that breaks the notification is told of through it.
    sandbox.deploy(&rules(&receiver, &[&all[0].replace("uses", "usez"), all[1]]));
    sandbox.deploy("#- README.md\nStill broken, and no news.");
    sandbox.drain();

    let told = receiver.under("/all");
    assert_eq!(
        field(&told, "/event"),
        ["start", "failure", "start", "success", "start", "rollback", "start", "approval", "broken-commit"]
    );
    assert_eq!(field(&receiver.under("/live"), "/event"), ["start", "approval", "end", "broken-commit"]);
    assert_eq!(receiver.under("/live")[0].headers["x-team"], "shop");
    let rollback = &told[5].json;
    assert_eq!(rollback["title"], "api in default (bad-1) was rolled back to release 2 (1)");
    assert_eq!(
        [&rollback["url"], &rollback["commit"], &rollback["targets"][0]["service"]],
        [&format!("{PUBLIC}/runs/3"), &commit, "api"]
    );
    assert_has(rollback["detail"].as_str().unwrap(), "exited with status 3");
    assert_has(told[8].json["detail"].as_str().unwrap(), "notify.yaml:1:27: unknown key `usez`");
    for one in &told {
        let mac =
            Hmac::<sha2::Sha256>::new_from_slice(b"hunter22").unwrap().chain_update(&one.text).finalize().into_bytes();
        assert_eq!(
            one.headers["x-hub-signature-256"],
            format!("sha256={}", String::from_iter(mac.iter().map(|byte| format!("{byte:02x}"))))
        );
        assert_eq!(one.headers["idempotency-key"], one.json["id"].as_str().unwrap());
    }
}

#[test]
fn each_service_gets_its_own_form_and_a_commit_message_stays_text() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
    let all = [
        "name: slack, uses: slack, with: {webhook: 'URL/slack/${{ secrets.key }}'}",
        "name: teams, uses: ms-teams, with: {keys: ['URL/teams/1', 'URL/teams/2']}",
        "name: pager, uses: pager-duty, on: [failure, success], with: {key: '${{ secrets.key }}', url: 'URL/pager'}",
        "name: github, uses: github, with: {token: '${{ secrets.key }}', url: 'URL/github', repo: a/b}",
        "name: gitlab, uses: gitlab, with: {token: '${{ secrets.key }}', url: 'URL/gitlab', repo: a/b, context: cd}",
    ];
    sandbox.commit(&[app("1"), rules(&receiver, &all)].concat());
    let _daemon = serve(&sandbox, &[]);
    sandbox.settle();
    sandbox.write(&app("bad"));
    let commit = sandbox.shell("git commit -qam '<!channel> & [a](http://b.example)'; git rev-parse HEAD");
    sandbox.settle();
    sandbox.deploy(&app("2"));
    sandbox.drain();

    let (title, link) = ("api in default (bad) was rolled back to release 1 (1)", format!("{PUBLIC}/runs/2"));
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
    assert_eq!(
        [
            &card["version"],
            &card["body"][2]["inlines"][0]["type"],
            &card["body"][2]["inlines"][0]["text"],
            &card["actions"][0]["url"]
        ],
        ["1.4", "TextRun", &origin, &link]
    );

    let (alerts, changes) = (receiver.under("/pager/v2/enqueue"), receiver.under("/pager/v2/change/enqueue"));
    assert_eq!(field(&alerts, "/event_action"), ["trigger", "resolve"]);
    assert_eq!(alerts[0].json["dedup_key"], alerts[1].json["dedup_key"]);
    let payload = &alerts[0].json["payload"];
    assert_eq!(
        [&alerts[0].json["routing_key"], &payload["summary"], &payload["severity"], &payload["component"]],
        ["hunter22", title, "error", "api"]
    );
    assert_eq!(field(&changes, "/payload/summary"), ["Run 1 of ship succeeded", "Run 3 of ship succeeded"]);

    let github = receiver.under(&format!("/github/api/v3/repos/a/b/statuses/{commit}"));
    assert_eq!(
        [field(&github, "/context"), field(&github, "/state")],
        [["belay/validate", "belay/ship", "belay/ship"], ["success", "pending", "failure"]]
    );
    assert_eq!(
        (github[2].json["target_url"].as_str(), github[2].headers["authorization"].to_str().ok()),
        (Some(&*link), Some("Bearer hunter22"))
    );
    let gitlab = receiver.under(&format!("/gitlab/api/v4/projects/a%2Fb/statuses/{commit}"));
    assert_eq!(
        [field(&gitlab, "/name"), field(&gitlab, "/state")],
        [["cd/validate", "cd/ship", "cd/ship"], ["success", "running", "failed"]]
    );
    assert_eq!(gitlab[0].headers["private-token"], "hunter22");
    assert_eq!(sandbox.shell_in("", "grep -rl hunter22 state daemon.log || true"), "");
}

#[test]
fn the_outbox_outlasts_a_crash_respects_retry_after_and_holds_up_nothing() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
    let all = [
        "name: stuck, uses: webhook, on: start, with: {url: 'URL/hang'}",
        "name: busy, uses: webhook, on: [start, success], with: {url: 'URL/busy/${{ secrets.key }}'}",
    ];
    receiver.answers.lock().unwrap().extend([(429, Some("600")), (503, None), (202, None), (410, None)]);
    sandbox.commit(&[app("1"), rules(&receiver, &all)].concat());
    std::fs::write(sandbox.path("clock"), "2035-01-01T09:00:00Z").unwrap();
    let clock = ["--clock-file", &sandbox.text("clock")];
    let daemon = serve(&sandbox, &clock);
    assert_eq!(targets(&sandbox.settle()), ["api default live 1"]);
    assert_has(
        sandbox.wait_for_problem("notification busy")["message"].as_str().unwrap(),
        "cannot send it yet: got status 429 /busy/***",
    );
    receiver.wait("/hang", 1);
    drop(daemon);

    let _daemon = serve(&sandbox, &clock);
    let again = receiver.wait("/hang", 2);
    assert_eq!(again[0].json["id"], again[1].json["id"]);
    let first = || {
        list(&sandbox.json(&["notifications"])).iter().rfind(|letter| letter["notification"] == "busy").unwrap().clone()
    };
    // A commit that touches the route does not override what its service has asked.
    sandbox.deploy(&rules(&receiver, &[all[0], &all[1].replace("[start, success]", "[success, start]")]));
    sandbox.set_time("01 09:09");
    assert_eq!((&first()["tries"], &first()["next_try"]), (&1.into(), &"2035-01-01T09:10:00.000Z".into()));
    sandbox.set_time("01 09:10");
    wait_for("the second try", || (first()["tries"] == 2).then_some(()));
    sandbox.set_time("01 09:11");
    assert_eq!(field(&receiver.wait("/busy", 4), "/event"), ["start", "start", "start", "success"]);
    assert_has(sandbox.wait_for_problem("gave up")["hint"].as_str().unwrap(), "belay notifications --test 'busy'");

    assert_has(&sandbox.belay(&["notifications", "--test", "bussy"]).failed(), "did you mean `busy`?");
    sandbox.belay(&["notifications", "--test", "busy"]).ok();
    sandbox.wait_for_status("the warning to go", |status| list(&status["diagnostics"]).is_empty());
}

#[test]
fn letters_that_wait_follow_a_corrected_address_and_once_waits_for_a_first_try() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
    sandbox.commit(
        &[
            app("1"),
            rules(&receiver, &["name: chat, uses: webhook, on: [start, end], with: {url: '${{ secrets.unset }}'}"]),
        ]
        .concat(),
    );
    assert_has(&sandbox.once(&[]).stderr, "the secret `unset` is not set");
    sandbox.commit(&rules(&receiver, &["name: chat, uses: webhook, on: [start, end], with: {url: 'URL/chat'}"]));
    sandbox.once(&[]).ok();
    assert_eq!(field(&receiver.under("/chat"), "/event"), ["start", "success"]);
}

#[test]
fn a_pipelines_own_notifications_take_harnesss_events_in_both_versions() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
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
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
    let services = Vec::from_iter((0..25).map(|number| format!("service: {{id: s{number}}}"))).join("\n---\n");
    let pipeline = "#- ship.yaml\npipeline: {on: push, service: all, stages: [{steps: ['false']}]}\n";
    sandbox.commit(&format!(
        "#- services.yaml\n{services}\n{pipeline}{}",
        rules(
            &receiver,
            &[
                "name: all, uses: slack, with: {webhook: URL/all}",
                "name: one, services: s9, uses: slack, with: {webhook: URL/one}"
            ]
        )
    ));
    sandbox.once(&[]).failed();
    assert_eq!(field(&receiver.under("/one"), "/text"), ["s9 in default failed"]);
    let titles = field(&receiver.under("/all"), "/text");
    assert_eq!(
        (titles.len(), titles.iter().filter(|title| title.starts_with("More than 20 targets")).count()),
        (21, 1)
    );
}

#[test]
fn an_alert_ends_only_with_the_trouble_that_it_names() {
    let (receiver, sandbox) = (Receiver::start(), Sandbox::new());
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
    let open = || {
        sandbox.rest();
        sandbox.drain();
        let mut open = std::collections::BTreeSet::new();
        for alert in receiver.under("/pager/v2/enqueue") {
            let key = alert.json["dedup_key"].to_string();
            if alert.json["event_action"] == "trigger" {
                open.insert(key)
            } else {
                open.remove(&key)
            };
        }
        open.len()
    };
    // A deployment says nothing of the backup, nor the backup of a deployment.
    sandbox.belay(&["run", "backup", "--wait"]).failed();
    sandbox.deploy(&app("2"));
    assert_eq!(open(), 1);
    sandbox.deploy(&app("bad"));
    std::fs::write(sandbox.path("fine"), "").unwrap();
    sandbox.belay(&["run", "backup", "--wait"]).ok();
    assert_eq!(open(), 1);
    // Whoever was told hears the end of it, even under another name.
    sandbox.deploy(&rules(&receiver, &[&pager.replace("name: pager", "name: ops"), statuses]));
    sandbox.belay(&["rollback", "api", "default"]).ok();
    assert_eq!(open(), 0);

    sandbox.belay(&["run", "release"]).ok();
    assert_eq!(open(), 1);
    sandbox.belay(&["reject", &sandbox.json(&["runs"])[0]["id"].to_string()]).ok();
    assert_eq!(open(), 0);
    let status = || receiver.under("/github").pop().unwrap().json;
    assert_eq!(status()["state"], "failure");

    sandbox.belay(&["run", "both", "--wait"]).failed();
    sandbox.belay(&["run", "both", "--service", "web", "--wait"]).ok();
    assert_eq!((open(), &status()["state"]), (1, &"failure".into()));
    assert_has(status()["description"].as_str().unwrap(), "succeeded, but api in test has failed");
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
        [expected, "notify.yaml:1"].iter().for_each(|part| assert_has(&said, part));
    }
    sandbox.write("#- notify.yaml\nnotification: {uses: email, services: apu, with: {to: ops@example.com}}");
    let said = sandbox.belay(&["validate"]).ok();
    ["there is no `smtp` connector", "did you mean `api`?"].iter().for_each(|part| assert_has(&said, part));
}
