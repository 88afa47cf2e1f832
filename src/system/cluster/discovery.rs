//! Asks a cluster which kinds it has, and at which URLs.

use std::sync::Arc;

use serde_json::Value;

use super::api::JSON;
use super::{Address, Api};
use crate::base::sync::lock;
use crate::model::manifest::{Object, array, text};
use crate::system::progress::Fallible;

/// The API versions of the kinds that people name most often. Searching them first saves listing every group.
const COMMON_VERSIONS: [&str; 2] = ["apps/v1", "v1"];

/// What discovery says of a kind in one API version.
pub(super) struct Kind {
    name: String,
    plural: String,
    is_namespaced: bool,
    pub has_status_subresource: bool,
}

impl Kind {
    /// Searches an `APIResourceList`. Subresources, such as `pods/log`, are no kinds.
    fn find(list: &Value, is_wanted: impl Fn(&Value) -> bool) -> Option<Self> {
        let resources = array(&list["resources"]);
        let resource =
            resources.iter().find(|resource| !text(&resource["name"]).contains('/') && is_wanted(resource))?;
        let plural = text(&resource["name"]);
        let status = format!("{plural}/status");
        Some(Self {
            name: text(&resource["kind"]).to_owned(),
            plural: plural.to_owned(),
            is_namespaced: resource["namespaced"] == true,
            has_status_subresource: resources.iter().any(|other| other["name"] == status),
        })
    }
}

/// An object as a person names it: `[NAMESPACE/]KIND[.GROUP]/NAME`.
struct Reference<'a> {
    namespace: &'a str,
    kind: &'a str,
    group: Option<&'a str>,
    name: &'a str,
}

impl<'a> Reference<'a> {
    fn parse(written: &'a str, default_namespace: &'a str) -> Option<Self> {
        let parts: Vec<&str> = written.split('/').collect();
        let (namespace, kind, name) = match parts[..] {
            [kind, name] if !name.is_empty() => (default_namespace, kind, name),
            [namespace, kind, name] if !name.is_empty() && !namespace.is_empty() => (namespace, kind, name),
            _ => return None,
        };
        match kind.split_once('.') {
            Some((kind, group)) => Some(Self { namespace, kind, group: Some(group), name }),
            None => Some(Self { namespace, kind, group: None, name }),
        }
    }

    fn may_be_in(&self, api_version: &str) -> bool {
        self.group.is_none_or(|group| api_version.starts_with(&format!("{group}/")))
    }

    /// A kind may be written as `Deployment`, `deployments` or `deploy`.
    fn names_resource(&self, resource: &Value) -> bool {
        let spellings = [&resource["kind"], &resource["name"]].into_iter().chain(array(&resource["shortNames"]));
        spellings.map(text).any(|spelling| spelling.eq_ignore_ascii_case(self.kind))
    }
}

impl Api<'_> {
    /// Tells whether the cluster serves the address's kind in the address's version.
    pub fn knows(&self, address: &Address) -> Fallible<bool> {
        Ok(self.kind(address)?.is_some())
    }

    /// Gives each object the namespace that the server will, so that its key is the server's.
    pub fn assign_namespaces(&self, objects: &mut [Object], namespace: &str) -> Fallible<()> {
        let definitions: Vec<Object> =
            objects.iter().filter(|object| object.is("CustomResourceDefinition")).cloned().collect();
        for object in objects {
            let address = Address::of(object);
            let is_namespaced = match definitions.iter().find(|definition| definition.defines(&address.key)) {
                Some(definition) => definition.body["spec"]["scope"] != "Cluster",
                None => self.kind(&address)?.is_none_or(|kind| kind.is_namespaced),
            };
            if !is_namespaced {
                object.set_namespace(None);
            } else if address.key.namespace.is_empty() {
                object.set_namespace(Some(namespace));
            }
        }
        Ok(())
    }

    /// Returns an object's address in an API version that is served, which may not be the one that it was applied in.
    pub fn served_address(&self, address: &Address) -> Fallible<Address> {
        if self.knows(address)? {
            return Ok(address.clone());
        }
        for group in self.groups()?.iter().filter(|group| group["name"] == address.key.group) {
            // The group's preferred version need not have this kind.
            for version in array(&group["versions"]) {
                let other = Address { api_version: text(&version["groupVersion"]).to_owned(), ..address.clone() };
                if self.knows(&other)? {
                    return Ok(other);
                }
            }
        }
        Ok(address.clone())
    }

    /// Reads an object in the address's version if that is served, and otherwise in another.
    pub fn find(&self, address: &Address) -> Fallible<Option<Value>> {
        if let Some(live) = self.get(address)? {
            return Ok(Some(live));
        }
        let current = self.served_address(address)?;
        if current == *address { Ok(None) } else { self.get(&current) }
    }

    /// Resolves `[NAMESPACE/]KIND/NAME`, with the kind in any spelling that kubectl takes.
    pub fn resolve_name(&self, written: &str, namespace: &str) -> Fallible<Address> {
        let Some(reference) = Reference::parse(written, namespace) else {
            return Err(format!("`{written}` names no object; write `Kind/name` or `namespace/Kind/name`").into());
        };
        for api_version in COMMON_VERSIONS {
            if let Some(address) = self.resolve_in(api_version, &reference)? {
                return Ok(address);
            }
        }
        for group in self.groups()? {
            if let Some(address) = self.resolve_in(text(&group["preferredVersion"]["groupVersion"]), &reference)? {
                return Ok(address);
            }
        }
        Err(format!("the cluster has no kind `{}`, which `{written}` names", reference.kind).into())
    }

    fn resolve_in(&self, api_version: &str, reference: &Reference) -> Fallible<Option<Address>> {
        if !reference.may_be_in(api_version) {
            return Ok(None);
        }
        let Some(kind) = self.find_kind(api_version, |resource| reference.names_resource(resource))? else {
            return Ok(None);
        };
        let namespace = if kind.is_namespaced { reference.namespace } else { "" };
        Ok(Some(Address::new(api_version, &kind.name, namespace, reference.name)))
    }

    /// Returns the URL of an object, or `None` if the cluster lacks its kind.
    pub(super) fn url(&self, address: &Address) -> Fallible<Option<String>> {
        let Some(collection) = self.collection_url(address)? else { return Ok(None) };
        Ok(Some(format!("{collection}/{}", encode_segment(&address.key.name))))
    }

    /// Returns the URL of a kind's objects in the address's namespace, or `None` if the cluster lacks the kind.
    pub(super) fn collection_url(&self, address: &Address) -> Fallible<Option<String>> {
        let Some(kind) = self.kind(address)? else { return Ok(None) };
        let mut url = version_url(&address.api_version);
        if kind.is_namespaced && !address.key.namespace.is_empty() {
            url.push_str("/namespaces/");
            url.push_str(&encode_segment(&address.key.namespace));
        }
        Ok(Some(format!("{url}/{}", kind.plural)))
    }

    pub(super) fn kind(&self, address: &Address) -> Fallible<Option<Kind>> {
        self.find_kind(&address.api_version, |resource| resource["kind"] == address.key.kind)
    }

    /// Drops the cached kinds of a version that may no longer be served.
    pub(super) fn forget_kinds(&self, api_version: &str) {
        lock(&self.connection().kinds).remove(api_version);
    }

    /// If the cache lacks the wanted kind, the server is asked again, as a CRD may have been added since.
    fn find_kind(&self, api_version: &str, is_wanted: impl Fn(&Value) -> bool) -> Fallible<Option<Kind>> {
        let connection = self.connection();
        let cached = lock(&connection.kinds).get(api_version).cloned();
        if let Some(list) = cached
            && let Some(kind) = Kind::find(&list, &is_wanted)
        {
            return Ok(Some(kind));
        }
        let list = Arc::new(self.read(&version_url(api_version), JSON)?.unwrap_or_default());
        lock(&connection.kinds).insert(api_version.to_owned(), list.clone());
        Ok(Kind::find(&list, &is_wanted))
    }

    fn groups(&self) -> Fallible<Vec<Value>> {
        let list = self.read("/apis", JSON)?.unwrap_or_default();
        Ok(array(&list["groups"]).to_vec())
    }
}

fn version_url(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode_segment(group), encode_segment(version)),
        None => format!("/api/{}", encode_segment(api_version)),
    }
}

/// Escapes one segment of a path, so that a name such as `..` or `a/b` cannot lead to another object.
fn encode_segment(text: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    let is_only_dots = encoded.trim_matches('.').is_empty();
    if is_only_dots { encoded.replace('.', "%2E") } else { encoded.replace('+', "%20") }
}
