//! The HTTP API, as another program would use it.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;

use crate::http::{answer, client};
use crate::support::*;
use serde_json::Value;

fn request(sandbox: &Sandbox, method: Method, path: &str, token: Option<&str>, body: &str) -> (u16, String) {
    let request = client().request(method, format!("{}{path}", sandbox.read("state/url"))).body(body.to_owned());
    answer(token.into_iter().fold(request, |request, token| request.bearer_auth(token.trim())))
}

pub fn get(sandbox: &Sandbox, path: &str, token: Option<&str>) -> (u16, String) {
    request(sandbox, Method::GET, path, token, "")
}

/// Lists the manual's routes, each with the role that it needs.
fn documented_routes() -> Vec<(Method, String, &'static str)> {
    let route = |line: &'static str| {
        let (route, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        let (method, path) = route.split_once(" /api")?;
        let path = format!("/api{path}").replace("RUN", "1").replace("ATTEMPT", "1-0-0-0").replace("NAME", "spare");
        Some((method.parse().unwrap(), path, rest.split(' ').next()?))
    };
    include_str!("../../docs/api.md").lines().filter_map(route).collect()
}

/// Lists each method, its path with the parameters filled in, and where the document describes it.
fn operations(document: &Value) -> impl Iterator<Item = (&str, String, String)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let filled = path.replace("{run}", "1").replace("{attempt}", "1-0-0-0").replace("{name}", "spare");
        let pointer = format!("/paths/{}", path.replace('/', "~1").replace('{', "%7B").replace('}', "%7D"));
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| (method.as_str(), filled.clone(), format!("{pointer}/{method}")))
    })
}

#[test]
fn answers_fit_the_openapi_document() {
    let step = "verify: {duration: 10ms, health_sources: [{script: echo 1, max: 2}]}";
    let rest = "#- more.yaml\nfreeze: {windows: [{cron: 0 0 1 1 *, duration: 1h}]}\n---\npipline: {name: x}\n---\nnotification: {uses: slack, on: all, with: {webhook: '${{ secrets.none }}'}}";
    let sandbox = Sandbox::with(&(crate::verification::verified("1", step) + rest));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.token("spare", &["--role", "admin"]);
    let document: Value = get(&sandbox, "/api/v1/openapi.json", Some(&token)).1.parse().unwrap();
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("api.json", document.clone()).unwrap();
    for (method, path, pointer) in operations(&document).filter(|(_, path, _)| !path.contains("/logs/")) {
        let path = path.replace("1-0-0-0", "1-0-0-1")
            + if path.ends_with("why") || path.ends_with("releases") { "?service=api" } else { "" };
        let (status, body) =
            request(&sandbox, method.to_uppercase().parse().unwrap(), &path, Some(&sandbox.read("state/token")), "");
        assert!(status == 200 || method == "post", "{path}: {body}");
        let response = if status == 200 { "200" } else { "default" };
        let schema = compiler
            .compile(&format!("api.json#{pointer}/responses/{response}/content/application~1json/schema"), &mut schemas)
            .unwrap();
        let (body, wrong) = (body.parse().unwrap(), Value::from("text"));
        schemas.validate(&body, schema).unwrap_or_else(|error| panic!("{path}: {error:#}"));
        assert!(schemas.validate(&wrong, schema).is_err() || path.ends_with("openapi.json"), "{path} is not described");
    }
}

#[test]
fn every_route_needs_a_token_with_its_role() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.read("state/token");
    let others = ["viewer", "deployer", "approver"].map(|role| (role, sandbox.token(role, &["--role", role])));
    sandbox.token("spare", &["--role", "viewer"]);
    let routes = documented_routes();
    let document: Value = get(&sandbox, "/api/v1/openapi.json", Some(&token)).1.parse().unwrap();
    let mut described =
        Vec::from_iter(operations(&document).map(|(method, path, _)| format!("{} {path}", method.to_uppercase())));
    let mut documented = Vec::from_iter(routes.iter().map(|(method, path, _)| format!("{method} {path}")));
    [&mut described, &mut documented].into_iter().for_each(|all| all.sort());
    assert_eq!(described, documented);
    for (method, path, needed) in routes {
        let status = |token: Option<&str>| request(&sandbox, method.clone(), &path, token, "").0;
        assert_eq!([None, Some("wrong"), Some(&token[..token.len() - 2])].map(status), [401; 3], "{path}");
        for (role, token) in &others {
            let is_enough = needed == "viewer" || needed == *role;
            let (status, body) = request(&sandbox, method.clone(), &path, Some(token), "");
            assert_eq!(
                status == 403 && body.contains(&format!("needs the role `{needed}`")),
                !is_enough,
                "{path} as {role}"
            );
        }
        assert!(matches!(status(Some(&token)), 200 | 409 | 422) || path.contains("verifications"), "{path}");
    }
    assert_eq!([get(&sandbox, "/healthz", None).0, get(&sandbox, "/readyz", None).0], [200, 200]);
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
    for (method, path, body, status) in [
        (Method::POST, "runs", "{", 422),
        (Method::POST, "runs", r#"{"pipeline": "ship", "servces": ["x"]}"#, 422),
        (Method::POST, "targets/pause", r#"{"service": "api", "enviroment": "x"}"#, 422),
        (Method::GET, "runs/x", "", 422),
        (Method::GET, "runs/1/logs/..%2F..%2Ftoken", "", 404),
        (Method::GET, "nothing", "", 404),
    ] {
        let (found, body) = request(&sandbox, method, &format!("/api/v1/{path}"), Some(&token), body);
        assert_eq!(found, status, "{path}");
        assert!(serde_json::from_str::<serde_json::Value>(&body).unwrap()["error"]["hint"].is_string());
    }
    let (status, body) =
        request(&sandbox, Method::POST, "/api/v1/runs", Some(&token), r#"{"pipeline": "ship", "services": ["api"]}"#);
    assert_eq!((status, body.contains(r#""runs":[2]"#)), (202, true));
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
