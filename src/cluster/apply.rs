//! Server-side apply of one object.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Address, Api, Patch};
use crate::manifest::{Key, Object, fields, pods, put};
use crate::progress::{ApiRefusal, Fallible, Fault};

const MOST_CONFLICTS: usize = 8;

/// Why the server refuses an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objection {
    /// It is wrong whatever else is in the cluster.
    Invalid,
    Immutable,
    /// A right, a namespace or another object is lacking.
    Circumstance,
}

impl Objection {
    pub fn of(refusal: &ApiRefusal) -> Self {
        let signs = [
            "is immutable",
            "may not change",
            "cannot change roleRef",
            "spec: Forbidden: updates",
            "spec: Forbidden: pod updates",
        ];
        match refusal.code {
            422 if signs.iter().any(|sign| refusal.message.contains(sign)) => Self::Immutable,
            400 | 422 | 500 if !refusal.message.contains("not found") => Self::Invalid,
            _ => Self::Circumstance,
        }
    }

    /// Names the file, line and field, and the next move.
    pub fn explain(object: &Object, fault: Fault) -> Fault {
        let Fault::Api(refusal) = fault else { return fault };
        let said = refusal.message.split_once("): .").filter(|_| refusal.message.contains("typed patch"));
        let said = said.map_or(refusal.message.as_str(), |(_, rest)| rest);
        let said = said.split_once("): errors:").map_or(said, |(_, list)| list.trim_start_matches(['\n', ' ', '.']));
        let said = said.split_once(" is invalid: ").map_or(said, |(_, rest)| rest);
        let field =
            refusal.fields.first().map_or_else(|| said.split_once(": ").map_or("", |(field, _)| field), String::as_str);
        let field = if field.contains(' ') { "" } else { field };
        // The server may quote a whole value, such as a pod template.
        let shortened = said.split_once(": Invalid value: ").zip(said.rsplit_once("}: ")).filter(|_| said.len() > 400);
        let said = match shortened {
            _ if object.is("Secret") && Self::of(&refusal) != Self::Circumstance => {
                format!("{field}: the server refuses it, and its reason is hidden as it may quote the value")
            }
            Some(((field, _), (_, reason))) => format!("{field}: {reason}"),
            None => said.split_whitespace().collect::<Vec<_>>().join(" "),
        };
        let hint = match (Self::of(&refusal), refusal.code) {
            (Self::Immutable, _) if object.key().holds_data() => "restore the old value, or rename the object",
            (Self::Immutable, _) => {
                "restore the old value, rename the object, or annotate it `belay/recreate: \"true\"`"
            }
            (_, 403) if said.contains("cannot ") => "give belay's account that right",
            (_, 404) if field == "kind" => "check `apiVersion` and `kind`, or add its CRD",
            _ => "correct the manifest",
        };
        format!("{}: {}: {said}; {hint}", object.locate(field), object.key()).into()
    }
}

/// The autoscalers of a render, and of each namespace that it has been asked about.
pub struct Autoscalers {
    rendered: Vec<Value>,
    /// `None` where the login may not list them.
    live: HashMap<String, Option<Vec<Value>>>,
}

impl Autoscalers {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        let rendered = objects.filter(|object| object.is("HorizontalPodAutoscaler")).map(|object| object.body.clone());
        Self { rendered: rendered.collect(), live: HashMap::new() }
    }

    pub fn govern(&mut self, api: &Api, live: &Value) -> Fallible<bool> {
        let key = Key::of(live);
        if !self.live.contains_key(&key.namespace) {
            let listed =
                match api.list(&Address::new("autoscaling/v2", "HorizontalPodAutoscaler", &key.namespace, ""), &[]) {
                    Err(fault) if fault.code() == Some(403) => None,
                    listed => Some(listed?),
                };
            self.live.insert(key.namespace.clone(), listed);
        }
        let listed = &self.live[&key.namespace];
        Ok(self.rendered.iter().chain(listed.iter().flatten()).any(|autoscaler| pods::scales(autoscaler, &key))
            || listed.is_none() && fields::scaled_by(live) == Some("kube-controller-manager"))
    }

    /// Leaving out `replicas` would reset them, unless the autoscaler has come to own that field.
    pub fn keep_replicas(&mut self, api: &Api, object: &mut Object, live: Option<&Value>) -> Fallible<()> {
        let Some(live) = live.filter(|live| live["spec"]["replicas"].is_u64()) else { return Ok(()) };
        if self.govern(api, live)? {
            match object.body["spec"].as_object_mut().filter(|_| fields::scaled_by(live).is_some()) {
                Some(spec) => drop(spec.remove("replicas")),
                None => put(&mut object.body, &["spec", "replicas"], live["spec"]["replicas"].clone()),
            }
        }
        Ok(())
    }
}

impl Api<'_> {
    /// Returns the object as it would be.
    pub fn dry_run(&self, object: &Object, manager: &str) -> Fallible<Value> {
        self.patch(&Address::of(object), Patch::Apply, &object.body, manager, true)
    }

    pub fn apply(&self, object: &Object, manager: &str) -> Fallible<Value> {
        self.patch(&Address::of(object), Patch::Apply, &object.body, manager, false)
    }

    /// Makes `manager` the owner of what kubectl has set. That changes nothing else in the object.
    pub fn take_over(&self, address: &Address, live: &Value, manager: &str) -> Fallible<()> {
        let mut live = live.clone();
        for tries in 1.. {
            let Some(owners) = fields::take_over(&live, manager) else { break };
            let patch = json!([
                {"op": "replace", "path": "/metadata/managedFields", "value": owners},
                {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
            ]);
            match self.patch(address, Patch::Json, &patch, manager, false) {
                Err(fault) if fault.code() == Some(409) && tries < MOST_CONFLICTS => {
                    live = self.get(address)?.unwrap_or_default()
                }
                result => return result.map(drop),
            }
        }
        Ok(())
    }
}
