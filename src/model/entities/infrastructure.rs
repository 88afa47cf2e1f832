//! Infrastructures: the cluster, namespace or host inside an environment.

use serde::{Deserialize, Serialize};

use super::item::Item;
use super::{Connector, Identity, Inputs, Name, Variables, inputs, layer};

use crate::base::expr::Template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Infrastructure {
    #[serde(flatten)]
    pub identity: Identity,
    /// The environment that it adds itself to.
    #[serde(skip)]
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
    #[serde(skip)]
    pub inputs: Inputs,
    /// The only services that are deployed here; empty for all.
    #[serde(skip)]
    pub services: Vec<Name>,
    /// What `connector` names, if that has a cluster's address. The plan fills it in.
    pub cluster: Option<Connector>,
}

/// How the names of Harness's other types start.
const OTHER_KINDS: &str =
    "ecs serverless aws azure tas asg google elastigroup sshwinrm pdc customdeployment salesforce";

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Infrastructure> {
    item.fields("an infrastructure", |fields| {
        let identity = fields.renamable_identity(fallback_id);
        let environment = fields.filled(&["environment", "environmentRef"]).and_then(Item::name).map(|name| name.text);
        let variables = fields.or_default("variables", Item::variables);
        let inputs = fields.or_default("inputs", inputs::read);
        let services =
            fields.any(&["services", "scopedServices"]).map(|list| list.each(Item::name)).unwrap_or_default();
        let outer = super::runtime::delegate(fields);
        fields.ignore(&["deployment_type", "allowSimultaneousDeployments"]);
        // Otherwise the keys below say what kind it is.
        let is_other = |kind: &Item| {
            OTHER_KINDS.split(' ').any(|other| kind.text().unwrap_or_default().to_lowercase().starts_with(other))
        };
        if let Some(kind) = fields.any(&["type", "uses"]).filter(is_other) {
            fields.rest();
            kind.unsupported::<()>(
                &format!("`{}` infrastructures", kind.text()?),
                "give it a `host` or `variables`, and deploy with scripts",
            );
            return Some(Infrastructure { identity, environment, ..Infrastructure::default() });
        }
        layer::in_spec(fields, |fields| {
            fields.without_effect(&["parallel-deployment"]);
            fields.unsupported(&["provisioner"], "name a cluster that exists");
            // A cloud's cluster is reached through the kubeconfig context of its name.
            fields.ignore(&["region", "subscriptionId", "resourceGroup", "useClusterAdminCredentials"]);
            let delegate = Some(super::runtime::delegate(fields)).filter(|tags| !tags.is_empty()).unwrap_or(outer);
            let mut text = |spellings| fields.filled(spellings).and_then(Item::template);
            Infrastructure {
                identity,
                environment,
                connector: text(&["connector", "connectorRef"]),
                context: text(&["context", "cluster"]),
                namespace: text(&["namespace"]),
                release: text(&["release", "releaseName"]),
                host: text(&["host"]),
                user: text(&["user"]),
                delegate,
                variables,
                inputs,
                services,
                cluster: None,
            }
        })
    })
}
