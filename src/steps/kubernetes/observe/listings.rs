//! One round's lists of objects, so that targets which share a kind and a namespace cost one request.

use std::collections::HashMap;

use serde_json::Value;

use crate::base::time::Time;
use crate::model::manifest::{array, fields, text};
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};

#[derive(Default)]
pub struct Listings {
    /// The objects of each collection by their names, or `None` if the account may not list them.
    collections: HashMap<Collection, Option<HashMap<String, Listed>>>,
    /// Why a server did not answer, so that it is asked only once in a round.
    unreachable: HashMap<String, String>,
}

/// The objects of one kind in one namespace, as one login sees them.
#[derive(PartialEq, Eq, Hash)]
pub struct Collection {
    server: String,
    context: String,
    api_version: String,
    kind: String,
    namespace: String,
}

impl Collection {
    pub fn of(api: &Api, address: &Address) -> Self {
        Self {
            server: api.server(),
            context: api.access.context.clone(),
            api_version: address.api_version.clone(),
            kind: address.key.kind.clone(),
            namespace: address.key.namespace.clone(),
        }
    }
}

/// What is kept of an object's metadata.
#[derive(Clone)]
pub struct Listed {
    pub resource_version: String,
    /// The target that its annotation names.
    pub owner: Option<String>,
    /// When belay or Helm last changed it, by the server's clock.
    pub deployed: Option<Time>,
}

impl Listed {
    fn of(object: &Value) -> Self {
        Self {
            resource_version: text(&object["metadata"]["resourceVersion"]).to_owned(),
            owner: annotated_owner(object).map(str::to_owned),
            deployed: last_change_by(object, &[fields::BELAY, fields::BELAY_PATCH, fields::BELAY_HELM, fields::HELM]),
        }
    }

    pub fn is_of_another_than(&self, owner: &str) -> bool {
        self.owner.as_ref().is_some_and(|other| other != owner)
    }
}

/// Returns when one of these field managers last changed an object. The server notes that to the second.
pub fn last_change_by(object: &Value, managers: &[&str]) -> Option<Time> {
    let entries = array(&object["metadata"]["managedFields"]).iter();
    let theirs = entries.filter(|entry| managers.contains(&text(&entry["manager"])));
    theirs.filter_map(|entry| Time::try_from(text(&entry["time"]).to_owned()).ok()).max()
}

impl Listings {
    /// Returns `None` if the object is not there.
    pub fn find(&mut self, api: &Api, address: &Address) -> Fallible<Option<Listed>> {
        match self.list(api, address)? {
            Some(objects) => Ok(objects.get(&address.key.name).cloned()),
            None => Ok(api.get(address)?.as_ref().map(Listed::of)),
        }
    }

    /// Lists the objects of an address's kind and namespace. Returns `None` if the account may not.
    pub fn list(&mut self, api: &Api, kind: &Address) -> Fallible<Option<&HashMap<String, Listed>>> {
        let collection = Collection::of(api, kind);
        if self.collections.contains_key(&collection) {
            return Ok(self.collections[&collection].as_ref());
        }
        let listed = self.request(api, || api.list_metadata(kind, &[]))?;
        let by_name = |object: &Value| (text(&object["metadata"]["name"]).to_owned(), Listed::of(object));
        let objects = listed.map(|listed| listed.iter().map(by_name).collect());
        Ok(self.collections.entry(collection).or_insert(objects).as_ref())
    }

    /// Sends a request, unless its server has given no answer in this round. Returns `None` if it is forbidden.
    pub fn request<T>(&mut self, api: &Api, send: impl FnOnce() -> Fallible<T>) -> Fallible<Option<T>> {
        if let Some(problem) = self.unreachable.get(&api.server()) {
            return Err(Fault::Unreachable(problem.clone()));
        }
        match send() {
            Ok(answer) => Ok(Some(answer)),
            Err(fault) if fault.code() == Some(403) => Ok(None),
            Err(Fault::Unreachable(problem)) => {
                self.unreachable.insert(api.server(), problem.clone());
                Err(Fault::Unreachable(problem))
            }
            Err(fault) => Err(fault),
        }
    }
}
