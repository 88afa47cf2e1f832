//! Keeps two targets from having one object, and hands over an object that has moved between them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::Ownership;
use super::commits::{CommitCache, CommitManifests};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::model::manifest::{Key, OWNER, Object};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Inventory, owner_name};
use crate::steps::kubernetes::summary;
use crate::system::cluster::Api;
use crate::system::progress::Fallible;

/// The objects that this process's steps are about to make. An object that is there already says whose it is.
#[derive(Default)]
pub struct Claims {
    /// The owner of each object, by its server.
    pending: Mutex<HashMap<(String, Key), String>>,
    commits: CommitCache,
}

impl Claims {
    pub fn hold(&self, api: &Api, owner: &str) -> HeldClaims<'_> {
        HeldClaims { claims: self, server: api.server(), owner: owner.to_owned(), commits: Mutex::default() }
    }
}

/// One step's claims, which end with it.
pub struct HeldClaims<'a> {
    claims: &'a Claims,
    server: String,
    owner: String,
    /// Keeps the commits that the step has looked at in the cache.
    commits: Mutex<Vec<Arc<CommitManifests>>>,
}

impl HeldClaims<'_> {
    pub fn commit(&self, host: &Host, snapshot: ObjectId) -> Fallible<Arc<CommitManifests>> {
        let commit = self.claims.commits.get(host, snapshot)?;
        lock(&self.commits).push(commit.clone());
        Ok(commit)
    }

    /// Reserves a name unless another target has, and returns that target if so.
    fn try_reserve(&self, key: &Key) -> Option<String> {
        let mut pending = lock(&self.claims.pending);
        let holder = pending.entry((self.server.clone(), key.clone())).or_insert_with(|| self.owner.clone());
        (*holder != self.owner).then(|| holder.clone())
    }

    fn has_claims_of(&self, other: &str) -> bool {
        lock(&self.claims.pending).values().any(|holder| holder == other)
    }
}

impl Drop for HeldClaims<'_> {
    fn drop(&mut self) {
        lock(&self.claims.pending).retain(|_, owner| *owner != self.owner);
    }
}

/// Reserves a name. It must come before the object is read, so that no other step makes the object in between.
/// `place` starts the message of a refusal.
pub fn reserve(step: &StepContext, inventory: &Inventory, key: &Key, place: &str) -> Fallible<()> {
    match step.claims().try_reserve(key) {
        // The holder may be applying its older release, and then lets go.
        Some(holder) => take_from(step, inventory, &holder, key, place),
        None => Ok(()),
    }
}

/// Fails if a live object belongs to another target that still wants it.
pub fn claim(step: &StepContext, inventory: &Inventory, object: &Object, live: &Value) -> Fallible<()> {
    match Ownership::of(step, inventory).other_owner(live)? {
        Some(other) => take_from(step, inventory, &other, &object.key(), &object.locate("")),
        None => Ok(()),
    }
}

/// Succeeds if the other target has given the object up at this commit.
pub fn take_from(step: &StepContext, inventory: &Inventory, other: &str, key: &Key, place: &str) -> Fallible<()> {
    if inventory.is_successor_of(other) {
        return Ok(());
    }
    let theirs = Inventory::of_owner(step.host().folder, other)?;
    if theirs.is_none() && !step.claims().has_claims_of(other) && !is_yet_to_be_read_back(step, other, key)? {
        let problem = format!("{key} belongs to the target {other}, which this belay does not know");
        let hint = format!("if nothing deploys that any more, remove the annotation `{OWNER}` from the object");
        return Err(format!("{place}: {problem}; {hint}").into());
    }
    if !has_given_up(step, other, theirs.as_ref(), key)? {
        let problem = format!("{key} belongs to the target {other}, and two targets cannot have one object");
        let hint = if key.kind == HelmRelease::KIND {
            "give each target its own `release` or `namespace`"
        } else {
            "keep it in one service only, or give each environment its own `namespace`"
        };
        return Err(format!("{place}: {problem}; {hint}").into());
    }
    step.say(&format!("taking {key} over from {other}"));
    Ok(())
}

/// Tells whether `other` is a target of this commit that was deployed before the state folder was lost.
fn is_yet_to_be_read_back(step: &StepContext, other: &str, key: &Key) -> Fallible<bool> {
    let commit = step.claims().commit(step.host(), step.snapshot())?;
    let mut targets = commit.revision().healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
    if !targets.any(|target| owner_name(target) == other) {
        return Ok(false);
    }
    let namespace = if key.namespace.is_empty() { step.namespace() } else { &key.namespace };
    Ok(summary::read(step.api(), other, namespace, None)?.is_some())
}

fn has_given_up(step: &StepContext, other: &str, theirs: Option<&Inventory>, key: &Key) -> Fallible<bool> {
    let commit = step.claims().commit(step.host(), step.snapshot())?;
    let mut targets = commit.revision().healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
    if let Some(target) = targets.find(|target| owner_name(target) == other) {
        return Ok(commit.renders(step, target, key) == Some(false) && key.kind != HelmRelease::KIND);
    }
    // A target that another branch deploys is not missing from this commit by anyone's choice.
    let git_ref = &step.launch().context.origin.git_ref;
    let has_left_git = theirs.is_some_and(|theirs| theirs.items().is_empty() || theirs.git_ref() == Some(git_ref));
    Ok(has_left_git && !commit.revision().diagnostics.iter().any(Diagnostic::is_error))
}
