//! What started a run.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::engine::{MarkKey, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, RunFacts};

/// What started a run, and from what.
#[derive(Clone, Debug)]
pub struct Origin {
    pub pipeline: String,
    pub trigger: Trigger,
    /// Who asked for it; empty for a push.
    pub actor: String,
    pub git_ref: RefName,
    pub commit: Arc<Commit>,
    pub inputs: InputValues,
    /// What the steps read of the webhook, artifact or schedule that fired.
    pub event: Value,
    /// For a retry, the run that was first tried. Its work is as old as that run's.
    pub retry_of: Option<RunId>,
    /// For a retry, those who asked for the earlier tries.
    pub earlier_actors: Vec<String>,
    /// Whether artifact versions that came from inputs stay as they are. A promotion brings its own.
    pub keeps_versions: bool,
    /// For a pipeline without targets, what is compared from push to push.
    pub fingerprint: Option<Fingerprint>,
    /// A hash of the pipeline's stages without targets. A hold that one of those has caused lasts while this stays the
    /// same.
    pub gates: Fingerprint,
    /// The only stages to run; empty for all.
    pub stages: Vec<String>,
    /// Whether `stages` are those that a push runs. If so, the run counts as a whole deployment although it leaves
    /// stages out.
    pub keeps_stages: bool,
    pub created: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Push,
    Manual,
    Schedule,
    Webhook,
    Artifact,
    Promote,
    Retry,
    Rollback,
    Heal,
    Remove,
    Adopt,
}

impl Trigger {
    /// Tells whether its runs are belay's own work on one target, and no firing of a pipeline.
    pub fn is_maintenance(self) -> bool {
        matches!(self, Self::Rollback | Self::Heal | Self::Remove)
    }

    /// Tells whether a person has asked for this very deployment, which a bar does not stand in the way of.
    pub fn is_by_hand(self) -> bool {
        matches!(self, Self::Manual | Self::Retry | Self::Promote)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Manual => "manual",
            Self::Schedule => "schedule",
            Self::Webhook => "webhook",
            Self::Artifact => "artifact",
            Self::Promote => "promote",
            Self::Retry => "retry",
            Self::Rollback => "rollback",
            Self::Heal => "heal",
            Self::Remove => "remove",
            Self::Adopt => "adopt",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Origin {
    /// Lists everyone who has asked for this work, from its first try to this one.
    pub fn actors(&self) -> impl Iterator<Item = &String> {
        self.earlier_actors.iter().chain([&self.actor])
    }

    pub fn mark_key(&self, target: Option<&TargetId>) -> MarkKey {
        MarkKey { pipeline: self.pipeline.clone(), git_ref: self.git_ref.clone(), target: target.cloned() }
    }

    /// Tells whether two runs are of the same pipeline and ref, which is called a lane. Such runs share their marks.
    pub(crate) fn is_same_lane(&self, other: &Self) -> bool {
        self.pipeline == other.pipeline && self.git_ref == other.git_ref
    }

    /// Tells whether a run's deployments may take the place of those of an `older` run.
    ///
    /// Two pipelines that one push fires are equally new, and run one after the other instead.
    pub(crate) fn supersedes(&self, older: &Self) -> bool {
        let is_same_push = self.trigger == Trigger::Push
            && older.trigger == Trigger::Push
            && self.commit.id == older.commit.id
            && self.git_ref == older.git_ref
            && self.pipeline != older.pipeline;
        !older.trigger.is_maintenance() && !is_same_push
    }

    /// Tells whether the run leaves out stages of `spec` that a push would run.
    pub(crate) fn leaves_out_stages_of(&self, spec: &DeploymentSpec) -> bool {
        !self.keeps_stages && !spec.stages.iter().all(|stage| stage.is_among(&self.stages))
    }

    /// Returns what expressions may read about the run.
    pub fn facts<'a>(&'a self, run: RunId, inputs: &'a InputValues) -> RunFacts<'a> {
        RunFacts {
            run,
            // An adopted release stands for a push, and must run again as one.
            trigger: if self.trigger == Trigger::Adopt { Trigger::Push } else { self.trigger }.name(),
            event: &self.event,
            created: self.created,
            actor: &self.actor,
            git_ref: &self.git_ref,
            commit: &self.commit,
            inputs,
        }
    }
}
