//! Compares objects with what is in the cluster.
//!
//! The live object is set against the result of a dry run, never against YAML, so that defaults and
//! other controllers' fields are no difference.

use serde_json::Value;

use super::{Address, Api, Autoscalers, Objection};
use crate::manifest::diff::{self, Difference};
use crate::manifest::{CONFIG_HASH, Object, fields, variants};
use crate::progress::{Fallible, Fault};

impl Api<'_> {
    /// Each object comes with its field manager. Without `knows_secrets`, whatever was made from a
    /// secret is taken to be as it is in the cluster.
    pub fn compare(&self, objects: &[(Object, &str)], knows_secrets: bool) -> Fallible<Vec<Difference>> {
        let mut autoscalers = Autoscalers::new(objects.iter().map(|(object, _)| object));
        let lacks_secrets = !knows_secrets && objects.iter().any(|(object, _)| !object.secret_fields.is_empty());
        let mut differences = Vec::new();
        for (object, manager) in objects {
            let Some(mut live) = self.get(&Address::of(object))? else {
                differences.push(Difference::new(object.key(), &Value::Null, &object.body, &object.secret_fields));
                continue;
            };
            // Helm's Jobs do not say which of their fields are secret, and cannot change in any case.
            if *manager == fields::HELM && object.is("Job") {
                continue;
            }
            let (mut wanted, present) = (object.clone(), diff::leaves(&live));
            autoscalers.keep_replicas(self, &mut wanted, Some(&live))?;
            diff::visit_leaves(&mut wanted.body, "", &mut |path, leaf| {
                let is_unknown = !knows_secrets && object.secret_fields.iter().any(|field| field == path)
                    || lacks_secrets && path.ends_with(CONFIG_HASH);
                present.get(path).filter(|_| is_unknown).into_iter().for_each(|value| leaf.clone_from(value));
            });
            let is_ours = fields::is_applied_by(&live, manager) || *manager == fields::HELM;
            let mut result = match self.dry_run(&wanted, manager) {
                // Someone has replaced it, or added what clashes. The fields that differ still tell how.
                // So they do for an object that a deployment would make anew.
                Err(Fault::Api(refusal))
                    if knows_secrets && refusal.code == 422
                        || Objection::of(&refusal) == Objection::Immutable && object.may_replace(&live) =>
                {
                    live = fields::without_defaults(&live, &wanted.body);
                    wanted.body
                }
                result => result.map_err(|fault| Objection::explain(object, fault))?,
            };
            if is_ours {
                fields::remove_hand_edits(&mut result);
            } else {
                // An adopted object has yet to get belay's own marks.
                for (map, name) in [("annotations", CONFIG_HASH), ("labels", variants::TRACK)] {
                    let pointer = format!("/spec/template/metadata/{map}");
                    let marks = result.pointer_mut(&pointer).and_then(Value::as_object_mut);
                    marks
                        .filter(|_| live.pointer(&pointer).is_none_or(|old| old[name].is_null()))
                        .map(|marks| marks.remove(name));
                }
            }
            differences.push(Difference::new(object.key(), &live, &result, &object.secret_fields));
        }
        differences.retain(|difference| !difference.is_empty());
        Ok(differences)
    }
}
