//! Runs the hooks among the objects that belay applies itself.
//!
//! A hook runs once in a release, however many steps render it, and a daemon that is restarted waits for the one that
//! is under way. Hooks are in no inventory, so they are never pruned.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::write::make_namespace;
use super::{dry_run, ends_all_work, explain_refusal, hook_failure, wait};
use crate::base::time::format_duration;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::model::manifest::{OWNER, Object, fields, text};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::{Ownership, annotated_owner, claims};
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::{self, Address, RefusalKind, WaitOptions};
use crate::system::progress::{Fallible, Fault};

/// Finds the hooks that are another target's, or invalid whatever else is in the cluster. It changes nothing.
pub fn check(step: &StepContext, inventory: &Inventory, hooks: &[Object]) -> Fallible<()> {
    for object in hooks {
        claims::reserve(step, inventory, &object.key(), &object.locate(""))?;
        if let Some(live) = read_live(step, object)? {
            claims::claim(step, inventory, object, &live)?;
        }
        if step.skips_server_dry_run()? {
            continue;
        }
        match dry_run::try_as_new(step.api(), object, fields::BELAY) {
            Ok(()) => {}
            Err(Fault::Api(refusal)) if RefusalKind::of(&refusal) != RefusalKind::Invalid => {}
            Err(fault) => return Err(explain_refusal(step, object, fault)),
        }
    }
    Ok(())
}

pub struct HookRunner<'a> {
    step: &'a StepContext<'a>,
    inventory: &'a Inventory,
    journal: &'a mut Journal,
    /// Only the hooks that have run are noted here.
    record: &'a mut Record,
}

impl<'a> HookRunner<'a> {
    pub fn new(step: &'a StepContext<'a>, state: &'a mut StepState) -> Self {
        let StateParts { journal, inventory, record, .. } = state.parts();
        Self { step, inventory, journal, record }
    }

    /// Runs those that are due, one after another, until one fails.
    pub fn run(&mut self, hooks: &[Object], moment: Moment) -> Fallible<()> {
        let mut ended = Vec::new();
        let mut result = Ok(());
        for hook in hooks::due(hooks, moment) {
            match self.run_once(hook, hook.name_for(moment).unwrap_or_default()) {
                Ok(()) => ended.push((hook, true)),
                Err(fault) if ends_all_work(&fault) => return Err(fault),
                Err(fault) => {
                    result = Err(fault);
                    ended.push((hook, false));
                    break;
                }
            }
        }
        // They are deleted only now, as a later hook may have needed an earlier one.
        for (hook, has_succeeded) in ended {
            // Argo CD keeps its own until the whole deployment has succeeded.
            let is_still_needed =
                has_succeeded && hook.is_argos() && hook.is_of_deployment() && moment != Moment::AfterFailure;
            if hook.is_deleted_after(has_succeeded) && !is_still_needed {
                self.delete_if_own(hook.object)?;
            }
        }
        result
    }

    /// Deletes the Argo CD hooks that were kept until the whole deployment had succeeded.
    pub fn delete_argos_succeeded(&self, hooks: &[Object]) -> Fallible<()> {
        for hook in hooks.iter().filter_map(Hook::of) {
            if hook.is_argos() && hook.is_of_deployment() && hook.is_deleted_after(true) {
                self.delete_if_own(hook.object)?;
            }
        }
        Ok(())
    }

    /// Deletes what is left of the hooks of a target that is being removed.
    pub fn delete_all(&self, hooks: &[Object]) -> Fallible<()> {
        for object in hooks.iter().filter(|object| !object.key().holds_data()) {
            self.delete_if_own(object)?;
        }
        Ok(())
    }

    /// Gives the restored pods the configuration that they had, where a hook has written it.
    pub fn restore_configuration(&mut self, hooks: &[Object], entries: &[Entry]) -> Fallible<()> {
        let ownership = Ownership::of(self.step, self.inventory);
        for object in hooks::lasting_configuration(hooks, entries.iter().map(|entry| &entry.object)) {
            if let Some(live) = read_live(self.step, &object)?
                && !ownership.is_free(&live)?
            {
                continue;
            }
            self.journal.begin_changes()?;
            let key = object.key();
            self.apply_as_own(object)?;
            self.step.say(&format!("{key} restored"));
        }
        Ok(())
    }

    /// `phase` is the hook's own word for the moment, such as `PreSync`.
    fn run_once(&mut self, hook: Hook, phase: &str) -> Fallible<()> {
        let name = format!("{phase} hook {}", hook.object.key());
        let id = format!("{name} in {}", hook.object.key().namespace);
        let ended = format!("ended {id}");
        let has_run_in_release = self.step.is_deploying() && self.record.own_work().has_run_hook(&id);
        if has_run_in_release || self.journal.is_done(&ended) {
            return Ok(());
        }
        self.step.say(&format!("running the {name}"));
        self.start(hook, &id).map_err(|fault| reword(fault, |fault| format!("the {name} cannot start: {fault}")))?;
        await_end(self.step, hook)
            .map_err(|fault| reword(fault, |fault| describe_failure(self.step, hook, phase, fault)))?;
        self.journal.note_done(&ended)?;
        if self.step.is_deploying() {
            self.record.note_hook_run(id);
            self.record.save(self.step)?;
        }
        Ok(())
    }

    fn start(&mut self, hook: Hook, id: &str) -> Fallible<()> {
        let step = self.step;
        let address = Address::of(hook.object);
        let live = read_live(step, hook.object)?;
        let uid = live.as_ref().map_or("", |live| text(&live["metadata"]["uid"]));
        let uid_at_first_try: String = self.journal.decide(&format!("before {id}"), || Ok(uid.to_owned()))?;
        let is_made_by_this_attempt = !uid.is_empty() && uid != uid_at_first_try;
        let started = format!("started {id}");
        if is_made_by_this_attempt || self.journal.is_done(&started) {
            return Ok(());
        }
        self.journal.begin_changes()?;
        if address.key.namespace == step.namespace() {
            make_namespace(step)?;
        }
        if let Some(live) = &live {
            claims::claim(step, self.inventory, hook.object, live)?;
            if hook.is_deleted_first() {
                step.api().delete(&address, live)?;
                cluster::await_deletion(step.api(), &address, live)?;
            }
        }
        self.apply_as_own(hook.object.clone())?;
        self.journal.note_done(&started)
    }

    fn apply_as_own(&self, mut object: Object) -> Fallible<()> {
        object.annotate(OWNER, self.inventory.owner());
        let applied = cluster::apply(self.step.api(), &object, fields::BELAY);
        applied.map(drop).map_err(|fault| explain_refusal(self.step, &object, fault))
    }

    fn delete_if_own(&self, object: &Object) -> Fallible<()> {
        let Some(live) = read_live(self.step, object)? else { return Ok(()) };
        if annotated_owner(&live) == Some(self.inventory.owner()) {
            self.step.api().delete(&Address::of(object), &live)?;
            self.step.say(&format!("{} deleted", object.key()));
        }
        Ok(())
    }
}

fn read_live(step: &StepContext, object: &Object) -> Fallible<Option<Value>> {
    step.api().get(&Address::of(object)).map_err(|fault| explain_refusal(step, object, fault))
}

/// Leaves alone a fault that is not the hook's own, such as an outage.
fn reword(fault: Fault, words: impl FnOnce(&Fault) -> String) -> Fault {
    if ends_all_work(&fault) { fault } else { Fault::Other(words(&fault)) }
}

/// Starts with the cause. The wait has written the pod's events and its log to the step's log.
fn describe_failure(step: &StepContext, hook: Hook, phase: &str, wait_fault: &Fault) -> String {
    if let Ok(Some(live)) = read_live(step, hook.object)
        && let Ok(Some(description)) = hook_failure::describe(step.api(), &live)
    {
        return format!("the {phase} hook {} {description}", hook.object.key());
    }
    match wait_fault {
        Fault::NotReady(finding) => format!("the {phase} hook {finding}"),
        other => format!("the {phase} hook {} has failed: {other}", hook.object.key()),
    }
}

/// Helm waits only for tasks, and Argo CD for whatever has a health.
fn await_end(step: &StepContext, hook: Hook) -> Fallible<()> {
    if !hook.is_task() && !hook.is_argos() {
        return Ok(());
    }
    let usual = wait::settings(step)?;
    let limit = step.inputs().period("apply_timeout")?.or(usual.limit);
    let address = Address::of(hook.object);
    let options = WaitOptions { limit, may_give_way: false, ..usual };
    cluster::await_health(step.api(), std::slice::from_ref(&address), options)?;
    if hook.object.is("Pod") {
        await_pod(step, &address, limit.unwrap_or(step.apply_timeout()?))?;
    }
    Ok(())
}

/// A pod counts as healthy while it is still at work, so its end needs a wait of its own.
fn await_pod(step: &StepContext, address: &Address, limit: Duration) -> Fallible<()> {
    let api = step.api();
    let key = &address.key;
    let start = Instant::now();
    loop {
        match text(&api.require(address)?["status"]["phase"]) {
            "Succeeded" => return Ok(()),
            "Failed" => {
                let described = cluster::describe_unready(api, std::slice::from_ref(address), wait::settings(step)?);
                return Err(match described {
                    Some(finding @ Fault::NotReady(_)) => finding,
                    // The hook has failed, even if an outage keeps belay from saying why.
                    Some(other) => Fault::Other(other.to_string()),
                    None => Fault::NotReady(format!("{key} has failed")),
                });
            }
            _ if start.elapsed() > limit => {
                let waited = format_duration(limit, 2);
                let finding = format!("{key} has not ended after {waited}; raise the step's `apply_timeout`");
                return Err(Fault::NotReady(finding));
            }
            _ => api.observer.pause(Duration::from_millis(500))?,
        }
    }
}
