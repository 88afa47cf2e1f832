//! The rules of what runs when, one at a time.

mod approvals;
mod inputs;
mod ordering;
mod pushes;
mod retries;
mod rollback;

use super::{Script, Simulation};
use crate::engine::RunStatus;

const THROUGH: &str = "on: push, service: all, environment: {sequential: true, items: [staging, production]}";
const STAGES: &str = "stages: [{steps: [*it]}]";

/// Services `api` and `web` at the given tags, two environments, and a pipeline `ship` in which
/// `*it` is a script that says what it deploys where.
fn repository(api: &str, web: &str, production: &str, pipeline: &str) -> String {
    format!(
        "#- all.yaml
service: {{name: api, artifacts: {{primary: {{tag: '{api}'}}}}}}
---
service: {{name: web, artifacts: {{primary: {{tag: '{web}'}}}}}}
---
environment: {{name: staging}}
---
environment: {{name: production, variables: {{N: '{production}'}}}}
---
x-it: &it '${{{{ service.name }}}}:${{{{ artifacts.primary.tag }}}}@${{{{ env.name }}}}'
pipeline: {{name: ship, {pipeline}}}
"
    )
}

fn usual(api: &str, web: &str, production: &str) -> String {
    repository(api, web, production, &format!("{THROUGH}, {STAGES}"))
}

impl Simulation {
    pub(super) fn deployed(fixture: &str) -> Self {
        let mut simulation = Self::new(16);
        simulation.commit(fixture);
        assert_eq!(simulation.tip().diagnostics.iter().find(|diagnostic| diagnostic.is_error()), None);
        simulation.settle();
        simulation
    }

    /// Returns the scripts that `act` leads to, once they have all ended.
    fn after(&mut self, act: impl FnOnce(&mut Self)) -> String {
        let before = self.started.len();
        act(self);
        self.settle();
        self.started[before..].iter().map(|script| script.text.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn push(&mut self, fixture: &str) -> String {
        self.after(|simulation| simulation.commit(fixture))
    }

    pub(super) fn status(&self, run: u64) -> RunStatus {
        self.stored_run(run).status()
    }
}

fn in_staging(script: &Script) -> bool {
    script.text.ends_with("@staging")
}
