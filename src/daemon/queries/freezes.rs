//! Lists the freezes: those from `belay freeze`, and the windows in Git.

use std::fmt;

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
    /// What `covers` was written from.
    #[serde(skip)]
    coverage: Coverage,
    /// What a freeze from `belay freeze` was made from.
    #[serde(skip)]
    pub(super) manual: Option<ManualFreeze>,
    /// The environments that it names, if it names any.
    #[serde(skip)]
    pub listed: Vec<String>,
    pub active: bool,
    pub until: Option<Time>,
    pub next: Option<Time>,
}

impl FreezeView {
    fn of_manual_freeze(freeze: &ManualFreeze) -> Self {
        let coverage = Coverage::of_scope(&freeze.scope);
        Self {
            name: None,
            by: Some(freeze.by.clone()),
            reason: Some(freeze.reason.clone()),
            covers: coverage.to_string(),
            coverage,
            manual: Some(freeze.clone()),
            listed: freeze.scope.environments.clone(),
            active: true,
            until: freeze.until,
            next: None,
        }
    }

    /// Describes a freeze that is defined in Git. `next` is its first start after the window that is open now, if one
    /// is.
    fn of_window(freeze: &Freeze, now: Time) -> Self {
        let (listed, unless_listed) = match &freeze.environments {
            FreezeScope::Listed(names) => (texts(names), ""),
            FreezeScope::Production => (Vec::new(), "production environments"),
            FreezeScope::All => (Vec::new(), "every environment"),
        };
        let coverage = if freeze.rules.is_empty() {
            Coverage::new(&texts(&freeze.services), &listed, unless_listed)
        } else {
            Coverage::new(&[], &[], "what its rules match")
        };
        let until = freeze.ends(now);
        Self {
            name: Some(freeze.identity.name.clone()),
            by: None,
            reason: None,
            covers: coverage.to_string(),
            coverage,
            manual: None,
            listed,
            active: until.is_some(),
            until,
            next: freeze.next_start(until.unwrap_or(now)),
        }
    }

    /// Writes `covers` anew, after `redact` has had each name in it.
    pub(super) fn redact_covers(&mut self, redact: impl Fn(&mut String)) {
        let Coverage { services, places, infrastructures } = &mut self.coverage;
        for name in services.iter_mut().chain(places).chain(infrastructures) {
            redact(name);
        }
        self.covers = self.coverage.to_string();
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
    Coverage::of_scope(scope).to_string()
}

/// What a freeze covers.
#[derive(Debug, Default)]
struct Coverage {
    services: Vec<String>,
    /// The environments, or one phrase that stands for them.
    places: Vec<String>,
    infrastructures: Vec<String>,
}

impl Coverage {
    /// `unless_listed` stands for the environments if there are none.
    fn new(services: &[String], environments: &[String], unless_listed: &str) -> Self {
        let places = if environments.is_empty() { vec![unless_listed.to_owned()] } else { environments.to_vec() };
        Self { services: services.to_vec(), places, infrastructures: Vec::new() }
    }

    fn of_scope(scope: &TargetFilter) -> Self {
        let anywhere = Self::new(&scope.services, &scope.environments, "every environment");
        Self { infrastructures: scope.infrastructures.clone(), ..anywhere }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.services.is_empty() {
            write!(f, "{} in ", self.services.join(", "))?;
        }
        f.write_str(&self.places.join(", "))?;
        if !self.infrastructures.is_empty() {
            write!(f, ", on {} only", self.infrastructures.join(", "))?;
        }
        Ok(())
    }
}

fn texts(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.text.clone()).collect()
}
