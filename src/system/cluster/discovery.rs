//! Asks a cluster which kinds it has, and where.

use std::sync::Arc;

use serde_json::Value;

use super::{Address, Api};
use crate::base::sync::lock;
use crate::model::manifest::{Object, array, text};
use crate::system::progress::Fallible;

const JSON: &str = "application/json";

pub(super) struct Kind {
    plural: String,
    pub is_namespaced: bool,
    pub has_status: bool,
}

fn segment(text: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    if encoded.trim_matches('.').is_empty() { encoded.replace('.', "%2E") } else { encoded.replace('+', "%20") }
}

fn prefix(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None => format!("/api/{}", segment(api_version)),
    }
}

fn resources(kinds: &Value) -> impl Iterator<Item = &Value> {
    array(&kinds["resources"]).iter().filter(|resource| !text(&resource["name"]).contains('/'))
}

impl Api<'_> {
    /// What is cached is asked again if it lacks what is wanted, as a CRD may have come since.
    fn resource(&self, api_version: &str, is_wanted: impl Fn(&Value) -> bool) -> Fallible<Option<(Value, Arc<Value>)>> {
        let find =
            |kinds: Arc<Value>| Some((resources(&kinds).find(|resource| is_wanted(resource))?.clone(), kinds.clone()));
        let connection = self.connection();
        let cached = lock(&connection.kinds).get(api_version).cloned();
        if let Some(found) = cached.and_then(find) {
            return Ok(Some(found));
        }
        let kinds = Arc::new(self.read(&prefix(api_version), JSON)?.unwrap_or_default());
        lock(&connection.kinds).insert(api_version.to_owned(), kinds.clone());
        Ok(find(kinds))
    }

    /// For a version that may no longer be served.
    pub(super) fn forget_kinds(&self, api_version: &str) {
        lock(&self.connection().kinds).remove(api_version);
    }

    pub(super) fn kind(&self, address: &Address) -> Fallible<Option<Kind>> {
        let found = self.resource(&address.api_version, |resource| resource["kind"] == address.key.kind)?;
        Ok(found.map(|(resource, all)| {
            let plural = text(&resource["name"]).to_owned();
            let has_status = array(&all["resources"]).iter().any(|other| other["name"] == format!("{plural}/status"));
            Kind { plural, is_namespaced: resource["namespaced"] == true, has_status }
        }))
    }

    pub fn knows(&self, address: &Address) -> Fallible<bool> {
        Ok(self.kind(address)?.is_some())
    }

    pub(super) fn collection(&self, address: &Address) -> Fallible<Option<String>> {
        Ok(self.kind(address)?.map(|kind| {
            let namespace = Some(&address.key.namespace).filter(|name| kind.is_namespaced && !name.is_empty());
            let namespace = namespace.map(|name| format!("/namespaces/{}", segment(name))).unwrap_or_default();
            format!("{}{namespace}/{}", prefix(&address.api_version), kind.plural)
        }))
    }

    pub(super) fn url(&self, address: &Address) -> Fallible<Option<String>> {
        Ok(self.collection(address)?.map(|collection| format!("{collection}/{}", segment(&address.key.name))))
    }

    /// Gives each object the namespace that the server will, so that its key is the server's.
    pub fn place(&self, objects: &mut [Object], namespace: &str) -> Fallible<()> {
        let definitions =
            Vec::from_iter(objects.iter().filter(|object| object.is("CustomResourceDefinition")).cloned());
        for object in objects {
            let address = Address::of(object);
            let is_namespaced = match definitions.iter().find(|definition| definition.defines(&address.key)) {
                Some(definition) => definition.body["spec"]["scope"] != "Cluster",
                None => self.kind(&address)?.is_none_or(|kind| kind.is_namespaced),
            };
            if !is_namespaced || address.key.namespace.is_empty() {
                object.set_namespace(is_namespaced.then_some(namespace));
            }
        }
        Ok(())
    }

    fn groups(&self) -> Fallible<Vec<Value>> {
        Ok(array(&self.read("/apis", JSON)?.unwrap_or_default()["groups"]).to_vec())
    }

    /// Returns an object's address in a version of its API that is served, which may not be the one that it was applied in.
    pub fn current(&self, address: &Address) -> Fallible<Address> {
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
        let current = self.current(address)?;
        if current == *address { Ok(None) } else { self.get(&current) }
    }

    /// Reads `[NAMESPACE/]KIND/NAME`, with the kind in any spelling that kubectl takes.
    pub fn named(&self, written: &str, namespace: &str) -> Fallible<Address> {
        let (namespace, kind, name) = match Vec::from_iter(written.split('/'))[..] {
            [kind, name] if !name.is_empty() => (namespace, kind, name),
            [namespace, kind, name] if !name.is_empty() && !namespace.is_empty() => (namespace, kind, name),
            _ => return Err(format!("`{written}` names no object; write `Kind/name` or `namespace/Kind/name`").into()),
        };
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        let is_meant = |resource: &Value| {
            let names = [&resource["kind"], &resource["name"]].into_iter().chain(array(&resource["shortNames"]));
            names.map(text).any(|known| known.eq_ignore_ascii_case(kind))
        };
        let find = |versions: Vec<String>| -> Fallible<Option<Address>> {
            for version in
                versions.iter().filter(|version| group.is_none_or(|group| version.starts_with(&format!("{group}/"))))
            {
                if let Some((resource, _)) = self.resource(version, is_meant)? {
                    let namespace = if resource["namespaced"] == true { namespace } else { "" };
                    return Ok(Some(Address::new(version, text(&resource["kind"]), namespace, name)));
                }
            }
            Ok(None)
        };
        let preferred = |group: &Value| text(&group["preferredVersion"]["groupVersion"]).to_owned();
        let found = match find(["apps/v1", "v1"].map(str::to_owned).to_vec())? {
            None => find(self.groups()?.iter().map(preferred).collect())?,
            found => found,
        };
        found.ok_or_else(|| format!("the cluster has no kind `{kind}`, which `{written}` names").into())
    }

    /// Waits until the cluster answers, for as long as it may be out of reach.
    pub fn await_answer(&self) -> Fallible<()> {
        self.read("/version", JSON).map(drop)
    }
}

impl Api<'_> {
    /// Asks whether its login may do something to a resource, such as `pods/exec`.
    pub fn may(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> Fallible<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = serde_json::json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let (url, body) = (
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            serde_json::json!({"spec": {"resourceAttributes": attributes}}),
        );
        let answer = self.send("POST", url, ("content-type", "application/json"), Some(&body))?;
        Ok(answer.parse::<Value>().is_ok_and(|review| review["status"]["allowed"] == true))
    }
}
