//! The objects that make up one step's pod.

use serde_json::{Value, json};

use crate::model::entities::{Pods, Pull};
use crate::runner::script::image::{Image, WORKSPACE};
use crate::runner::script::{Ready, STEP};

/// The containers: one takes the files in, one is the step, and one gives the files back.
pub(super) const LOADER: &str = "belay-load";
pub(super) const MAIN: &str = "step";
pub(super) const KEEPER: &str = "belay-keep";
/// The loader ends, and so the step starts, once this file is there.
pub(super) const GO: &str = "/belay/go";
/// How long past the step's deadline the cluster keeps a pod that belay has not come back for.
const SECONDS_TO_RETURN: u64 = 24 * 3600;

pub(super) struct Blueprint<'a> {
    pub name: &'a str,
    pub pods: &'a Pods,
    pub ready: &'a Ready,
    pub image: &'a Image,
    pub helper: &'a str,
    pub service_account: Option<String>,
    pub run: u64,
}

impl Blueprint<'_> {
    fn metadata(&self, name: &str, owner: Option<&Value>) -> Value {
        let labels = json!({"app.kubernetes.io/managed-by": "belay", "app.kubernetes.io/component": "step", "belay/run": self.run.to_string()});
        let owner = owner.map(
            |job| json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job["metadata"]["uid"]}),
        );
        json!({"name": name, "labels": labels, "ownerReferences": Vec::from_iter(owner)})
    }

    /// A Job that runs nothing. It owns the rest, so the cluster deletes them even if belay is gone for good.
    pub fn anchor(&self, seconds_left: u64) -> Value {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "none", "image": self.helper}]});
        let spec = json!({"parallelism": 0, "activeDeadlineSeconds": seconds_left + SECONDS_TO_RETURN, "ttlSecondsAfterFinished": 0, "template": {"spec": pod}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": self.metadata(self.name, None), "spec": spec})
    }

    /// Every variable goes here, and none in the pod's spec.
    pub fn secrets(&self, anchor: &Value) -> Vec<Value> {
        let secret = |name: &str, kind: &str, data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.metadata(name, Some(anchor)), "type": kind, "stringData": data});
        let login = self.image.login.as_ref().map(|login| {
            secret(&login_of(self.name), "kubernetes.io/dockerconfigjson", json!({".dockerconfigjson": login}))
        });
        [secret(self.name, "Opaque", json!(self.ready.prepared.env))].into_iter().chain(login).collect()
    }

    pub fn pod(&self, anchor: &Value) -> Value {
        let (pods, settings) = (self.pods, &self.image.settings);
        let mounts = json!([{"name": "workspace", "mountPath": WORKSPACE}, {"name": "belay", "mountPath": "/belay"}, {"name": "step", "mountPath": STEP}]);
        let user = settings.user.or(pods.user);
        // With a user other than root, it passes the `restricted` pod security standard.
        let security = match user {
            Some((1.., _)) => {
                json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}})
            }
            _ => json!({}),
        };
        let helper = |name: &str, condition: &str, pause: &str| {
            let script = format!("trap exit TERM; until {condition}; do sleep {pause} & wait; done");
            let resources =
                json!({"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}});
            let env = Vec::from_iter(user.map(|_| json!({"name": "NAMED_USER", "value": "yes"})));
            json!({"name": name, "image": self.helper, "env": env, "command": ["sh", "-c", script], "volumeMounts": mounts, "securityContext": security, "resources": resources})
        };
        // The kubelet would expand `$(NAME)`, and so could put a secret on a command line.
        let literal = |words: Vec<String>| Vec::from_iter(words.into_iter().map(|word| word.replace('$', "$$")));
        let (program, args) = self.ready.command();
        let cpu = settings.limits.millicores.or(pods.limits.millicores).map(|share| ("cpu", format!("{share}m")));
        let memory = settings.limits.bytes.or(pods.limits.bytes).map(|bytes| ("memory", bytes.to_string()));
        let main = json!({
            "name": MAIN, "image": self.image.name, "command": literal(program), "args": literal(args), "workingDir": WORKSPACE,
            "imagePullPolicy": settings.pull.map(|pull| match pull { Pull::Always => "Always", Pull::Never => "Never", Pull::IfMissing => "IfNotPresent" }),
            "envFrom": [{"secretRef": {"name": self.name}}], "volumeMounts": mounts,
            "resources": {"limits": Value::from_iter(cpu.into_iter().chain(memory))},
            "securityContext": if settings.privileged { json!({"privileged": true}) } else { security.clone() },
        });
        let pull_secrets =
            pods.pull_secrets.iter().cloned().chain(self.image.login.as_ref().map(|_| login_of(self.name)));
        let mut metadata = json!({"labels": pods.labels, "annotations": pods.annotations});
        crate::model::manifest::merge(&mut metadata, self.metadata(self.name, Some(anchor)));
        let spec = json!({
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 5, "enableServiceLinks": false,
            "serviceAccountName": self.service_account, "automountServiceAccountToken": pods.mounts_token,
            "nodeSelector": pods.node_selector, "tolerations": pods.tolerations, "priorityClassName": pods.priority_class,
            "imagePullSecrets": Vec::from_iter(pull_secrets.map(|name| json!({"name": name}))),
            "securityContext": {"runAsUser": user.map(|(user, _)| user), "runAsGroup": user.and_then(|(_, group)| group)},
            "initContainers": [helper(LOADER, &format!("[ -e {GO} ]"), "0.1")],
            "containers": [main, helper(KEEPER, "false", "3600")],
            "volumes": [{"name": "workspace", "emptyDir": {}}, {"name": "belay", "emptyDir": {}}, {"name": "step", "emptyDir": {"medium": "Memory"}}],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

pub(super) fn login_of(name: &str) -> String {
    format!("{name}-login")
}
