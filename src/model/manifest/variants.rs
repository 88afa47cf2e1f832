//! Copies of a service's Deployment that run beside it: a canary, or a blue and a green.

use serde_json::json;

use super::pods::{configuration, scales, selects, visit_references};
use super::{DIRECT_APPLY, Key, Object, array, put, text};
use crate::base::snapshot::ObjectId;

/// The label that says whether a pod is `stable` or a `canary`.
pub const TRACK: &str = "harness.io/track";
/// The label that says whether a pod is `blue` or `green`.
pub const COLOUR: &str = "harness.io/color";
const SERVICE_TYPE: &str = "harness.io/service-type";
const SUFFIXES: [&str; 5] = ["blue", "green", "canary", "stage", "stable"];
const HELM_RELEASE: &str = "Helm release";
const LONGEST_RELEASE: usize = 53;

/// Why a service's manifests do not suit a canary or a blue-green deployment.
#[derive(Debug, thiserror::Error)]
pub enum StrategyError {
    #[error("{strategy} needs a Deployment")]
    NoDeployment { strategy: &'static str },
    #[error("{strategy} takes one Deployment, and there are {}", .names.join(", "))]
    SeveralDeployments { strategy: &'static str, names: Vec<String> },
    #[error("blue-green needs a Service that selects a Deployment's pods")]
    NoPrimaryService,
    #[error("blue-green cannot tell which Service is live")]
    SeveralPrimaryServices,
}

impl StrategyError {
    pub fn hint(&self) -> String {
        match self {
            Self::NoDeployment { .. } => "add one, or use a rolling deployment".to_owned(),
            Self::SeveralDeployments { .. } => format!("annotate the others `{DIRECT_APPLY}: \"true\"`"),
            Self::NoPrimaryService => "add one".to_owned(),
            Self::SeveralPrimaryServices => {
                r#"annotate one `harness.io/primary-service: "true"`, and another `harness.io/stage-service: "true"`"#
                    .to_owned()
            }
        }
    }
}

fn deployments(objects: &[Object]) -> Vec<&Object> {
    objects.iter().filter(|object| object.is("Deployment") && object.annotation(DIRECT_APPLY) != "true").collect()
}

fn only_deployment<'a>(found: &[&'a Object], strategy: &'static str) -> Result<&'a Object, StrategyError> {
    match found {
        [only] => Ok(only),
        [] => Err(StrategyError::NoDeployment { strategy }),
        several => {
            let names: Vec<String> =
                several.iter().map(|object| format!("{} ({})", object.name(), object.locate(""))).collect();
            Err(StrategyError::SeveralDeployments { strategy, names })
        }
    }
}

/// Returns the Deployment that a canary copies.
pub fn stable(objects: &[Object]) -> Result<&Object, StrategyError> {
    only_deployment(&deployments(objects), "a canary")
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

/// Cuts a service's name, if it is too long for the Helm release that is named after it.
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
    for port in &mut ports {
        super::json::remove(port, "nodePort");
    }
    let metadata = &service.body["metadata"];
    let body = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": suffixed("Service", service.name(), suffix), "namespace": metadata["namespace"]},
        "spec": {"selector": service.body["spec"]["selector"], "ports": ports},
    });
    Object::new(body, &service.file)
}

/// Copies a Service, and narrows its selector to the pods that have a label.
pub fn selecting(service: &Object, label: &str, value: &str) -> Object {
    let mut service = service.clone();
    put(&mut service.body, &["spec", "selector", label], value.into());
    service
}

/// A service's objects, sorted by their parts in a blue-green deployment.
pub struct BlueGreen<'a> {
    objects: &'a [Object],
    pub deployment: &'a Object,
    /// The Service that takes live traffic.
    pub primary: &'a Object,
    /// The Service by which the new colour is tried out. belay makes one if the manifests have none.
    pub stage: Object,
}

impl<'a> BlueGreen<'a> {
    pub fn new(objects: &'a [Object]) -> Result<Self, StrategyError> {
        let services: Vec<&Object> = objects.iter().filter(|object| object.is("Service")).collect();
        let mut deployments = deployments(objects);
        let stage = marked_service(&services, "stage");
        let primary = match marked_service(&services, "primary") {
            Some(primary) => primary,
            None => infer_primary(&services, stage, &deployments)?,
        };
        deployments.retain(|deployment| selects(&primary.body, &deployment.body));
        let deployment = only_deployment(&deployments, "blue-green")?;
        let stage = stage.cloned().unwrap_or_else(|| sibling(primary, "stage"));
        Ok(Self { objects, deployment, primary, stage })
    }

    fn autoscalers(&self) -> impl Iterator<Item = &'a Object> {
        let key = self.deployment.key();
        self.objects.iter().filter(move |object| object.is("HorizontalPodAutoscaler") && scales(&object.body, &key))
    }

    /// Returns one colour's objects. Its Deployment comes last.
    pub fn side(&self, colour: &str) -> Vec<Object> {
        let mut side = Vec::new();
        for autoscaler in self.autoscalers() {
            let mut autoscaler = renamed(autoscaler, colour);
            let target = suffixed("Deployment", self.deployment.name(), colour);
            put(&mut autoscaler.body, &["spec", "scaleTargetRef", "name"], target.into());
            side.push(autoscaler);
        }
        side.extend(copy(self.deployment, self.objects, COLOUR, colour));
        side
    }

    /// Returns the objects that have no colour, other than the two Services.
    pub fn shared(&self) -> Vec<Object> {
        let others = self.objects.iter().filter(|object| object.key() != self.deployment.key());
        let read_by_others: Vec<Key> =
            others.flat_map(|other| configuration(other, self.objects)).map(Object::key).collect();

        let mut excluded = vec![self.deployment.key(), self.primary.key(), self.stage.key()];
        excluded.extend(self.autoscalers().map(Object::key));
        for object in configuration(self.deployment, self.objects) {
            // A ConfigMap or Secret that another workload reads is still needed under its own name.
            if !read_by_others.contains(&object.key()) {
                excluded.push(object.key());
            }
        }
        self.objects.iter().filter(|object| !excluded.contains(&object.key())).cloned().collect()
    }
}

/// Finds the Service that an annotation or a label gives the role `primary` or `stage`.
fn marked_service<'a>(services: &[&'a Object], role: &str) -> Option<&'a Object> {
    let annotation = format!("harness.io/{role}-service");
    services.iter().copied().find(|service| {
        service.annotation(&annotation) == "true" || service.body["metadata"]["labels"][SERVICE_TYPE] == role
    })
}

/// Without a mark, the primary is the one Service, other than the stage, that selects a Deployment's pods.
fn infer_primary<'a>(
    services: &[&'a Object],
    stage: Option<&Object>,
    deployments: &[&Object],
) -> Result<&'a Object, StrategyError> {
    let mut candidates = Vec::new();
    for &service in services {
        let is_stage = stage.is_some_and(|stage| stage.name() == service.name());
        if !is_stage && deployments.iter().any(|deployment| selects(&service.body, &deployment.body)) {
            candidates.push(service);
        }
    }
    match candidates[..] {
        [primary] => Ok(primary),
        [] => Err(StrategyError::NoPrimaryService),
        _ => Err(StrategyError::SeveralPrimaryServices),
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
