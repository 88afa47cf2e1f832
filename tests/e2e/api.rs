//! The HTTP API, as another program would use it.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;

use crate::http::{answer, client};
use crate::support::*;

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

#[test]
fn every_route_needs_a_token_with_its_role() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    let token = sandbox.read("state/token");
    let others = ["viewer", "deployer", "approver"].map(|role| (role, sandbox.token(role, &["--role", role])));
    sandbox.token("spare", &["--role", "viewer"]);
    let routes = documented_routes();
    assert_eq!(routes.len(), include_str!("../../src/api/routes.rs").matches(".route(").count());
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
        assert!(matches!(status(Some(&token)), 200 | 409 | 422), "{path}");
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
