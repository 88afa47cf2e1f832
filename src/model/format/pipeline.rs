//! The stored form of pipelines and stages, with their inputs and runtimes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Template, Value};
use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::{
    Common, FailureRule, Identity, Input, InputType, Inputs, Limits, PipelineFacts, Pods, Queue, Runtime, Stage, Step,
    Variables,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "PipelineFacts")]
struct PipelineFactsFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    common: Common,
    #[serde(rename = "@concurrency")]
    concurrency: Option<Queue>,
}
stored_as!(PipelineFacts, PipelineFactsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stage")]
struct StageFormat {
    #[serde(rename = "id")]
    id: String,
    #[serde(rename = "name")]
    name: String,
    #[serde(rename = "@")]
    at: Location,
    #[serde(flatten)]
    common: Common,
    #[serde(rename = "release")]
    release: bool,
    #[serde(rename = "steps")]
    steps: Vec<Step>,
    #[serde(rename = "rollback")]
    rollback: Vec<Step>,
    #[serde(rename = "outputs")]
    outputs: Variables,
    #[serde(rename = "@within")]
    within: Vec<String>,
}
stored_as!(Stage, StageFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Common")]
struct CommonFormat {
    #[serde(rename = "if")]
    condition: Option<Condition>,
    #[serde(rename = "timeout")]
    timeout: Option<Period>,
    #[serde(rename = "on_failure")]
    on_failure: Vec<FailureRule>,
    #[serde(rename = "inputs")]
    inputs: Inputs,
    #[serde(rename = "env")]
    env: Variables,
    #[serde(rename = "runtime")]
    runtime: Option<Runtime>,
    #[serde(rename = "delegate")]
    delegate: Vec<Template>,
}
stored_as!(Common, CommonFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Input")]
struct InputFormat {
    #[serde(rename = "type")]
    kind: InputType,
    #[serde(rename = "required")]
    required: bool,
    #[serde(rename = "default")]
    default: Option<Value>,
    #[serde(rename = "computed")]
    computed: Option<Template>,
    #[serde(rename = "fixed")]
    fixed: bool,
    #[serde(rename = "choices")]
    choices: Vec<Value>,
    #[serde(rename = "pattern")]
    pattern: Option<String>,
    #[serde(rename = "min")]
    min: Option<f64>,
    #[serde(rename = "max")]
    max: Option<f64>,
    #[serde(rename = "multiple")]
    multiple: bool,
    #[serde(rename = "asked")]
    asked: bool,
    #[serde(rename = "hole")]
    hole: bool,
}
stored_as!(Input, InputFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "InputType")]
enum InputTypeFormat {
    #[serde(rename = "string")]
    String,
    #[serde(rename = "number")]
    Number,
    #[serde(rename = "integer")]
    Integer,
    #[serde(rename = "boolean")]
    Boolean,
    #[serde(rename = "array")]
    Array,
    #[serde(rename = "object")]
    Object,
    #[serde(rename = "duration")]
    Duration,
    #[serde(rename = "secret")]
    Secret,
    #[serde(rename = "step")]
    Step,
    #[serde(rename = "stage")]
    Stage,
}
stored_as!(InputType, InputTypeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Runtime")]
enum RuntimeFormat {
    #[serde(rename = "shell")]
    Shell,
    #[serde(rename = "cloud")]
    Cloud,
    #[serde(rename = "kubernetes")]
    Kubernetes(Box<Pods>),
}
stored_as!(Runtime, RuntimeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pods")]
struct PodsFormat {
    #[serde(rename = "connector")]
    connector: Option<Template>,
    #[serde(rename = "context")]
    context: Option<Template>,
    #[serde(rename = "namespace")]
    namespace: Option<Template>,
    #[serde(rename = "service_account")]
    service_account: Option<Template>,
    #[serde(rename = "mounts_token")]
    mounts_token: bool,
    #[serde(rename = "image")]
    image: Option<Template>,
    #[serde(rename = "user")]
    user: Option<(u32, Option<u32>)>,
    #[serde(rename = "limits")]
    limits: Limits,
    #[serde(rename = "labels")]
    labels: BTreeMap<String, String>,
    #[serde(rename = "annotations")]
    annotations: BTreeMap<String, String>,
    #[serde(rename = "node_selector")]
    node_selector: BTreeMap<String, String>,
    #[serde(rename = "tolerations")]
    tolerations: Vec<Value>,
    #[serde(rename = "priority_class")]
    priority_class: Option<String>,
    #[serde(rename = "pull_secrets")]
    pull_secrets: Vec<String>,
}
stored_as!(Pods, PodsFormat);
