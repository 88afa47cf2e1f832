//! Where steps run: on which delegate, and whether as pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::container::{self, Limits};
use super::fields::Fields;
use super::item::Item;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Template, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    /// The machine of the daemon or the delegate.
    Shell,
    /// Whatever its operator has chosen.
    Cloud,
    Kubernetes(Box<Pods>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pods {
    pub connector: Option<Template>,
    pub context: Option<Template>,
    pub namespace: Option<Template>,
    pub service_account: Option<Template>,
    pub mounts_token: bool,
    /// These three are for steps that name none of their own.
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

/// Reads a word, `{WORD: settings}` or `{type, spec}`.
pub fn read(item: Item) -> Option<Runtime> {
    let (word, settings) = match (item.peek("type"), item.is_map()) {
        (Some(kind), _) => (kind.text()?.to_owned(), item.peek("spec")),
        (None, true) => match &item.entries()[..] {
            [] => return None,
            [(kind, settings)] => (kind.text.clone(), Some(*settings)),
            _ => return item.invalid("this names several runtimes", "keep one, with its settings indented under it"),
        },
        (None, false) => (item.text()?.to_owned(), None),
    };
    match word.to_lowercase().as_str() {
        "shell" | "docker" => Some(Runtime::Shell),
        "cloud" => {
            let message = "belay has no `cloud`, and runs these steps in its operator's default runtime";
            let hint = "remove `runtime`, or write `shell` or `kubernetes`";
            item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint(hint));
            Some(Runtime::Cloud)
        }
        "kubernetes" | "k8" | "k8s" | "kubernetesdirect" => {
            let settings = settings.filter(|settings| !settings.is("true"));
            let pods = settings.map_or(Some(Pods::default()), |settings| settings.fields("`kubernetes`", pods));
            pods.map(|pods| Runtime::Kubernetes(pods.into()))
        }
        "vm" => item.unsupported(
            "the runtime `vm`",
            "run `belay delegate --server URL` on the machine, and name it under `delegate`",
        ),
        other => item.invalid(format!("unknown runtime `{other}`"), "the runtimes are shell, kubernetes and cloud"),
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
    let mut text = |spellings: &[&'static str]| fields.any(spellings).and_then(Item::template);
    let (context, namespace, image) = (text(&["context"]), text(&["namespace"]), text(&["image"]));
    let service_account = text(&["service-account", "serviceAccountName"]);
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
        pull_secrets: fields.or_default("image-pull-secrets", |list| list.each(Item::literal)),
    })
}

/// Reads the tags that a delegate must have.
pub fn delegate(fields: &mut Fields) -> Vec<Template> {
    let given = fields.any(&["delegate", "delegateSelectors"]).filter(|item| !item.is("inherit-from-infrastructure"));
    given.map(|list| list.each(Item::template)).unwrap_or_default()
}
