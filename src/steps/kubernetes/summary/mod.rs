//! The ConfigMap in which a target keeps its inventory and a summary of its live release, for a state that is lost.
//!
//! `format` spells it out, `keeper` writes it during a step, and `read_back` brings an inventory up to date from it.
//! Whoever can edit the namespace can edit the ConfigMap. So its inventory is checked against the objects, and its
//! release is only a claim unless it has a `signature`.

pub mod format;
pub mod keeper;
pub mod read_back;
pub mod signature;

use serde::{Deserialize, Serialize};

use self::format::StoredSummary;
use super::Host;
use super::host::RepositoryFiles;
use super::state::inventory::owner_label;
use crate::engine::StageContext;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::LastingKey;

/// Every summary has this label. Its value is the target's [`owner_label`].
pub const LABEL: &str = "belay/summary";

/// The field manager that summaries are applied as.
pub const MANAGER: &str = "belay-summary";

/// Where a target has a summary.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub context: String,
    pub namespace: String,
}

pub fn address(owner: &str, namespace: &str) -> Address {
    Address::new("v1", "ConfigMap", namespace, &format!("belay-{}", owner_label(owner)))
}

/// Returns the namespace of a target's summary: that of the step that deploys its manifests, whichever step asks.
pub fn namespace(host: &Host, stage_context: &StageContext, api: &Api) -> Fallible<String> {
    let named = host.with_renderer(stage_context, None, RepositoryFiles::Unneeded, |renderer| renderer.namespace())?;
    Ok(named.unwrap_or_else(|| api.access.namespace().to_owned()))
}

/// Returns `None` if there is no summary, the account may not read it, or this belay cannot.
pub fn read(api: &Api, owner: &str, namespace: &str, key: Option<&LastingKey>) -> Fallible<Option<StoredSummary>> {
    let config_map = match api.get(&address(owner, namespace)) {
        Ok(Some(config_map)) => config_map,
        Ok(None) | Err(Fault::Api(_)) => return Ok(None),
        Err(fault) => return Err(fault),
    };
    let Some(summary) = StoredSummary::parse(&config_map, owner) else { return Ok(None) };
    Ok(Some(StoredSummary { is_trusted: signature::is_signed(&config_map, &api.server(), key), ..summary }))
}
