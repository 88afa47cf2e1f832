//! Infrastructures: the cluster, namespace or host inside an environment.

use serde::{Deserialize, Serialize};

use super::item::Item;
use super::{Identity, Variables, layer};

use crate::expr::Template;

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
    pub variables: Variables,
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Infrastructure> {
    item.fields("an infrastructure", |fields| {
        let identity = fields.identity(fallback_id);
        let environment = fields.any(&["environment", "environmentRef"]).and_then(Item::name).map(|name| name.text);
        let variables = fields.or_default("variables", Item::variables);
        // The keys below say what kind it is.
        fields.ignore(&["type", "uses", "deployment_type"]);
        fields.without_effect(&["allowSimultaneousDeployments"]);
        fields.unsupported(&["scopedServices"], "choose infrastructures with `deploy-to` in the pipeline");
        layer::in_spec(fields, |fields| {
            fields.without_effect(&["parallel-deployment"]);
            let mut text = |spellings| fields.any(spellings).and_then(Item::template);
            Infrastructure {
                identity,
                environment,
                connector: text(&["connector", "connectorRef"]),
                context: text(&["context"]),
                namespace: text(&["namespace"]),
                release: text(&["release", "releaseName"]),
                host: text(&["host"]),
                user: text(&["user"]),
                variables,
            }
        })
    })
}
