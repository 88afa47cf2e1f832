//! Works out the image that a script runs in, and how to start it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::base::expr::{ExprError, Scope, Template, text_of};
use crate::base::text::printable;
use crate::model::entities::{Connector, Container};
use crate::model::plan::DeploymentSpec;
use crate::system::progress::Fault;

/// The key under which Docker keeps the login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// Why a setting of a step's container or pod cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ContainerSettingError {
    #[error("{}", .0.explain())]
    Evaluate(ExprError),
    #[error("`{template}` holds a secret, which others could read here; pass it under `env`")]
    HoldsSecret { template: String },
    #[error("`{}` is not the name of an image", printable(.name))]
    InvalidImage { name: String },
}

impl From<ContainerSettingError> for Fault {
    fn from(error: ContainerSettingError) -> Self {
        Self::Other(error.to_string())
    }
}

/// A step's container, with its expressions evaluated.
pub struct Image {
    pub name: String,
    pub entrypoint: Vec<String>,
    pub args: Vec<String>,
    /// The text of a Docker `config.json` with its registry's login.
    pub login: Option<String>,
    /// Whether its registry has no TLS.
    pub is_insecure: bool,
    pub settings: Container,
}

/// Evaluates a text that others on the machine or in the cluster can read, and refuses one that holds a secret.
pub fn evaluate_public(scope: &Scope, template: &Template) -> Result<String, ContainerSettingError> {
    let evaluated = scope.value(template).map_err(ContainerSettingError::Evaluate)?;
    if evaluated.secret {
        return Err(ContainerSettingError::HoldsSecret { template: template.source().to_owned() });
    }
    Ok(text_of(&evaluated.value))
}

impl Image {
    pub(super) fn of(
        container: &Container,
        spec: &DeploymentSpec,
        scope: &Scope,
    ) -> Result<Self, ContainerSettingError> {
        let mut name = evaluate_public(scope, &container.image)?;
        if !is_image_name(&name) {
            return Err(ContainerSettingError::InvalidImage { name });
        }
        let mut login = None;
        let mut is_insecure = false;
        if let Some(connector) = spec.connector(container.connector.as_ref()) {
            let registry = connector.registry();
            if let Some(host) = &registry {
                if !names_a_registry(&name) {
                    name = format!("{host}/{name}");
                }
                let lacks_tls = connector.url.as_ref().is_some_and(|url| url.starts_with("http://"));
                is_insecure = lacks_tls && name.starts_with(&format!("{host}/"));
            }
            login = docker_config(connector, registry.as_deref().unwrap_or(DOCKER_HUB), scope)?;
        }
        let entrypoint = evaluate_words(scope, &container.entrypoint)?;
        let args = evaluate_words(scope, &container.args)?;
        Ok(Self { name, entrypoint, args, login, is_insecure, settings: container.clone() })
    }
}

fn evaluate_words(scope: &Scope, words: &[Template]) -> Result<Vec<String>, ContainerSettingError> {
    words.iter().map(|word| evaluate_public(scope, word)).collect()
}

fn is_image_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
}

/// Tells `ghcr.io/team/app` from `team/app`, as Docker does.
fn names_a_registry(image: &str) -> bool {
    image.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost")
}

/// Returns `None` if the connector has no password or token.
fn docker_config(
    connector: &Connector,
    registry: &str,
    scope: &Scope,
) -> Result<Option<String>, ContainerSettingError> {
    let user = login_field(connector, &["user"], scope)?.unwrap_or_default();
    let Some(password) = login_field(connector, &["password", "token"], scope)? else { return Ok(None) };
    let auth = BASE64_STANDARD.encode(format!("{user}:{password}"));
    Ok(Some(json!({"auths": {registry: {"auth": auth}}}).to_string()))
}

/// Evaluates the first of these fields that the connector has.
fn login_field(connector: &Connector, keys: &[&str], scope: &Scope) -> Result<Option<String>, ContainerSettingError> {
    let Some(template) = keys.iter().find_map(|key| connector.login.get(*key)) else { return Ok(None) };
    let evaluated = scope.value(template).map_err(ContainerSettingError::Evaluate)?;
    Ok(Some(text_of(&evaluated.value)))
}
