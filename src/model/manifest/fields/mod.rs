//! `managedFields`: who has set which field of an object.

pub mod config_hash;
mod left_alone;
mod one_of;
mod prediction;
mod set;
mod takeover;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::left_alone::{keep_live_value, leave_to_others, left_to_others, remove_others_fields};
pub use self::takeover::{Takeover, TakeoverScope};
use super::{array, merge, text};

/// The manager of what belay applies.
pub const BELAY: &str = "belay";
/// The manager of what belay's steps patch.
pub const BELAY_PATCH: &str = "belay-patch";
/// The manager of what belay corrects around a Helm upgrade. Nothing is ever taken from it.
pub const BELAY_HELM: &str = "belay-helm";
pub const HELM: &str = "helm";

/// Helm's, Argo CD's and Flux's managers.
const DEPLOYMENT_TOOLS: [&str; 6] =
    [HELM, "helm3", "argocd-controller", "argocd-application-controller", "kustomize-controller", "helm-controller"];

/// Lists the entries of `managedFields`, without those for the scale and the status, which belong to controllers.
fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    array(&object["metadata"]["managedFields"]).iter().filter(|entry| entry["subresource"].is_null())
}

/// Tells whether an entry is a person's edit. `kubectl rollout restart` is none: it changes no meaning,
/// and undoing it would restart the pods again.
fn is_by_hand(entry: &Value) -> bool {
    let name = text(&entry["manager"]);
    (name.starts_with("kubectl") && name != "kubectl-rollout") || matches!(name, "before-first-apply" | "k9s")
}

/// A client-side apply under any name is known by its annotation.
fn is_deployment_tool(entry: &Value) -> bool {
    let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
    DEPLOYMENT_TOOLS.contains(&text(&entry["manager"]))
        || annotations.get("f:kubectl.kubernetes.io/last-applied-configuration").is_some()
}

/// Tells whether a manager has written the object by server-side apply.
pub fn is_applied_by(object: &Value, manager: &str) -> bool {
    managers(object).any(|entry| entry["manager"] == manager && entry["operation"] == "Apply")
}

/// Tells whether belay, or Helm on its behalf, owns a field. `field` is a pointer such as `/f:spec/f:paused`.
pub fn is_set_by_belay(object: &Value, field: &str) -> bool {
    managers(object).any(|entry| {
        [BELAY, BELAY_PATCH, HELM].contains(&text(&entry["manager"])) && entry["fieldsV1"].pointer(field).is_some()
    })
}

/// Tells whether a workload's replicas were last set through the scale subresource. The server records no manager for a
/// zero that was set that way, as KEDA sets it.
pub fn is_scaled(object: &Value) -> bool {
    let owns_replicas = |entry: &Value| entry["fieldsV1"].pointer("/f:spec/f:replicas").is_some();
    scaled_by(object).is_some() || (object["spec"]["replicas"] == 0 && !managers(object).any(owns_replicas))
}

/// Names whoever has set the replicas through the scale subresource.
pub fn scaled_by(object: &Value) -> Option<&str> {
    let entry = array(&object["metadata"]["managedFields"]).iter().find(|entry| entry["subresource"] == "scale")?;
    Some(text(&entry["manager"]))
}

/// Returns the manifest that would give an object the fields that `manager` applies and belay has patched.
pub fn extract(object: &Value, manager: &str) -> Value {
    let mut manifest = manifest_of(object, |name| name == manager || name == BELAY_PATCH);
    config_hash::as_rendered(&mut manifest);
    manifest
}

/// Returns the manifest that would make an object as it is, whoever made it so.
pub fn snapshot(object: &Value) -> Value {
    if managers(object).next().is_none() {
        super::diff::meaning(object)
    } else {
        manifest_of(object, |name| name != "kube-controller-manager")
    }
}

fn manifest_of(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Value {
    let metadata = &object["metadata"];
    let mut manifest =
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": metadata["name"]}});
    if let Some(namespace) = metadata.get("namespace") {
        merge(&mut manifest, json!({"metadata": {"namespace": namespace}}));
    }
    let fields = set::of_entries(managers(object).filter(|entry| is_wanted(text(&entry["manager"]))));
    if !set::is_empty(&fields) {
        merge(&mut manifest, set::select(object, &fields));
    }
    manifest
}

/// Keeps of a live object what a manifest speaks of, and what kubectl has set.
pub fn without_defaults(live: &Value, manifest: &Value) -> Value {
    let by_hand = set::of_entries(managers(live).filter(|entry| is_by_hand(entry)));
    let mut kept = if set::is_empty(&by_hand) { json!({}) } else { set::select(live, &by_hand) };
    let present = super::diff::leaves(live);
    let mut projected = manifest.clone();
    super::diff::visit_leaves(&mut projected, "", &mut |path, leaf| {
        *leaf = present.get(path).cloned().unwrap_or_default()
    });
    merge(&mut kept, projected);
    kept
}
