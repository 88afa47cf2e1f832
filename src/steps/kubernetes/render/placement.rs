//! Works out the cluster, the namespace and the release name that a step is for.

use super::evaluator::Evaluator;
use super::inputs::StepInputs;
use crate::base::expr::Template;
use crate::model::entities::{Infrastructure, unscoped};
use crate::model::manifest::variants;
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::system::cluster::{is_label, kubeconfig_of};
use crate::system::progress::{Fallible, Fault};

const LONGEST_NAMESPACE: usize = 63;
const LONGEST_RELEASE_NAME: usize = 53;

/// Where a step deploys to. The step's inputs take precedence over the infrastructure's fields.
#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    spec: &'a DeploymentSpec,
    inputs: StepInputs<'a>,
    evaluator: &'a Evaluator<'a>,
}

impl<'a> Placement<'a> {
    pub fn new(spec: &'a DeploymentSpec, inputs: StepInputs<'a>, evaluator: &'a Evaluator<'a>) -> Self {
        Self { spec, inputs, evaluator }
    }

    /// Returns the kubeconfig context that the infrastructure names. A connector stands for the context of its name.
    pub fn context(&self) -> Fallible<Option<String>> {
        let Some(infrastructure) = self.infrastructure() else { return Ok(None) };
        if let Some(context) = self.infrastructure_field("context", infrastructure.context.as_ref())? {
            return Ok(Some(context));
        }
        let connector = self.infrastructure_field("connector", infrastructure.connector.as_ref())?;
        Ok(connector.map(|name| unscoped(&name).to_owned()))
    }

    /// Returns the kubeconfig that a step gives, or else one made from the infrastructure's cluster connector.
    pub fn kubeconfig(&self) -> Fallible<Option<String>> {
        if let Some(given) = self.evaluator.optional_text(self.kubeconfig_input())? {
            return Ok(Some(given));
        }
        let Some(connector) = self.infrastructure().and_then(|infrastructure| infrastructure.cluster.as_ref()) else {
            return Ok(None);
        };
        let kubeconfig = kubeconfig_of(connector, self.context()?, |field| self.evaluator.optional_text(field))?;
        Ok(Some(kubeconfig))
    }

    /// A target has one cluster, so one step's `kubeconfig` serves the other steps and their rollback too.
    fn kubeconfig_input(&self) -> Option<&'a Template> {
        let own = self.inputs.written("kubeconfig");
        own.or_else(|| self.spec.kubernetes_steps().find_map(|(_, _, step)| step.input("kubeconfig").first()))
    }

    /// Returns `None` if neither the step nor the infrastructure names a namespace.
    pub fn namespace(&self) -> Fallible<Option<String>> {
        let mut namespace = self.inputs.text("namespace")?;
        if namespace.is_none() {
            let written = self.infrastructure().and_then(|infrastructure| infrastructure.namespace.as_ref());
            namespace = self.infrastructure_field("namespace", written)?;
        }
        if let Some(name) = &namespace
            && !is_label(name, LONGEST_NAMESPACE)
        {
            let hint = "use up to 63 lower-case letters, digits and `-`";
            return Err(Fault::mistake(format!("`{name}` cannot name a namespace"), hint));
        }
        Ok(namespace)
    }

    /// Returns the release name that the step gives, or else the target's.
    pub fn release(&self) -> Fallible<String> {
        let name = match self.inputs.text("release")? {
            Some(name) => name,
            None => self.target_release()?,
        };
        if !is_label(&name.replace('.', "-"), LONGEST_RELEASE_NAME) {
            let hint = "give the infrastructure a `release` of up to 53 lower-case letters, digits and `-`";
            return Err(Fault::mistake(format!("`{name}` cannot name a release"), hint));
        }
        Ok(name)
    }

    /// Returns the release name that the infrastructure gives, or else one made from the service's id.
    pub fn target_release(&self) -> Fallible<String> {
        let written = self.infrastructure().and_then(|infrastructure| infrastructure.release.as_ref());
        match self.evaluator.optional_text(written)? {
            Some(name) => Ok(name),
            None => Ok(variants::fitted_release(&self.spec.default_release())),
        }
    }

    fn infrastructure(&self) -> Option<&'a Infrastructure> {
        self.spec.infrastructure.as_ref()
    }

    /// A field that is written and turns out empty is an error: it must not fall back to some default.
    fn infrastructure_field(&self, name: &str, written: Option<&Template>) -> Fallible<Option<String>> {
        let text = self.evaluator.optional_text(written)?;
        if written.is_some() && text.is_none() {
            return Err(Fault::mistake(
                format!("the infrastructure's `{name}` is empty"),
                "give it a value, or remove the key",
            ));
        }
        Ok(text)
    }
}
