//! Leaves the replicas of an autoscaled workload to its autoscaler.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::manifest::{Key, Object, fields, pods, put};
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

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
        // An autoscaler never wakes a workload, so a zero that only the manifests have set is theirs to take back.
        if live["spec"]["replicas"] == 0 && !fields::is_scaled(live) {
            return Ok(false);
        }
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
            match object.body["spec"].as_object_mut().filter(|_| fields::is_scaled(live)) {
                Some(spec) => drop(spec.remove("replicas")),
                None => put(&mut object.body, &["spec", "replicas"], live["spec"]["replicas"].clone()),
            }
        }
        Ok(())
    }
}
