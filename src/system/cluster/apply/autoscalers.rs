//! Leaves the replicas of an autoscaled workload to its autoscaler.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::manifest::{Key, Object, fields, pods, put};
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// The HorizontalPodAutoscalers of a render, and of each namespace that has been asked about.
pub struct Autoscalers {
    rendered: Vec<Value>,
    /// By namespace. `None` where the login may not list them.
    live: HashMap<String, Option<Vec<Value>>>,
}

impl Autoscalers {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        let rendered = objects.filter(|object| object.is("HorizontalPodAutoscaler")).map(|object| object.body.clone());
        Self { rendered: rendered.collect(), live: HashMap::new() }
    }

    /// Tells whether an autoscaler decides how many replicas a live workload has.
    pub fn is_autoscaled(&mut self, api: &Api, live: &Value) -> Fallible<bool> {
        // An autoscaler never wakes a workload, so a zero that only the manifests have set is theirs to take back.
        if live["spec"]["replicas"] == 0 && !fields::is_scaled(live) {
            return Ok(false);
        }
        let key = Key::of(live);
        if !self.live.contains_key(&key.namespace) {
            self.live.insert(key.namespace.clone(), list_if_allowed(api, &key.namespace)?);
        }
        let scales_workload = |autoscaler: &Value| pods::scales(autoscaler, &key);
        if self.rendered.iter().any(scales_workload) {
            return Ok(true);
        }
        match &self.live[&key.namespace] {
            Some(listed) => Ok(listed.iter().any(scales_workload)),
            None => Ok(fields::scaled_by(live) == Some("kube-controller-manager")),
        }
    }

    /// Changes a manifest so that applying it keeps the replicas that an autoscaled workload has.
    pub fn keep_replicas(&mut self, api: &Api, object: &mut Object, live: Option<&Value>) -> Fallible<()> {
        let Some(live) = live else { return Ok(()) };
        let replicas = &live["spec"]["replicas"];
        if !replicas.is_u64() || !self.is_autoscaled(api, live)? {
            return Ok(());
        }
        // Leaving out `replicas` would reset them, unless the autoscaler has come to own that field.
        if let Some(spec) = object.body["spec"].as_object_mut()
            && fields::is_scaled(live)
        {
            spec.remove("replicas");
        } else {
            put(&mut object.body, &["spec", "replicas"], replicas.clone());
        }
        Ok(())
    }
}

fn list_if_allowed(api: &Api, namespace: &str) -> Fallible<Option<Vec<Value>>> {
    match api.list(&Address::new("autoscaling/v2", "HorizontalPodAutoscaler", namespace, ""), &[]) {
        Ok(listed) => Ok(Some(listed)),
        Err(fault) if fault.code() == Some(403) => Ok(None),
        Err(fault) => Err(fault),
    }
}
