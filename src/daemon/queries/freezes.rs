//! Lists the freezes: those from `belay freeze`, and the windows in Git.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::{Ledger, ManualFreeze};
use crate::model::catalog::TargetFilter;
use crate::model::entities::{Freeze, FreezeScope, Name};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreezeView {
    /// `None` for one from `belay freeze`, which has `by` and `reason` instead.
    pub name: Option<String>,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub covers: String,
    /// The environments that it names, if it names any.
    #[serde(skip)]
    pub listed: Vec<String>,
    pub active: bool,
    pub until: Option<Time>,
    pub next: Option<Time>,
}

impl FreezeView {
    fn of_manual_freeze(freeze: &ManualFreeze) -> Self {
        Self {
            name: None,
            by: Some(freeze.by.clone()),
            reason: Some(freeze.reason.clone()),
            covers: describe_freeze_scope(&freeze.scope),
            listed: freeze.scope.environments.clone(),
            active: true,
            until: freeze.until,
            next: None,
        }
    }

    fn of_window(freeze: &Freeze, now: Time) -> Self {
        let (listed, unless_listed) = match &freeze.environments {
            FreezeScope::Listed(names) => (texts(names), ""),
            FreezeScope::Production => (Vec::new(), "production environments"),
            FreezeScope::All => (Vec::new(), "every environment"),
        };
        let covers = if freeze.rules.is_empty() {
            describe_scope(&texts(&freeze.services), &listed, unless_listed)
        } else {
            "what its rules match".to_owned()
        };
        let until = freeze.ends(now);
        Self {
            name: Some(freeze.identity.name.clone()),
            by: None,
            reason: None,
            covers,
            listed,
            active: until.is_some(),
            until,
            next: freeze.next_start(until.unwrap_or(now)),
        }
    }
}

/// Lists the freezes that are in force or have yet to start.
pub(super) fn freezes(ledger: &Ledger, now: Time) -> Vec<FreezeView> {
    let mut views: Vec<FreezeView> = ledger.manual_freezes_in_force(now).map(FreezeView::of_manual_freeze).collect();
    for (freeze, _) in &ledger.gate_rules.freezes {
        let Some(freeze) = freeze else { continue };
        let view = FreezeView::of_window(freeze, now);
        if view.active || view.next.is_some() {
            views.push(view);
        }
    }
    views
}

/// Says what a manual freeze covers, as in `api in production, on eu only`.
pub fn describe_freeze_scope(scope: &TargetFilter) -> String {
    let covered = describe_scope(&scope.services, &scope.environments, "every environment");
    if scope.infrastructures.is_empty() {
        return covered;
    }
    format!("{covered}, on {} only", scope.infrastructures.join(", "))
}

/// Gives `api, web in staging, production`. `unless_listed` stands for the environments if there are none.
fn describe_scope(services: &[String], environments: &[String], unless_listed: &str) -> String {
    let places = if environments.is_empty() { unless_listed.to_owned() } else { environments.join(", ") };
    if services.is_empty() { places } else { format!("{} in {places}", services.join(", ")) }
}

fn texts(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.text.clone()).collect()
}
