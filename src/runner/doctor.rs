//! What `belay doctor` tells a kind of step, and the lines of its report.

use serde::Serialize;

use crate::base::expr::Scope;
use crate::model::entities::{Pods, Stage, Step};
use crate::model::plan::DeploymentSpec;

/// A step that the daemon would run itself, and not through a delegate.
pub struct ExaminedStep<'a> {
    pub spec: &'a DeploymentSpec,
    pub stage: &'a Stage,
    pub step: &'a Step,
    /// What its expressions would see in a push of the tip, with the values of secrets.
    pub scope: Scope,
    /// The settings of the pods in which its stage runs scripts, if it uses pods.
    pub pods: Option<Pods>,
    pub default_pod_namespace: Option<&'a str>,
}

/// What was found about one thing that the daemon needs.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Check {
    /// `state`, `repository`, `record`, `tool`, `secret`, `cluster` or `delegate`.
    pub area: &'static str,
    pub subject: String,
    pub result: Grade,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

impl Check {
    pub fn ok(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Ok, detail: detail.into() }
    }

    pub fn warning(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Warning, detail: detail.into() }
    }

    pub fn failed(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Failed, detail: detail.into() }
    }
}
