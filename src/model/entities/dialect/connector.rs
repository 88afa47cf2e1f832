//! v0 connectors, whose addresses and logins lie at many depths.

use super::{refuse, secret, warn};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

const TEXTS: [(&str, &[&str]); 2] =
    [("url", &["url", "masterUrl", "dockerRegistryUrl", "helmRepoUrl"]), ("user", &["username"])];
/// These name secrets.
const SECRETS: [(&str, &[&str]); 6] = [
    ("user", &["usernameRef"]),
    ("password", &["passwordRef"]),
    ("token", &["tokenRef", "serviceAccountTokenRef"]),
    ("ca_cert", &["caCertRef"]),
    ("client_cert", &["clientCertRef"]),
    ("client_key", &["clientKeyRef"]),
];

fn find<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a Node> {
    let own = keys.iter().find_map(|key| node.get(key)).filter(|found| !found.is_empty());
    own.or_else(|| node.children().into_iter().find_map(|inner| find(inner, keys)))
}

pub fn connector(node: &mut Node, problems: &Problems) {
    let Some(mut spec) = node.take("spec") else { return };
    // That is for Harness to call the host's API with.
    spec.discard(&["apiAccess"]);
    TEXTS.into_iter().for_each(|(key, spellings)| node.set(key, find(&spec, spellings).cloned()));
    SECRETS.into_iter().for_each(|(key, spellings)| node.set(key, find(&spec, spellings).cloned().map(secret)));
    let is_account = ["type", "connectionType"]
        .iter()
        .filter_map(|key| spec.get(key))
        .any(|kind| kind.is("Account") || kind.is("Project"));
    node.set("account", is_account.then(|| spec.saying("true")));
    let lacking = [
        ("oidcIssuerUrl", "this connector's OpenID login", "put it in a kubeconfig context of the connector's name"),
        ("clientKeyPassphraseRef", "a key with a passphrase", "store the key without one"),
        ("sshKeyRef", "a connector's own SSH key", "give the daemon the key with `--ssh-key`"),
        ("privateKeyRef", "logging in as a GitHub App", "use a token"),
    ];
    for (key, what, hint) in lacking {
        let Some(found) = find(&spec, &[key]) else { continue };
        match key {
            "oidcIssuerUrl" => node.discard(&["url"]),
            "sshKeyRef" | "clientKeyPassphraseRef" => {}
            _ => return refuse(found, what, hint, problems),
        }
        warn(found, format!("belay does not support {what}, and ignores it"), hint, problems);
    }
}
