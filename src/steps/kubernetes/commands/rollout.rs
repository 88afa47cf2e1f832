//! What `kubectl rollout` does.

use serde_json::{Value, json};

use crate::model::manifest::{self, array, pods, text};
use crate::steps::kubernetes::apply::patch::Patcher;
use crate::steps::kubernetes::apply::wait;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::steps::kubernetes::strategies::colours::POD_HASH;
use crate::system::cluster::{self, Address, Patch};
use crate::system::progress::Fallible;

pub fn rollout(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let command = step.inputs().word("command")?.unwrap_or_default();
    let mut addresses = super::named_or_own(step, state.inventory(), state.record())?;
    addresses.retain(|address| pods::rolls(&address.key));
    if addresses.is_empty() {
        return Err("it has no Deployment, StatefulSet or DaemonSet; name one under `resources`".into());
    }
    for address in &addresses {
        match command.as_str() {
            "status" => {}
            "history" => list_revisions(step, address)?,
            "restart" => {
                let StateParts { journal, inventory, .. } = state.parts();
                restart(step, journal, inventory, address)?;
            }
            "undo" => undo(step, state, address)?,
            "pause" | "resume" => {
                let live = super::read_editable(step, state.inventory(), address)?;
                let patch = json!({"spec": {"paused": (command == "pause").then_some(true)}});
                Patcher::new(step, state).try_and_patch(address, &live, Patch::Merge, &patch)?;
                step.say(&format!("{} {command}d", address.key));
            }
            other => {
                let commands = "restart, status, undo, pause, resume or history";
                return Err(format!("`command` must be {commands}, and is `{other}`").into());
            }
        }
    }
    if matches!(command.as_str(), "history" | "pause") { Ok(()) } else { wait::await_health(step, &addresses) }
}

fn list_revisions(step: &StepContext, address: &Address) -> Fallible<()> {
    let live = step.api().require(address)?;
    for (number, revision) in cluster::revisions(step.api(), &live)? {
        let containers = array(&pod_template(&revision)["spec"]["containers"]);
        let images: Vec<&str> = containers.iter().map(|container| text(&container["image"])).collect();
        step.say(&format!("{} revision {number}: {}", address.key, images.join(", ")));
    }
    Ok(())
}

/// Under a manager of its own, the annotation outlasts later deployments, which then restart nothing again.
fn restart(step: &StepContext, journal: &mut Journal, inventory: &Inventory, address: &Address) -> Fallible<()> {
    super::read_editable(step, inventory, address)?;
    let time: String = journal.decide("time", || Ok(jiff::Timestamp::now().to_string()))?;
    let patch =
        json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": time}}}}});
    journal.begin_changes()?;
    step.api().patch(address, Patch::Merge, &patch, "belay-restart")?;
    step.say(&format!("{} restarted", address.key));
    Ok(())
}

fn undo(step: &StepContext, state: &mut StepState, address: &Address) -> Fallible<()> {
    let key = &address.key;
    let live = super::read_editable(step, state.inventory(), address)?;
    let revisions = cluster::revisions(step.api(), &live)?;
    let name: Value = state.journal_mut().decide(&key.to_string(), || match revisions.iter().rev().nth(1) {
        Some((_, before_last)) => Ok(before_last["metadata"]["name"].clone()),
        None => Err(format!("{key} has no earlier revision").into()),
    })?;
    let Some((_, revision)) = revisions.iter().find(|(_, revision)| revision["metadata"]["name"] == name) else {
        return Err("that revision is gone".into());
    };
    let mut template = pod_template(revision).clone();
    if let Some(labels) = template["metadata"]["labels"].as_object_mut() {
        labels.remove(POD_HASH);
    }
    manifest::merge(&mut template, json!({"$patch": "replace"}));
    let patch = json!({"spec": {"template": template}});
    Patcher::new(step, state).try_and_patch(address, &live, Patch::Strategic, &patch)?;
    step.say(&format!("{key} is back at the template of {}", text(&name)));
    Ok(())
}

/// A revision is a ReplicaSet, or a ControllerRevision that has the same under `data`.
fn pod_template(revision: &Value) -> &Value {
    &revision.get("data").unwrap_or(revision)["spec"]["template"]
}
