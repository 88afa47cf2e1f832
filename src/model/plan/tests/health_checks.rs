//! What a health check changes in a plan, and what a wrong one stops.

use super::read;
use crate::base::snapshot::RefName;
use crate::model::manifest::health::{Health, HealthChecks};
use crate::model::plan::{HealthChecksByRef, Revision};

const SHOP: &str = "#- shop.yaml
service: {name: db, manifests: [db]}
---
service: {name: web, manifests: [web]}
---
service: {name: chart, manifests: [chart]}
---
environment: {name: dev, infrastructures: [{namespace: shop}]}
---
pipeline: {name: ship, on: push, stages: [{service: [db, web, chart], environment: dev}]}
#- db/db.yaml
{apiVersion: example.com/v1, kind: Database, metadata: {name: db}}
#- web/web.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}
#- chart/Chart.yaml
{apiVersion: v2, name: chart, version: 1.0.0}
";

const CHECK: &str = "health_check:
  group: example.com
  kind: Database
  healthy: status.phase == 'Serving'
  failed: status.phase == 'Broken'
";

fn with(check: &str) -> String {
    format!("{SHOP}#- checks.yaml\n{check}")
}

fn broken_services(revision: &Revision) -> Vec<&str> {
    let jobs = &revision.plans["ship"].as_ref().unwrap().jobs;
    let broken = jobs.iter().filter(|job| job.content.is_err());
    broken.map(|job| job.target.as_ref().unwrap().service.as_str()).collect()
}

fn errors(revision: &Revision) -> Vec<String> {
    let errors = revision.diagnostics.iter().filter(|found| found.is_error());
    errors.map(|found| format!("{}:{} {}", found.at.file, found.at.line, found.message)).collect()
}

#[test]
fn adding_or_editing_a_check_changes_no_fingerprint() {
    let fingerprints = |fixture: &str| {
        // A script may read any loose file, and a check must not pass for one.
        let revision = read(&[&fixture.replace("environment: dev}", "environment: dev, steps: [./deploy.sh]}")]);
        assert_eq!(errors(&revision), [""; 0]);
        let jobs = &revision.plans["ship"].as_ref().unwrap().jobs;
        Vec::from_iter(jobs.iter().map(|job| job.content.as_ref().unwrap().fingerprint))
    };
    assert_eq!(fingerprints(SHOP), fingerprints(&with(CHECK)));
    assert_eq!(fingerprints(SHOP), fingerprints(&with(&CHECK.replace("Serving", "Open"))));
}

#[test]
fn a_wrong_check_is_reported_at_its_line_and_stops_what_may_have_its_kind() {
    let slips = [
        ("health_check:", "health_chek:", "1 `health_chek` names no entity"),
        ("health_check:", "healthcheck:", "1 `healthcheck` names no entity"),
        ("health_check:", "health_checks:", "1 `health_checks` names no entity"),
        ("health_check:", "health_check", "2 not valid YAML"),
        ("  failed", "failed", "5 `failed` stands beside `health_check`, and not inside it"),
        ("healthy:", "helthy:", "4 unknown key `helthy` on a health check"),
        ("  group: example.com\n", "", "2 a health check needs `group`"),
        ("example.com", "example.com/v1", "2 a group has no version"),
        ("example.com", "example", "2 `example` is not an API group"),
        ("example.com", "exmaple.com", "3 no manifest has a `database.exmaple.com`"),
        ("Database", "Databse", "3 no manifest has a `databse.example.com`"),
        ("Database", "databases", "3 no manifest has a `databases.example.com`"),
        ("== 'Serving'", "= 'Serving'", "4 this is not a valid expression"),
        ("'Serving'", "Serving", "4 unknown name `Serving`"),
        ("healthy: status", "healthy: stauts", "4 unknown name `stauts`"),
        ("'Serving'", "secrets.phase", "4 a health check cannot read a secret"),
        ("status.phase == 'Serving'", "1 + 1", "4 a condition must be true or false"),
        ("status.phase == 'Serving'", "status.phase.shout()", "4 unknown function `shout`"),
        (" status.phase == 'Broken'", "", "5 `failed` is empty"),
    ];
    for (right, wrong, error) in slips {
        let slipped = with(&CHECK.replace(right, wrong));
        for history in [vec![slipped.as_str()], vec![&with(CHECK), &slipped]] {
            let revision = read(&history);
            let errors = errors(&revision);
            assert!(errors.len() == 1 && errors[0].starts_with(&format!("checks.yaml:{error}")), "{wrong}: {errors:?}");
            assert_eq!(broken_services(&revision), ["db", "chart"], "{wrong}");
        }
    }
}

#[test]
fn a_list_of_checks_two_for_one_kind_and_one_without_a_kind_or_a_rule_are_errors() {
    let cases = [
        (format!("{CHECK}---\n{CHECK}"), "7 the health check `database.example.com` is already defined", 2),
        (CHECK.replace("  kind: Database\n", ""), "2 a health check needs `kind`", 3),
        ("health_check: {group: example.com, kind: Database}".to_owned(), "1 a health check needs `healthy`", 2),
        (
            "health_checks:\n  - {group: example.com, kind: Database, healthy: status.up}".to_owned(),
            "1 `health_checks` names no entity",
            2,
        ),
    ];
    for (check, error, stopped) in cases {
        let revision = read(&[&with(&check)]);
        let errors = errors(&revision);
        assert!(errors.len() == 1 && errors[0].starts_with(&format!("checks.yaml:{error}")), "{check}: {errors:?}");
        assert_eq!(broken_services(&revision).len(), stopped, "{check}");
    }
}

#[test]
fn other_tools_health_checks_are_left_alone() {
    let others = [
        "health_check: {path: /healthz, interval: 10s}",
        "healthCheck: {kind: http, port: 8080}",
        "health_check: {healthy: 2, unhealthy: 3}",
        "healthcheck:\n  test: [CMD, 'true']\n  retries: 3",
        "healthChecks:\n  - {apiVersion: apps/v1, kind: Deployment, name: api}",
    ];
    for other in others {
        let revision = read(&[&with(other)]);
        assert_eq!(errors(&revision), [""; 0], "{other}");
        assert!(revision.catalog.health_checks().is_empty(), "{other}");
    }
}

#[test]
fn a_ref_has_its_own_checks_and_the_first_branchs_for_other_kinds() {
    let accepts = |checks: HealthChecks, phase: &str| {
        let db = serde_json::json!({"apiVersion": "example.com/v1", "kind": "Database", "status": {"phase": phase}});
        checks.judge(&db, None) == Health::Ready
    };
    let name = |name: &str| RefName::Branch(name.to_owned());
    let main = read(&[&with(CHECK)]);
    let tips = [(name("next"), read(&[&with(&CHECK.replace("Serving", "Open"))])), (name("old"), read(&[SHOP]))];
    let checks = HealthChecksByRef::read(Some(&main), tips.iter().map(|(name, tip)| (name, tip)));
    assert!(accepts(checks.get(&name("next")), "Open"));
    for other in ["old", "deleted"] {
        assert!(!accepts(checks.get(&name(other)), "Running"));
        assert!(accepts(checks.get(&name(other)), "Serving"));
    }
}

#[test]
fn a_wrong_fail_fast_is_an_error() {
    let cases = [
        ("with: {fail_fast: false}", None),
        ("fail_fast: {restarts: 5}", None),
        ("with: {fail_fast: 5}", Some("`fail_fast` is true, false or a limit")),
        ("with: {fail_fast: {restarts: -1}}", Some("`restarts` must be a whole number")),
        ("with: {fail_fast: {restart: 5}}", Some("unknown key `restart` on `fail_fast`")),
        ("with: {fail_fast: false}, fail_fast: true", Some("this step has `fail_fast` twice")),
    ];
    for (keys, error) in cases {
        let steps = format!("environment: dev, steps: [{{uses: k8sRollingDeployStep, {keys}}}]}}");
        let revision = read(&[&SHOP.replace("environment: dev}", &steps)]);
        assert_eq!(errors(&revision), Vec::from_iter(error.map(|error| format!("shop.yaml:9 {error}"))));
    }
}
