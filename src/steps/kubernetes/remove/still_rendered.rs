//! Finds what another target renders, and whether in the same cluster, so that a removal does not delete its objects.

use crate::engine::StageContext;
use crate::model::manifest::{Key, Object};
use crate::model::plan::DeploymentSpec;
use crate::runner::Preview;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{HelmRelease, KubernetesPreview, Renderer};
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// What is known of the cluster of a target that is to be removed.
pub struct KnownCluster {
    pub stage_context: StageContext,
    /// The cluster's address, if this machine has one for it.
    pub server: Option<String>,
    /// An object and its uid, by which to know the cluster under another address.
    pub landmark: Option<(Address, String)>,
}

impl KnownCluster {
    /// Tells whether `other` is known to be for another cluster.
    pub fn differs_from(&self, host: &Host, other: &StageContext) -> bool {
        let own_spec = &self.stage_context.spec;
        // A delegate's contexts are its own, so only the files can tell.
        if own_spec.is_delegated() && other.spec.is_delegated() {
            return written_cluster(own_spec) != written_cluster(&other.spec);
        }
        // A target may just be moving from the daemon to a delegate in the same cluster.
        if own_spec.is_delegated() || other.spec.is_delegated() {
            return false;
        }
        let Ok(Connection { api, .. }) = host.connect(other, None) else { return false };
        let Some(server) = &self.server else { return false };
        if api.server() == *server {
            return false;
        }
        // One cluster may have several addresses, so only an answer from both proves that they are two.
        let Some((address, uid)) = &self.landmark else { return false };
        match api.get(address) {
            Ok(Some(live)) => live["metadata"]["uid"] != *uid,
            Ok(None) => true,
            Err(_) => false,
        }
    }
}

/// Lists what all the steps of a deployment apply.
pub fn keys(host: &Host, preview: &Preview, stage_context: &StageContext) -> Fallible<Vec<Key>> {
    let mut keys = Vec::new();
    for step in stage_context.spec.applying_kubernetes_steps() {
        let render = |renderer: &Renderer| placed_keys(renderer, default_namespace(host, stage_context));
        keys.extend(preview.with_renderer_of(&stage_context.spec, Some(step), render)?);
    }
    Ok(keys)
}

/// Lists a step's objects and its Helm release. Where the namespace is unknown it is empty, which matches any.
pub fn placed_keys(renderer: &Renderer, default_namespace: Option<String>) -> Fallible<Vec<Key>> {
    let namespace = renderer.namespace()?.or(default_namespace).unwrap_or_default();
    let mut keys: Vec<Key> = renderer.render_offline()?.iter().map(Object::key).collect();
    if renderer.strategy() == Operation::HelmDeploy {
        keys.push(history::release_key(&HelmRelease { namespace: String::new(), name: renderer.release()? }));
    }
    for key in keys.iter_mut().filter(|key| key.namespace.is_empty()) {
        key.namespace.clone_from(&namespace);
    }
    Ok(keys)
}

fn default_namespace(host: &Host, stage_context: &StageContext) -> Option<String> {
    if stage_context.spec.is_delegated() {
        return None;
    }
    let connection = host.connect(stage_context, None).ok()?;
    Some(connection.api.access.namespace().to_owned())
}

/// Lists the delegate's tags, the connector and the context, as the files give them.
fn written_cluster(spec: &DeploymentSpec) -> Vec<&str> {
    let mut written = Vec::new();
    if let Some((stage, step, _)) = spec.main_kubernetes_step() {
        written.extend(spec.delegate(stage, step));
    }
    if let Some(infrastructure) = &spec.infrastructure {
        written.extend(infrastructure.connector.iter().chain(&infrastructure.context));
    }
    written.into_iter().map(|template| template.source()).collect()
}
