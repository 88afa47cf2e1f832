//! The HTTP API, as another program would use it.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use serde_json::Value;

use crate::http::{answer, client, readyz};
use crate::support::*;

/// Sends a request to the daemon, and returns the response's status and body.
fn request(sandbox: &Sandbox, method: Method, path: &str, token: Option<&str>, body: &str) -> (u16, String) {
    let url = format!("{}{path}", sandbox.read("state/url"));
    let mut request = client().request(method, url).body(body.to_owned());
    if let Some(token) = token {
        request = request.bearer_auth(token.trim());
    }
    answer(request)
}

/// Gets a path from the daemon, and returns the response's status and body.
pub fn get(sandbox: &Sandbox, path: &str, token: Option<&str>) -> (u16, String) {
    request(sandbox, Method::GET, path, token, "")
}

/// A row of the table of routes in docs/api.md.
struct Route {
    method: Method,
    /// With its parameters filled in.
    path: String,
    needed_role: &'static str,
}

impl Route {
    /// Returns `None` for a line that is not such a row.
    fn parse(line: &'static str) -> Option<Self> {
        let (route, later_cells) = line.strip_prefix("| `")?.split_once("` | ")?;
        let (method, path) = route.split_once(" /api")?;
        let path = format!("/api{path}").replace("RUN", "1").replace("ATTEMPT", "1-0-0-0").replace("NAME", "spare");
        Some(Self { method: method.parse().unwrap(), path, needed_role: later_cells.split(' ').next()? })
    }
}

fn documented_routes() -> Vec<Route> {
    include_str!("../../docs/api.md").lines().filter_map(Route::parse).collect()
}

/// One method of one path in the OpenAPI document.
struct Operation {
    method: Method,
    /// With its parameters filled in.
    path: String,
    /// Where the document describes it, as a JSON pointer that is escaped for a URL.
    pointer: String,
}

fn openapi_document(sandbox: &Sandbox, token: &str) -> Value {
    let (_, body) = get(sandbox, "/api/v1/openapi.json", Some(token));
    body.parse().unwrap()
}

fn operations(document: &Value) -> Vec<Operation> {
    let mut operations = Vec::new();
    for (template, methods) in document["paths"].as_object().unwrap() {
        let path = template.replace("{run}", "1").replace("{attempt}", "1-0-0-0").replace("{name}", "spare");
        let escaped = template.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        for method in methods.as_object().unwrap().keys() {
            operations.push(Operation {
                method: method.to_uppercase().parse().unwrap(),
                path: path.clone(),
                pointer: format!("/paths/{escaped}/{method}"),
            });
        }
    }
    operations
}

#[test]
fn answers_fit_the_openapi_document() {
    let step = "verify: {duration: 10ms, health_sources: [{script: echo 1, max: 2}]}";
    // A freeze, a misspelled entity and a notification that cannot be sent fill the lists that would be empty.
    let more_files = "#- more.yaml\nfreeze: {windows: [{cron: 0 0 1 1 *, duration: 1h}]}\n---\npipline: {name: x}\n---\nnotification: {uses: slack, on: all, with: {webhook: '${{ secrets.none }}'}}";
    let sandbox = Sandbox::with(&(crate::verification::verified("1", step) + more_files));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("spare", &["--role", "admin"]);
    let document = openapi_document(&sandbox, &token);
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("api.json", document.clone()).unwrap();

    for Operation { method, path, pointer } in operations(&document) {
        if path.contains("/logs/") {
            continue;
        }
        // The verification is the stage's second step.
        let mut path = path.replace("1-0-0-0", "1-0-0-1");
        if path.ends_with("why") || path.ends_with("releases") {
            path.push_str("?service=api");
        }
        let (status, body) = request(&sandbox, method.clone(), &path, Some(&sandbox.read("state/token")), "");
        assert!(status == 200 || method == Method::POST, "{path}: {body}");

        let response = if status == 200 { "200" } else { "default" };
        let location = format!("api.json#{pointer}/responses/{response}/content/application~1json/schema");
        let schema = compiler.compile(&location, &mut schemas).unwrap();
        let body: Value = body.parse().unwrap();
        if let Err(error) = schemas.validate(&body, schema) {
            panic!("{path}: {error:#}");
        }
        // A schema that accepts anything would pass too, so this one must refuse a bare string.
        let wrong = Value::from("text");
        assert!(schemas.validate(&wrong, schema).is_err() || path.ends_with("openapi.json"), "{path} is not described");
    }
}

#[test]
fn every_route_needs_a_token_with_its_role() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.read("state/token");
    let lesser_tokens = ["viewer", "deployer", "approver"].map(|role| (role, sandbox.token(role, &["--role", role])));
    sandbox.token("spare", &["--role", "viewer"]);

    // The manual and the OpenAPI document list the same routes.
    let routes = documented_routes();
    let document = openapi_document(&sandbox, &token);
    let mut described = Vec::new();
    for Operation { method, path, .. } in operations(&document) {
        described.push(format!("{method} {path}"));
    }
    let mut documented: Vec<String> = routes.iter().map(|route| format!("{} {}", route.method, route.path)).collect();
    described.sort();
    documented.sort();
    assert_eq!(described, documented);

    for Route { method, path, needed_role } in routes {
        let status = |token: Option<&str>| {
            let (status, _) = request(&sandbox, method.clone(), &path, token, "");
            status
        };
        let truncated_token = &token[..token.len() - 2];
        assert_eq!([None, Some("wrong"), Some(truncated_token)].map(status), [401; 3], "{path}");
        for (role, token) in &lesser_tokens {
            let is_enough = needed_role == "viewer" || needed_role == *role;
            let (status, body) = request(&sandbox, method.clone(), &path, Some(token), "");
            let is_refused = status == 403 && body.contains(&format!("needs the role `{needed_role}`"));
            assert_eq!(is_refused, !is_enough, "{path} as {role}");
        }
        assert!(matches!(status(Some(&token)), 200 | 409 | 422) || path.contains("verifications"), "{path}");
    }

    // Health checks need no token, and only the daemon's user can read the admin's.
    let (health, _) = get(&sandbox, "/healthz", None);
    assert_eq!(health, 200);
    assert_eq!(readyz(&sandbox), 200);
    for name in ["state/token", "state/state.db"] {
        assert_eq!(sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn bad_requests_get_errors_in_one_form() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.read("state/token");
    for (method, path, body, expected) in [
        (Method::POST, "runs", "{", 422),
        (Method::POST, "runs", r#"{"pipeline": "ship", "servces": ["x"]}"#, 422),
        (Method::POST, "targets/pause", r#"{"service": "api", "enviroment": "x"}"#, 422),
        (Method::GET, "runs/x", "", 422),
        (Method::GET, "runs/1/logs/..%2F..%2Ftoken", "", 404),
        (Method::GET, "nothing", "", 404),
    ] {
        let (status, body) = request(&sandbox, method, &format!("/api/v1/{path}"), Some(&token), body);
        assert_eq!(status, expected, "{path}");
        let body: Value = body.parse().unwrap();
        assert!(body["error"]["hint"].is_string());
    }
    let (status, body) =
        request(&sandbox, Method::POST, "/api/v1/runs", Some(&token), r#"{"pipeline": "ship", "services": ["api"]}"#);
    assert_eq!(status, 202);
    assert_has(&body, r#""runs":[2]"#);
}

#[test]
fn a_client_elsewhere_uses_the_url_and_the_token() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    let status = |token: &str| {
        Output::of(
            sandbox
                .command(BELAY)
                .arg("status")
                .env("BELAY_STATE", "nowhere")
                .env("BELAY_URL", sandbox.read("state/url"))
                .env("BELAY_TOKEN", token),
        )
    };
    status(&sandbox.read("state/token")).ok();
    assert_has(&status("wrong").failed(), "the token is missing or wrong");
    assert_has(&status("").failed(), "set BELAY_TOKEN");
}
