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
    /// One of another kind is as good as none.
    pub fn connector(&self, name: &str, kinds: &[ConnectorKind]) -> Result<Option<Arc<Connector>>, Problem> {
        match self.find(Kind::Connector, name).map(|(_, slot)| slot.entity.clone()).transpose()? {
            Some(Entity::Connector(connector)) if kinds.contains(&connector.kind) => Ok(Some(connector)),
            Some(_) => Ok(None),
            None => self.connector_in_another_case(name).map_or(Ok(None), Err),
        }
    }

    /// A connector that is not defined has a harmless meaning, such as a kubeconfig context, but not after a slip.
    fn connector_in_another_case(&self, name: &str) -> Option<Problem> {
        let letters = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        let (key, slot) = self.of_kind(Kind::Connector).find(|(key, _)| letters(&key.id) == letters(unscoped(name)))?;
        let message = format!("the connector `{}` is referred to as `{name}`", key.id);
        Some(
            Diagnostic::error(Code::Undefined, &slot.at, message).hint("spell the name the same in both places").into(),
        )
    }

    /// Gives an artifact trigger the host and login of its connector.
    pub fn with_login(&self, watch: &ArtifactWatch) -> ArtifactWatch {
        let named =
            watch.connector.as_ref().and_then(|name| self.connector(&name.text, &[ConnectorKind::Docker]).ok()?);
        let (mut watch, Some(connector)) = (watch.clone(), named) else { return watch.clone() };
        if let Some(host) = connector.registry().filter(|host| !watch.image.starts_with(&format!("{host}/"))) {
            watch.image = format!("{host}/{}", watch.image);
        }
        let password = connector.login.get("password").or(connector.login.get("token"));
        let secret = password.and_then(|text| text.expressions().next()?.secrets.first()?.id.clone());
        watch.secret = watch.secret.or(secret);
        watch.user = watch.user.or_else(|| Some(connector.login.get("user")?.as_literal()?.to_owned()));
        watch.insecure |= connector.url.as_ref().is_some_and(|url| url.starts_with("http://"));
        watch
    }

    pub fn repository(&self, store: &GitStore) -> Result<Option<Repository>, Problem> {
        let Some(connector) = self.connector(&store.connector.text, &[ConnectorKind::Git])? else { return Ok(None) };
        let url = connector.url.as_deref().unwrap_or_default().trim_end_matches('/');
        let url = store
            .repository
            .as_ref()
            .filter(|_| connector.account)
            .map_or_else(|| url.to_owned(), |name| format!("{url}/{name}"));
        Ok(Some(Repository { url, branch: store.branch.clone(), commit: store.commit.clone(), connector }))
    }

    /// By the folder that each has in a snapshot.
    pub fn repositories(&self) -> BTreeMap<String, Repository> {
        if self.of_kind(Kind::Connector).next().is_none() {
            return BTreeMap::new();
        }
        let layers = self.slots.values().flat_map(|slot| &slot.entity).flat_map(Entity::layers);
        layers
            .flat_map(Layer::stores)
            .filter_map(|store| Some((store.folder(), self.repository(store).ok()??)))
            .collect()
    }
}
