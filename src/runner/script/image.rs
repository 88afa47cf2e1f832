//! Works out the image that a script runs in, and how to start it.

use base64::Engine;
use serde_json::json;

use crate::base::expr::{Scope, Template, text_of};
use crate::model::entities::Container;
use crate::model::plan::DeploymentSpec;

/// Where a container finds the stage's workspace, as Harness has it.
pub const WORKSPACE: &str = "/harness";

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

/// Evaluates a text that others on the machine or in the cluster can read.
pub fn public(scope: &Scope, template: &Template) -> Result<String, String> {
    let evaluated = scope.value(template).map_err(|error| error.explain())?;
    if evaluated.secret {
        return Err(format!(
            "`{}` holds a secret, which others could read here; pass it under `env`",
            template.source()
        ));
    }
    Ok(text_of(&evaluated.value))
}

impl Image {
    pub(super) fn of(container: &Container, spec: &DeploymentSpec, scope: &Scope) -> Result<Self, String> {
        let all = |words: &[Template]| words.iter().map(|word| public(scope, word)).collect::<Result<Vec<_>, _>>();
        let (mut name, connector) = (public(scope, &container.image)?, spec.connector(container.connector.as_ref()));
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_fit) {
            return Err(format!("`{}` is not the name of an image", crate::base::text::printable(&name)));
        }
        let has_host = name.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        let registry = connector.and_then(|connector| connector.registry());
        if let Some(host) = registry.as_ref().filter(|_| !has_host) {
            name = format!("{host}/{name}");
        }
        let setting = |keys: &[&str]| {
            let written = keys.iter().find_map(|key| connector?.login.get(*key));
            written
                .map(|text| scope.value(text).map(|found| text_of(&found.value)).map_err(|error| error.explain()))
                .transpose()
        };
        let user = setting(&["user"])?.unwrap_or_default();
        let login = setting(&["password", "token"])?.map(|password| {
            let auth = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"));
            json!({"auths": {registry.as_deref().unwrap_or("https://index.docker.io/v1/"): {"auth": auth}}}).to_string()
        });
        let is_insecure = registry.is_some_and(|host| name.starts_with(&format!("{host}/")))
            && connector.and_then(|connector| connector.url.as_ref()).is_some_and(|url| url.starts_with("http://"));
        let (entrypoint, args) = (all(&container.entrypoint)?, all(&container.args)?);
        Ok(Self { name, entrypoint, args, login, is_insecure, settings: container.clone() })
    }
}
