//! The rules of what runs when, one at a time.

mod approvals;
mod inputs;
mod ordering;
mod pushes;
mod retries;
mod rollback;

use super::Simulation;
use super::script::Script;

/// The keys of a pipeline that takes each push through staging to production.
const THROUGH_STAGING: &str = "on: push, service: all, environment: {sequential: true, items: [staging, production]}";
const ONE_STAGE: &str = "stages: [{steps: [*it]}]";

/// Services `api` and `web` at the given tags, two environments, and a pipeline `ship` in which
/// `*it` is a script that says what it deploys where. `production` is the value of a variable of that environment.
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

/// The [`repository`] whose pipeline takes both services through staging to production.
fn usual(api: &str, web: &str, production: &str) -> String {
    repository(api, web, production, &format!("{THROUGH_STAGING}, {ONE_STAGE}"))
}

fn in_staging(script: &Script) -> bool {
    script.text.ends_with("@staging")
}

/// Commits each fixture without letting a script end in between, and then lists the scripts that they lead to.
fn push_in_a_row(simulation: &mut Simulation, fixtures: &[String]) -> String {
    simulation.scripts_after(|simulation| {
        for fixture in fixtures {
            simulation.commit(fixture);
        }
    })
}
