//! Keeps two targets from having one object, and hands over one that has moved between them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, ObjectId};
use crate::base::sync::lock;
use crate::model::catalog::TargetId;
use crate::model::manifest::{Key, OWNER, Object, variants};
use crate::model::plan::Revision;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::render::{HelmRelease, Preview};
use crate::steps::kubernetes::state::inventory::{Inventory, label, owner};
use crate::system::cluster::Api;
use crate::system::progress::Fallible;

/// An object that is there says whose it is. This covers those that steps are about to make.
#[derive(Default)]
pub struct Claims {
    /// The owner of each object, by its server.
    pending: Mutex<HashMap<(String, Key), String>>,
    /// Shared by the steps that are at one snapshot.
    wants: Mutex<HashMap<ObjectId, Weak<Wants>>>,
}

/// What each target renders at one commit, worked out only for those that are asked about.
pub struct Wants {
    pub revision: Revision,
    /// `None` for a target that cannot be rendered.
    keys: Mutex<HashMap<TargetId, Option<Vec<Key>>>>,
}

/// One step's claims, which end with it.
pub struct Held<'a> {
    claims: &'a Claims,
    server: String,
    owner: String,
    wants: Mutex<Vec<Arc<Wants>>>,
}

impl Claims {
    pub fn hold(&self, api: &Api, owner: &str) -> Held<'_> {
        Held { claims: self, server: api.server(), owner: owner.to_owned(), wants: Mutex::default() }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        lock(&self.claims.pending).retain(|_, owner| *owner != self.owner);
    }
}

impl Session<'_> {
    /// Reserves a name. It must come before the object is read, so that no other step makes it in between.
    pub fn reserve(&self, key: &Key, place: &str) -> Fallible<()> {
        let Held { claims, server, owner, .. } = &self.held;
        let holder =
            lock(&claims.pending).entry((server.clone(), key.clone())).or_insert_with(|| owner.clone()).clone();
        // The holder may be applying its older release, and then lets go.
        if holder == *owner { Ok(()) } else { self.take_from(&holder, key, place) }
    }

    /// Returns the other target that an object belongs to, if any.
    pub fn other_owner(&self, live: &Value) -> Fallible<Option<String>> {
        let owner = match (live["metadata"]["annotations"][OWNER].as_str(), HelmRelease::owning(live)) {
            (Some(owner), _) => Some(owner.to_owned()),
            (None, Some(release)) if self.inventory.charts.iter().all(|chart| chart.release != release) => {
                self.release_owner(&release).unwrap_or_default()
            }
            (None, _) => None,
        };
        let former = self.inventory.former_owner(&Key::of(live));
        Ok(owner.filter(|owner| *owner != self.inventory.owner && former != Some(owner)))
    }

    /// Tells whether an object is known to be no other target's.
    pub fn is_free(&self, live: &Value) -> bool {
        self.other_owner(live).is_ok_and(|other| other.is_none())
    }

    pub fn claim(&self, object: &Object, live: &Value) -> Fallible<()> {
        self.other_owner(live)?.map_or(Ok(()), |other| self.take_from(&other, &object.key(), &object.locate("")))
    }

    /// Succeeds if the other target has given the object up at this commit.
    pub fn take_from(&self, other: &str, key: &Key, place: &str) -> Fallible<()> {
        if self.inventory.succeeds(other) {
            return Ok(());
        }
        let theirs = Inventory::labelled(self.host.folder, &label(other))?;
        if theirs.is_none() && !lock(&self.held.claims.pending).values().any(|holder| holder == other) {
            let hint = format!("if nothing deploys that any more, remove the annotation `{OWNER}` from the object");
            return Err(format!(
                "{place}: {key} belongs to the target {other}, which this belay does not know; {hint}"
            )
            .into());
        }
        let wants = self.wants_at(self.launch.setting.origin.commit.tree)?;
        let mut targets = wants.revision.healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
        let is_given_up = match targets.find(|target| owner(target) == other) {
            Some(target) => self.renders(&wants, target, key) == Some(false) && key.kind != HelmRelease::KIND,
            // One that another branch deploys is not missing from this commit by anyone's choice.
            None => {
                theirs.is_some_and(|theirs| {
                    theirs.items.is_empty() || theirs.git_ref.as_ref() == Some(&self.launch.setting.origin.git_ref)
                }) && !wants.revision.diagnostics.iter().any(Diagnostic::is_error)
            }
        };
        if !is_given_up {
            let hint = if key.kind == HelmRelease::KIND {
                "give each target its own `release` or `namespace`"
            } else {
                "keep it in one service only, or give each environment its own `namespace`"
            };
            return Err(format!(
                "{place}: {key} belongs to the target {other}, and two targets cannot have one object; {hint}"
            )
            .into());
        }
        self.say(&format!("taking {key} over from {other}"));
        Ok(())
    }

    /// Finds a target that has come to render an object since this one was last deployed.
    pub fn heir(&self, key: &Key) -> Fallible<Option<TargetId>> {
        let now = self.wants_at(self.launch.setting.origin.commit.tree)?;
        let then = self.inventory.settled.map(|(_, tree)| self.wants_at(tree)).transpose()?;
        let unchanged = then.iter().flat_map(|then| then.revision.subjects()).map(|(_, _, subject)| subject);
        let unchanged = std::collections::HashSet::<_>::from_iter(unchanged);
        let mut changed = now.revision.subjects().filter(|(_, target, subject)| {
            **target != self.target && target.environment == self.target.environment && !unchanged.contains(subject)
        });
        Ok(changed
            .find(|(_, target, _)| self.renders(&now, target, key) == Some(true))
            .map(|(_, target, _)| target.clone()))
    }

    pub fn wants_at(&self, tree: ObjectId) -> Fallible<Arc<Wants>> {
        let mut all = lock(&self.held.claims.wants);
        all.retain(|_, wants| wants.strong_count() > 0);
        if let Some(wants) = all.get(&tree).and_then(Weak::upgrade) {
            lock(&self.held.wants).push(wants.clone());
            return Ok(wants);
        }
        let revision =
            Revision::read(Commit::without_history("", tree), self.host.trees.tree(tree)?, None, self.host.objects)?;
        let wants = Arc::new(Wants { revision, keys: Mutex::default() });
        all.insert(tree, Arc::downgrade(&wants));
        lock(&self.held.wants).push(wants.clone());
        Ok(wants)
    }

    pub fn preview<'a>(&'a self, wants: &'a Wants) -> Preview<'a> {
        let (setting, objects) = (&self.launch.setting, self.host.objects);
        Preview { revision: &wants.revision, objects, git_ref: &setting.origin.git_ref, inputs: &setting.origin.inputs }
    }

    fn renders(&self, wants: &Wants, target: &TargetId, key: &Key) -> Option<bool> {
        let preview = self.preview(wants);
        let render = || {
            let jobs = wants.revision.healthy_plans().filter_map(|plan| plan.job_for(target));
            let specs =
                jobs.map(|job| job.content.as_ref().ok().map(|content| &content.spec)).collect::<Option<Vec<_>>>()?;
            let rendered =
                specs.iter().filter(|spec| spec.main_kubernetes_step().is_some()).map(|spec| preview.render(spec).ok());
            Some(rendered.collect::<Option<Vec<_>>>()?.iter().flatten().map(Object::key).collect())
        };
        let mut keys = lock(&wants.keys);
        let rendered = keys.entry(target.clone()).or_insert_with(render).as_ref()?;
        Some(rendered.iter().any(|rendered| is_named_after(key, rendered)))
    }
}

/// Without a cluster, an object's namespace may not be known, nor whether it has one.
pub fn is_same(a: &Key, b: &Key) -> bool {
    (&a.group, &a.kind, &a.name) == (&b.group, &b.kind, &b.name)
        && (a.namespace == b.namespace || a.namespace.is_empty() || b.namespace.is_empty())
}

/// Tells whether `key` is what is rendered, or its colour, its canary or its stage Service.
pub fn is_named_after(key: &Key, rendered: &Key) -> bool {
    variants::is_named_after(&key.kind, &key.name, &rendered.name)
        && is_same(key, &Key { name: key.name.clone(), ..rendered.clone() })
}
