//! Tells an upgrade from a first installation. Charts and hooks act differently in each.

use std::collections::BTreeSet;

use super::chart::Destination;
use super::rendered::Rendered;
use crate::model::manifest::hooks::Hook;
use crate::model::manifest::{Key, Object};
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};

/// What belay knows of a target that helps to tell an upgrade from an installation. The cluster tells the rest.
#[derive(Default)]
pub struct InstallHistory {
    /// For a Helm release, whether it has any revision.
    pub has_revisions: Option<bool>,
    /// The objects that a good release has made.
    pub settled: BTreeSet<Key>,
    /// The objects that only a later release has, which has failed or is under way. Its last hooks may not have run.
    pub unfinished: BTreeSet<Key>,
}

impl InstallHistory {
    /// Has `render` render a chart as an upgrade or as an installation, whichever this deployment is.
    ///
    /// Without a Helm release, only the chart's objects can tell whether it is installed already. So it is first
    /// rendered as if it were, and the cluster is asked for those objects.
    pub(super) fn render_chart(
        &self,
        api: &Api,
        namespace: &str,
        render: impl Fn(Destination) -> Fallible<Vec<Object>>,
    ) -> Fallible<Vec<Object>> {
        let render_for = |destination: Destination| -> Fallible<Vec<Object>> {
            let mut objects = render(destination)?;
            for object in &mut objects {
                object.is_installing = Some(!destination.is_upgrade);
            }
            Ok(objects)
        };
        if let Some(has_revisions) = self.has_revisions {
            return render_for(Destination { api, namespace, is_upgrade: has_revisions });
        }
        let installation = Destination { api, namespace, is_upgrade: false };
        match render_for(Destination { api, namespace, is_upgrade: true }) {
            Ok(objects) if self.is_chart_installed(api, namespace, &objects)? => Ok(objects),
            Ok(_) => render_for(installation),
            // Some charts refuse to upgrade what is not there. The refusal stands only if the chart is there.
            Err(refusal @ (Fault::Program(_) | Fault::Other(_) | Fault::Mistake { .. })) => {
                let objects = render_for(installation)?;
                if self.is_chart_installed(api, namespace, &objects)? { Err(refusal) } else { Ok(objects) }
            }
            Err(fault) => Err(fault),
        }
    }

    /// Tells the hooks that are not from a chart whether this is an installation. All the step's objects decide that.
    pub(super) fn mark_remaining_hooks(&self, api: &Api, rendered: &mut Rendered) -> Fallible<()> {
        if rendered.hooks.iter().all(|hook| hook.is_installing.is_some()) {
            return Ok(());
        }
        let is_installing = !self.is_upgrade(api, &rendered.objects)?;
        for hook in &mut rendered.hooks {
            hook.is_installing.get_or_insert(is_installing);
        }
        Ok(())
    }

    fn is_chart_installed(&self, api: &Api, namespace: &str, objects: &[Object]) -> Fallible<bool> {
        let mut placed = objects.to_vec();
        api.assign_namespaces(&mut placed, namespace)?;
        self.is_upgrade(api, &placed)
    }

    /// Tells whether these objects, which must have their namespaces, replace an earlier installation.
    fn is_upgrade(&self, api: &Api, objects: &[Object]) -> Fallible<bool> {
        let lasting = objects.iter().filter(|object| Hook::of(object).is_none());
        let addresses: Vec<Address> = lasting.map(Address::of).collect();
        if addresses.is_empty() {
            return Ok(!self.settled.is_empty());
        }
        for address in addresses.iter().filter(|address| self.would_prove_installation(&address.key)) {
            match api.get(address) {
                Ok(Some(_)) => return Ok(true),
                Ok(None) | Err(Fault::Api(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(false)
    }

    /// Tells whether finding this object in the cluster would show that an installation has been completed.
    fn would_prove_installation(&self, key: &Key) -> bool {
        if self.unfinished.contains(key) {
            return false;
        }
        // Volume claims and cluster-scoped objects outlive an installation, or are shared with others.
        let may_be_anyones = key.namespace.is_empty() || key.holds_data();
        !may_be_anyones || self.settled.contains(key)
    }
}
