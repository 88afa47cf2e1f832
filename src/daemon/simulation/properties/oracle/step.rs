//! What the oracle sees of a script: where it runs, and what it installs there.

use crate::base::expr::text_of;
use crate::daemon::simulation::properties::repository::{Place, first_name};
use crate::daemon::simulation::script::Script;
use crate::engine::{AttemptId, Role, RunId, StageContext};

/// What a script puts on a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Build {
    pub version: String,
    pub setting: String,
    /// The pipeline's first name.
    pub pipeline: String,
    pub commit: String,
}

/// A script that has started on a target, as the machine there sees it.
pub struct Step {
    pub attempt: AttemptId,
    pub run: RunId,
    pub place: Place,
    pub text: String,
    /// Whether the script is part of a deployment, and not of a rollback, a backup or what follows a failure.
    pub deploys: bool,
    pub build: Build,
    /// Whether the script replaces what is running with `build`.
    pub installs: bool,
}

impl Step {
    /// Returns nothing for a script that has no target.
    pub fn of(script: &Script) -> Option<Self> {
        let launch = &script.launch;
        // A `rollback` step runs with the failed release's values, and installs the previous one's.
        let context = match (&launch.previous, launch.role) {
            (Some(previous), Role::Rollback) => StageContext::of_release(previous),
            _ => launch.context.clone(),
        };
        let scope = context.spec.scope(&context.spec.stages[0], Some(context.facts()), &context.outputs);
        let place = Place::of(script.target.as_ref()?);
        Some(Self {
            attempt: launch.attempt,
            run: launch.attempt.workspace.job.run,
            place,
            text: script.text.clone(),
            deploys: launch.role == Role::Deploy && launch.stage.release,
            build: Build {
                version: text_of(&scope.get(&["artifacts", "primary", "tag"]).unwrap()),
                setting: text_of(&scope.get(&["env", "variables", "N"]).unwrap()),
                pipeline: first_name(&context.origin.pipeline).to_owned(),
                commit: context.origin.commit.id.clone(),
            },
            installs: ["deploy", "hotfix", "undo", "canary", "rolling", "restore"].contains(&script.text.as_str()),
        })
    }

    /// Tells whether the script puts an earlier build back.
    pub fn restores(&self) -> bool {
        self.installs && !self.deploys
    }
}
