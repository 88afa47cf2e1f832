//! Checks that every secret which the repository uses has a value. Values are never shown.

use std::collections::BTreeMap;

use super::Check;
use super::steps::{PlannedStep, PlannedSteps};
use crate::base::expr::{Secrets, Template, Trace};
use crate::daemon::config::Config;
use crate::model::entities::unscoped;
use crate::model::plan::{Revision, Routes};
use crate::system::secrets::SecretStore;

/// Reports each `--secrets-dir` that cannot be read.
pub(super) fn check_folders(config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    for folder in config.secrets_dir.iter() {
        if let Err(error) = std::fs::read_dir(folder) {
            let detail = format!("{error}; check `--secrets-dir`");
            checks.push(Check::failed("secret", folder.display().to_string(), detail));
        }
    }
    checks
}

/// Looks up the secrets of steps, notifications and triggers, each once.
pub(super) fn check(tip: &Revision, steps: &PlannedSteps, secret_store: &SecretStore) -> Vec<Check> {
    let mut checks = BTreeMap::new();
    let mut look_up = |id: &str, ciphertexts: &BTreeMap<String, String>| {
        let name = unscoped(id);
        if checks.contains_key(name) {
            return;
        }
        let check = match secret_store.with(ciphertexts.clone()).value(id) {
            Ok(_) => Check::ok("secret", name, "it is set"),
            Err(error) => Check::failed("secret", name, error.to_string()),
        };
        checks.insert(name.to_owned(), check);
    };

    for planned in steps.run_by_daemon() {
        for id in secrets_of_step(steps, planned) {
            look_up(&id, &planned.spec.secrets);
        }
    }
    for id in secrets_of_notifications(&tip.routes) {
        look_up(id, &tip.routes.secrets);
    }
    for plan in tip.healthy_plans() {
        for id in plan.pipeline.events.secrets() {
            look_up(id, &tip.routes.secrets);
        }
    }
    checks.into_values().collect()
}

fn secrets_of_step(steps: &PlannedSteps, planned: PlannedStep) -> Vec<String> {
    let scope = steps.scope(planned);
    let mut trace = Trace::default();
    for template in planned.spec.read_by(planned.stage, planned.step) {
        scope.trace(template, false, &mut trace);
    }
    trace.secrets.iter().filter_map(|used| used.id.clone()).collect()
}

fn secrets_of_notifications(routes: &Routes) -> Vec<&str> {
    let mut templates: Vec<&Template> = Vec::new();
    for route in routes.all.values() {
        templates.extend(route.rule.with.values());
        templates.extend(&route.rule.to);
    }
    if let Some(server) = &routes.server {
        templates.extend(server.templates());
    }
    let mut ids = Vec::new();
    for expression in templates.into_iter().flat_map(Template::expressions) {
        ids.extend(expression.secrets.iter().filter_map(|used| used.id.as_deref()));
    }
    ids
}
