//! Where steps run: on which delegate, and whether as pods.

use std::collections::BTreeMap;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Template, Value};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::container::{self, Limits};

#[derive(Clone, Debug, PartialEq)]
pub enum Runtime {
    /// The machine of the daemon or the delegate.
    Shell,
    /// Whichever runtime the operator has made the default.
    Cloud,
    Kubernetes(Box<Pods>),
}

/// The settings of the pods that steps run in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods {
    pub connector: Option<Template>,
    pub context: Option<Template>,
    pub namespace: Option<Template>,
    pub service_account: Option<Template>,
    pub mounts_token: bool,
    /// The image, the user and group, and the limits are for steps that name none of their own.
    pub image: Option<Template>,
    pub user: Option<(u32, Option<u32>)>,
    pub limits: Limits,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub priority_class: Option<String>,
    pub pull_secrets: Vec<String>,
}

impl Pods {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.connector, &self.context, &self.namespace, &self.service_account, &self.image].into_iter().flatten()
    }
}

pub fn read(item: Item) -> Option<Runtime> {
    let (name, settings) = name_and_settings(item)?;
    match name.to_lowercase().as_str() {
        "shell" | "docker" => Some(Runtime::Shell),
        "cloud" => {
            let message = "belay has no `cloud`, and runs these steps in its operator's default runtime";
            let hint = "remove `runtime`, or write `shell` or `kubernetes`";
            item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint(hint));
            Some(Runtime::Cloud)
        }
        "kubernetes" | "k8" | "k8s" | "kubernetesdirect" => {
            let pods = match settings {
                Some(settings) if !settings.is("true") => settings.fields("`kubernetes`", pods)?,
                _ => Pods::default(),
            };
            Some(Runtime::Kubernetes(pods.into()))
        }
        "vm" => item.unsupported(
            "the runtime `vm`",
            "run `belay delegate --server URL` on the machine, and name it under `delegate`",
        ),
        other => item.invalid(format!("unknown runtime `{other}`"), "the runtimes are shell, kubernetes and cloud"),
    }
}

/// Reads `NAME`, `{NAME: settings}` or `{type: NAME, spec: settings}`. An empty map gives `None`, and is no error.
fn name_and_settings(item: Item<'_>) -> Option<(&str, Option<Item<'_>>)> {
    if !item.is_map() {
        return Some((item.text()?, None));
    }
    if let Some(name) = item.peek("type") {
        return Some((name.text()?, item.peek("spec")));
    }
    match item.pairs() {
        [] => None,
        [only] => Some((&only.key, Some(item.child(&only.value)))),
        _ => item.invalid("this names several runtimes", "keep one, with its settings indented under it"),
    }
}

fn pods(fields: &mut Fields) -> Option<Pods> {
    fields.ignore(&["os"]);
    fields.without_effect(&[
        "timeout",
        "init-timeout",
        "harness-image-connector",
        "harnessImageConnectorRef",
        "pull",
        "imagePullPolicy",
    ]);
    fields.unsupported(
        &["volumes", "security-context", "containerSecurityContext", "pod-spec-overlay", "host", "hostNames"],
        "remove it; give files and credentials through the workspace, secrets or a service account",
    );
    let context = fields.get("context").and_then(Item::template);
    let namespace = fields.get("namespace").and_then(Item::template);
    let image = fields.get("image").and_then(Item::template);
    let service_account = fields.any(&["service-account", "serviceAccountName"]).and_then(Item::template);
    let mounts_token = fields.any(&["automount-service-token", "automountServiceAccountToken"]).and_then(Item::boolean);
    Some(Pods {
        connector: container::connector(fields),
        context,
        namespace,
        mounts_token: mounts_token.unwrap_or(service_account.is_some()),
        service_account,
        image,
        user: container::user(fields),
        limits: container::limits(fields),
        labels: fields.or_default("labels", Item::tags),
        annotations: fields.or_default("annotations", Item::tags),
        node_selector: fields.any(&["node-selector", "node"]).map(Item::tags).unwrap_or_default(),
        tolerations: fields.or_default("tolerations", Item::items).into_iter().map(Item::as_manifest).collect(),
        priority_class: fields.any(&["priority-class", "priorityClassName"]).and_then(Item::literal),
        pull_secrets: fields.list(&["image-pull-secrets"], Item::literal),
    })
}

/// Reads the tags that a delegate must have.
pub fn delegate(fields: &mut Fields) -> Vec<Template> {
    match fields.any(&["delegate", "delegateSelectors"]) {
        Some(tags) if !tags.is("inherit-from-infrastructure") => tags.each(Item::template),
        _ => Vec::new(),
    }
}
