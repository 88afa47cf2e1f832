//! A real Gitea, as a remote, a sender of webhooks, a keeper of commit statuses and a container registry.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::git_history::record_branch::wait_for_complaint;
use crate::http::*;
use crate::needs_registry::{PASSWORD, follower, push_image, serve_and_list};
use crate::remotes::tls_proxy;
use crate::support::*;

const NOBODY: u32 = 65534;

pub struct Gitea {
    pub host: String,
    _server: Daemon,
}

impl Gitea {
    /// Starts a server whose only user is `ci`, with the password [`PASSWORD`].
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::start_with(sandbox, "DISABLE_SSH = true")
    }

    fn start_with(sandbox: &Sandbox, ssh_settings: &str) -> Self {
        let port = free_port();
        let home = sandbox.text("gitea");
        // Gitea refuses to run as root.
        let is_root = rustix::process::geteuid().is_root();
        let user =
            if is_root { sandbox.shell_in("", &format!("id -un {NOBODY}")) } else { sandbox.shell_in("", "id -un") };
        let settings = format!(
            "RUN_USER = {user}\nWORK_PATH = {home}
[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n{ssh_settings}\nOFFLINE_MODE = true
[database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL
[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]\nALLOWED_HOST_LIST = loopback
[cron.update_checker]\nENABLED = false
[actions]\nENABLED = false
[log]\nLEVEL = Warn\n"
        );
        std::fs::create_dir_all(&home).unwrap();
        std::fs::write(sandbox.path("gitea/app.ini"), settings).unwrap();
        // A copy, since the other user may not be able to reach the original.
        sandbox.shell_in("", "cp \"$(command -v gitea)\" gitea/gitea");
        if is_root {
            sandbox.shell_in("", &format!("chmod 755 .; chown -R {NOBODY} gitea"));
        }

        let gitea = |arguments: &str| {
            let mut command = sandbox.command(&format!("{home}/gitea"));
            command.current_dir(&home).env("HOME", &home).env("USER", &user);
            command.args(["-c", &format!("{home}/app.ini")]).args(arguments.split(' '));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        Output::of(&mut gitea("migrate")).ok();
        let user_flags =
            format!("--username ci --password {PASSWORD} --email ci@belay.invalid --must-change-password=false");
        Output::of(&mut gitea(&format!("admin user create {user_flags}"))).ok();
        let _server = sandbox.spawn(&mut gitea("web"));
        wait_until_served(&format!("http://127.0.0.1:{port}/api/healthz"));
        Self { host: format!("127.0.0.1:{port}"), _server }
    }

    /// Posts to Gitea's API as `ci`, asserts that something was created, and returns it.
    pub fn create(&self, path: &str, body: &Value) -> Value {
        let request = client().post(format!("http://{}/api/v1/{path}", self.host)).basic_auth("ci", Some(PASSWORD));
        let (status, text) = answer(request.json(body));
        assert_eq!(status, 201, "{text}");
        text.parse().unwrap()
    }

    /// Lists the statuses of a commit of `ci/shop` as `context status link`, sorted.
    fn commit_statuses(&self, commit: &str) -> Vec<String> {
        let url = format!("http://{}/api/v1/repos/ci/shop/commits/{commit}/status", self.host);
        let (_, body) = answer(client().get(url).basic_auth("ci", Some(PASSWORD)));
        let combined: Value = body.parse().unwrap();
        let Some(statuses) = combined["statuses"].as_array() else { return Vec::new() };
        let mut lines = Vec::new();
        for status in statuses {
            let words = ["context", "status", "target_url"].map(|field| status[field].as_str().unwrap());
            lines.push(words.join(" "));
        }
        lines.sort();
        lines
    }
}

#[test]
#[ignore = "needs Gitea"]
fn a_push_sends_real_webhooks_that_wake_the_fetcher_and_fire_a_pipeline() {
    let sandbox = Sandbox::with(&format!(
        "{}#- announce.yaml
pipeline:
  on: {{webhook: {{secret: git-webhook, if: \"trigger.headers['x-gitea-event'] == 'push'\"}}}}
  stages: [{{steps: ['echo ${{{{ trigger.payload.after }}}} > \"$SANDBOX/announced\"']}}]",
        app("1")
    ));
    let gitea = Gitea::start(&sandbox);
    gitea.create("user/repos", &json!({ "name": "shop", "private": true, "default_branch": "main" }));
    let push = format!("git push -q http://ci:{PASSWORD}@{}/ci/shop.git main", gitea.host);
    sandbox.shell(&push);

    let mut command = sandbox.command(BELAY);
    command.envs([("BELAY_GIT_TOKEN", PASSWORD), ("BELAY_GIT_USER", "ci"), ("BELAY_SECRET_GIT_WEBHOOK", "shared")]);
    let _daemon =
        sandbox.start(command.args(["serve", "--poll", "1h", "--repo", &format!("http://{}/ci/shop.git", gitea.host)]));
    sandbox.settle();
    for (path, form) in [("git", "json"), ("pipelines/announce", "form")] {
        let url = format!("{}/hooks/{path}", sandbox.read("state/url"));
        let config = json!({ "url": url, "content_type": form, "secret": "shared" });
        gitea.create(
            "repos/ci/shop/hooks",
            &json!({ "type": "gitea", "active": true, "events": ["push"], "config": config }),
        );
    }

    let commit = sandbox.commit(&app("2"));
    sandbox.shell(&push);
    wait_until("the pipeline's hook", || sandbox.read("announced").trim() == commit);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "2"]);
    assert_has(&sandbox.belay(&["deliveries"]).ok(), "from Gitea");
}

#[test]
#[ignore = "needs Gitea"]
fn a_new_tag_is_found_on_a_later_page_of_a_registry_with_tokens() {
    let sandbox = Sandbox::new();
    let gitea = Gitea::start(&sandbox);
    let image = format!("{}/ci/api", gitea.host);
    push_image(&image, (100..205).map(|number| format!("build-{number}")));
    sandbox.commit(&follower(&image, r"pattern: 'main-\d+'"));
    let _daemon = serve_and_list(&sandbox);
    push_image(&image, ["main-7"]);
    sandbox.wait_for_notes(1);
    assert_eq!(sandbox.journal(), ["main-7"]);
}

#[test]
#[ignore = "needs Gitea"]
fn commits_get_their_statuses_at_the_server_that_they_came_from() {
    let statuses = "#- notify.yaml\nnotification: {uses: gitea, with: {token: '${{ secrets.gitea }}'}}\n";
    let sandbox = Sandbox::with(&(app("1") + statuses));
    let gitea = Gitea::start(&sandbox);
    gitea.create("user/repos", &json!({ "name": "shop", "private": true, "default_branch": "main" }));
    let created = gitea.create("users/ci/tokens", &json!({"name": "belay", "scopes": ["write:repository"]}));
    let token = created["sha1"].as_str().unwrap();
    let remote = format!("http://{}/ci/shop.git", gitea.host);
    let push = || sandbox.shell(&format!("git push -q {} main", remote.replace("//", &format!("//ci:{PASSWORD}@"))));
    push();
    let mut command = sandbox.command(BELAY);
    command.envs([("BELAY_GIT_TOKEN", token), ("BELAY_GIT_USER", "ci"), ("BELAY_SECRET_GITEA", token)]);
    command.args(["serve", "--poll", "200ms", "--repo", &remote, "--public-url", "https://belay.example"]);
    let _daemon = sandbox.start(&mut command);

    // Each expected line is `context status link`, where `@` stands for the public URL.
    let push_and_expect = |fixture: &str, expected: [&str; 2]| {
        let commit = sandbox.commit(fixture);
        push();
        let expected = expected.map(|line| line.replace('@', "https://belay.example/"));
        wait_until(&format!("{expected:?}"), || gitea.commit_statuses(&commit) == expected);
    };
    sandbox.settle();
    push_and_expect(&app("2"), ["belay/ship success @runs/2", "belay/validate success @problems"]);
    push_and_expect(&app("bad"), ["belay/ship failure @runs/3", "belay/validate success @problems"]);
    push_and_expect(
        &(app("slow") + "#- web.yaml\nservice: {id: web, artifacts: 1}"),
        ["belay/ship pending @runs/4", "belay/validate failure @problems"],
    );
    assert!(column(&sandbox.drain(), "state").iter().all(|state| state == "sent"));
}

#[test]
#[ignore = "needs Gitea, socat, openssl and ssh"]
fn the_record_is_written_over_https_and_ssh_and_each_refusal_is_explained() {
    let sandbox = Sandbox::with(&app("1"));
    sandbox.shell_in("", "mkdir gitea; for key in gitea/host user; do ssh-keygen -qt ed25519 -N '' -f $key; done");
    let ssh_port = free_port();
    let ssh_settings = format!(
        "START_SSH_SERVER = true\nSSH_LISTEN_HOST = 127.0.0.1\nSSH_PORT = {ssh_port}\nBUILTIN_SSH_SERVER_USER = git
SSH_SERVER_HOST_KEYS = {}",
        sandbox.text("gitea/host")
    );
    let gitea = Gitea::start_with(&sandbox, &ssh_settings);
    gitea.create("user/repos", &json!({ "name": "shop", "private": true, "default_branch": "main" }));
    gitea.create("repos/ci/shop/keys", &json!({"title": "belay", "key": sandbox.read("user.pub"), "read_only": false}));
    for scope in ["read", "write"] {
        let created =
            gitea.create("users/ci/tokens", &json!({"name": scope, "scopes": [format!("{scope}:repository")]}));
        std::fs::write(sandbox.path(scope), created["sha1"].as_str().unwrap()).unwrap();
    }
    sandbox.shell_in("", &format!("echo \"[127.0.0.1]:{ssh_port} $(cat gitea/host.pub)\" > known; : > daemon.log"));
    let (_proxy, tls_port) = tls_proxy(&sandbox, gitea.host.rsplit(':').next().unwrap().parse().unwrap());

    let https = format!("https://127.0.0.1:{tls_port}/ci/shop.git");
    let ssh = format!("ssh://git@127.0.0.1:{ssh_port}/ci/shop.git");
    let serve = |record: &str, token: &str| {
        let mut command = sandbox.command(BELAY);
        command.env("SSL_CERT_FILE", sandbox.path("ca.pem"));
        command.args(["serve", "--repo", &https, "--git-token-file", &sandbox.text(token), "--record", record]);
        command.args(["--ssh-key", &sandbox.text("user"), "--ssh-known-hosts", &sandbox.text("known")]);
        command
    };
    let push = format!("git push -q http://ci:{PASSWORD}@{}/ci/shop.git main", gitea.host);
    sandbox.shell(&push);
    Output::of(serve(&https, "write").arg("--once")).ok();

    // Each new state knows the last release only from the record, and rolls back to it.
    for (record, tags) in [(&ssh, ["bad", "2"]), (&https, ["bad-too", "3"])] {
        sandbox.shell("rm -r ../state");
        for tag in tags {
            sandbox.commit(&app(tag));
            sandbox.shell(&push);
            Output::of(serve(record, "write").arg("--once"));
        }
    }
    assert_eq!(sandbox.journal(), ["1", "bad", "1", "2", "bad-too", "2", "3"]);

    wait_for_complaint(&sandbox, &mut serve(&https, "read"), &["cannot push", "let this login write"]).stop();
    gitea.create("repos/ci/shop/branch_protections", &json!({"rule_name": "belay/record"}));
    wait_for_complaint(&sandbox, &mut serve(&ssh, "write"), &["protected branch", "`--record-branch`"]).stop();
    for record in [&https, &ssh] {
        wait_for_complaint(&sandbox, &mut serve(&record.replace("shop", "none"), "write"), &["but not the repository"])
            .stop();
    }
}
