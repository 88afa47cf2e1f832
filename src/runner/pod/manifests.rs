//! The objects that make up one step's pod: a Job that owns the rest, the secrets, and the pod.

use serde_json::{Map, Value, json};

use super::private_log::{self, Redirect};
use crate::model::entities::{Pods, Pull};
use crate::model::manifest::merge;
use crate::runner::script::{Image, ReadyScript, STEP_FOLDER, WORKSPACE};

/// The init container that takes the files in.
pub(super) const LOADER: &str = "belay-load";
/// The container that runs the script.
pub(super) const MAIN: &str = "step";
/// The container that outlives the script, and gives the files back.
pub(super) const KEEPER: &str = "belay-keep";
/// The loader ends, and so the step starts, once this file is there.
pub(super) const GO_FILE: &str = "/belay/go";
/// How long past the step's deadline the cluster keeps a pod that belay has not come back for.
const SECONDS_TO_RETURN: u64 = 24 * 3600;

pub(super) struct PodManifests<'a> {
    pub name: &'a str,
    /// The stage's settings. Those of the step, in `image`, win over them.
    pub settings: &'a Pods,
    pub ready: &'a ReadyScript,
    /// `None` if the script's output goes to its container's own log.
    pub redirect: Option<&'a Redirect>,
    pub image: &'a Image,
    pub helper_image: &'a str,
    pub service_account: Option<String>,
    pub run: u64,
}

impl PodManifests<'_> {
    /// A Job that runs nothing. It owns the other objects, so the cluster deletes them even if belay is gone for good.
    pub fn owner_job(&self, seconds_left: u64) -> Value {
        let unused_pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "none", "image": self.helper_image}]});
        let spec = json!({
            "parallelism": 0,
            "activeDeadlineSeconds": seconds_left + SECONDS_TO_RETURN,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": unused_pod},
        });
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": self.metadata(self.name, None), "spec": spec})
    }

    /// Every variable goes into a Secret, and none into the pod's spec. A registry's login has a Secret of its own.
    pub fn secrets(&self, owner: &Value) -> Vec<Value> {
        let mut secrets = vec![self.secret(self.name, "Opaque", json!(self.ready.script.env), owner)];
        if let Some(login) = &self.image.login {
            let data = json!({".dockerconfigjson": login});
            secrets.push(self.secret(&login_secret_name(self.name), "kubernetes.io/dockerconfigjson", data, owner));
        }
        secrets
    }

    pub fn pod(&self, owner: &Value) -> Value {
        let settings = self.settings;
        let mut metadata = json!({"labels": settings.labels, "annotations": settings.annotations});
        merge(&mut metadata, self.metadata(self.name, Some(owner)));
        let user = self.user().map(|(user, _)| user);
        let group = self.user().and_then(|(_, group)| group);
        let HelperScripts { loader, keeper } = HelperScripts::for_step(self.redirect);
        let spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "enableServiceLinks": false,
            "serviceAccountName": self.service_account,
            "automountServiceAccountToken": settings.mounts_token,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "priorityClassName": settings.priority_class,
            "imagePullSecrets": self.pull_secrets(),
            "securityContext": {"runAsUser": user, "runAsGroup": group},
            "initContainers": [self.helper_container(LOADER, &loader)],
            "containers": [self.main_container(), self.helper_container(KEEPER, &keeper)],
            "volumes": [
                {"name": "workspace", "emptyDir": {}},
                {"name": "belay", "emptyDir": {}},
                {"name": "step", "emptyDir": {"medium": "Memory"}},
            ],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }

    fn metadata(&self, name: &str, owner: Option<&Value>) -> Value {
        let labels = json!({
            "app.kubernetes.io/managed-by": "belay",
            "app.kubernetes.io/component": "step",
            "belay/run": self.run.to_string(),
        });
        let mut owners = Vec::new();
        if let Some(job) = owner {
            let uid = &job["metadata"]["uid"];
            owners.push(json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": uid}));
        }
        json!({"name": name, "labels": labels, "ownerReferences": owners})
    }

    fn secret(&self, name: &str, secret_type: &str, data: Value, owner: &Value) -> Value {
        let metadata = self.metadata(name, Some(owner));
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": secret_type, "stringData": data})
    }

    fn main_container(&self) -> Value {
        let command = self.ready.container_command();
        let mut entrypoint = self.redirect.map(Redirect::command).unwrap_or_default();
        entrypoint.extend(command.entrypoint);
        let pull_policy = self.image.settings.pull.map(|pull| match pull {
            Pull::Always => "Always",
            Pull::Never => "Never",
            Pull::IfMissing => "IfNotPresent",
        });
        let security =
            if self.image.settings.privileged { json!({"privileged": true}) } else { self.security_context() };
        json!({
            "name": MAIN,
            "image": self.image.name,
            "command": escape_variables(&entrypoint),
            "args": escape_variables(&command.args),
            "workingDir": WORKSPACE,
            "imagePullPolicy": pull_policy,
            "envFrom": [{"secretRef": {"name": self.name}}],
            "volumeMounts": volume_mounts(),
            "resources": {"limits": self.limits()},
            "securityContext": security,
        })
    }

    /// A container of the helper image. belay runs its commands in there.
    fn helper_container(&self, name: &str, script: &str) -> Value {
        let env = if self.user().is_some() { json!([{"name": "NAMED_USER", "value": "yes"}]) } else { json!([]) };
        json!({
            "name": name,
            "image": self.helper_image,
            "env": env,
            "command": ["sh", "-c", script],
            "volumeMounts": volume_mounts(),
            "securityContext": self.security_context(),
            "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
        })
    }

    /// Returns the user and the group that the step or its stage names.
    fn user(&self) -> Option<(u32, Option<u32>)> {
        self.image.settings.user.or(self.settings.user)
    }

    /// With a user other than root, the pod passes the `restricted` pod security standard.
    fn security_context(&self) -> Value {
        if self.user().is_none_or(|(user, _)| user == 0) {
            return json!({});
        }
        json!({
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        })
    }

    fn limits(&self) -> Map<String, Value> {
        let of_step = &self.image.settings.limits;
        let of_stage = &self.settings.limits;
        let mut limits = Map::new();
        if let Some(millicores) = of_step.millicores.or(of_stage.millicores) {
            limits.insert("cpu".to_owned(), format!("{millicores}m").into());
        }
        if let Some(bytes) = of_step.bytes.or(of_stage.bytes) {
            limits.insert("memory".to_owned(), bytes.to_string().into());
        }
        limits
    }

    fn pull_secrets(&self) -> Vec<Value> {
        let mut secrets: Vec<Value> = self.settings.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        if self.image.login.is_some() {
            secrets.push(json!({"name": login_secret_name(self.name)}));
        }
        secrets
    }
}

/// What the two helper containers run. Both mostly sleep.
struct HelperScripts {
    loader: String,
    keeper: String,
}

impl HelperScripts {
    fn for_step(redirect: Option<&Redirect>) -> Self {
        let until_go = format!("trap exit TERM; until [ -e {GO_FILE} ]; do sleep 0.1 & wait; done");
        let until_term = |ending: &str| format!("trap '{ending}' TERM; while :; do sleep 3600 & wait; done");
        if redirect.is_none() {
            return Self { loader: until_go, keeper: until_term("exit") };
        }
        Self {
            loader: format!("{} {until_go}", private_log::loader_script()),
            keeper: format!("{} {}", private_log::keeper_script(), until_term(&private_log::keeper_ending())),
        }
    }
}

fn volume_mounts() -> Value {
    json!([
        {"name": "workspace", "mountPath": WORKSPACE},
        {"name": "belay", "mountPath": "/belay"},
        {"name": "step", "mountPath": STEP_FOLDER},
    ])
}

/// The kubelet would expand `$(NAME)`, and so could put a secret on a command line.
fn escape_variables(words: &[String]) -> Vec<String> {
    words.iter().map(|word| word.replace('$', "$$")).collect()
}

pub(super) fn login_secret_name(pod_name: &str) -> String {
    format!("{pod_name}-login")
}
