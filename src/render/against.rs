//! Renders a step's objects against the cluster that they are for.

use super::{Renderer, check_namespaces};
use crate::cluster::{Address, Api};
use crate::manifest::{Form, Object};
use crate::progress::{Fallible, Fault};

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
    /// Whether they replace an earlier installation.
    pub is_upgrade: bool,
}

impl Renderer<'_> {
    /// Gives each object the namespace that the server will. Without `is_upgrade`, the cluster decides: it is an
    /// upgrade if one of the objects is there already.
    pub fn against(
        &self,
        api: &Api,
        namespace: &str,
        installer: Installer,
        is_upgrade: Option<bool>,
    ) -> Fallible<Rendered> {
        let render = |is_upgrade| self.render_placed(Destination { api, namespace, is_upgrade }, installer);
        if let Some(is_upgrade) = is_upgrade {
            return render(is_upgrade);
        }
        let has_chart = self.sources()?.iter().any(|source| matches!(source.payload.form, Form::Chart(_)));
        let as_upgrade = render(true);
        match &as_upgrade {
            Ok(rendered) if !has_chart && rendered.hooks.is_empty() || is_installed(api, rendered)? => {
                return as_upgrade;
            }
            // Some charts refuse to upgrade what is not there.
            Ok(_) | Err(Fault::Other(_)) => {}
            Err(_) => return as_upgrade,
        }
        let as_installation = render(false)?;
        if as_upgrade.is_err() && is_installed(api, &as_installation)? { as_upgrade } else { Ok(as_installation) }
    }

    fn render_placed(&self, destination: Destination, installer: Installer) -> Fallible<Rendered> {
        let mut all = self.render(Some(destination), installer)?;
        destination.api.place(&mut all, destination.namespace)?;
        check_namespaces(&all, destination.namespace)?;
        Ok(Rendered { is_upgrade: destination.is_upgrade, ..self.sort_out(all, installer)? })
    }
}

/// Claims and objects of the whole cluster outlive an installation, or are shared with others.
fn is_installed(api: &Api, rendered: &Rendered) -> Fallible<bool> {
    for address in rendered.objects.iter().map(Address::of) {
        if address.key.namespace.is_empty() || address.key.holds_data() {
            continue;
        }
        match api.get(&address) {
            Ok(Some(_)) => return Ok(true),
            Ok(None) | Err(Fault::Api(_)) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(false)
}
