//! Infrastructures: the cluster, namespace or host inside an environment.

use crate::base::expr::Template;
use crate::model::entities::pipeline::{inputs, runtime};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::service::layer;
use crate::model::entities::{Connector, Identity, Inputs, Name, Variables};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Infrastructure {
    pub identity: Identity,
    /// The environment that the infrastructure adds itself to.
    pub environment: Option<String>,
    pub connector: Option<Template>,
    pub context: Option<Template>,
    pub namespace: Option<Template>,
    pub release: Option<Template>,
    pub host: Option<Template>,
    pub user: Option<Template>,
    /// The tags of the delegate that reaches it.
    pub delegate: Vec<Template>,
    pub variables: Variables,
    pub inputs: Inputs,
    /// The only services that are deployed here; empty for all.
    pub services: Vec<Name>,
    /// What `connector` names, if that has a cluster's address. The plan fills it in.
    pub cluster: Option<Connector>,
}

/// How the names of Harness's infrastructure types that belay lacks start, in lower case.
const UNSUPPORTED_TYPES: [&str; 12] = [
    "ecs",
    "serverless",
    "aws",
    "azure",
    "tas",
    "asg",
    "google",
    "elastigroup",
    "sshwinrm",
    "pdc",
    "customdeployment",
    "salesforce",
];

pub(crate) fn read(item: Item, fallback_id: &str) -> Option<Infrastructure> {
    item.fields("an infrastructure", |fields| {
        let mut infrastructure = Infrastructure {
            identity: fields.renamable_identity(fallback_id),
            environment: fields.filled(&["environment", "environmentRef"]).and_then(Item::name).map(|name| name.text),
            variables: fields.or_default("variables", Item::variables),
            inputs: fields.or_default("inputs", inputs::read),
            services: fields.list(&["services", "scopedServices"], Item::name),
            delegate: runtime::delegate(fields),
            ..Infrastructure::default()
        };
        fields.ignore(&["deployment_type", "allowSimultaneousDeployments"]);

        // A type matters only if belay lacks it. Otherwise the keys say what kind of infrastructure this is.
        if let Some(written) = fields.any(&["type", "uses"])
            && is_unsupported(written)
        {
            fields.rest();
            let what = format!("`{}` infrastructures", written.text()?);
            written.unsupported::<()>(&what, "give it a `host` or `variables`, and deploy with scripts");
            let Infrastructure { identity, environment, .. } = infrastructure;
            return Some(Infrastructure { identity, environment, ..Infrastructure::default() });
        }
        layer::in_spec(fields, |fields| read_spec(fields, &mut infrastructure))?;
        Some(infrastructure)
    })
}

fn is_unsupported(written_type: Item) -> bool {
    UNSUPPORTED_TYPES.iter().any(|prefix| written_type.text().unwrap_or_default().to_lowercase().starts_with(prefix))
}

/// Reads where the infrastructure is, and how it is reached.
fn read_spec(fields: &mut Fields, infrastructure: &mut Infrastructure) {
    fields.without_effect(&["parallel-deployment"]);
    fields.unsupported(&["provisioner"], "name a cluster that exists");
    // A cloud's cluster is reached through the kubeconfig context of its name.
    fields.ignore(&["region", "subscriptionId", "resourceGroup", "useClusterAdminCredentials"]);
    let delegate = runtime::delegate(fields);
    if !delegate.is_empty() {
        infrastructure.delegate = delegate;
    }
    let mut template = |spellings| fields.filled(spellings).and_then(Item::template);
    infrastructure.connector = template(&["connector", "connectorRef"]);
    infrastructure.context = template(&["context", "cluster"]);
    infrastructure.namespace = template(&["namespace"]);
    infrastructure.release = template(&["release", "releaseName"]);
    infrastructure.host = template(&["host"]);
    infrastructure.user = template(&["user"]);
}
