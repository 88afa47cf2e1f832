//! Sorts the server's refusals of an object, and words them for whoever must act. Nothing else reads their text.

use crate::model::manifest::Object;
use crate::system::progress::{ApiRefusal, Fault};

/// The server may quote a whole value, such as a pod template.
const LONGEST_QUOTE: usize = 400;

const SIGNS_OF_IMMUTABILITY: [&str; 7] = [
    "is immutable",
    "may not change",
    "cannot change roleRef",
    "spec: Forbidden: updates",
    "spec: Forbidden: pod updates",
    "can not be less than",
    "status.storedVersions",
];

/// Why the server refuses an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// The object is wrong, whatever else is in the cluster.
    Invalid,
    /// The object changes a field that cannot change.
    Immutable,
    /// A right, a namespace or another object is lacking, or a policy is against it.
    Circumstance,
}

impl RefusalKind {
    pub fn of(refusal: &ApiRefusal) -> Self {
        let message = &refusal.message;
        match refusal.code {
            422 if SIGNS_OF_IMMUTABILITY.iter().any(|sign| message.contains(sign)) => Self::Immutable,
            400 | 422 | 500 if !message.contains("not found") => Self::Invalid,
            _ => Self::Circumstance,
        }
    }

    /// Rewords a refusal to name the file, line and field, and the next move. Other faults are returned as they are.
    pub fn explain(object: &Object, fault: Fault) -> Fault {
        let Fault::Api(refusal) = fault else { return fault };
        let field = field_at_fault(&refusal);
        let message = format!("{}: {}: {}", object.locate(field), object.key(), reason(object, &refusal));
        with_hint(message, hint(object, &refusal, field))
    }

    /// As [`Self::explain`], for an object that a rollback puts back. It was applied once, so no file is at fault.
    pub fn explain_restoring(object: &Object, fault: Fault) -> Fault {
        let Fault::Api(refusal) = fault else { return fault };
        let message = format!("{} cannot be put back: {}", object.key(), reason(object, &refusal));
        with_hint(message, hint_for_cluster(&refusal))
    }
}

/// What the server says only in words.
impl ApiRefusal {
    /// Tells whether the server misses an object of this name, which the refused one needs.
    pub fn lacks_dependency(&self, name: &str) -> bool {
        let lacks_something = self.message.contains("not found") || self.message.contains("was found");
        lacks_something && self.message.contains(name)
    }

    pub fn lacks_namespace(&self, namespace: &str) -> bool {
        self.message.starts_with("namespaces ") && self.lacks_dependency(namespace)
    }

    /// Tells whether the server has the kind that was asked for, and only no object of this name.
    pub fn lacks_only_object(&self, name: &str) -> bool {
        self.message.contains(&format!("\"{name}\" not found"))
    }

    /// Tells whether a copy of an object was refused only for being a copy. The original still holds its quota and its
    /// ports, and an account's rights may be for the original's name alone.
    pub fn is_for_being_a_twin(&self) -> bool {
        let signs = ["exceeded quota", "already allocated", "cannot patch resource"];
        signs.iter().any(|sign| self.message.contains(sign))
    }

    /// Tells whether a CRD would lose a version that objects may be stored in.
    pub fn is_for_stored_version(&self) -> bool {
        self.message.contains("status.storedVersions")
    }

    pub fn is_for_undeclared_field(&self) -> bool {
        self.message.contains("field not declared in schema")
    }

    /// Returns the key that a list has twice, such as `[name="LEVEL"]`, if that is why an apply is refused.
    pub fn repeated_key(&self) -> Option<&str> {
        let (_, rest) = self.message.split_once("duplicate entries for key ")?;
        rest.lines().next()
    }
}

fn with_hint(message: String, hint: Option<&str>) -> Fault {
    match hint {
        Some(hint) => Fault::Other(format!("{message}; {hint}")),
        None => Fault::Other(message),
    }
}

/// Strips what the server says before its reason, such as `Service "api" is invalid: `.
fn without_preamble(mut message: &str) -> &str {
    if let Some((_, rest)) = message.split_once("): .")
        && message.contains("typed patch")
    {
        message = rest;
    }
    if let Some((_, list)) = message.split_once("): errors:") {
        message = list.trim_start_matches(['\n', ' ', '.']);
    }
    for preamble in [" is invalid: ", "strict decoding error: "] {
        if let Some((_, rest)) = message.split_once(preamble) {
            message = rest;
        }
    }
    message
}

/// Returns the path of the field that a refusal names, or nothing if it names none.
fn field_at_fault(refusal: &ApiRefusal) -> &str {
    let field = match refusal.fields.first() {
        Some(field) => field.as_str(),
        None => without_preamble(&refusal.message).split_once(": ").map_or("", |(field, _)| field),
    };
    if field.contains(' ') { "" } else { field }
}

/// Returns the server's reason on one line, without a secret or a long value that it may quote.
fn reason(object: &Object, refusal: &ApiRefusal) -> String {
    if object.is("Secret") && RefusalKind::of(refusal) != RefusalKind::Circumstance {
        let field = field_at_fault(refusal);
        return format!("{field}: the server refuses it, and its reason is hidden as it may quote the value");
    }
    let message = without_preamble(&refusal.message);
    if message.len() > LONGEST_QUOTE
        && let Some((before_value, _)) = message.split_once(": Invalid value: ")
        && let Some((_, after_value)) = message.rsplit_once("}: ")
    {
        return format!("{before_value}: {after_value}");
    }
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn hint(object: &Object, refusal: &ApiRefusal, field: &str) -> Option<&'static str> {
    if let Some(hint) = hint_for_cluster(refusal) {
        return Some(hint);
    }
    let message = &refusal.message;
    match (RefusalKind::of(refusal), refusal.code) {
        (RefusalKind::Immutable, _) if refusal.is_for_stored_version() => {
            Some("keep that version in the CRD until no object is stored in it")
        }
        (RefusalKind::Immutable, _) if object.key().holds_data() => Some("restore the old value, or rename the object"),
        (RefusalKind::Immutable, _) => {
            Some("restore the old value, rename the object, or annotate it `belay/recreate: \"true\"`")
        }
        (_, 404) if field == "kind" => Some("check `apiVersion` and `kind`, or add its CRD"),
        (_, 413) => Some("make the object smaller"),
        (_, 400 | 422) => Some("correct the manifest"),
        // The server answers 500 to a manifest that does not fit its schema, and to troubles of its own.
        (_, 500) if message.contains("typed patch") => Some("correct the manifest"),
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
            let said = RefusalKind::explain(&object, fault).to_string();
            assert!(said.starts_with("k8s/api.yaml: Service/api: "), "{said}");
            assert_eq!(said.contains("correct the manifest"), is_at_fault, "{said}");
        }
    }

    #[test]
    fn a_rollback_blames_no_file() {
        let (object, fault) = refused(422, "Service \"api\" is invalid: spec.ports: Required value");
        let said = RefusalKind::explain_restoring(&object, fault).to_string();
        assert_eq!(said, "Service/api cannot be put back: spec.ports: Required value");
    }
}
