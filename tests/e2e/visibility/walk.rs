//! Walks every route and page with a token for one environment, and searches the answers for any other.
//!
//! Every name, log line and line of a file that belongs to another environment has [`MARK`] in it.

use std::collections::BTreeSet;

use regex::Regex;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Map, Value, json};

use crate::dashboard::{Visit, proof};
use crate::http::{answer, client};
use crate::support::*;

const MARK: &str = "covert";

const REPOSITORY: &str = "#- api.yaml
service: {id: api, artifacts: {primary: {image: shop/api, tag: '1'}}}
#- web.yaml
service: {id: web}
#- covert-billing.yaml
service: {id: covert_billing, artifacts: {primary: {image: shop/covert, tag: covert-1}}}
#- staging.yaml
environment: {id: staging, variables: {DATABASE: staging-db}}
#- covert-prod.yaml
environment:
  id: covert_prod
  name: Covert Production
  type: production
  approvals: none
  variables: {DATABASE: covert-db}
  infrastructures: [{id: covert_eu}]
#- covert-standby.yaml
environment: {id: covert_standby, type: production, approvals: {groups: [covert_leads]}}
#- covert-qa.yaml
environment: {id: covert_qa}
#- ship.yaml
pipeline:
  id: ship
  on: {push: {}, webhook: {}, schedule: ['0 0 1 6 *']}
  stages:
    - {id: build, steps: [echo shared build]}
    - {id: deploy, service: api, environment: staging, steps: [echo $DATABASE]}
    - {id: covert_check, steps: [echo covert check]}
    - id: covert_migrate
      environment: covert_prod
      inputs: {covert_size: {default: covert-large}}
      steps: ['echo $DATABASE ${{ inputs.covert_size }}']
    - {id: covert_deploy, service: api, environment: covert_prod, steps: [echo $DATABASE]}
    - {id: covert_report, steps: [echo covert report]}
#- after-qa.yaml
pipeline:
  id: after_qa
  on: push
  stages:
    - {id: covert_try, service: web, environment: covert_qa, steps: [echo covert failure; false], on-failure: {errors: all, action: fail}}
    - {id: deploy, service: web, environment: staging, steps: [echo web]}
#- worker.yaml
service: {id: worker}
#- gated.yaml
pipeline:
  id: gated
  on: push
  service: worker
  stages:
    - {environment: staging, steps: [echo worker]}
    - {environment: covert_standby, steps: [echo covert standby]}
#- promote.yaml
pipeline:
  id: promote
  service: web
  environment: staging
  stages: [{promote: {from: covert_qa}, steps: [echo promoted]}]
#- ask.yaml
pipeline:
  id: ask
  on: push
  stages:
    - parallel:
        stages:
          - environment: covert_prod
            steps: [{name: covert_step, run: 'false', on-failure: {errors: all, action: manual-intervention}}]
          - environment: covert_prod
            steps: [{name: covert_question, approval: {message: covert message}}]
          - environment: covert_qa
            inputs: {covert_answer: {required: true, execution_input: true}}
            steps: ['echo ${{ inputs.covert_answer }}']
          - environment: staging
            steps: [{name: own, run: 'false', on-failure: {errors: all, action: manual-intervention}}]
#- covert-nightly.yaml
pipeline:
  id: covert_nightly
  on: {push: {}, webhook: {}, schedule: ['0 0 1 6 *']}
  inputs: {covert_mode: {enum: [covert-full], default: covert-full}}
  service: covert_billing
  environment: covert_prod
  stages: [{steps: [echo covert billing]}]
#- freezes.yaml
freeze: {name: covert-holidays, windows: [{from: 2035-03-01 00:00, duration: 1h}]}
---
freeze: {name: audit, environments: [staging, covert_prod], windows: [{from: 2035-04-01 00:00, duration: 1h}]}";

/// Gives each environment a release to roll back, and changes another environment's stage beside the token's own.
fn upgrades() -> String {
    let versions = REPOSITORY.replace("tag: '1'", "tag: '2'").replace("tag: covert-1", "tag: covert-2");
    versions.replace("covert_prod, steps: [echo $DATABASE]", "covert_prod, steps: [echo covert edit]")
}

const BREAKAGES: &str = "#- covert-prod.yaml
environment: {id: covert_prod, type: production, covert_key: covert-password}
#- freezes.yaml
freeze: {name: covert-holidays, windows: [{from: covert-time, duration: 1h}]}
---
freeze: {name: audit, environments: [staging, covert_prod], windows: [{from: covert-time, duration: 1h}]}
#- ship.yaml
pipeline:
  id: ship
  on: {push: {}, webhook: {}, schedule: ['0 0 1 6 *']}
  stages:
    - {id: deploy, service: api, environment: staging, steps: [echo $DATABASE]}
    - {id: covert_deploy, service: api, environment: covert_prod, covert_option: covert-value, steps: [x]}
#- web.yaml
service: {id: web, own_mistake: 1}";

/// The values that requests give for their fields: right ones, hidden ones, and slips that draw a suggestion.
fn cases() -> Vec<Value> {
    vec![
        json!({"service": "api", "environment": "staging", "pipeline": "ship"}),
        json!({"service": "web", "environment": "staging", "pipeline": "promote"}),
        json!({"service": "web", "pipeline": "after_qa"}),
        json!({"service": "api", "pipeline": "ship", "inputs": {"unknown": 1}}),
        json!({"service": "unknown", "pipeline": "ship"}),
        json!({"service": "api", "environment": "unknown", "pipeline": "unknown"}),
        json!({"service": "api", "environment": "staging", "infrastructure": "unknown", "pipeline": "ship"}),
        json!({"service": "api", "environment": "staging", "pipeline": "ask", "to": 2, "stages": ["unknown"]}),
        json!({"service": "api", "environment": "covert_prod", "pipeline": "covert_nightly"}),
        json!({"service": "covert_billing", "pipeline": "covert_nightlyy"}),
        json!({"service": "covert_billingg", "pipeline": "ship"}),
        json!({"service": "api", "environment": "covert_prodd", "pipeline": "ship"}),
    ]
}

/// Lists the paths that a source file gives to its router.
fn declared_paths(source: &str, prefix: &str) -> Vec<String> {
    let route = Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let paths: Vec<String> = route.captures_iter(source).map(|found| format!("{prefix}{}", &found[1])).collect();
    assert!(!paths.is_empty());
    paths
}

/// Lists the names of the actions that the dashboard's forms can post to.
fn form_actions() -> Vec<String> {
    let arm = Regex::new(r#"(?m)^ +"([a-z-]+)" => "#).unwrap();
    let arms = arm.captures_iter(include_str!("../../../src/ui/web/actions.rs"));
    let actions: Vec<String> = arms.map(|found| found[1].to_owned()).collect();
    assert!(actions.len() >= 10);
    actions
}

/// A query parameter, or a field of a request's body.
struct Field<'a> {
    name: &'a str,
    is_required: bool,
}

/// Lists the fields that the OpenAPI document gives an operation.
fn declared_fields<'a>(document: &'a Value, operation: &'a Value) -> Vec<Field<'a>> {
    let mut fields = Vec::new();
    for parameter in list(&operation["parameters"]).iter().filter(|parameter| parameter["in"] == "query") {
        fields.push(Field { name: parameter["name"].as_str().unwrap(), is_required: parameter["required"] == true });
    }
    if let Some(reference) = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].as_str() {
        let schema = document.pointer(&reference[1..]).unwrap();
        for name in schema["properties"].as_object().into_iter().flat_map(Map::keys) {
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            fields.push(Field { name, is_required });
        }
    }
    fields
}

struct Walk<'a> {
    sandbox: &'a Sandbox,
    token: String,
    visit: Visit,
    /// The OpenAPI document, which lists the routes and their fields.
    document: Value,
    /// The runs that the admin started. The walk's own actions start more, but those are all the token's.
    runs: Vec<String>,
    attempts: Vec<String>,
    /// Every answer so far.
    transcript: String,
    leaks: BTreeSet<String>,
}

impl Walk<'_> {
    /// Sends a request, and records a leak if the answer mentions another environment.
    fn send(&mut self, what: &str, request: RequestBuilder, case: &Value) {
        let (status, mut text) = answer(request);
        assert_ne!(status, 500, "{what} {case}: {text}");
        // An answer may repeat what it was asked.
        for (_, sent) in text_fields(case) {
            if sent.contains(MARK) {
                text = text.replace(sent, "");
            }
        }
        let lowercase = text.to_ascii_lowercase();
        if let Some(at) = lowercase.find(MARK) {
            let start = text.floor_char_boundary(at.saturating_sub(100));
            let end = text.floor_char_boundary(at + 60);
            self.leaks.insert(format!("{what}: {}", &text[start..end]));
        }
        self.transcript.push_str(&text);
    }

    /// Fills in a path's parameters in every way, and pairs each path with the cases to try on it.
    fn expand(&self, route: &str) -> Vec<(String, Value)> {
        let mut requests = Vec::new();
        if route.contains("{attempt}") {
            for attempt in &self.attempts {
                let run = attempt.split('-').next().unwrap();
                requests.push((route.replace("{run}", run).replace("{attempt}", attempt), json!({})));
            }
        } else if route.contains("{run}") {
            for run in &self.runs {
                for case in [json!({}), json!({"environment": "unknown"})] {
                    requests.push((route.replace("{run}", run), case));
                }
            }
        } else {
            for case in cases() {
                let path = route.replace("{id}", case["pipeline"].as_str().unwrap());
                requests.push((path.replace("{name}", "spare").replace("{trigger}", "any"), case));
            }
        }
        let (path, _) = &requests[0];
        assert!(!path.contains('{'), "this test has no value for a parameter of {route}");
        requests
    }

    fn walk_api(&mut self, method: &Method) {
        let http = client();
        let url = self.sandbox.read("state/url");
        for (route, operations) in self.document["paths"].as_object().unwrap().clone() {
            let Some(operation) = operations.get(method.as_str().to_lowercase()) else { continue };
            let mut sent = BTreeSet::new();
            for (path, case) in self.expand(&route) {
                let fields = self.fields_for(operation, &case);
                if !sent.insert(format!("{path} {fields}")) {
                    continue;
                }
                let request = http.request(method.clone(), format!("{url}{path}")).bearer_auth(&self.token);
                let request = if *method == Method::GET { request.query(&fields) } else { request.json(&fields) };
                self.send(&format!("{method} {route}"), request, &case);
            }
        }
    }

    /// Gives an operation those of the case's values that it takes, and whatever else it requires.
    fn fields_for(&self, operation: &Value, case: &Value) -> Value {
        let usual = json!({"action": "retry", "inputs": {}, "name": "unknown", "roles": ["viewer"]});
        let mut fields = json!({});
        for Field { name, is_required } in declared_fields(&self.document, operation) {
            if let Some(value) = case.get(name) {
                fields[name] = value.clone();
            } else if let Some(value) = name.strip_suffix('s').and_then(|singular| case.get(singular)) {
                fields[name] = json!([value]);
            } else if is_required {
                fields[name] = usual.get(name).unwrap_or_else(|| panic!("this test has no value for `{name}`")).clone();
            }
        }
        fields
    }

    fn walk_pages(&mut self) {
        let mut routes = declared_paths(include_str!("../../../src/ui/web/mod.rs"), "");
        routes.extend(declared_paths(include_str!("../../../src/ui/api/mod.rs"), ""));
        for route in routes.iter().filter(|route| *route != "/do/{action}") {
            for (path, case) in self.expand(route) {
                let request =
                    self.visit.request(Method::GET, &path).bearer_auth(&self.token).query(&text_fields(&case));
                self.send(&format!("GET {route}"), request, &case);
            }
        }
    }

    fn walk_forms(&mut self) {
        let proof = proof(&self.visit.page("/"));
        for action in form_actions() {
            let mut cases = cases();
            cases.extend(self.runs.iter().map(|run| json!({"run": run, "choice": "retry"})));
            for case in cases {
                let mut fields = text_fields(&case);
                fields.push(("proof", &proof));
                let request = self.visit.post(&format!("/do/{action}"), &fields).header("x-belay-script", "1");
                self.send(&format!("POST /do/{action}"), request, &case);
            }
        }
    }

    fn walk_hooks_and_delegate_routes(&mut self) {
        let mut routes = declared_paths(include_str!("../../../src/ui/api/hooks/mod.rs"), "/hooks");
        routes.extend(declared_paths(include_str!("../../../src/ui/api/delegates.rs"), "/delegate/v1"));
        for route in routes {
            for (path, case) in self.expand(&route) {
                let request = self.visit.request(Method::POST, &path).bearer_auth(&self.token);
                self.send(&format!("POST {route}"), request, &case);
            }
        }
    }

    /// The reads come first, because some of the actions succeed and so change what there is to read.
    fn walk(&mut self) {
        self.attempts = self.sandbox.shell_in("state", "find logs -type f").lines().map(attempt_of_log).collect();
        self.attempts.retain(|attempt| self.runs.iter().any(|run| attempt.starts_with(&format!("{run}-"))));
        self.walk_api(&Method::GET);
        self.walk_pages();
        self.walk_api(&Method::POST);
        self.walk_forms();
        self.walk_hooks_and_delegate_routes();
    }
}

fn attempt_of_log(path: &str) -> String {
    path.rsplit('/').next().unwrap().trim_end_matches(".log").to_owned()
}

/// Returns those of a case's fields that are strings, as a form or a query string takes them.
fn text_fields(case: &Value) -> Vec<(&str, &str)> {
    case.as_object().unwrap().iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))).collect()
}

#[test]
fn no_route_or_page_shows_a_limited_token_anything_of_another_environment() {
    let sandbox = Sandbox::with(REPOSITORY);
    let _daemon = sandbox.serve_at("01 09:00");
    assert_eq!(sandbox.rest()["diagnostics"], json!([]));
    sandbox.belay(&["run", "ship", "--input", "covert_size=covert-small", "--wait"]).ok();
    sandbox.push(&upgrades());
    sandbox.belay(&["rollback", "covert_billing", "covert_prod", "--wait"]).ok();
    sandbox.belay(&["freeze", "--env", "covert_prod", "--reason", "covert incident"]).ok();
    sandbox.belay(&["freeze", "--service", "covert_billing", "--reason", "covert invoices"]).ok();
    sandbox.belay(&["pause", "api", "covert_prod", "--reason", "covert pause"]).ok();

    let token = sandbox.token("limited", &["--role", "admin", "--env", "staging"]);
    let (_, document) = answer(client().get(sandbox.read("state/url") + "/api/v1/openapi.json").bearer_auth(&token));
    let mut walk = Walk {
        sandbox: &sandbox,
        visit: Visit::with(&sandbox, &token),
        document: document.parse().unwrap(),
        token,
        runs: list(&sandbox.json(&["runs"])).iter().map(|run| run["id"].to_string()).collect(),
        attempts: Vec::new(),
        transcript: String::new(),
        leaks: BTreeSet::new(),
    };
    walk.walk();

    // Errors quote files, and so could show more.
    sandbox.commit(BREAKAGES);
    sandbox.wait_for_problem("covert_key");
    walk.walk();

    assert!(walk.leaks.is_empty(), "{}", Vec::from_iter(walk.leaks).join("\n"));
    // Hiding everything would pass too, so what is the token's own must have been there.
    for own in [
        "staging-db\n",
        "shared build\n",
        "\"name\":\"audit\"",
        "own_mistake",
        "the choices are: api, web",
        "no trigger deploys version 2",
    ] {
        assert!(walk.transcript.contains(own), "no answer had {own:?}");
    }
}
