//! The JSON of the records of a job's steps.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::successor::Successor;
use crate::engine::steps::outages::Outage;
use crate::engine::steps::step_run::Stop;
use crate::engine::{Awaits, JobId, LateHealth, Records, Shape, Stall, StepRun, StepStatus};
use crate::model::entities::iterations::Iterations;

#[derive(Serialize, Deserialize)]
#[serde(remote = "StepRun", default = "StepRun::default")]
struct StepRunFormat {
    #[serde(rename = "path")]
    path: Vec<usize>,
    #[serde(rename = "parent", skip_serializing_if = "is_default")]
    parent: Option<usize>,
    #[serde(rename = "shape", skip_serializing_if = "is_default")]
    shape: Shape,
    #[serde(rename = "iterations", skip_serializing_if = "Option::is_none")]
    iterations: Option<Box<Iterations>>,
    #[serde(rename = "iteration", skip_serializing_if = "is_default")]
    iteration: Option<usize>,
    #[serde(rename = "label", skip_serializing_if = "is_default")]
    label: Option<String>,
    #[serde(rename = "status")]
    status: StepStatus,
    #[serde(rename = "follows_failure", skip_serializing_if = "is_default")]
    follows_failure: bool,
    #[serde(rename = "is_repeat", skip_serializing_if = "is_default")]
    is_repeat: bool,
    #[serde(rename = "spent", skip_serializing_if = "is_default")]
    spent: BTreeMap<String, u32>,
    #[serde(rename = "started")]
    started: Option<Time>,
    #[serde(rename = "ended")]
    ended: Option<Time>,
    #[serde(rename = "deadline", skip_serializing_if = "is_default")]
    deadline: Option<Time>,
    #[serde(rename = "gives_up", skip_serializing_if = "is_default")]
    gives_up: Option<Time>,
    #[serde(rename = "has_acted")]
    has_acted: bool,
    #[serde(rename = "is_light", skip_serializing_if = "is_default")]
    is_light: bool,
    #[serde(rename = "delegate", skip_serializing_if = "is_default")]
    delegate: Vec<String>,
    #[serde(rename = "stall", skip_serializing_if = "is_default")]
    stall: Option<Stall>,
    #[serde(rename = "awaits", skip_serializing_if = "is_default")]
    awaits: Option<Awaits>,
    #[serde(rename = "stopping", skip_serializing_if = "is_default")]
    stopping: Option<Stop>,
    #[serde(rename = "failure", skip_serializing_if = "Option::is_none")]
    failure: Option<Box<Failure>>,
    #[serde(rename = "successor", skip_serializing_if = "is_default")]
    successor: Option<Successor>,
    #[serde(rename = "outage", skip_serializing_if = "Option::is_none")]
    outage: Option<Box<Outage>>,
    #[serde(rename = "late_health", skip_serializing_if = "is_default")]
    late_health: Option<LateHealth>,
    #[serde(rename = "inconclusive_detail", skip_serializing_if = "is_default")]
    inconclusive_detail: Option<String>,
    #[serde(rename = "message", skip_serializing_if = "is_default")]
    message: Option<String>,
}
stored_as!(StepRun, StepRunFormat);

impl Serialize for Records {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

impl<'de> Deserialize<'de> for Records {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<StepRun>::deserialize(deserializer)?.into_iter().collect())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shape")]
enum ShapeFormat {
    #[serde(rename = "step")]
    Step,
    #[serde(rename = "background")]
    Background,
    #[serde(rename = "group")]
    Group,
    #[serde(rename = "loop")]
    Loop,
}
stored_as!(Shape, ShapeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Awaits")]
enum AwaitsFormat {
    #[serde(rename = "approval")]
    Approval,
    #[serde(rename = "confirmation")]
    Confirmation,
    #[serde(rename = "inputs")]
    Inputs(BTreeSet<String>),
    #[serde(rename = "intervention")]
    Intervention,
    #[serde(rename = "start")]
    Start,
    #[serde(rename = "outage")]
    Outage,
    #[serde(rename = "time")]
    Time,
    #[serde(rename = "barrier")]
    Barrier(String),
    #[serde(rename = "turn")]
    Queue(String),
}
stored_as!(Awaits, AwaitsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stop")]
enum StopFormat {
    #[serde(rename = "timeout")]
    Timeout,
    #[serde(rename = "dropped")]
    Dropped,
    #[serde(rename = "done")]
    Done,
    #[serde(rename = "marked")]
    Marked(String),
}
stored_as!(Stop, StopFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stall")]
enum StallFormat {
    #[serde(rename = "unplaced")]
    Unplaced(String),
    #[serde(rename = "silent")]
    Silent(String),
    #[serde(rename = "no-room")]
    NoRoom,
}
stored_as!(Stall, StallFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outage")]
struct OutageFormat {
    #[serde(rename = "problem")]
    problem: String,
    #[serde(rename = "since")]
    since: Time,
    #[serde(rename = "tries")]
    tries: u32,
    #[serde(rename = "is_long")]
    is_long: bool,
}
stored_as!(Outage, OutageFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Successor")]
struct SuccessorFormat {
    #[serde(rename = "job")]
    job: JobId,
    #[serde(rename = "is_of_same_lane")]
    is_of_same_lane: bool,
    #[serde(rename = "takes_over")]
    takes_over: bool,
}
stored_as!(Successor, SuccessorFormat);

/// A job may have thousands of records.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
