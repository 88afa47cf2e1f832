//! The steps that scale or patch an object which is already there.

use serde_json::{Value, json};

use crate::base::time::Time;
use crate::model::manifest::{Key, Object, SECRET_FIELDS, array, pods};
use crate::steps::kubernetes::apply::patch::Patcher;
use crate::steps::kubernetes::apply::wait;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::StepState;
use crate::system::cluster::{Address, Patch};
use crate::system::progress::Fallible;

/// Says which attempt last patched an object, as a JSON patch is not safe to repeat.
const PATCHED_BY: &str = "belay/patched-by";

pub fn scale(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let address = workload(step)?;
    let live = super::read_editable(step, state.inventory(), &address)?;
    let replicas: u64 = state.journal_mut().decide("replicas", || step.inputs().instances(pods::replicas(&live)))?;
    Patcher::new(step, state).try_and_patch(&address, &live, Patch::Merge, &json!({"spec": {"replicas": replicas}}))?;
    step.say(&format!("{} scaled to {replicas}", address.key));
    wait::await_health(step, &[address])
}

pub fn patch(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let address = workload(step)?;
    let live = super::read_editable(step, state.inventory(), &address)?;
    let mut patches = step.inputs().documents_in("files")?;
    patches.extend(step.inputs().document("content")?);
    let format = choose_format(step.inputs().word("strategy")?.as_deref(), &address.key, &patches)?;
    let mark = state.journal_mut().decide("mark", || Ok(format!("{} {}", step.launch().attempt, Time::now().0)))?;

    let mut patcher = Patcher::new(step, state);
    if format != Patch::Json {
        for patch in &patches {
            patcher.try_and_patch(&address, &live, format, patch)?;
        }
    } else if live["metadata"]["annotations"][PATCHED_BY] == mark {
        patcher.record_result(&address, &live)?;
    } else {
        patcher.try_and_patch(&address, &live, format, &marked_once(&patches, &live, &mark))?;
    }
    note_patched_secrets(step, &mut patcher, &address)?;
    step.say(&format!("{} patched", address.key));
    wait::await_health(step, &[address])
}

fn workload(step: &StepContext) -> Fallible<Address> {
    Ok(step.objects_named_by("workload")?.pop().ok_or("`workload` is empty")?)
}

fn choose_format(strategy: Option<&str>, key: &Key, patches: &[Value]) -> Fallible<Patch> {
    let format = match strategy {
        Some("json") => Patch::Json,
        Some("merge") => Patch::Merge,
        Some("strategic") => Patch::Strategic,
        Some(other) => return Err(format!("`strategy` must be strategic, merge or json, and is `{other}`").into()),
        None if patches.first().is_some_and(Value::is_array) => Patch::Json,
        // Only Kubernetes' own kinds can be patched strategically.
        None if key.is_built_in() => Patch::Strategic,
        None => Patch::Merge,
    };
    let has_right_shape = if format == Patch::Json { Value::is_array } else { Value::is_object };
    if patches.is_empty() || !patches.iter().all(has_right_shape) {
        return Err("a JSON patch must be a list of operations, and any other patch a map".into());
    }
    Ok(format)
}

/// Joins JSON patches into one that sets the mark. Its test fails if a try whose answer was lost has landed.
fn marked_once(patches: &[Value], live: &Value, mark: &str) -> Value {
    let annotations = &live["metadata"]["annotations"];
    let path = format!("/metadata/annotations/{}", PATCHED_BY.replace('/', "~1"));
    let mut operations = if annotations.is_null() {
        vec![
            json!({"op": "test", "path": "/metadata/annotations", "value": null}),
            json!({"op": "add", "path": "/metadata/annotations", "value": {}}),
        ]
    } else {
        vec![json!({"op": "test", "path": path, "value": annotations[PATCHED_BY]})]
    };
    operations.extend(patches.iter().flat_map(array).cloned());
    operations.push(json!({"op": "add", "path": path, "value": mark}));
    operations.into()
}

/// Says on the object where a patch has put a secret, so that a later difference does not show it.
fn note_patched_secrets(step: &StepContext, patcher: &mut Patcher, address: &Address) -> Fallible<()> {
    let mut live = Object::new(step.api().require(address)?, "");
    let noted: Vec<String> = serde_json::from_str(live.annotation(SECRET_FIELDS)).unwrap_or_default();
    live.note_secret_fields(noted);
    let known = live.secret_fields.len();
    step.inputs().complete(std::slice::from_mut(&mut live))?;
    if live.secret_fields.len() > known {
        let patch = json!({"metadata": {"annotations": {SECRET_FIELDS: json!(live.secret_fields).to_string()}}});
        patcher.patch(address, Patch::Merge, &patch)?;
    }
    Ok(())
}
