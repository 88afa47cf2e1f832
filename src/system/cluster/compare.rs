//! Compares objects with what is in the cluster.
//!
//! The live object is set against the result of a dry run, never against YAML, so that defaults and
//! other controllers' fields are no difference.

use serde_json::Value;

use super::{Address, Api, Autoscalers, Objection};
use crate::model::manifest::diff::{self, Difference};
use crate::model::manifest::fields::{self, Reach, config_hash};
use crate::model::manifest::{CONFIG_HASH, Object, variants};
use crate::system::progress::{Fallible, Fault};

impl Api<'_> {
    /// Says what a deployment would change. Each object comes with its field manager. Without `knows_secrets`, whatever
    /// was made from a secret is taken to be as it is in the cluster.
    pub fn compare(&self, objects: &[(Object, &str)], knows_secrets: bool) -> Fallible<Vec<Difference>> {
        self.differences(objects, Reach::Everything, knows_secrets)
    }

    /// Says what has changed since the objects were applied. What an earlier tool has left in them is no such change.
    pub fn drift(&self, objects: &[(Object, &str)]) -> Fallible<Vec<Difference>> {
        self.differences(objects, Reach::HandEdits, true)
    }

    fn differences(&self, objects: &[(Object, &str)], reach: Reach, knows_secrets: bool) -> Fallible<Vec<Difference>> {
        let mut autoscalers = Autoscalers::new(objects.iter().map(|(object, _)| object));
        let lacks_secrets = !knows_secrets && objects.iter().any(|(object, _)| !object.secret_fields.is_empty());
        let mut all_wanted = Vec::new();
        let mut all_live = Vec::new();
        for (object, manager) in objects {
            let mut wanted = object.clone();
            let live = self.get(&Address::of(object))?;
            if let Some(live) = &live {
                autoscalers.keep_replicas(self, &mut wanted, Some(live))?;
                fields::leave_to_others(&mut wanted, live, manager);
                if lacks_secrets {
                    assume_secrets_unchanged(&mut wanted, live);
                }
            }
            all_wanted.push(wanted);
            all_live.push(live);
        }
        config_hash::spare_pods(&mut all_wanted, &all_live);

        let mut differences = Vec::new();
        for ((wanted, live), (_, manager)) in all_wanted.into_iter().zip(all_live).zip(objects) {
            let difference = match live {
                None => Difference::new(wanted.key(), &Value::Null, &wanted.body, &wanted.secret_fields),
                // Helm's Jobs do not say which of their fields are secret, and cannot change in any case.
                Some(_) if *manager == fields::HELM && wanted.is("Job") => continue,
                Some(live) => match self.difference(&wanted, &live, manager, reach, knows_secrets) {
                    // The server does not know the fields that its CRD is about to gain.
                    Err(Fault::Other(_)) if objects.iter().any(|(other, _)| other.defines(&wanted.key())) => {
                        let before = fields::without_defaults(&live, &wanted.body);
                        Difference::new(wanted.key(), &before, &wanted.body, &wanted.secret_fields)
                    }
                    difference => difference?,
                },
            };
            if !difference.is_empty() {
                differences.push(difference);
            }
        }
        Ok(differences)
    }

    fn difference(
        &self,
        wanted: &Object,
        live: &Value,
        manager: &str,
        reach: Reach,
        knows_secrets: bool,
    ) -> Fallible<Difference> {
        let (before, mut after) = match self.dry_run_over(wanted, live, manager, reach) {
            Ok(result) => (live.clone(), result),
            // Someone has replaced it, or added what clashes. The fields that differ still tell how.
            // So they do for an object that a deployment would make anew.
            Err(Fault::Api(refusal))
                if knows_secrets && refusal.code == 422
                    || Objection::of(&refusal) == Objection::Immutable && wanted.may_replace(live) =>
            {
                (fields::without_defaults(live, &wanted.body), wanted.body.clone())
            }
            Err(fault) => return Err(Objection::explain(wanted, fault)),
        };
        if reach == Reach::HandEdits && !fields::is_applied_by(live, manager) && manager != fields::HELM {
            remove_missing_marks(&mut after, live);
        }
        let mut difference = Difference::new(wanted.key(), &before, &after, &wanted.secret_fields);
        if diff::is_terminating(live) {
            difference.before["metadata"]["deletionTimestamp"] = live["metadata"]["deletionTimestamp"].clone();
        }
        Ok(difference)
    }
}

fn assume_secrets_unchanged(wanted: &mut Object, live: &Value) {
    let present = diff::leaves(live);
    diff::visit_leaves(&mut wanted.body, "", &mut |path, leaf| {
        if wanted.secret_fields.iter().any(|field| field == path)
            && let Some(value) = present.get(path)
        {
            leaf.clone_from(value);
        }
    });
    config_hash::assume_unchanged(&mut wanted.body, live);
}

/// An adopted object has yet to get belay's own marks, which is no drift.
fn remove_missing_marks(result: &mut Value, live: &Value) {
    let Some(Value::Object(metadata)) = result.pointer_mut("/spec/template/metadata") else { return };
    for (map, name) in [("annotations", CONFIG_HASH), ("labels", variants::TRACK)] {
        if live["spec"]["template"]["metadata"][map][name].is_null()
            && let Some(Value::Object(marks)) = metadata.get_mut(map)
            && marks.remove(name).is_some()
            && marks.is_empty()
        {
            metadata.remove(map);
        }
    }
}
