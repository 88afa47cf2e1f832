//! Converts v0 connectors, whose addresses and logins lie at many depths.

use super::{refuse, secret, warn};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

/// belay's keys for plain values, each with Harness's keys for the same.
const TEXT_KEYS: [(&str, &[&str]); 2] =
    [("url", &["url", "masterUrl", "dockerRegistryUrl", "helmRepoUrl"]), ("user", &["username"])];
/// The same, where Harness's key holds the id of a secret.
const SECRET_KEYS: [(&str, &[&str]); 6] = [
    ("user", &["usernameRef"]),
    ("password", &["passwordRef"]),
    ("token", &["tokenRef", "serviceAccountTokenRef"]),
    ("ca_cert", &["caCertRef"]),
    ("client_cert", &["clientCertRef"]),
    ("client_key", &["clientKeyRef"]),
];

pub fn connector(node: &mut Node, problems: &Problems) {
    let Some(mut spec) = node.take("spec") else { return };
    // Harness calls the host's API with this login, which must not be mistaken for the connector's own.
    spec.discard(&["apiAccess"]);
    for (key, harness_keys) in TEXT_KEYS {
        node.set(key, find_nested(&spec, harness_keys).cloned());
    }
    for (key, harness_keys) in SECRET_KEYS {
        node.set(key, find_nested(&spec, harness_keys).cloned().map(secret));
    }
    if is_for_whole_account(&spec) {
        node.set("account", spec.with_text("true"));
    }
    report_unsupported_logins(node, &spec, problems);
}

fn is_for_whole_account(spec: &Node) -> bool {
    let mut types = ["type", "connectionType"].into_iter().filter_map(|key| spec.get(key));
    types.any(|kind| kind.is("Account") || kind.is("Project"))
}

fn report_unsupported_logins(node: &mut Node, spec: &Node, problems: &Problems) {
    let ignore = |value: &Node, what: &str, hint: &str| {
        warn(value, format!("belay does not support {what}, and ignores it"), hint, problems);
    };
    if let Some(issuer) = find_nested(spec, &["oidcIssuerUrl"]) {
        // Without an address, the connector stands for the kubeconfig context of its name.
        node.discard(&["url"]);
        ignore(issuer, "this connector's OpenID login", "put it in a kubeconfig context of the connector's name");
    }
    if let Some(passphrase) = find_nested(spec, &["clientKeyPassphraseRef"]) {
        ignore(passphrase, "a key with a passphrase", "store the key without one");
    }
    if let Some(key) = find_nested(spec, &["sshKeyRef"]) {
        ignore(key, "a connector's own SSH key", "give the daemon the key with `--ssh-key`");
    }
    if let Some(key) = find_nested(spec, &["privateKeyRef"]) {
        refuse(key, "logging in as a GitHub App", "use a token", problems);
    }
}

/// Finds the value of any of these keys, at any depth.
fn find_nested<'a>(node: &'a Node, keys: &[&str]) -> Option<&'a Node> {
    match keys.iter().find_map(|key| node.get(key)) {
        Some(value) if !value.is_empty() => Some(value),
        _ => node.children().into_iter().find_map(|child| find_nested(child, keys)),
    }
}
