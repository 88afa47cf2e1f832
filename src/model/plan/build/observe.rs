//! Gathers what a service's `observe` script names in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{connectors, resolve};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::catalog::{CatalogReader, Problem};
use crate::model::entities::Observe;
use crate::model::plan::{DeploymentSpec, ObserveScript};

/// Moves `observe` from a spec's service, all of which is fingerprinted, to the spec itself.
pub(super) fn move_to_spec(
    spec: &mut DeploymentSpec,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Problem> {
    let Some(written) = spec.service.as_mut().and_then(|service| service.observe.take()) else { return Ok(()) };
    if spec.is_restorable() {
        let message = "`observe` has no effect where belay deploys manifests, as it compares those itself";
        diagnostics
            .push(Diagnostic::warning(Code::InvalidValue, written.script.script.at(), message).hint("remove it"));
    } else if spec.deploys() {
        spec.observe = Some(resolve(written, catalog, diagnostics)?.into());
    }
    Ok(())
}

pub fn resolve(
    written: Arc<Observe>,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<ObserveScript, Problem> {
    let mut connectors = BTreeMap::new();
    if let Some(container) = &written.script.container {
        connectors.extend(connectors::of_container(container, catalog, diagnostics)?);
    }
    let mut templates = written.templates();
    templates.extend(connectors.values().flat_map(|connector| connector.templates()));
    let values = resolve::shared_values_of(templates.clone(), catalog)?;
    templates.extend(values.variables.values());
    let secrets = resolve::secrets_named_by(&templates, catalog)?;
    Ok(ObserveScript { written, secrets, shared: values.variables, file_hashes: values.file_hashes, connectors })
}
