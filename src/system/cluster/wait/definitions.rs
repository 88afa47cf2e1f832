//! What a custom resource's definition says of its status.

use crate::model::manifest::array;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// Tells whether a controller is meant to write a status for this object.
pub(super) fn expects_status(api: &Api, address: &Address) -> Fallible<bool> {
    if api.kind(address)?.is_some_and(|kind| kind.has_status_subresource) {
        return Ok(true);
    }
    // Some definitions describe a status without making it a subresource, and discovery does not show those.
    let collection = api.collection_url(address)?.unwrap_or_default();
    let plural = collection.rsplit('/').next().unwrap_or_default();
    let name = format!("{plural}.{}", address.key.group);
    let definition = match api.get(&Address::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name)) {
        Ok(definition) => definition.unwrap_or_default(),
        Err(fault) if fault.code() == Some(403) => return Ok(false),
        Err(fault) => return Err(fault),
    };
    let wanted = address.api_version.rsplit('/').next().unwrap_or_default();
    let version = array(&definition["spec"]["versions"]).iter().find(|version| version["name"] == wanted);
    Ok(version.is_some_and(|version| version["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()))
}
