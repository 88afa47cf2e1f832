//! Compares objects with what is in the cluster.
//!
//! The live object is set against the result of a dry run, never against YAML, so that defaults and
//! other controllers' fields are no difference.

use serde_json::Value;

use super::{Address, Api, Autoscalers, RefusalKind, dry_run_over};
use crate::model::manifest::diff::{self, Difference};
use crate::model::manifest::fields::{self, TakeoverScope, config_hash};
use crate::model::manifest::{CONFIG_HASH, Object, variants};
use crate::system::progress::{ApiRefusal, Fallible, Fault};

/// Says what a deployment would change. Each object comes with its field manager.
///
/// Without `knows_secrets`, whatever was made from a secret is taken to be as it is in the cluster.
pub fn compare(api: &Api, objects: &[(Object, &str)], knows_secrets: bool) -> Fallible<Vec<Difference>> {
    Comparison { api, objects, reach: TakeoverScope::Everything, knows_secrets }.differences()
}

/// Says what has changed since the objects were applied. What an earlier tool has left in them is no such change.
pub fn drift(api: &Api, objects: &[(Object, &str)]) -> Fallible<Vec<Difference>> {
    Comparison { api, objects, reach: TakeoverScope::HandEdits, knows_secrets: true }.differences()
}

struct Comparison<'a> {
    api: &'a Api<'a>,
    /// Each with its field manager.
    objects: &'a [(Object, &'a str)],
    reach: TakeoverScope,
    knows_secrets: bool,
}

impl Comparison<'_> {
    fn differences(&self) -> Fallible<Vec<Difference>> {
        let mut autoscalers = Autoscalers::new(self.objects.iter().map(|(object, _)| object));
        let lacks_secrets =
            !self.knows_secrets && self.objects.iter().any(|(object, _)| !object.secret_fields.is_empty());

        // First each manifest is adjusted to its live object, as a deployment would adjust it.
        let mut all_wanted = Vec::new();
        let mut all_live = Vec::new();
        for (object, manager) in self.objects {
            let mut wanted = object.clone();
            let live = self.api.get(&Address::of(object))?;
            if let Some(live) = &live {
                autoscalers.keep_replicas(self.api, &mut wanted, Some(live))?;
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
        for ((wanted, live), (_, manager)) in all_wanted.into_iter().zip(all_live).zip(self.objects) {
            let difference = match live {
                None => difference_as_written(&Value::Null, &wanted),
                // Helm's Jobs do not say which of their fields are secret, and cannot change in any case.
                Some(_) if *manager == fields::HELM && wanted.is("Job") => continue,
                Some(live) => self.difference(&wanted, &live, manager)?,
            };
            if !difference.is_empty() {
                differences.push(difference);
            }
        }
        Ok(differences)
    }

    fn difference(&self, wanted: &Object, live: &Value, manager: &str) -> Fallible<Difference> {
        match self.difference_by_dry_run(wanted, live, manager) {
            // The server does not know the fields that the object's CRD is about to gain.
            Err(Fault::Other(_)) if self.has_definition_of(wanted) => {
                Ok(difference_as_written(&fields::without_defaults(live, &wanted.body), wanted))
            }
            result => result,
        }
    }

    fn has_definition_of(&self, object: &Object) -> bool {
        let key = object.key();
        self.objects.iter().any(|(other, _)| other.defines(&key))
    }

    fn difference_by_dry_run(&self, wanted: &Object, live: &Value, manager: &str) -> Fallible<Difference> {
        let (before, mut after) = match dry_run_over(self.api, wanted, live, manager, self.reach) {
            Ok(result) => (live.clone(), result),
            Err(Fault::Api(refusal)) if self.is_refusal_a_difference(&refusal, wanted, live) => {
                (fields::without_defaults(live, &wanted.body), wanted.body.clone())
            }
            Err(fault) => return Err(RefusalKind::explain(wanted, fault)),
        };
        if self.reach == TakeoverScope::HandEdits && !fields::is_applied_by(live, manager) && manager != fields::HELM {
            remove_missing_marks(&mut after, live);
        }
        let mut difference = Difference::new(wanted.key(), &before, &after, &wanted.secret_fields);
        if diff::is_terminating(live) {
            difference.before["metadata"]["deletionTimestamp"] = live["metadata"]["deletionTimestamp"].clone();
        }
        Ok(difference)
    }

    /// Tells whether a dry run was refused only because the live object differs. The manifest's own fields then still
    /// show how it differs.
    fn is_refusal_a_difference(&self, refusal: &ApiRefusal, wanted: &Object, live: &Value) -> bool {
        // Someone has replaced the object, or added a field that clashes.
        let clashes = self.knows_secrets && refusal.code == 422;
        let would_be_recreated = RefusalKind::of(refusal) == RefusalKind::Immutable && wanted.may_replace(live);
        clashes || would_be_recreated
    }
}

fn difference_as_written(before: &Value, wanted: &Object) -> Difference {
    Difference::new(wanted.key(), before, &wanted.body, &wanted.secret_fields)
}

fn assume_secrets_unchanged(wanted: &mut Object, live: &Value) {
    let live_leaves = diff::leaves(live);
    diff::visit_leaves(&mut wanted.body, "", &mut |path, leaf| {
        if wanted.secret_fields.iter().any(|field| field == path)
            && let Some(value) = live_leaves.get(path)
        {
            leaf.clone_from(value);
        }
    });
    config_hash::assume_unchanged(&mut wanted.body, live);
}

/// An adopted workload's pods have yet to get belay's own annotation and label, which is no drift.
fn remove_missing_marks(result: &mut Value, live: &Value) {
    let Some(Value::Object(metadata)) = result.pointer_mut("/spec/template/metadata") else { return };
    for (map, name) in [("annotations", CONFIG_HASH), ("labels", variants::TRACK)] {
        if !live["spec"]["template"]["metadata"][map][name].is_null() {
            continue;
        }
        let Some(Value::Object(marks)) = metadata.get_mut(map) else { continue };
        let removed = marks.remove(name);
        if removed.is_some() && marks.is_empty() {
            metadata.remove(map);
        }
    }
}
