//! The ConfigMap in which a target keeps its inventory and a summary of its live release, for a state that is lost.
//!
//! `format` spells it out, `keeper` writes it during a step, and `read_back` brings an inventory up to date from it.
//! Whoever can edit the namespace can edit the ConfigMap, so nothing in it is used before it has been checked.

pub mod format;
pub mod keeper;
pub mod read_back;

use serde::{Deserialize, Serialize};

use self::format::StoredSummary;
use super::Host;
use super::host::RepositoryFiles;
use super::state::inventory::owner_label;
use crate::engine::StageContext;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};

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
pub fn read(api: &Api, owner: &str, namespace: &str) -> Fallible<Option<StoredSummary>> {
    match api.get(&address(owner, namespace)) {
        Ok(found) => Ok(found.and_then(|config_map| StoredSummary::parse(&config_map, owner))),
        Err(Fault::Api(_)) => Ok(None),
        Err(fault) => Err(fault),
    }
}
