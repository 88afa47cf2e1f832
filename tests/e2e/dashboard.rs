//! The dashboard's logins and forms, request by request. `needs_browser` uses it as a person does.

use reqwest::blocking::{Client, RequestBuilder, Response};

use crate::support::*;

/// One visitor's session: a client that keeps a cookie, and follows no redirect.
pub struct Visit {
    pub url: String,
    cookie: String,
}

/// Returns a header's value, or an empty string if the response lacks it.
fn header(response: &Response, name: &str) -> String {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

/// Returns the CSRF token that a page's forms carry.
pub fn proof(page: &str) -> String {
    page.split("name=\"proof\" value=\"").nth(1).unwrap()[..64].to_owned()
}

/// Returns the value of a page's first form field of that name.
fn form_field(page: &str, name: &str) -> String {
    let (_, rest) = page.split_once(&format!("name=\"{name}\" value=\"")).unwrap();
    let (value, _) = rest.split_once('"').unwrap();
    value.to_owned()
}

impl Visit {
    /// Starts a visit that is not logged in.
    pub fn new(sandbox: &Sandbox) -> Self {
        Self { url: sandbox.read("state/url"), cookie: String::new() }
    }

    /// Logs in through the form.
    pub fn with(sandbox: &Sandbox, token: &str) -> Self {
        let mut visit = Self::new(sandbox);
        let form = visit.get("/login");
        visit.keep(&form);
        let proof = proof(&form.text().unwrap());
        let answer = visit.post("/login", &[("proof", &proof), ("token", token)]).send().unwrap();
        assert_eq!(answer.status(), 303);
        visit.keep(&answer);
        visit
    }

    /// Keeps the cookie that a response sets, for later requests.
    pub fn keep(&mut self, response: &Response) {
        let set_cookie = header(response, "set-cookie");
        let name_and_value = set_cookie.split(';').next().unwrap();
        self.cookie = name_and_value.to_owned();
    }

    pub fn request(&self, method: reqwest::Method, path: &str) -> RequestBuilder {
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        client.request(method, format!("{}{path}", self.url)).header("cookie", &self.cookie)
    }

    pub fn get(&self, path: &str) -> Response {
        self.request(reqwest::Method::GET, path).send().unwrap()
    }

    /// Returns a page's text, and panics on an error status.
    pub fn page(&self, path: &str) -> String {
        self.get(path).error_for_status().unwrap().text().unwrap()
    }

    /// Prepares a form with exactly these fields. It is not sent yet.
    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.request(reqwest::Method::POST, path).body(body)
    }

    /// Submits a form with a valid CSRF token, and returns the response's status.
    fn act(&self, path: &str, fields: &[(&str, &str)]) -> u16 {
        let proof = proof(&self.page("/"));
        let fields = [fields, &[("proof", &proof)]].concat();
        self.post(path, &fields).send().unwrap().status().as_u16()
    }

    /// Tells whether the visitor is logged in.
    pub fn is_in(&self) -> bool {
        self.get("/").status() == 200
    }
}

const PAGES: [&str; 11] = [
    "/",
    "/runs",
    "/runs/1",
    "/runs/1/logs/1-0-0-0",
    "/runs/1/logs/1-0-0-0/all",
    "/target?service=api",
    "/start",
    "/dora",
    "/schedule",
    "/problems",
    "/audit",
];

#[test]
fn every_page_needs_a_login_which_outlasts_a_restart_and_ends_in_time_or_with_its_token() {
    let sandbox = Sandbox::with(&app("1"));
    let daemon = sandbox.serve_at("01 09:00");
    sandbox.settle();
    let stranger = Visit::new(&sandbox);
    let admin = Visit::with(&sandbox, &sandbox.read("state/token"));
    for path in PAGES.into_iter().chain(["/changes"]) {
        assert!(header(&stranger.get(path), "location").starts_with("/login"), "{path}");
        let page = admin.get(path);
        assert_eq!(page.status(), 200, "{path}");
        assert_has(&header(&page, "content-security-policy"), "default-src 'none'; script-src 'self'");
    }
    assert_eq!(admin.get("/api/v1/status").status(), 401, "a cookie is no token");

    let [mut kept, mut revoked, mut logged_out] =
        ["a", "b", "c"].map(|name| Visit::with(&sandbox, &sandbox.token(name, &["--role", "viewer"])));
    sandbox.belay(&["token", "revoke", "b"]).ok();
    assert_eq!(logged_out.act("/logout", &[]), 303);
    daemon.stop();
    let _daemon = sandbox.serve_at("01 20:59");
    for visit in [&mut kept, &mut revoked, &mut logged_out] {
        visit.url = sandbox.read("state/url");
    }
    assert!(kept.is_in());
    assert!(!revoked.is_in());
    assert!(!logged_out.is_in());
    let cookie_value = kept.cookie.split('=').nth(1).unwrap();
    assert_eq!(sandbox.shell_in("", &format!("grep -rl {cookie_value} state || true")), "");

    // A login lasts for twelve hours.
    sandbox.set_time("01 21:00");
    assert!(!kept.is_in());
}

#[test]
fn a_link_logs_in_once_with_a_cookie_that_scripts_and_other_sites_do_not_get() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&["--public-url", "https://belay.example/"]);
    let link = sandbox.belay(&["dashboard"]).ok();
    let mut visit = Visit::new(&sandbox);
    let path = link.trim().strip_prefix("https://belay.example").unwrap();
    let answer = visit.get(path);
    let cookie = header(&answer, "set-cookie");
    assert!(
        cookie.starts_with("__Host-belay-")
            && cookie.ends_with("; Path=/; Max-Age=43200; HttpOnly; SameSite=Lax; Secure"),
        "{cookie}"
    );
    assert_has(&visit.get(path).text().unwrap(), "That link has been used");
    visit.keep(&answer);
    assert!(visit.is_in());
    assert_eq!(sandbox.json(&["audit", "--actor", "admin"])[0]["action"], "login");
}

#[test]
fn a_form_needs_its_own_pages_proof_and_the_same_role_as_the_api() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let [viewer, deployer] =
        ["viewer", "deployer"].map(|role| Visit::with(&sandbox, &sandbox.token(role, &["--role", role])));

    // Each of these forms lacks the session's own token, or comes from another site.
    let own = proof(&deployer.page("/"));
    let other = proof(&viewer.page("/"));
    let pause = |proof: &str| deployer.post("/do/pause", &[("service", "api"), ("proof", proof)]);
    let login = Visit::new(&sandbox).post("/login", &[("token", &sandbox.read("state/token")), ("proof", &own)]);
    for forged in [
        pause(""),
        pause(&other),
        pause(&own).header("sec-fetch-site", "same-site"),
        deployer.post("/logout", &[]),
        login,
    ] {
        assert_eq!(forged.send().unwrap().status(), 403);
    }

    // Each of these needs a role that the visitor lacks.
    assert_eq!(viewer.act("/do/pause", &[("service", "api")]), 403);
    assert_eq!(deployer.act("/do/approve", &[("run", "1")]), 403);
    assert_eq!(deployer.get("/audit").status(), 403);
    assert!(!viewer.page("/target?service=api").contains("/do/"));
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default live 1"]);

    // A valid form works, and never redirects to another site.
    let paused =
        deployer.post("/do/pause", &[("service", "api"), ("proof", &own), ("next", "//other.example")]).send().unwrap();
    assert_eq!(header(&paused, "location"), "/");
    assert_eq!(targets(&sandbox.json(&["status"])), ["api default paused 1"]);

    assert_eq!(deployer.act("/do/retry", &[("run", "x")]), 422);
    assert_eq!(deployer.act("/do/other", &[]), 404);
    assert_eq!(deployer.get("/runs/9").status(), 404);
}

#[test]
fn a_token_for_one_environment_sees_no_other() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {id: api}
---
environment: {id: open}
---
environment: {id: hidden}
---
pipeline: {id: ship, on: push, service: api, environment: [open, hidden], stages: [{steps: [echo in $BELAY_ENVIRONMENT]}]}",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let visit = Visit::with(&sandbox, &sandbox.token("limited", &["--role", "admin", "--env", "open"]));
    for path in PAGES.into_iter().filter(|path| *path != "/audit") {
        let page = visit.page(path);
        assert!(!page.contains("in hidden") && !page.contains(">hidden<") && !page.contains("=hidden"), "{path}");
    }
    assert_eq!(visit.page("/runs/1/logs/1-0-0-0"), "in open\n");
    for path in ["/runs/1/logs/1-1-0-0", "/runs/1/logs/1-1-0-0/all", "/audit", "/target?service=api&environment=hidden"]
    {
        assert_eq!(visit.get(path).status(), 403, "{path}");
    }
}

#[test]
fn a_vote_counts_only_for_the_approval_that_was_shown_and_each_is_shown_only_within_reach() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {id: api}
---
environment: {id: a}
---
environment: {id: b}
---
pipeline:
  id: ship
  on: push
  stages:
    - service: api
      environment: {items: [a, b]}
      steps:
        - {name: canary, approval: {message: 'Canary in ${{ env.name }}?'}}
        - {name: drop, approval: {message: Drop?}}
        - note dropped",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    let limited = Visit::with(&sandbox, &sandbox.token("only-a", &["--role", "approver", "--env", "a"]));
    let page = limited.page("/runs/1");
    assert!(page.contains("Canary in a?") && !page.contains("Canary in b?"), "{page}");

    // The admin approves the step that the page shows. The page's buttons must not then decide the next step.
    let plan = form_field(&page, "plan");
    let id = form_field(&page, "approval");
    assert_has(&sandbox.belay(&["approve", "1", "--approval", &id]).ok(), "the step `canary` of the stage");
    for action in ["/do/approve", "/do/reject"] {
        assert_eq!(limited.act(action, &[("run", "1"), ("plan", &plan), ("approval", &id)]), 409);
    }
    sandbox.belay(&["approve", "1", "--approval", &id]).failed();
    assert_has(&limited.page("/runs/1"), "Drop?");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn rolling_back_names_the_release_that_it_restores_and_keeps_to_it() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let admin = Visit::with(&sandbox, &sandbox.read("state/token"));
    assert!(!admin.page("/target?service=api").contains("Roll back"));
    sandbox.commit(&app("2"));
    sandbox.settle();

    // The page was loaded before release 3, and its button still restores release 1.
    let to = form_field(&admin.page("/target?service=api"), "to");
    sandbox.commit(&app("3"));
    sandbox.settle();
    assert_eq!(admin.act("/do/rollback", &[("service", "api"), ("environment", "default"), ("to", &to)]), 303);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1", "2", "3", "1"]);
}
