//! Turns what a repository says of a cluster into what Kubernetes takes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::base::expr::Template;
use crate::model::entities::Connector;
use crate::system::progress::{Fallible, Fault};

/// Writes a kubeconfig for a connector that has a cluster's address.
pub fn kubeconfig_of(
    connector: &Connector,
    name: Option<String>,
    evaluate: impl Fn(Option<&Template>) -> Fallible<Option<String>>,
) -> Fallible<String> {
    let login = |name: &str| evaluate(connector.login.get(name));
    // Harness keeps certificates in base64, and people paste PEM.
    let data = |name| {
        Ok::<_, Fault>(login(name)?.map(|text| if text.contains("-----BEGIN") { STANDARD.encode(text) } else { text }))
    };

    let cluster = json!({"server": connector.url, "certificate-authority-data": data("ca_cert")?});
    let user = json!({
        "token": login("token")?, "username": login("user")?, "password": login("password")?,
        "client-certificate-data": data("client_cert")?, "client-key-data": data("client_key")?,
    });
    let context = json!({"name": name, "context": {"cluster": name, "user": name}});
    Ok(json!({"clusters": [{"name": name, "cluster": cluster}], "users": [{"name": name, "user": user}], "contexts": [context]}).to_string())
}

/// Tells whether a name is a DNS label, as that of a namespace must be.
pub fn is_label(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name
}
