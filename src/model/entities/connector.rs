//! Connectors, which are an address and a login, and variables that the whole repository shares.

use serde::Serialize;

use super::read::fields::Fields;
use super::read::item::{Item, same_key};
use super::service::layer;
use super::step::email;
use super::{Identity, Variables};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;

#[derive(Clone, Debug, PartialEq)]
pub struct Connector {
    pub identity: Identity,
    pub kind: ConnectorKind,
    pub url: Option<String>,
    /// Whether a repository's name is to be added to `url`.
    pub account: bool,
    pub context: Option<Template>,
    /// The credentials, by the names in [`LOGIN_KEYS`].
    pub login: Variables,
    /// For SMTP: the sender.
    pub from: Option<String>,
    /// For SMTP: whether the server has no TLS.
    pub insecure: bool,
    /// For Git: the ids of the secrets that the repository's files may read.
    pub secrets: Vec<String>,
    /// For Git: whether the repository's files may do all that the watched repository's may.
    pub trusted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectorKind {
    Git,
    Kubernetes,
    Docker,
    Helm,
    OciHelm,
    Smtp,
    /// A kind that belay has no use for.
    Other,
}

/// A variable that the whole repository shares.
#[derive(Debug, Serialize)]
pub struct Variable {
    #[serde(flatten)]
    pub identity: Identity,
    pub value: Template,
}

const LOGIN_KEYS: [&str; 6] = ["user", "password", "token", "ca_cert", "client_cert", "client_key"];
/// Each kind, with the values of `type` that name it.
const KINDS: [(ConnectorKind, &[&str]); 6] = [
    (ConnectorKind::Git, &["git", "github", "gitlab", "bitbucket", "gitea", "AzureRepo"]),
    (ConnectorKind::Kubernetes, &["kubernetes", "K8sCluster"]),
    (ConnectorKind::Docker, &["docker", "DockerRegistry"]),
    (ConnectorKind::Helm, &["helm", "HttpHelmRepo"]),
    (ConnectorKind::OciHelm, &["oci-helm", "OciHelmRepo"]),
    (ConnectorKind::Smtp, &["smtp"]),
];

impl Connector {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.login.values().chain(&self.context)
    }

    /// Returns the host that the names of this registry's images start with. Docker Hub's images need none.
    pub fn registry(&self) -> Option<String> {
        if self.kind != ConnectorKind::Docker {
            return None;
        }
        let url = self.url.as_deref()?;
        let without_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
        let host = without_scheme.split('/').next()?;
        let is_docker_hub = host.ends_with("docker.io") || host.ends_with("docker.com");
        if is_docker_hub { None } else { Some(host.to_owned()) }
    }
}

fn kind_named(written: &str) -> Option<ConnectorKind> {
    let (kind, _) = KINDS.iter().find(|(_, names)| names.iter().any(|name| same_key(name, written)))?;
    Some(*kind)
}

pub(super) fn is_known_type(written: &str) -> bool {
    kind_named(written).is_some()
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Connector> {
    item.fields("a connector", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["accountIdentifier"]);
        let login = fields.templates(&LOGIN_KEYS);
        let url = fields.get("url").and_then(Item::literal);
        let context = fields.get("context").and_then(Item::template);
        let account = fields.flag("account");
        let from = fields.get("from").and_then(read_sender);
        let insecure = fields.flag("insecure");
        let secrets = fields.get("secrets");
        let trusted = fields.get("trusted");
        let kind = read_kind(fields)?;

        if !matches!(kind, ConnectorKind::Kubernetes | ConnectorKind::Other) {
            fields.require("url");
        }
        if kind != ConnectorKind::Git {
            for misplaced in [secrets, trusted].into_iter().flatten() {
                misplaced.reject("only a git connector takes `secrets` and `trusted`", "remove this key");
            }
        }
        let secrets = secrets.map(|list| list.each(Item::name)).unwrap_or_default();
        let secrets = secrets.into_iter().map(|name| name.text).collect();
        if kind == ConnectorKind::Smtp {
            check_mail_server(fields, url.as_deref());
        }
        let trusted = trusted.and_then(Item::boolean).unwrap_or(false);
        Some(Connector { identity, kind, url, account, context, login, from, insecure, secrets, trusted })
    })
}

fn read_kind(fields: &mut Fields) -> Option<ConnectorKind> {
    let written = fields.require("type")?;
    let name = written.text()?;
    if let Some(kind) = kind_named(name) {
        return Some(kind);
    }
    let message = format!("belay does not support `{name}` connectors, and ignores this one");
    let hint = "the types are git, kubernetes, docker, helm, oci-helm and smtp";
    written.report(Diagnostic::warning(Code::Unsupported, written.at(), message).hint(hint));
    Some(ConnectorKind::Other)
}

/// Reads an e-mail address that is written out.
fn read_sender(item: Item) -> Option<String> {
    let checked = email::recipients(item);
    let literal = item.literal();
    checked.and(literal)
}

fn check_mail_server(fields: &mut Fields, url: Option<&str>) {
    fields.require("from");
    let Some(url) = url else { return };
    let is_smtp = url.starts_with("smtp://") || url.starts_with("smtps://");
    let has_login = url.contains('@');
    if (!is_smtp || has_login)
        && let Some(written) = fields.item.peek("url")
    {
        let hint = "write smtp://HOST:587 or smtps://HOST, and the login under `user` and `password`";
        written.reject("this is not the address of a mail server", hint);
    }
}

pub(super) fn read_variable(item: Item, fallback_id: &str) -> Option<Variable> {
    item.fields("a variable", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["type"]);
        let value = layer::in_spec(fields, |fields| {
            fields.ignore(&["valueType"]);
            fields.require_any(&["value", "fixedValue"])
        });
        Some(Variable { identity, value: value.flatten()?.template()? })
    })
}
