//! Reads which version of an image a namespace's workloads run.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::listings::{Collection, Listings};
use crate::model::manifest::{Key, array, text};
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// Each kind, with the path to its pods' containers.
const KINDS: [(&str, &str, &str); 4] = [
    ("apps/v1", "Deployment", "/spec/template/spec/containers"),
    ("apps/v1", "StatefulSet", "/spec/template/spec/containers"),
    ("apps/v1", "DaemonSet", "/spec/template/spec/containers"),
    ("batch/v1", "CronJob", "/spec/jobTemplate/spec/template/spec/containers"),
];

/// One round's workloads by namespace, or `None` where the account may list no kind of them.
#[derive(Default)]
pub struct Workloads(HashMap<Collection, Option<Vec<Workload>>>);

#[derive(Clone)]
pub struct Workload {
    pub key: Key,
    owner: Option<String>,
    images: Vec<String>,
}

impl Workloads {
    pub fn in_namespace(
        &mut self,
        listings: &mut Listings,
        api: &Api,
        namespace: &str,
    ) -> Fallible<Option<&[Workload]>> {
        let collection = Collection::of(api, &Address::new("", "", namespace, ""));
        if self.0.contains_key(&collection) {
            return Ok(self.0[&collection].as_deref());
        }
        let mut found: Option<Vec<Workload>> = None;
        for (api_version, kind, containers) in KINDS {
            let address = Address::new(api_version, kind, namespace, "");
            let Some(listed) = listings.request(api, || api.list(&address, &[]))? else { continue };
            found
                .get_or_insert_default()
                .extend(listed.iter().map(|object| Workload::of(&address, object, containers)));
        }
        Ok(self.0.entry(collection).or_insert(found).as_deref())
    }
}

impl Workload {
    /// The items of a list do not say their kind.
    fn of(kind: &Address, object: &Value, containers: &str) -> Self {
        let containers = object.pointer(containers).map_or(&[][..], array);
        Self {
            key: Key { name: text(&object["metadata"]["name"]).to_owned(), ..kind.key.clone() },
            owner: annotated_owner(object).map(str::to_owned),
            images: containers.iter().map(|container| text(&container["image"]).to_owned()).collect(),
        }
    }

    pub fn may_belong_to(&self, owner: &str) -> bool {
        self.owner.as_ref().is_none_or(|other| other == owner)
    }

    pub fn runs(&self, path: &str) -> bool {
        self.images.iter().any(|image| version_in(image, path).is_some())
    }

    /// A manifest may add to an artifact's tag, as in `1.4-alpine`.
    pub fn runs_version(&self, path: &str, version: &str) -> bool {
        self.images.iter().filter_map(|image| version_in(image, path)).any(|running| running.contains(version))
    }
}

/// Returns the version of the image `path`, if the workloads agree on one.
pub fn common_version(workloads: &[Workload], path: &str) -> Option<String> {
    let images = workloads.iter().flat_map(|workload| &workload.images);
    let versions: BTreeSet<&str> = images.filter_map(|image| version_in(image, path)).collect();
    match Vec::from_iter(versions)[..] {
        [only] if !only.is_empty() => Some(only.to_owned()),
        _ => None,
    }
}

/// Returns an image's tag, or else its digest, if it is `path` in any registry. It is empty if there is neither.
fn version_in<'a>(image: &'a str, path: &str) -> Option<&'a str> {
    let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
    let (name, tag) = match tagged.rsplit_once(':') {
        // A colon before the last slash is that of a registry's port.
        Some((name, tag)) if !tag.contains('/') => (name, tag),
        _ => (tagged, ""),
    };
    let registry = name.strip_suffix(path)?;
    if !registry.is_empty() && !registry.ends_with('/') {
        return None;
    }
    Some(if tag.is_empty() { digest } else { tag })
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn an_images_version_is_its_tag_or_else_its_digest() {
        for (image, expected) in [
            ("shop/api:7.4", Some("7.4")),
            ("registry:5000/shop/api:7.4", Some("7.4")),
            ("registry:5000/shop/api", Some("")),
            ("shop/api:7.4@sha256:ab", Some("7.4")),
            ("shop/api@sha256:ab", Some("sha256:ab")),
            ("workshop/api:7.4", None),
            ("shop/api-docs:7.4", None),
        ] {
            assert_eq!(version_in(image, "shop/api"), expected, "{image}");
        }
    }
}
