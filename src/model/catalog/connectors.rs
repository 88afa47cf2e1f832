//! Finds connectors, and the other repositories that stores name through them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Catalog, Problem};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::entities::{ArtifactWatch, Connector, ConnectorKind, Entity, GitStore, Kind, Layer, unscoped};

/// A branch or commit of a repository that some store reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub url: String,
    pub branch: Option<String>,
    pub commit: Option<String>,
    pub connector: Arc<Connector>,
}

impl Repository {
    /// Stores with the same key read the same files.
    pub fn key(&self) -> String {
        serde_json::json!([self.url, self.branch, self.commit]).to_string()
    }
}

impl Catalog {
    /// Finds a connector of one of these kinds. A connector of another kind counts as none.
    pub fn connector(&self, name: &str, kinds: &[ConnectorKind]) -> Result<Option<Arc<Connector>>, Problem> {
        let Some((_, slot)) = self.find(Kind::Connector, name) else {
            self.check_connector_spelling(name)?;
            return Ok(None);
        };
        match &slot.entity {
            Ok(Entity::Connector(connector)) if kinds.contains(&connector.kind) => Ok(Some(connector.clone())),
            Ok(_) => Ok(None),
            Err(problem) => Err(problem.clone()),
        }
    }

    /// Refuses a name that differs from a connector's id only in case, `-` or `_`.
    ///
    /// Any other undefined connector has a harmless meaning, such as a kubeconfig context.
    fn check_connector_spelling(&self, name: &str) -> Result<(), Problem> {
        let letters = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        for (key, slot) in self.of_kind(Kind::Connector) {
            if letters(&key.id) == letters(unscoped(name)) {
                let message = format!("the connector `{}` is referred to as `{name}`", key.id);
                let error = Diagnostic::error(Code::Undefined, &slot.at, message);
                return Err(error.hint("spell the name the same in both places").into());
            }
        }
        Ok(())
    }

    /// Gives an artifact trigger the host and login of its connector.
    pub fn with_login(&self, watch: &ArtifactWatch) -> ArtifactWatch {
        let mut watch = watch.clone();
        if let Some(name) = &watch.connector
            && let Ok(Some(connector)) = self.connector(&name.text, &[ConnectorKind::Docker])
        {
            add_login(&mut watch, &connector);
        }
        watch
    }

    /// Finds the repository that a store reads. Returns `None` if the store names no Git connector.
    pub fn repository(&self, store: &GitStore) -> Result<Option<Repository>, Problem> {
        let Some(connector) = self.connector(&store.connector.text, &[ConnectorKind::Git])? else { return Ok(None) };
        let connector_url = connector.url.as_deref().unwrap_or_default().trim_end_matches('/');
        let url = match &store.repository {
            Some(name) if connector.account => format!("{connector_url}/{name}"),
            _ => connector_url.to_owned(),
        };
        Ok(Some(Repository { url, branch: store.branch.clone(), commit: store.commit.clone(), connector }))
    }

    /// Lists the other repositories that entities read, by the folder that each has in a snapshot.
    pub fn repositories(&self) -> BTreeMap<String, Repository> {
        let mut by_folder = BTreeMap::new();
        if !self.index.has_any(Kind::Connector) {
            return by_folder;
        }
        for slot in self.slots().values() {
            let Ok(entity) = &slot.entity else { continue };
            for store in entity.layers().into_iter().flat_map(Layer::stores) {
                if let Ok(Some(repository)) = self.repository(store) {
                    by_folder.insert(store.folder(), repository);
                }
            }
        }
        by_folder
    }
}

/// Fills in from a registry's connector whatever the trigger does not say itself.
fn add_login(watch: &mut ArtifactWatch, connector: &Connector) {
    if let Some(host) = connector.registry()
        && !watch.image.starts_with(&format!("{host}/"))
    {
        watch.image = format!("{host}/{}", watch.image);
    }
    if watch.secret.is_none() {
        watch.secret = password_secret(connector);
    }
    if watch.user.is_none()
        && let Some(user) = connector.login.get("user")
    {
        watch.user = user.as_literal().map(str::to_owned);
    }
    watch.insecure |= connector.url.as_ref().is_some_and(|url| url.starts_with("http://"));
}

/// Returns the id of the secret that holds a connector's password or token.
fn password_secret(connector: &Connector) -> Option<String> {
    let password = connector.login.get("password").or(connector.login.get("token"))?;
    let expression = password.expressions().next()?;
    expression.secrets.first()?.id.clone()
}
