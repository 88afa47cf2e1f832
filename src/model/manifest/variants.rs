//! Copies of a service's Deployment that run beside it: a canary, or a blue and a green.

use serde_json::{Value, json};

use super::pods::{configuration, scales, selects, visit_references};
use super::{DIRECT_APPLY, Object, array, put, text};
use crate::base::snapshot::ObjectId;

pub const TRACK: &str = "harness.io/track";
pub const COLOUR: &str = "harness.io/color";
const SERVICE_TYPE: &str = "harness.io/service-type";
const SUFFIXES: [&str; 5] = ["blue", "green", "canary", "stage", "stable"];
const HELM_RELEASE: &str = "Helm release";
const LONGEST_RELEASE: usize = 53;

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

/// Adds a suffix to the name of an object of a kind, or of a Helm release. A name that would then be too long is cut,
/// and ends in a hash so that it stays unlike others.
pub fn suffixed(kind: &str, name: &str, suffix: &str) -> String {
    let longest = match kind {
        "Service" => 63,
        HELM_RELEASE => LONGEST_RELEASE,
        _ => 253,
    };
    fitted(name, &format!("-{suffix}"), longest)
}

pub fn suffixed_release(name: &str, suffix: &str) -> String {
    suffixed(HELM_RELEASE, name, suffix)
}

/// For a release that is named after its service.
pub fn fitted_release(name: &str) -> String {
    fitted(name, "", LONGEST_RELEASE)
}

fn fitted(name: &str, end: &str, longest: usize) -> String {
    if name.len() + end.len() <= longest {
        return format!("{name}{end}");
    }
    let end = format!("-{:.6}{end}", ObjectId::sha256(name.as_bytes()).to_string());
    let start = &name[..name.floor_char_boundary(longest - end.len())];
    format!("{}{end}", start.trim_end_matches(['-', '.']))
}

/// Tells whether `name` is `original`, or that of its colour, its canary or one of its extra Services.
pub fn is_named_after(kind: &str, name: &str, original: &str) -> bool {
    name == original || SUFFIXES.iter().any(|suffix| name.ends_with(suffix) && name == suffixed(kind, original, suffix))
}

fn renamed(object: &Object, suffix: &str) -> Object {
    let mut copy = object.clone();
    put(&mut copy.body, &["metadata", "name"], suffixed(&object.key().kind, object.name(), suffix).into());
    copy
}

/// Copies a Deployment and its configuration under a suffix, with that as the value of a label on its
/// pods. The Deployment comes last.
pub fn copy(deployment: &Object, objects: &[Object], label: &str, suffix: &str) -> Vec<Object> {
    let configuration = configuration(deployment, objects);
    let mut copy = renamed(deployment, suffix);
    visit_references(&mut copy.body["spec"], &mut |kind, name| {
        if configuration.iter().any(|object| object.is(kind) && name == object.name()) {
            *name = suffixed(kind, text(name), suffix).into();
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
        "metadata": {"name": suffixed("Service", service.name(), suffix), "namespace": metadata["namespace"]},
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
            let name = suffixed("Deployment", self.deployment.name(), colour);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_name_is_cut_only_if_it_must_be_and_stays_distinct() {
        assert_eq!(suffixed("Service", &"a".repeat(57), "stage"), format!("{}-stage", "a".repeat(57)));
        assert_eq!(fitted_release(&"a".repeat(60)).len(), LONGEST_RELEASE);
        for (kind, longest) in [("Service", 63), (HELM_RELEASE, 53), ("ConfigMap", 253)] {
            let [east, west] = ["east", "west"].map(|end| format!("{}-{end}", "a".repeat(longest - 5)));
            let derived = suffixed(kind, &east, "canary");
            assert_eq!(derived.len(), longest);
            assert!(is_named_after(kind, &derived, &east) && !is_named_after(kind, &derived, &west));
        }
    }
}
