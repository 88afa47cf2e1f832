//! Connectors, which are an address and a login, and variables that the whole repository shares.

use serde::{Deserialize, Serialize};

use super::item::Item;
use super::{Identity, Variables, layer};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(rename = "type")]
    pub kind: ConnectorKind,
    pub url: Option<String>,
    /// Whether a repository's name is to be added to `url`.
    pub account: bool,
    pub context: Option<Template>,
    /// By the names of [`LOGIN`].
    pub login: Variables,
    /// For SMTP: the sender, and whether the server has no TLS.
    pub from: Option<String>,
    pub insecure: bool,
    /// For Git: the ids of the secrets that the repository's files may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// For Git: whether the repository's files may do all that the watched repository's may.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trusted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConnectorKind {
    Git,
    Kubernetes,
    Docker,
    Helm,
    OciHelm,
    Smtp,
    /// One that belay has no use for.
    Other,
}

#[derive(Debug, Serialize)]
pub struct Variable {
    #[serde(flatten)]
    pub identity: Identity,
    pub value: Template,
}

const LOGIN: [&str; 6] = ["user", "password", "token", "ca_cert", "client_cert", "client_key"];
const KINDS: [(ConnectorKind, &str); 6] = [
    (ConnectorKind::Git, "git github gitlab bitbucket gitea AzureRepo"),
    (ConnectorKind::Kubernetes, "kubernetes K8sCluster"),
    (ConnectorKind::Docker, "docker DockerRegistry"),
    (ConnectorKind::Helm, "helm HttpHelmRepo"),
    (ConnectorKind::OciHelm, "oci-helm OciHelmRepo"),
    (ConnectorKind::Smtp, "smtp"),
];

impl Connector {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.login.values().chain(&self.context)
    }

    /// Returns the host that an image's name starts with, which Docker Hub's do not need.
    pub fn registry(&self) -> Option<String> {
        let url = self.url.as_deref().filter(|_| self.kind == ConnectorKind::Docker)?;
        let host = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next()?;
        (!host.ends_with("docker.io") && !host.ends_with("docker.com")).then(|| host.to_owned())
    }
}

pub(super) fn is_known_type(written: &str) -> bool {
    KINDS.iter().flat_map(|(_, words)| words.split(' ')).any(|word| super::item::same_key(word, written))
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Connector> {
    item.fields("a connector", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["accountIdentifier"]);
        let login = LOGIN.into_iter().filter_map(|key| Some((key.to_owned(), fields.get(key)?.template()?))).collect();
        let (url, context) =
            (fields.get("url").and_then(Item::literal), fields.get("context").and_then(Item::template));
        let account = fields.get("account").and_then(Item::boolean) == Some(true);
        let from = fields.get("from").and_then(|item| super::email::recipients(item).and(item.literal()));
        let insecure = fields.get("insecure").and_then(Item::boolean) == Some(true);
        let secrets = fields.get("secrets");
        let trusted = fields.get("trusted");
        let written = fields.require("type")?;
        let kind = KINDS.iter().find(|(_, words)| words.split(' ').any(|word| written.is(word))).map(|(kind, _)| *kind);
        if kind.is_none() {
            let message = format!("belay does not support `{}` connectors, and ignores this one", written.text()?);
            let hint = "the types are git, kubernetes, docker, helm, oci-helm and smtp";
            item.report(Diagnostic::warning(Code::Unsupported, written.at(), message).hint(hint));
        } else if kind != Some(ConnectorKind::Kubernetes) {
            fields.require("url");
        }
        if kind != Some(ConnectorKind::Git) {
            for misplaced in [secrets, trusted].into_iter().flatten() {
                misplaced.invalid::<()>("only a git connector takes `secrets` and `trusted`", "remove this key");
            }
        }
        let secrets = secrets.map(|list| list.each(Item::name)).unwrap_or_default();
        if kind == Some(ConnectorKind::Smtp) {
            fields.require("from");
            let is_fit =
                |url: &str| ["smtp://", "smtps://"].iter().any(|start| url.starts_with(start)) && !url.contains('@');
            if let Some(unfit) = item.peek("url").filter(|_| url.as_deref().is_some_and(|url| !is_fit(url))) {
                unfit.invalid::<()>(
                    "this is not the address of a mail server",
                    "write smtp://HOST:587 or smtps://HOST, and the login under `user` and `password`",
                );
            }
        }
        Some(Connector {
            identity,
            kind: kind.unwrap_or(ConnectorKind::Other),
            url,
            account,
            context,
            login,
            from,
            insecure,
            secrets: secrets.into_iter().map(|name| name.text).collect(),
            trusted: trusted.and_then(Item::boolean) == Some(true),
        })
    })
}

pub(super) fn read_variable(item: Item, fallback_id: &str) -> Option<Variable> {
    item.fields("a variable", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["type"]);
        let value = layer::in_spec(fields, |fields| {
            fields.ignore(&["valueType"]);
            fields.any(&["value", "fixedValue"]).or_else(|| fields.require("value"))
        });
        Some(Variable { identity, value: value??.template()? })
    })
}
