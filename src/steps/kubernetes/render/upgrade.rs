//! Renders a step's objects against the cluster that they are for.

use std::collections::BTreeSet;

use super::sources::Source;
use super::{Renderer, check_namespaces};
use crate::model::manifest::hooks::Hook;
use crate::model::manifest::{Form, Key, Object};
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};

/// Who is to put the objects into the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Belay,
    /// As a release, whose hooks are Helm's to run.
    Helm,
}

/// What a chart is told, and may ask, about its cluster.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub api: &'a Api<'a>,
    pub namespace: &'a str,
    pub is_upgrade: bool,
}

#[derive(Clone, Default)]
pub struct Rendered {
    pub objects: Vec<Object>,
    /// Those that run at some moment of a deployment, and are not kept up.
    pub hooks: Vec<Object>,
    /// For a Helm release, what is in the chart's `crds/`, which is no part of the release.
    pub definitions: Vec<Object>,
}

/// What belay knows of a target that helps to tell an upgrade from an installation. The cluster tells the rest.
#[derive(Default)]
pub struct Past {
    /// For a Helm release, whether it has any revision.
    pub has_revisions: Option<bool>,
    /// The objects that a good release has made.
    pub settled: BTreeSet<Key>,
    /// Those that only a later one has, which has failed or is under way. Its last hooks may not have run.
    pub unfinished: BTreeSet<Key>,
}

impl Past {
    /// Tells whether these objects, with their namespaces, replace an earlier installation.
    fn is_upgrade(&self, api: &Api, objects: &[Object]) -> Fallible<bool> {
        let addresses = Vec::from_iter(objects.iter().filter(|object| Hook::of(object).is_none()).map(Address::of));
        if addresses.is_empty() {
            return Ok(!self.settled.is_empty());
        }
        for address in addresses.iter().filter(|address| !self.unfinished.contains(&address.key)) {
            // Claims and objects of the whole cluster outlive an installation, or are shared with others.
            let may_be_anyones = address.key.namespace.is_empty() || address.key.holds_data();
            if may_be_anyones && !self.settled.contains(&address.key) {
                continue;
            }
            match api.get(address) {
                Ok(Some(_)) => return Ok(true),
                Ok(None) | Err(Fault::Api(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(false)
    }
}

impl Renderer<'_> {
    /// Gives each object the namespace that the server will.
    pub fn against(&self, api: &Api, namespace: &str, installer: Installer, past: &Past) -> Fallible<Rendered> {
        let mut all = self.render(installer, |source| match source.payload.form {
            Form::Chart(_) => self.chart_against(source, api, namespace, installer, past),
            _ => self.render_checked(source, None, installer),
        })?;
        api.place(&mut all, namespace)?;
        check_namespaces(&all, namespace)?;
        let mut rendered = self.sort_out(all, installer)?;
        // Those that are no chart's go by all the objects.
        if rendered.hooks.iter().any(|hook| hook.is_installing.is_none()) {
            let is_installing = !past.is_upgrade(api, &rendered.objects)?;
            for hook in &mut rendered.hooks {
                hook.is_installing.get_or_insert(is_installing);
            }
        }
        Ok(rendered)
    }

    /// Only its objects can tell whether a chart is installed already, so it is first rendered as if it were.
    fn chart_against(
        &self,
        source: &Source,
        api: &Api,
        namespace: &str,
        installer: Installer,
        past: &Past,
    ) -> Fallible<Vec<Object>> {
        let render = |is_upgrade: bool| -> Fallible<Vec<Object>> {
            let mut objects =
                self.render_checked(source, Some(Destination { api, namespace, is_upgrade }), installer)?;
            for object in &mut objects {
                object.is_installing = Some(!is_upgrade);
            }
            Ok(objects)
        };
        let is_upgrade = |objects: &[Object]| {
            let mut placed = objects.to_vec();
            api.place(&mut placed, namespace)?;
            past.is_upgrade(api, &placed)
        };
        if let Some(has_revisions) = past.has_revisions {
            return render(has_revisions);
        }
        let as_upgrade = render(true);
        match &as_upgrade {
            Ok(objects) if is_upgrade(objects)? => return as_upgrade,
            // Some charts refuse to upgrade what is not there.
            Ok(_) | Err(Fault::Other(_)) => {}
            Err(_) => return as_upgrade,
        }
        let as_installation = render(false)?;
        if as_upgrade.is_err() && is_upgrade(&as_installation)? { as_upgrade } else { Ok(as_installation) }
    }
}
