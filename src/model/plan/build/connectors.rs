//! Replaces the names of connectors in a spec with what those connectors say.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;
use crate::base::snapshot::EntryKind;
use crate::base::text::redact;
use crate::model::catalog::{CatalogReader, Problem};
use crate::model::entities::{
    Artifact, Connector, ConnectorKind, Container, GitStore, Infrastructure, RemoteChart, unscoped,
};
use crate::model::plan::DeploymentSpec;
use crate::model::plan::spec::placement::containers;

pub fn resolve(
    spec: &mut DeploymentSpec,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Problem> {
    for manifest in &mut spec.layer.manifests {
        if let Some(store) = &manifest.store {
            resolve_store(store, manifest.paths.iter_mut().chain(&mut manifest.values), catalog, diagnostics)?;
        }
        if let Some(chart) = &mut manifest.chart {
            resolve_chart(chart, catalog)?;
        }
    }
    for files in &mut spec.layer.config_files {
        if let Some(store) = &files.store {
            resolve_store(store, files.paths.iter_mut(), catalog, diagnostics)?;
        }
    }
    if let Some(service) = &mut spec.service {
        for artifact in service.artifacts.values_mut() {
            resolve_registry(artifact, catalog, diagnostics)?;
        }
    }
    spec.connectors = connectors_of_steps(spec, catalog, diagnostics)?;
    if let Some(infrastructure) = &mut spec.infrastructure {
        resolve_cluster(infrastructure, catalog)?;
    }
    Ok(())
}

/// Points `paths` at the files of another repository.
///
/// The daemon puts that repository in the snapshot as a folder. In the folder's place is a link if it is the watched
/// repository itself, and a file if it cannot be read.
fn resolve_store<'a>(
    store: &GitStore,
    mut paths: impl Iterator<Item = &'a mut Template>,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Problem> {
    let connector = &store.connector;
    let Some(repository) = catalog.repository(store)? else {
        diagnostics.push(undefined(&connector.text, &connector.at, "files are read from this repository"));
        return Ok(());
    };
    let folder = store.folder();
    let url = redact(&repository.url);
    match catalog.kind_at(Path::new(&folder)) {
        Some(EntryKind::Folder | EntryKind::File) if let Some(at) = &store.unsettled => {
            let message = format!("belay does not support choosing a part of {url} by an expression");
            let hint = "write it out; an environment's overrides can name another";
            Err(Diagnostic::error(Code::Unsupported, at, message).hint(hint).into())
        }
        Some(EntryKind::Folder) => {
            for path in paths {
                if let Ok(moved) = Template::parse(&format!("{folder}/{}", path.source()), path.at().clone()) {
                    *path = moved;
                }
            }
            Ok(())
        }
        Some(EntryKind::Link) => Ok(()),
        Some(_) => {
            let problem = Diagnostic::warning(Code::Path, &connector.at, format!("belay has not read {url} yet"));
            Err(problem.hint("`belay status` says why, if it cannot").into())
        }
        None => {
            // Without a daemon nothing is fetched. If this repository has all the files, they are taken to be meant.
            if paths.all(|path| may_exist(path, catalog)) {
                return Ok(());
            }
            let message = format!("these files are in {url}, which only the daemon reads");
            let problem = Diagnostic::warning(Code::Path, &connector.at, message);
            Err(problem.hint("`belay why SERVICE` shows what it makes of them").into())
        }
    }
}

fn may_exist(path: &Template, catalog: &CatalogReader) -> bool {
    path.as_literal().is_none_or(|path| catalog.kind_at(Path::new(path)).is_some())
}

/// Gives a chart the address and login of its Helm connector, unless the chart has an address of its own.
fn resolve_chart(chart: &mut RemoteChart, catalog: &CatalogReader) -> Result<(), Problem> {
    if chart.url.is_some() {
        return Ok(());
    }
    let Some(name) = &chart.connector else { return Ok(()) };
    let Some(connector) = catalog.connector(&name.text, &[ConnectorKind::Helm, ConnectorKind::OciHelm])? else {
        let message = format!("the Helm connector `{}` is not defined", name.text);
        let id = unscoped(&name.text);
        let hint = format!("add this to a YAML file:\nconnector:\n  name: {id}\n  type: helm\n  url: https://...");
        return Err(Diagnostic::error(Code::Undefined, &name.at, message).hint(hint).into());
    };
    let mut url = connector.url.clone().unwrap_or_default();
    if connector.kind == ConnectorKind::OciHelm {
        chart.insecure |= url.starts_with("http://");
        let without_scheme = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
        url = format!("oci://{without_scheme}");
    }
    chart.url = Template::parse(&url, name.at.clone()).ok();
    chart.user = connector.login.get("user").cloned();
    chart.password = connector.login.get("password").cloned();
    Ok(())
}

/// Gives an artifact its connector's registry, unless its image starts with a host.
fn resolve_registry(
    artifact: &mut Arc<Artifact>,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Problem> {
    let Some(written) = &artifact.connector else { return Ok(()) };
    let Some(name) = written.as_literal() else { return Ok(()) };
    let Some(connector) = catalog.connector(name, &[ConnectorKind::Docker, ConnectorKind::Other])? else {
        diagnostics.push(undefined(name, written.at(), "the registry is used without a login"));
        return Ok(());
    };
    let registry = if artifact.image.as_ref().is_some_and(has_host) { None } else { connector.registry() };
    Arc::make_mut(artifact).registry = registry;
    Ok(())
}

fn has_host(image: &Template) -> bool {
    image.source().split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']))
}

/// A connector that is not defined, or has no address, is the kubeconfig context of its name.
fn resolve_cluster(infrastructure: &mut Infrastructure, catalog: &CatalogReader) -> Result<(), Problem> {
    if infrastructure.context.is_none()
        && let Some(name) = infrastructure.connector.as_ref().and_then(Template::as_literal)
        && let Some(connector) = catalog.connector(name, &[ConnectorKind::Kubernetes])?
    {
        infrastructure.context.clone_from(&connector.context);
        infrastructure.cluster = connector.url.is_some().then(|| Connector::clone(&connector));
    }
    Ok(())
}

/// Finds the connectors of containers and pods.
fn connectors_of_steps(
    spec: &DeploymentSpec,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<BTreeMap<String, Connector>, Problem> {
    let mut connectors = BTreeMap::new();
    for container in spec.steps().flat_map(|(_, step)| containers(step)) {
        connectors.extend(of_container(container, catalog, diagnostics)?);
    }
    for common in spec.stages.iter().map(|stage| &stage.common).chain([&spec.pipeline.common]) {
        let Some(written) = common.pods().and_then(|pods| pods.connector.as_ref()) else { continue };
        let name = written.source();
        if let Some(connector) = catalog.connector(name, &[ConnectorKind::Kubernetes])? {
            connectors.insert(unscoped(name).to_owned(), Connector::clone(&connector));
        }
    }
    Ok(connectors)
}

/// Finds the connector with which a container's image is pulled, and returns it with its id.
pub fn of_container(
    container: &Container,
    catalog: &CatalogReader,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Option<(String, Connector)>, Problem> {
    let Some(written) = &container.connector else { return Ok(None) };
    let name = written.source();
    let Some(connector) = catalog.connector(name, &[ConnectorKind::Docker])? else {
        diagnostics.push(undefined(name, written.at(), "the image is pulled without a login"));
        return Ok(None);
    };
    Ok(Some((unscoped(name).to_owned(), Connector::clone(&connector))))
}

fn undefined(name: &str, at: &Location, consequence: &str) -> Diagnostic {
    Diagnostic::warning(Code::Undefined, at, format!("the connector `{name}` is not defined, so {consequence}"))
        .hint("remove `connector` if that is what you want")
}
