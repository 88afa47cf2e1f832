//! What a custom resource's definition says of its status.

use crate::model::manifest::array;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

impl Api<'_> {
    /// Tells whether a controller is meant to write a status for this object.
    pub(super) fn expects_status(&self, address: &Address) -> Fallible<bool> {
        if self.kind(address)?.is_some_and(|kind| kind.has_status) {
            return Ok(true);
        }
        // Some definitions describe a status without making it a subresource, and discovery does not show those.
        let collection = self.collection(address)?.unwrap_or_default();
        let plural = collection.rsplit('/').next().unwrap_or_default();
        let name = format!("{plural}.{}", address.key.group);
        let definition = match self.get(&Address::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name))
        {
            Err(fault) if fault.code() == Some(403) => return Ok(false),
            found => found?.unwrap_or_default(),
        };
        let wanted = address.api_version.rsplit('/').next().unwrap_or_default();
        let version = array(&definition["spec"]["versions"]).iter().find(|version| version["name"] == wanted);
        Ok(version.is_some_and(|version| version["schema"]["openAPIV3Schema"]["properties"]["status"].is_object()))
    }
}
