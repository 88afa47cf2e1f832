//! Copies of a service's Deployment that run beside it: a canary, or a blue and a green.

use serde_json::{Value, json};

use super::pods::{configuration, scales, selects, visit_references};
use super::{DIRECT_APPLY, Object, array, put, text};

pub const TRACK: &str = "harness.io/track";
pub const COLOUR: &str = "harness.io/color";
const SERVICE_TYPE: &str = "harness.io/service-type";

fn deployments(objects: &[Object]) -> Vec<&Object> {
    objects.iter().filter(|object| object.is("Deployment") && object.annotation(DIRECT_APPLY) != "true").collect()
}

fn the_one<'a>(found: &[&'a Object], strategy: &str) -> Result<&'a Object, String> {
    match found {
        [only] => Ok(only),
        [] => Err(format!("{strategy} needs a Deployment; add one, or use a rolling deployment")),
        several => Err(format!(
            "{strategy} takes one Deployment, and there are {}; annotate the others `{DIRECT_APPLY}: \"true\"`",
            Vec::from_iter(several.iter().map(|object| format!("{} ({})", object.name(), object.locate(""))))
                .join(", ")
        )),
    }
}

/// Returns the Deployment that a canary copies.
pub fn stable(objects: &[Object]) -> Result<&Object, String> {
    the_one(&deployments(objects), "a canary")
}

fn renamed(object: &Object, suffix: &str) -> Object {
    let mut copy = object.clone();
    put(&mut copy.body, &["metadata", "name"], format!("{}-{suffix}", object.name()).into());
    copy
}

/// Copies a Deployment and its configuration under a suffix, with that as the value of a label on its
/// pods. The Deployment comes last.
pub fn copy(deployment: &Object, objects: &[Object], label: &str, suffix: &str) -> Vec<Object> {
    let configuration = configuration(deployment, objects);
    let mut copy = renamed(deployment, suffix);
    visit_references(&mut copy.body["spec"], &mut |kind, name| {
        if configuration.iter().any(|object| object.is(kind) && name == object.name()) {
            *name = format!("{}-{suffix}", text(name)).into();
        }
    });
    put(&mut copy.body, &["metadata", "labels", label], suffix.into());
    put(&mut copy.body, &["spec", "selector", "matchLabels", label], suffix.into());
    put(&mut copy.body, &["spec", "template", "metadata", "labels", label], suffix.into());
    configuration.into_iter().map(|object| renamed(object, suffix)).chain([copy]).collect()
}

/// Labels the stable pods, but not their selector, which cannot change.
pub fn mark_stable(objects: &mut [Object]) {
    for object in objects.iter_mut().filter(|object| object.is("Deployment")) {
        put(&mut object.body, &["spec", "template", "metadata", "labels", TRACK], "stable".into());
    }
}

/// Makes a Service with the same ports and selector, which takes no address or node port from the original.
pub fn sibling(service: &Object, suffix: &str) -> Object {
    let mut ports = array(&service.body["spec"]["ports"]).to_vec();
    ports.iter_mut().filter_map(Value::as_object_mut).for_each(|port| drop(port.remove("nodePort")));
    let metadata = &service.body["metadata"];
    let body = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": format!("{}-{suffix}", service.name()), "namespace": metadata["namespace"]},
        "spec": {"selector": service.body["spec"]["selector"], "ports": ports},
    });
    Object::new(body, &service.file)
}

pub fn selecting(service: &Object, label: &str, value: &str) -> Object {
    let mut service = service.clone();
    put(&mut service.body, &["spec", "selector", label], value.into());
    service
}

/// A service's objects, sorted by their parts in a blue-green deployment.
pub struct BlueGreen<'a> {
    objects: &'a [Object],
    pub deployment: &'a Object,
    pub primary: &'a Object,
    pub stage: Object,
}

impl<'a> BlueGreen<'a> {
    pub fn new(objects: &'a [Object]) -> Result<Self, String> {
        let services = Vec::from_iter(objects.iter().filter(|object| object.is("Service")));
        let marked = |role: &str| {
            services.iter().copied().find(|service| {
                service.annotation(&format!("harness.io/{role}-service")) == "true"
                    || service.body["metadata"]["labels"][SERVICE_TYPE] == role
            })
        };
        let (all, stage) = (deployments(objects), marked("stage"));
        let serves = |service: &&&Object| {
            stage.is_none_or(|stage| stage.name() != service.name())
                && all.iter().any(|deployment| selects(&service.body, &deployment.body))
        };
        let primary = match (marked("primary"), Vec::from_iter(services.iter().filter(serves)).as_slice()) {
            (Some(primary), _) | (None, &[&primary]) => primary,
            (None, []) => return Err("blue-green needs a Service that selects a Deployment's pods; add one".to_owned()),
            (None, _) => {
                return Err("blue-green cannot tell which Service is live; annotate one `harness.io/primary-service: \
                            \"true\"`, and another `harness.io/stage-service: \"true\"`"
                    .to_owned());
            }
        };
        let served = Vec::from_iter(all.into_iter().filter(|deployment| selects(&primary.body, &deployment.body)));
        let stage = stage.cloned().unwrap_or_else(|| sibling(primary, "stage"));
        Ok(Self { objects, deployment: the_one(&served, "blue-green")?, primary, stage })
    }

    fn autoscalers(&self) -> impl Iterator<Item = &'a Object> {
        let key = self.deployment.key();
        self.objects.iter().filter(move |object| object.is("HorizontalPodAutoscaler") && scales(&object.body, &key))
    }

    /// Returns one colour's objects. Its Deployment comes last.
    pub fn side(&self, colour: &str) -> Vec<Object> {
        let autoscalers = self.autoscalers().map(|autoscaler| {
            let mut copy = renamed(autoscaler, colour);
            let name = format!("{}-{colour}", self.deployment.name());
            put(&mut copy.body, &["spec", "scaleTargetRef", "name"], name.into());
            copy
        });
        autoscalers.chain(copy(self.deployment, self.objects, COLOUR, colour)).collect()
    }

    /// Returns the objects that have no colour, other than the two Services.
    pub fn shared(&self) -> Vec<Object> {
        let others = self.objects.iter().filter(|object| object.key() != self.deployment.key());
        let used_by_others =
            Vec::from_iter(others.flat_map(|other| configuration(other, self.objects)).map(Object::key));
        let own = configuration(self.deployment, self.objects).into_iter();
        let own = own.filter(|object| !used_by_others.contains(&object.key())).chain(self.autoscalers());
        let taken = Vec::from_iter(own.chain([self.deployment, self.primary, &self.stage]).map(Object::key));
        self.objects.iter().filter(|object| !taken.contains(&object.key())).cloned().collect()
    }
}
