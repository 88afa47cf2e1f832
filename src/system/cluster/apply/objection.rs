//! Sorts the server's refusals of an object, and words them for whoever must act.

use crate::model::manifest::Object;
use crate::system::progress::{ApiRefusal, Fault};

/// The server may quote a whole value, such as a pod template.
const LONGEST_QUOTE: usize = 400;

/// Why the server refuses an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objection {
    /// It is wrong whatever else is in the cluster.
    Invalid,
    Immutable,
    /// A right, a namespace or another object is lacking, or a policy is against it.
    Circumstance,
}

impl Objection {
    pub fn of(refusal: &ApiRefusal) -> Self {
        let said = &refusal.message;
        let signs = [
            "is immutable",
            "may not change",
            "cannot change roleRef",
            "spec: Forbidden: updates",
            "spec: Forbidden: pod updates",
            "can not be less than",
            "status.storedVersions",
        ];
        match refusal.code {
            422 if signs.iter().any(|sign| said.contains(sign)) => Self::Immutable,
            400 | 422 | 500 if !said.contains("not found") => Self::Invalid,
            _ => Self::Circumstance,
        }
    }

    /// Names the file, line and field, and the next move.
    pub fn explain(object: &Object, fault: Fault) -> Fault {
        let Fault::Api(refusal) = fault else { return fault };
        let (field, said) = words(object, &refusal);
        let hint = hint(object, &refusal, field).map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("{}: {}: {said}{hint}", object.locate(field), object.key()).into()
    }

    /// For an object that a rollback puts back. It was applied once, so no file is at fault.
    pub fn explain_restoring(object: &Object, fault: Fault) -> Fault {
        let Fault::Api(refusal) = fault else { return fault };
        let (_, said) = words(object, &refusal);
        let hint = hint_for_cluster(&refusal).map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("{} cannot be put back: {said}{hint}", object.key()).into()
    }
}

/// Returns the field at fault, if one is named, and the server's words without their preamble.
fn words<'a>(object: &Object, refusal: &'a ApiRefusal) -> (&'a str, String) {
    let mut said = refusal.message.as_str();
    if let Some((_, rest)) = said.split_once("): .")
        && said.contains("typed patch")
    {
        said = rest;
    }
    if let Some((_, list)) = said.split_once("): errors:") {
        said = list.trim_start_matches(['\n', ' ', '.']);
    }
    for preamble in [" is invalid: ", "strict decoding error: "] {
        said = said.split_once(preamble).map_or(said, |(_, rest)| rest);
    }
    let leading = said.split_once(": ").map_or("", |(field, _)| field);
    let field = refusal.fields.first().map_or(leading, String::as_str);
    let field = if field.contains(' ') { "" } else { field };
    if object.is("Secret") && Objection::of(refusal) != Objection::Circumstance {
        return (field, format!("{field}: the server refuses it, and its reason is hidden as it may quote the value"));
    }
    if said.len() > LONGEST_QUOTE
        && let Some(((quoted, _), (_, reason))) = said.split_once(": Invalid value: ").zip(said.rsplit_once("}: "))
    {
        return (field, format!("{quoted}: {reason}"));
    }
    (field, Vec::from_iter(said.split_whitespace()).join(" "))
}

fn hint(object: &Object, refusal: &ApiRefusal, field: &str) -> Option<&'static str> {
    if let Some(hint) = hint_for_cluster(refusal) {
        return Some(hint);
    }
    let said = &refusal.message;
    match (Objection::of(refusal), refusal.code) {
        (Objection::Immutable, _) if said.contains("status.storedVersions") => {
            Some("keep that version in the CRD until no object is stored in it")
        }
        (Objection::Immutable, _) if object.key().holds_data() => Some("restore the old value, or rename the object"),
        (Objection::Immutable, _) => {
            Some("restore the old value, rename the object, or annotate it `belay/recreate: \"true\"`")
        }
        (_, 404) if field == "kind" => Some("check `apiVersion` and `kind`, or add its CRD"),
        (_, 413) => Some("make the object smaller"),
        (_, 400 | 422) => Some("correct the manifest"),
        // The server answers 500 to a manifest that does not fit its schema, and to troubles of its own.
        (_, 500) if said.contains("typed patch") => Some("correct the manifest"),
        _ => None,
    }
}

/// Gives the next move for a refusal that is the cluster's doing.
fn hint_for_cluster(refusal: &ApiRefusal) -> Option<&'static str> {
    let has = |sign: &str| refusal.message.contains(sign);
    if has("denied the request") || has("denied request") || has("violates PodSecurity") {
        Some("meet that policy of the cluster's, or ask for an exception")
    } else if has("exceeded quota") {
        Some("raise the quota, or ask for less")
    } else if has("being terminated") || has("is terminating") {
        Some("try again once it has been deleted")
    } else if has("already allocated") {
        Some("choose another, or free it from the Service that has it")
    } else if refusal.code == 404 && refusal.message.starts_with("namespaces ") {
        Some("create that namespace, or add it to the manifests")
    } else if refusal.code == 403 && (has("cannot ") || has("attempting to grant RBAC permissions")) {
        Some("give belay's account that right")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refused(code: u16, message: &str) -> (Object, Fault) {
        let body = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "api"}});
        let refusal = ApiRefusal { code, message: message.to_owned(), fields: Vec::new() };
        (Object::new(body, "k8s/api.yaml"), Fault::Api(refusal))
    }

    #[test]
    fn only_a_fault_of_the_manifest_asks_for_its_correction() {
        let cases = [
            (422, "Service \"api\" is invalid: spec.ports: Required value", true),
            (500, "failed to create typed patch object (a/api; /v1, Kind=Service): .spec.x: field not declared", true),
            (403, "services \"api\" is forbidden: exceeded quota: small, requested: services=1", false),
            (403, "unable to create new content in namespace a because it is being terminated", false),
            (400, "admission webhook \"policy.example\" denied the request: no owner", false),
            (422, "Service \"api\" is invalid: spec.ports[0].nodePort: provided port is already allocated", false),
            (404, "namespaces \"other\" not found", false),
            (409, "the object has been modified", false),
            (500, "conversion webhook for example.test/v1 failed", false),
        ];
        for (code, message, is_at_fault) in cases {
            let (object, fault) = refused(code, message);
            let said = Objection::explain(&object, fault).to_string();
            assert!(said.starts_with("k8s/api.yaml: Service/api: "), "{said}");
            assert_eq!(said.contains("correct the manifest"), is_at_fault, "{said}");
        }
    }

    #[test]
    fn a_rollback_blames_no_file() {
        let (object, fault) = refused(422, "Service \"api\" is invalid: spec.ports: Required value");
        let said = Objection::explain_restoring(&object, fault).to_string();
        assert_eq!(said, "Service/api cannot be put back: spec.ports: Required value");
    }
}
