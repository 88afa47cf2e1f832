//! Writes one object, by server-side apply wherever that can do it.

mod autoscalers;
mod objection;

use std::borrow::Cow;

use serde_json::{Value, json};

pub use self::autoscalers::Autoscalers;
pub use self::objection::Objection;
use super::{Address, Api, Patch};
use crate::model::manifest::fields::{self, Reach, Takeover};
use crate::model::manifest::{Object, entries};
use crate::system::progress::{Fallible, Fault};

const MOST_CONFLICTS: usize = 8;

impl Api<'_> {
    /// Returns the object as a plain apply would leave it.
    pub fn dry_run(&self, object: &Object, manager: &str) -> Fallible<Value> {
        match self.send_apply(object, manager, true) {
            Err(fault) if repeated_key(&fault).is_some() => self.write_whole(object, manager, true),
            result => result,
        }
    }

    /// Returns the object as it would be after a takeover and an apply.
    pub fn dry_run_over(&self, object: &Object, live: &Value, manager: &str, reach: Reach) -> Fallible<Value> {
        let takeover = Takeover::plan(live, &object.body, manager, reach);
        let applied = self.dry_run(object, manager);
        // What clashes may be a field that the takeover will remove. A fault against the schema is a 500, and final.
        let is_final = applied.as_ref().is_err_and(|fault| fault.code().is_none_or(|code| code == 500));
        if is_final || takeover.managed_fields().is_none() {
            return applied;
        }
        let operations = replacement(live, &takeover.predict(live, &object.body));
        self.patch(&Address::of(object), Patch::Json, &operations.into(), manager, true)
    }

    pub fn apply(&self, object: &Object, manager: &str) -> Fallible<Value> {
        let fault = match self.send_apply(object, manager, false) {
            Err(fault) => fault,
            applied => return applied,
        };
        let Some(key) = repeated_key(&fault) else { return Err(fault) };
        let place = object.locate("");
        self.observer.say(&format!("warning: {place}: {} has a list with {key} twice; keep one", object.key()));
        self.write_whole(object, manager, false)
    }

    /// The server drops a null that a custom resource's schema does not allow from anything but an apply, which it
    /// refuses. Only the server knows which those are.
    fn send_apply(&self, object: &Object, manager: &str, is_dry: bool) -> Fallible<Value> {
        let mut body = Cow::Borrowed(&object.body);
        loop {
            let refusal = match self.patch(&Address::of(object), Patch::Apply, &body, manager, is_dry) {
                Err(Fault::Api(refusal)) if Objection::of(&refusal) == Objection::Invalid => refusal,
                result => return result,
            };
            let is_named = |path: &str| refusal.fields.iter().any(|field| field == path);
            // A field that the schema lacks is named only in the message.
            let is_undeclared = |_: &str| refusal.message.contains("field not declared in schema");
            if !drop_nulls(body.to_mut(), "", &is_named) && !drop_nulls(body.to_mut(), "", &is_undeclared) {
                return Err(Fault::Api(refusal));
            }
        }
    }

    /// Applies an object over a live one, and leaves `manager` as the only owner of what it sets.
    pub fn apply_over(&self, object: &Object, live: &Value, manager: &str) -> Fallible<Value> {
        self.take_over(object, live, manager, Reach::Everything)?;
        let applied = self.apply(object, manager)?;
        // Whoever had set a field to the same value still shares it.
        match self.take_over(object, &applied, manager, Reach::Everything) {
            // Its controller is too busy with it. The next apply takes over first in any case.
            Err(fault) if fault.code() == Some(409) => Ok(applied),
            result => result.map(|()| applied),
        }
    }

    /// Helm knows nothing of the fields that are left to others. This gives them the values that they had `before` it ran.
    pub fn undo_overwrites(&self, object: &Object, before: &Value) -> Fallible<()> {
        let paths = fields::left_to_others(object, before, fields::HELM);
        if paths.is_empty() {
            return Ok(());
        }
        let address = Address::of(object);
        let live = self.get(&address)?.filter(|live| live["metadata"]["uid"] == before["metadata"]["uid"]);
        let Some(live) = live else { return Ok(()) };
        let operations = |live: &Value| {
            let mut wanted = live.clone();
            for path in &paths {
                fields::keep_live_value(&mut wanted, before, path);
            }
            (wanted != *live).then(|| replacement(live, &wanted))
        };
        match self.edit(&address, &live, fields::BELAY_HELM, operations) {
            Err(fault @ Fault::Api(_)) => {
                self.observer.say(&format!("warning: {}", Objection::explain_restoring(object, fault)));
                Ok(())
            }
            result => result.map(drop),
        }
    }

    /// Changes who owns the fields of `live`, so that applying `object` can remove them. It changes nothing else.
    pub fn take_over(&self, object: &Object, live: &Value, manager: &str, reach: Reach) -> Fallible<()> {
        let operations = |live: &Value| {
            let takeover = Takeover::plan(live, &object.body, manager, reach);
            Some(vec![json!({"op": "add", "path": "/metadata/managedFields", "value": takeover.managed_fields()?})])
        };
        self.edit(&Address::of(object), live, manager, operations).map(drop)
    }

    /// Server-side apply refuses a list that repeats a key, which the server otherwise takes, as it does from kubectl.
    fn write_whole(&self, object: &Object, manager: &str, is_dry: bool) -> Fallible<Value> {
        let address = Address::of(object);
        let Some(live) = self.get(&address)? else {
            let created = self.create(object, manager, is_dry)?;
            if !is_dry {
                // Until its fields count as applied, it would pass for an object that someone else has made.
                self.take_over(object, &created, manager, Reach::Clashes)?;
            }
            return Ok(created);
        };
        let operations = |live: &Value| {
            let takeover = Takeover::plan(live, &object.body, manager, Reach::Clashes);
            replacement(live, &takeover.predict(live, &object.body))
        };
        if is_dry {
            return self.patch(&address, Patch::Json, &operations(&live).into(), manager, true);
        }
        self.edit(&address, &live, manager, |live| Some(operations(live)))
    }

    /// Sends a JSON patch that is made from the live object, and makes it anew if that has changed meanwhile.
    fn edit(
        &self,
        address: &Address,
        live: &Value,
        manager: &str,
        operations: impl Fn(&Value) -> Option<Vec<Value>>,
    ) -> Fallible<Value> {
        let mut live = live.clone();
        let mut conflicts = 0;
        while let Some(mut patch) = operations(&live) {
            let version = &live["metadata"]["resourceVersion"];
            patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
            match self.patch(address, Patch::Json, &patch.into(), manager, false) {
                Err(fault) if fault.code() == Some(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
                result => return result,
            }
            live = self.require(address)?;
        }
        Ok(live)
    }
}

/// Returns the key, such as `[name="LEVEL"]`, if that is what the server has against an apply.
fn repeated_key(fault: &Fault) -> Option<&str> {
    let Fault::Api(refusal) = fault else { return None };
    let (_, rest) = refusal.message.split_once("duplicate entries for key ")?;
    rest.lines().next()
}

/// Takes paths as the server writes them, such as `spec.items[0].size`. Returns whether it has dropped any.
fn drop_nulls(value: &mut Value, path: &str, is_unwanted: &dyn Fn(&str) -> bool) -> bool {
    let mut has_dropped = false;
    match value {
        Value::Object(fields) => fields.retain(|key, inner| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            let goes = inner.is_null() && is_unwanted(&path);
            has_dropped |= goes | drop_nulls(inner, &path, is_unwanted);
            !goes
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                has_dropped |= drop_nulls(item, &format!("{path}[{index}]"), is_unwanted);
            }
        }
        _ => {}
    }
    has_dropped
}

/// Returns the JSON patch that turns one object into the other.
fn replacement(live: &Value, wanted: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    // The metadata goes by its keys, so that the patch does not name a version that may be out of date.
    for (prefix, live, wanted) in [("", live, wanted), ("/metadata", &live["metadata"], &wanted["metadata"])] {
        let path = |key: &str| format!("{prefix}/{}", key.replace('~', "~0").replace('/', "~1"));
        for (key, value) in entries(wanted).filter(|(key, value)| *key != "metadata" && live.get(key) != Some(value)) {
            operations.push(json!({"op": "add", "path": path(key), "value": value}));
        }
        for (key, _) in entries(live).filter(|(key, _)| wanted.get(key).is_none()) {
            operations.push(json!({"op": "remove", "path": path(key)}));
        }
    }
    operations
}
