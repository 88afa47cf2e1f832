//! Puts a deployment in the order that its objects' annotations ask for: hooks, then wave after wave, then hooks.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::manifest::hooks::{self, FOUNDATION, Hook, Moment};
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::apply::dry_run::Change;
use crate::steps::kubernetes::apply::hooks::HookRunner;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::render::Rendered;
use crate::steps::kubernetes::state::record::awaited;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

pub struct Waves<'s, 'a> {
    session: &'s mut Session<'a>,
    hooks: Vec<Object>,
}

impl<'s, 'a> Waves<'s, 'a> {
    /// Takes the hooks that the step has rendered, if it has rendered anything.
    pub fn of(session: &'s mut Session<'a>) -> Self {
        let mut hooks = session.rendered.as_ref().map(|rendered| rendered.hooks.clone()).unwrap_or_default();
        // The release that follows the canary runs the tasks, and they must not run twice.
        if session.step.operation() == Operation::HelmCanary {
            hooks.retain(|object| Hook::of(object).is_some_and(|hook| !hook.is_task()));
        }
        Self { session, hooks }
    }

    /// Tries the hooks that the deployment would run, and changes nothing.
    pub fn check_hooks(&mut self) -> Fallible<()> {
        let is_due = |hook: Hook| hook.is_of_deployment() || hook.name_for(Moment::AfterFailure).is_some();
        let due = Vec::from_iter(self.hooks.iter().filter(|object| Hook::of(object).is_some_and(is_due)).cloned());
        HookRunner::new(self.session).check(&due)
    }

    /// Writes the changes. The last wave is left for the caller to wait for.
    pub fn write(&mut self, changes: Vec<Change>) -> Fallible<()> {
        let changes = self.begin(changes)?;
        let mut waves = BTreeMap::<i64, Vec<Change>>::new();
        for change in changes {
            waves.entry(hooks::wave(&change.object)).or_default().push(change);
        }
        let is_whole = !self.session.step.operation().is_canary();
        for hook in self.hooks.iter().filter_map(Hook::of) {
            if is_whole && hook.name_for(Moment::InWave(hook.order())).is_some() {
                waves.entry(hook.order()).or_default();
            }
        }
        // Writing establishes these before it goes on, so they need no turn of their own.
        let mut ahead = waves.remove(&FOUNDATION).unwrap_or_default();
        if waves.is_empty() {
            waves.insert(0, Vec::new());
        }
        let last = waves.keys().next_back().copied();
        for (number, wave) in waves {
            let addresses = awaited(wave.iter().map(|change| &change.entry));
            ahead.extend(wave);
            self.session.write(std::mem::take(&mut ahead))?;
            if is_whole {
                self.run(Moment::InWave(number))?;
            }
            if Some(number) != last {
                self.session.await_ready(&addresses)?;
                self.session.say(&format!("wave {number} is ready"));
            }
        }
        Ok(())
    }

    /// Runs the hooks that come before any object, and returns the changes as they stand after that.
    pub fn begin(&mut self, changes: Vec<Change>) -> Fallible<Vec<Change>> {
        let moment = Moment::BeforeApplying;
        if hooks::due(&self.hooks, moment).is_empty() {
            return Ok(changes);
        }
        let (foundation, rest): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| hooks::wave(&change.object) == FOUNDATION);
        self.session.write(foundation)?;
        self.run(moment)?;
        self.session.check(rest.into_iter().map(|change| change.entry).collect())
    }

    /// Waits for the objects' health, between the hooks that follow them.
    pub fn finish(&mut self, addresses: &[Address]) -> Fallible<()> {
        self.run(Moment::AfterApplying)?;
        self.session.await_health(addresses)?;
        self.run(Moment::AfterHealth)?;
        HookRunner::new(self.session).delete_argos_succeeded(&self.hooks)
    }

    pub fn run(&mut self, moment: Moment) -> Fallible<()> {
        HookRunner::new(self.session).run(&self.hooks, moment)
    }

    /// Puts the hooks in the record, for a rollback or a removal to run. What has become a hook since it was applied
    /// as an ordinary object leaves the inventory, so that it is not pruned.
    pub fn record_hooks(&mut self) {
        let session = &mut *self.session;
        let Some(Rendered { objects, hooks, .. }) = &session.rendered else { return };
        let recorded = session.record.entries.iter().filter(|entry| entry.helm.is_none()).map(|entry| &entry.object);
        let once_ordinary = recorded.filter(|object| Hook::of(object).is_some());
        let mut keys: BTreeSet<Key> = hooks.iter().chain(once_ordinary).map(Object::key).collect();
        for object in objects {
            keys.remove(&object.key());
        }
        session.inventory.items.retain(|item| item.is_inherited || !keys.contains(&item.address.key));
        session.record.hooks.insert(session.step.applier().source, hooks.clone());
        session.record.own.sources.insert(session.step.applier().source);
        session.record.forget_stale_hooks();
    }
}
