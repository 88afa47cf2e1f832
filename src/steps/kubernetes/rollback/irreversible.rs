//! Lets a rollback go on past a change that the server will not undo, and says what it has left.

use serde_json::Value;

use crate::model::entities::FieldPath;
use crate::model::manifest::{Key, Object, array, fields, pods, text};
use crate::steps::kubernetes::apply::change::{Change, DryRunOutcome};
use crate::steps::kubernetes::apply::{dry_run, explain_refusal};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::progress::{ApiRefusal, Fallible, Fault};

/// Tries to put an object back. If a part of it must stay as it is, that goes into the change's entry too.
pub fn try_restoring(step: &StepContext, change: &mut Change) -> Fallible<DryRunOutcome> {
    let refusal = match dry_run::try_now(step.api(), change) {
        Err(Fault::Api(refusal)) if refusal.code == 422 => refusal,
        outcome => return outcome,
    };
    let Some(live) = change.live() else { return Err(Fault::Api(refusal)) };
    if is_made_anew(change.object(), live) {
        dry_run::try_as_new(step.api(), change.anew(), change.entry().manager())?;
        return Ok(DryRunOutcome::Recreate);
    }
    // A field that someone has changed by hand is drift, which healing must not hide.
    if step.launch().is_healing {
        return Err(Fault::Api(refusal));
    }
    let mut object = change.object().clone();
    let Some(note) = keep_refused(&mut object, live, &refusal) else { return Err(Fault::Api(refusal)) };
    let mut entry = Entry { left_as_is: Some(note), ..change.entry().clone() };
    keep_refused(&mut entry.object, live, &refusal);
    let amended = change.amended(object, entry);
    let Ok(outcome) = dry_run::try_now(step.api(), &amended) else { return Err(Fault::Api(refusal)) };
    step.say(&explain_refusal(step, amended.object(), Fault::Api(refusal)).to_string());
    *change = amended;
    Ok(outcome)
}

/// Tells whether the way back is to delete the live object. All that such an object held is in the record.
pub fn is_made_anew(object: &Object, live: &Value) -> bool {
    live["immutable"] == true && (object.is("ConfigMap") || object.is("Secret"))
}

/// Gives the fields that the server has refused their live values, and returns the note for that. `None` if a rollback
/// that left them would be no rollback.
pub fn keep_refused(object: &mut Object, live: &Value, refusal: &ApiRefusal) -> Option<String> {
    let key = object.key();
    if key.is("CustomResourceDefinition") && refusal.is_for_stored_version() {
        let kept = keep_stored_versions(&mut object.body, live)?;
        return Some(format!("{key} keeps the version {kept}, as objects may be stored in it"));
    }
    if refusal.fields.is_empty() || refusal.fields.iter().any(|field| is_essential(&key, field)) {
        return None;
    }
    for field in &refusal.fields {
        fields::keep_live_value(&mut object.body, live, &FieldPath::parse(field).ok()?.segments());
    }
    Some(format!("{key} keeps its {}, as the server will not change that back", refusal.fields.join(" and ")))
}

fn is_essential(key: &Key, field: &str) -> bool {
    let is_whole_spec = field == "spec" && !key.is("PersistentVolumeClaim");
    let is_of_pods = ["template", "Template", "containers"].iter().any(|part| field.contains(part));
    is_whole_spec || (pods::is_workload(key) && is_of_pods)
}

/// Adds to a CRD the live versions that objects have been stored in, and returns their names.
fn keep_stored_versions(definition: &mut Value, live: &Value) -> Option<String> {
    let versions = definition.pointer_mut("/spec/versions")?.as_array_mut()?;
    let mut kept = Vec::new();
    for version in array(&live["spec"]["versions"]) {
        let is_stored = array(&live["status"]["storedVersions"]).contains(&version["name"]);
        if is_stored && versions.iter().all(|old| old["name"] != version["name"]) {
            kept.push(text(&version["name"]));
            let mut version = version.clone();
            version["storage"] = false.into();
            versions.push(version);
        }
    }
    Some(kept.join(" and "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(api_version: &str, kind: &str, field: &str) -> Option<Value> {
        let body = |spec| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let mut object = Object::new(body(json!({"version": 1, "template": "old"})), "");
        let refusal = ApiRefusal { code: 422, message: String::new(), fields: vec![field.to_owned()] };
        keep_refused(&mut object, &body(json!({"version": 2, "template": "new"})), &refusal)?;
        Some(object.body["spec"].take())
    }

    #[test]
    fn only_the_refused_field_keeps_its_value() {
        let expected = json!({"version": 2, "template": "old"});
        assert_eq!(kept("example.test/v1", "Database", "spec.version"), Some(expected));
    }

    #[test]
    fn a_rollback_that_cannot_restore_the_pods_or_any_of_the_spec_fails() {
        assert_eq!(kept("apps/v1", "Deployment", "spec.template"), None);
        assert_eq!(kept("example.test/v1", "Database", "spec"), None);
    }
}
