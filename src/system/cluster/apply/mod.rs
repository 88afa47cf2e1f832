//! Writes one object, by server-side apply wherever that can do it.

mod autoscalers;
mod json_patch;
mod refusal;

use std::borrow::Cow;

use serde_json::{Value, json};

pub use self::autoscalers::Autoscalers;
pub use self::refusal::RefusalKind;
use super::api::WriteMode;
use super::{Address, Api, Patch};
use crate::model::manifest::Object;
use crate::model::manifest::fields::{self, Takeover, TakeoverScope};
use crate::system::progress::{ApiRefusal, Fallible, Fault};

/// Applies an object as the field manager `manager`, and returns what the server has stored.
pub fn apply(api: &Api, object: &Object, manager: &str) -> Fallible<Value> {
    let fault = match server_side_apply(api, object, manager, WriteMode::Persist) {
        Ok(applied) => return Ok(applied),
        Err(fault) => fault,
    };
    let Some(key) = repeated_key(&fault) else { return Err(fault) };
    let location = object.locate("");
    api.observer.say(&format!("warning: {location}: {} has a list with {key} twice; keep one", object.key()));
    create_or_replace(api, object, manager, WriteMode::Persist)
}

/// Applies an object over a live one, and leaves `manager` as the only owner of the fields that the object sets.
pub fn apply_over(api: &Api, object: &Object, live: &Value, manager: &str) -> Fallible<Value> {
    take_over(api, object, live, manager, TakeoverScope::Everything)?;
    let applied = apply(api, object, manager)?;
    // Whoever had set a field to the same value still shares it.
    match take_over(api, object, &applied, manager, TakeoverScope::Everything) {
        Ok(()) => Ok(applied),
        // The object's controller keeps writing to it. The next apply takes over first in any case.
        Err(fault) if fault.code() == Some(409) => Ok(applied),
        Err(fault) => Err(fault),
    }
}

/// Returns the object as [`apply`] would leave it.
pub fn dry_run(api: &Api, object: &Object, manager: &str) -> Fallible<Value> {
    match server_side_apply(api, object, manager, WriteMode::DryRun) {
        Err(fault) if repeated_key(&fault).is_some() => create_or_replace(api, object, manager, WriteMode::DryRun),
        result => result,
    }
}

/// Returns the object as it would be after a takeover and an apply.
pub fn dry_run_over(api: &Api, object: &Object, live: &Value, manager: &str, reach: TakeoverScope) -> Fallible<Value> {
    let takeover = Takeover::plan(live, &object.body, manager, reach);
    let applied = dry_run(api, object, manager);
    // A refusal may be about a field that the takeover will remove. A fault against the schema is a 500, and final.
    let is_final_fault = applied.as_ref().is_err_and(|fault| matches!(fault.code(), None | Some(500)));
    if is_final_fault || takeover.managed_fields().is_none() {
        return applied;
    }
    let operations = json_patch::between(live, &takeover.predict(live, &object.body));
    api.send_patch(&Address::of(object), Patch::Json, &operations.into(), manager, WriteMode::DryRun)
}

/// Changes who owns the fields of `live`, so that applying `object` can remove them. It changes nothing else.
pub fn take_over(api: &Api, object: &Object, live: &Value, manager: &str, reach: TakeoverScope) -> Fallible<()> {
    json_patch::send(api, &Address::of(object), live, manager, |live| {
        let takeover = Takeover::plan(live, &object.body, manager, reach);
        let managed_fields = takeover.managed_fields()?;
        Some(vec![json!({"op": "add", "path": "/metadata/managedFields", "value": managed_fields})])
    })?;
    Ok(())
}

/// Gives the fields that are left to others the values that they had `before` Helm ran. Helm knows nothing of them.
pub fn undo_overwrites(api: &Api, object: &Object, before: &Value) -> Fallible<()> {
    let paths = fields::left_to_others(object, before, fields::HELM);
    if paths.is_empty() {
        return Ok(());
    }
    let address = Address::of(object);
    let Some(live) = api.get(&address)? else { return Ok(()) };
    if live["metadata"]["uid"] != before["metadata"]["uid"] {
        return Ok(());
    }
    let patched = json_patch::send(api, &address, &live, fields::BELAY_HELM, |live| {
        let mut wanted = live.clone();
        for path in &paths {
            fields::keep_live_value(&mut wanted, before, path);
        }
        if wanted == *live { None } else { Some(json_patch::between(live, &wanted)) }
    });
    match patched {
        Ok(_) => Ok(()),
        Err(fault @ Fault::Api(_)) => {
            api.observer.say(&format!("warning: {}", RefusalKind::explain_restoring(object, fault)));
            Ok(())
        }
        Err(fault) => Err(fault),
    }
}

/// Sends an apply, and sends it again without any nulls that the server refuses.
///
/// The server drops a null that a custom resource's schema does not allow from every write but an apply, which it
/// refuses instead. Only the server knows which nulls those are.
fn server_side_apply(api: &Api, object: &Object, manager: &str, mode: WriteMode) -> Fallible<Value> {
    let address = Address::of(object);
    let mut body = Cow::Borrowed(&object.body);
    loop {
        let refusal = match api.send_patch(&address, Patch::Apply, &body, manager, mode) {
            Err(Fault::Api(refusal)) if RefusalKind::of(&refusal) == RefusalKind::Invalid => refusal,
            result => return result,
        };
        if !drop_refused_nulls(body.to_mut(), &refusal) {
            return Err(Fault::Api(refusal));
        }
    }
}

/// Returns whether any null was dropped.
fn drop_refused_nulls(body: &mut Value, refusal: &ApiRefusal) -> bool {
    if drop_nulls(body, "", &|path| refusal.fields.iter().any(|field| field == path)) {
        return true;
    }
    // A field that the schema lacks is named only in the message, so every null goes.
    refusal.is_for_undeclared_field() && drop_nulls(body, "", &|_| true)
}

/// Returns whether any null was dropped. Paths are as the server writes them, such as `spec.items[0].size`.
fn drop_nulls(value: &mut Value, path: &str, is_unwanted: &dyn Fn(&str) -> bool) -> bool {
    let mut has_dropped = false;
    match value {
        Value::Object(fields) => fields.retain(|key, inner| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            if inner.is_null() && is_unwanted(&path) {
                has_dropped = true;
                return false;
            }
            has_dropped |= drop_nulls(inner, &path, is_unwanted);
            true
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

/// Returns the key that a list has twice, such as `[name="LEVEL"]`, if that is why the server refuses an apply.
fn repeated_key(fault: &Fault) -> Option<&str> {
    let Fault::Api(refusal) = fault else { return None };
    refusal.repeated_key()
}

/// Writes an object without server-side apply, which refuses a list that repeats a key. The server takes such a list
/// in any other write, as it does from kubectl.
fn create_or_replace(api: &Api, object: &Object, manager: &str, mode: WriteMode) -> Fallible<Value> {
    let address = Address::of(object);
    let Some(live) = api.get(&address)? else {
        let created = api.create(object, manager, mode)?;
        if mode == WriteMode::Persist {
            // Until its fields count as applied, the object would pass for one that someone else has made.
            take_over(api, object, &created, manager, TakeoverScope::Clashes)?;
        }
        return Ok(created);
    };
    let operations = |live: &Value| {
        let takeover = Takeover::plan(live, &object.body, manager, TakeoverScope::Clashes);
        json_patch::between(live, &takeover.predict(live, &object.body))
    };
    match mode {
        WriteMode::DryRun => api.send_patch(&address, Patch::Json, &operations(&live).into(), manager, mode),
        WriteMode::Persist => json_patch::send(api, &address, &live, manager, |live| Some(operations(live))),
    }
}
