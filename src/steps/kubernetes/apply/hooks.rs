//! Runs the hooks among the objects that belay applies itself.
//!
//! A hook runs once in a release, however many steps render it, and a daemon that is restarted waits for the one that
//! is under way. Hooks are in no inventory, so they are never pruned.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::base::time::format_duration;
use crate::engine::Role;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::model::manifest::{OWNER, Object, fields, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{self, Address, Objection, Waiting};
use crate::system::progress::{Fallible, Fault};

pub struct HookRunner<'s, 'a> {
    session: &'s mut Session<'a>,
}

impl<'s, 'a> HookRunner<'s, 'a> {
    pub fn new(session: &'s mut Session<'a>) -> Self {
        Self { session }
    }

    /// Finds the hooks that are another target's, or invalid whatever else is in the cluster. It changes nothing.
    pub fn check(&self, hooks: &[Object]) -> Fallible<()> {
        let session = &*self.session;
        for object in hooks {
            session.reserve(&object.key(), &object.locate(""))?;
            if let Some(live) = self.find(object)? {
                session.claim(object, &live)?;
            }
            if session.step.flag("skip_dry_run")? && !session.is_dry {
                continue;
            }
            match session.try_as_new(object, fields::BELAY) {
                Err(Fault::Api(refusal)) if Objection::of(&refusal) != Objection::Invalid => {}
                tried => tried.map_err(|fault| session.explain(object, fault))?,
            }
        }
        Ok(())
    }

    /// Runs those that are due, one after another.
    pub fn run(&mut self, hooks: &[Object], moment: Moment) -> Fallible<()> {
        let due = hooks::due(hooks, moment);
        let mut ended = Vec::new();
        let mut result = Ok(());
        for hook in &due {
            let name = format!("{} hook {}", hook.name_for(moment).unwrap_or_default(), hook.object.key());
            result = self.run_once(*hook, &name);
            match &result {
                Ok(()) => ended.push((*hook, true)),
                Err(Fault::Stopped | Fault::Unreachable(_)) => return result,
                Err(fault) => {
                    result = Err(format!("the {name} has failed: {fault}").into());
                    ended.push((*hook, false));
                    break;
                }
            }
        }
        // Only now, as a later hook may have needed an earlier one.
        for (hook, has_succeeded) in ended {
            // Argo CD keeps its own until the whole deployment has succeeded.
            let is_still_needed =
                has_succeeded && hook.is_argos() && hook.is_of_deployment() && moment != Moment::AfterFailure;
            if hook.is_deleted_after(has_succeeded) && !is_still_needed {
                self.delete_own(hook.object)?;
            }
        }
        result
    }

    pub fn delete_argos_succeeded(&self, hooks: &[Object]) -> Fallible<()> {
        for hook in hooks.iter().filter_map(Hook::of) {
            if hook.is_argos() && hook.is_of_deployment() && hook.is_deleted_after(true) {
                self.delete_own(hook.object)?;
            }
        }
        Ok(())
    }

    /// Gives the restored pods the configuration that they had, where a hook has written it.
    pub fn restore_configuration(&mut self, hooks: &[Object], entries: &[Entry]) -> Fallible<()> {
        for mut object in hooks::lasting_configuration(hooks, entries.iter().map(|entry| &entry.object)) {
            if self.find(&object)?.is_some_and(|live| !self.session.is_free(&live)) {
                continue;
            }
            self.session.journal.begin_changes()?;
            object.annotate(OWNER, &self.session.inventory.owner);
            cluster::apply(&self.session.api, &object, fields::BELAY)
                .map_err(|fault| self.session.explain(&object, fault))?;
            self.session.say(&format!("{} restored", object.key()));
        }
        Ok(())
    }

    fn run_once(&mut self, hook: Hook, name: &str) -> Fallible<()> {
        let id = format!("{name} in {}", hook.object.key().namespace);
        let is_deploying = self.session.launch.role == Role::Deploy;
        let has_run_in_release = is_deploying && self.session.record.own.hooks_run.contains(&id);
        if has_run_in_release || self.session.journal.recall::<bool>(&format!("ended {id}")).is_some() {
            return Ok(());
        }
        self.session.say(&format!("running the {name}"));
        self.start(hook, &id)?;
        self.await_end(hook)?;
        self.session.journal.note(&format!("ended {id}"), &true)?;
        if is_deploying {
            self.session.record.own.hooks_run.insert(id);
            self.session.save_record()?;
        }
        Ok(())
    }

    fn start(&mut self, hook: Hook, id: &str) -> Fallible<()> {
        let address = Address::of(hook.object);
        let live = self.find(hook.object)?;
        let session = &mut *self.session;
        let uid = live.as_ref().map_or("", |live| text(&live["metadata"]["uid"]));
        // One that is not what an earlier try found is the one that this try made.
        let found_first: String = session.journal.decide(&format!("before {id}"), || Ok(uid.to_owned()))?;
        let started = format!("started {id}");
        if !uid.is_empty() && uid != found_first || session.journal.recall::<bool>(&started).is_some() {
            return Ok(());
        }
        session.journal.begin_changes()?;
        if address.key.namespace == session.namespace {
            session.make_namespace()?;
        }
        if let Some(live) = &live {
            session.claim(hook.object, live)?;
            if hook.is_deleted_first() {
                session.api.delete(&address, live)?;
                cluster::await_deletion(&session.api, &address, live)?;
            }
        }
        let mut object = hook.object.clone();
        object.annotate(OWNER, &session.inventory.owner);
        cluster::apply(&session.api, &object, fields::BELAY).map_err(|fault| session.explain(&object, fault))?;
        session.journal.note(&started, &true)
    }

    /// Helm waits only for tasks, and Argo CD for whatever has a health.
    fn await_end(&self, hook: Hook) -> Fallible<()> {
        if !hook.is_task() && !hook.is_argos() {
            return Ok(());
        }
        let session = &*self.session;
        let usual = session.waiting()?;
        let limit = session.step.period("apply_timeout")?.or(usual.limit);
        let address = Address::of(hook.object);
        cluster::await_health(
            &session.api,
            std::slice::from_ref(&address),
            Waiting { limit, may_give_way: false, ..usual },
        )?;
        if hook.object.is("Pod") {
            self.await_pod(&address, limit.unwrap_or(session.apply_timeout))?;
        }
        Ok(())
    }

    /// A pod counts as healthy while it is still at work.
    fn await_pod(&self, address: &Address, limit: Duration) -> Fallible<()> {
        let api = &self.session.api;
        let start = Instant::now();
        loop {
            match text(&api.require(address)?["status"]["phase"]) {
                "Succeeded" => return Ok(()),
                "Failed" => {
                    let described =
                        cluster::describe_unready(api, std::slice::from_ref(address), self.session.waiting()?);
                    return Err(described.unwrap_or_else(|| "its pod has failed".to_owned()).into());
                }
                _ if start.elapsed() > limit => {
                    let waited = format_duration(limit, 2);
                    return Err(format!("it has not ended after {waited}; raise the step's `apply_timeout`").into());
                }
                _ => api.observer.pause(Duration::from_millis(500))?,
            }
        }
    }

    /// Deletes what is left of the hooks of a target that is being removed.
    pub fn delete_all(&self, hooks: &[Object]) -> Fallible<()> {
        for object in hooks.iter().filter(|object| !object.key().holds_data()) {
            self.delete_own(object)?;
        }
        Ok(())
    }

    fn delete_own(&self, object: &Object) -> Fallible<()> {
        let Some(live) = self.find(object)? else { return Ok(()) };
        if live["metadata"]["annotations"][OWNER] == self.session.inventory.owner {
            self.session.api.delete(&Address::of(object), &live)?;
            self.session.say(&format!("{} deleted", object.key()));
        }
        Ok(())
    }

    fn find(&self, object: &Object) -> Fallible<Option<Value>> {
        self.session.api.get(&Address::of(object)).map_err(|fault| self.session.explain(object, fault))
    }
}
