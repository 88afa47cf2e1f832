//! The step that deletes the objects that it names, those of some manifests, or its whole release.

use std::cmp::Reverse;

use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::KubernetesStep;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{self, Address};
use crate::system::progress::Fallible;

/// What the step's inputs ask to have deleted.
struct Request {
    /// In the order of deleting.
    addresses: Vec<Address>,
    is_whole_release: bool,
}

pub fn delete(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let Request { mut addresses, is_whole_release } = read_request(step, state)?;
    if step.is_dry_run() {
        for address in &addresses {
            step.say(&format!("{} deleted (dry run)", address.key));
        }
        return Ok(());
    }
    state.record_mut().retain_entries(|entry| addresses.iter().all(|address| address.key != entry.key()));
    if is_whole_release {
        RouteEditor::new(step, state).end_detours()?;
        Deleter::new(step, state).delete_where(|item| !item.key().is("Namespace"))?;
        addresses.retain(|address| address.key.is("Namespace"));
    }
    let mut found = Vec::new();
    for address in &addresses {
        if step.api().get(address)?.is_some() {
            found.push((address, super::read_editable(step, state.inventory(), address)?));
        } else {
            step.say(&format!("{} is not there", address.key));
        }
    }
    state.save_record(step)?;
    for (address, live) in &found {
        Deleter::new(step, state).delete_by_request(address, live)?;
    }
    for (address, live) in &found {
        cluster::await_deletion(step.api(), address, live)?;
    }
    Ok(())
}

fn read_request(step: &StepContext, state: &mut StepState) -> Fallible<Request> {
    let is_given = |input| KubernetesStep::of(&step.launch().step).is_some_and(|step| !step.input(input).is_empty());
    let selection = step.inputs().word("select_delete_resources")?;
    let is_chosen = |input| match &selection {
        Some(chosen) => chosen == input,
        None => is_given(input),
    };
    let is_whole_release = match &selection {
        Some(chosen) => chosen.starts_with("release"),
        None => !is_given("resources") && !is_given("manifests"),
    };

    let named = if is_chosen("resources") { step.objects_named_by("resources")? } else { Vec::new() };
    let mut addresses = named.clone();
    if is_chosen("manifests") {
        addresses.extend(state.render(step)?.iter().map(Address::of));
    }
    if is_whole_release {
        check_release(step, selection.as_deref())?;
        addresses.extend(state.inventory().items().iter().map(|item| item.address.clone()));
    } else if addresses.is_empty() {
        return Err("it names nothing to delete; give `resources` or `manifests`".into());
    }
    if !step.inputs().flag("delete_namespaces")? {
        addresses.retain(|address| !address.key.is("Namespace") || named.contains(address));
    }
    addresses.sort_by_key(|address| Reverse(address.key.order()));
    Ok(Request { addresses, is_whole_release })
}

/// A step deletes a whole release only if that is its own, and its inputs say so.
fn check_release(step: &StepContext, selection: Option<&str>) -> Fallible<()> {
    let wanted = step.inputs().release()?;
    let own = step.inputs().own_release()?;
    if wanted != own || (selection.is_none() && step.inputs().text("release")?.is_none()) {
        let hint = "list the objects under `resources`";
        return Err(format!("it can delete only its own release, `{own}`, and `release` is not that; {hint}").into());
    }
    Ok(())
}
