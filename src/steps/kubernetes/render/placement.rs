//! The cluster and the release that a step is for.

use super::Renderer;
use crate::model::manifest::variants;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::system::cluster::{is_label, kubeconfig_of};
use crate::system::progress::Fallible;

const LONGEST_RELEASE_NAME: usize = 53;

impl Renderer<'_> {
    /// The kubeconfig context that the infrastructure names. A connector is the context of that name.
    pub fn context(&self) -> Fallible<Option<String>> {
        let Some(place) = &self.spec.infrastructure else { return Ok(None) };
        let connector = || self.of_infrastructure("connector", place.connector.as_ref());
        let connector = || Ok(connector()?.map(|name| crate::model::entities::unscoped(&name).to_owned()));
        self.of_infrastructure("context", place.context.as_ref())?.map_or_else(connector, |context| Ok(Some(context)))
    }

    /// A target has one cluster, so one step's `kubeconfig` serves the others and their rollback too.
    pub fn kubeconfig(&self) -> Fallible<Option<String>> {
        let mut given = self
            .step
            .input("kubeconfig")
            .iter()
            .chain(self.spec.kubernetes_steps().flat_map(|(_, _, step)| step.input("kubeconfig")));
        let cluster = self.spec.infrastructure.as_ref().and_then(|place| place.cluster.as_ref());
        match (self.optional(given.next())?, cluster) {
            (None, Some(connector)) => kubeconfig_of(connector, self.context()?, |text| self.optional(text)).map(Some),
            (given, _) => Ok(given),
        }
    }

    /// The infrastructure's, or else the service's id.
    pub fn own_release(&self) -> Fallible<String> {
        let written = self.spec.infrastructure.as_ref().and_then(|place| place.release.as_ref());
        Ok(self.optional(written)?.unwrap_or_else(|| variants::fitted_release(&self.spec.default_release())))
    }

    pub fn release(&self) -> Fallible<String> {
        let name = self.text("release")?.map_or_else(|| self.own_release(), Ok)?;
        if !is_label(&name.replace('.', "-"), LONGEST_RELEASE_NAME) {
            let hint = "give the infrastructure a `release` of up to 53 lower-case letters, digits and `-`";
            return Err(format!("`{name}` cannot name a release; {hint}").into());
        }
        Ok(name)
    }
}
