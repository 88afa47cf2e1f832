//! Single sign-on, with a real Gitea as the OpenID Connect provider. Its organisations are the groups.

use serde_json::json;

use super::{Browser, ENTER};
use crate::http::*;
use crate::needs_gitea::Gitea;
use crate::needs_registry::PASSWORD;
use crate::support::*;

#[test]
#[ignore = "needs Chromium and Gitea"]
fn a_group_gives_a_role_and_a_vote_and_nobody_else_gets_in() {
    let sandbox = Sandbox::with(
        &(app("1").replace("service: api", "service: api\n  environment: live")
            + "#- live.yaml\nenvironment: {name: live, type: production, approvals: {groups: [ops]}}"),
    );
    let gitea = Gitea::start(&sandbox);
    let port = free_port();
    // Another host name than the provider's, so that the browser takes the way back for a request from another site.
    let public = format!("http://localhost:{port}");
    let application =
        json!({"name": "belay", "redirect_uris": [format!("{public}/login/callback")], "confidential_client": true});
    let application = gitea.create("user/applications/oauth2", &application);

    let mut command = sandbox.command(BELAY);
    command.env("BELAY_SECRET_OIDC_CLIENT_SECRET", application["client_secret"].as_str().unwrap());
    command.args(["serve", "--repo", ".", "--listen", &format!("127.0.0.1:{port}"), "--public-url", &public]);
    command.args(["--oidc-role", "ops=approver,others=admin"]);
    command.args(["--oidc-issuer", &format!("http://{}", gitea.host)]);
    command.args(["--oidc-client-id", application["client_id"].as_str().unwrap()]);
    let _daemon = sandbox.start(&mut command);
    sandbox.rest();

    let browser = Browser::start(&sandbox);
    browser.go(&format!("http://127.0.0.1:{port}/runs/1"));
    browser.click("#sso");
    browser.fill("#user_name", "ci");
    browser.fill("#password", &format!("{PASSWORD}{ENTER}"));
    browser.click("#authorize-app");
    browser.sees("[role=alert]", "ci@belay.invalid has no role here, being in no group");
    browser.screenshot("login-refused");

    gitea.create("orgs", &json!({"username": "ops"}));
    browser.click("#sso");
    browser.click("button[value=approve]");
    browser.sees("h1", "#1 succeeded");
    browser.sees(".vote", "ci@belay.invalid");
    assert_eq!(browser.eval("document.cookie"), "");
    browser.go(&format!("{public}/audit"));
    browser.sees("h1", "needs the role admin");

    let (status, page) = answer(client().get(format!("http://127.0.0.1:{port}/login/callback?code=a&state=b")));
    assert_eq!(status, 401);
    assert_has(&page, "was not begun in this browser");
}
