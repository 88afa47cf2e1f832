//! Adds what a manifest leaves unsaid to its objects: the namespace, and which fields are ignored or secret.

use super::evaluator::Evaluator;
use super::placement::Placement;
use super::secret_fields::{self, SecretSearch};
use crate::model::entities::IgnoredField;
use crate::model::manifest::{Key, Object};
use crate::system::progress::Fallible;

/// The built-in kinds whose objects have no namespace.
const CLUSTER_SCOPED_KINDS: [&str; 16] = [
    "Namespace",
    "Node",
    "PersistentVolume",
    "CustomResourceDefinition",
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CSIDriver",
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "StorageClass",
    "PriorityClass",
    "IngressClass",
    "RuntimeClass",
];

pub(super) struct Completer<'a> {
    ignored_fields: &'a [IgnoredField],
    placement: Placement<'a>,
    evaluator: &'a Evaluator<'a>,
}

impl<'a> Completer<'a> {
    pub fn new(ignored_fields: &'a [IgnoredField], placement: Placement<'a>, evaluator: &'a Evaluator<'a>) -> Self {
        Self { ignored_fields, placement, evaluator }
    }

    /// Fills in namespaces as far as they are known without a cluster, and notes ignored and secret fields.
    pub fn complete(&self, objects: &mut [Object]) -> Fallible<()> {
        let namespace = self.placement.namespace()?;
        let definitions = cluster_scoped_definitions(objects);
        let search = SecretSearch::new(&self.evaluator.sensitive_values())?;
        for object in objects {
            object.note_ignored_fields(self.ignored_fields);
            let key = object.key();
            if is_cluster_scoped(&key, &definitions) {
                object.set_namespace(None);
            } else if key.namespace.is_empty() {
                object.set_namespace(namespace.as_deref());
            }
            if key.is("Secret") {
                for value in secret_fields::data_to_mask(object) {
                    self.evaluator.hide(&value);
                }
            }
            search.note_fields(object, &key);
        }
        Ok(())
    }
}

/// Picks the CustomResourceDefinitions of kinds that have no namespace.
fn cluster_scoped_definitions(objects: &[Object]) -> Vec<Object> {
    objects.iter().filter(|object| object.body["spec"]["scope"] == "Cluster").cloned().collect()
}

fn is_cluster_scoped(key: &Key, definitions: &[Object]) -> bool {
    CLUSTER_SCOPED_KINDS.iter().any(|kind| key.is(kind)) || definitions.iter().any(|definition| definition.defines(key))
}
