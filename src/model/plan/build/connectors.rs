//! Puts what connectors say in place of their names.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;
use crate::base::snapshot::Entry;
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{Connector, ConnectorKind, GitStore, RemoteChart, unscoped};
use crate::model::plan::DeploymentSpec;
use crate::model::plan::spec::placement::containers;

pub fn resolve(spec: &mut DeploymentSpec, catalog: &Catalog, diagnostics: &mut Vec<Diagnostic>) -> Result<(), Problem> {
    for manifest in &mut spec.layer.manifests {
        store(manifest.store.as_ref(), manifest.paths.iter_mut().chain(&mut manifest.values), catalog, diagnostics)?;
        manifest.chart.as_mut().map_or(Ok(()), |remote| chart(remote, catalog))?;
    }
    for files in &mut spec.layer.config_files {
        store(files.store.as_ref(), files.paths.iter_mut(), catalog, diagnostics)?;
    }
    for artifact in spec.service.iter_mut().flat_map(|service| service.artifacts.values_mut()) {
        let Some((name, at)) = artifact.connector.as_ref().and_then(|name| Some((name.as_literal()?, name.at())))
        else {
            continue;
        };
        match catalog.connector(name, &[ConnectorKind::Docker, ConnectorKind::Other])? {
            Some(connector) => {
                let has_host = |image: &Template| {
                    image.source().split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']))
                };
                let registry = connector.registry().filter(|_| !artifact.image.as_ref().is_some_and(has_host));
                std::sync::Arc::make_mut(artifact).registry = registry;
            }
            None => diagnostics.push(undefined(name, at, "the registry is used without a login")),
        }
    }
    spec.connectors = of_steps(spec, catalog, diagnostics)?;
    // A connector that is not defined, or has no address, is the kubeconfig context of its name.
    if let Some(place) = spec.infrastructure.as_mut().filter(|place| place.context.is_none())
        && let Some(name) = place.connector.as_ref().and_then(Template::as_literal)
        && let Some(connector) = catalog.connector(name, &[ConnectorKind::Kubernetes])?
    {
        place.context.clone_from(&connector.context);
        place.cluster = connector.url.is_some().then(|| Connector::clone(&connector));
    }
    Ok(())
}

/// Finds the connectors of containers and pods.
fn of_steps(
    spec: &DeploymentSpec,
    catalog: &Catalog,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<BTreeMap<String, Connector>, Problem> {
    let registries = spec
        .steps()
        .flat_map(|(_, step)| containers(step))
        .map(|container| (&container.connector, ConnectorKind::Docker));
    let commons = spec.stages.iter().map(|stage| &stage.common).chain([&spec.pipeline.common]);
    let clusters = commons.filter_map(|common| common.pods()).map(|pods| (&pods.connector, ConnectorKind::Kubernetes));
    let mut found = BTreeMap::new();
    for (written, kind) in registries.chain(clusters).filter_map(|(written, kind)| Some((written.as_ref()?, kind))) {
        let name = written.source();
        match catalog.connector(name, &[kind])? {
            Some(connector) => _ = found.insert(unscoped(name).to_owned(), Connector::clone(&connector)),
            None if kind == ConnectorKind::Docker => {
                diagnostics.push(undefined(name, written.at(), "the image is pulled without a login"))
            }
            None => {}
        }
    }
    Ok(found)
}

fn undefined(name: &str, at: &Location, instead: &str) -> Diagnostic {
    Diagnostic::warning(Code::Undefined, at, format!("the connector `{name}` is not defined, so {instead}"))
        .hint("remove `connector` if that is what you want")
}

/// The daemon puts another repository in the snapshot as a folder. In its place is a link for the
/// watched repository itself, and a file for one that cannot be read.
fn store<'a>(
    store: Option<&GitStore>,
    paths: impl Iterator<Item = &'a mut Template>,
    catalog: &Catalog,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Problem> {
    let Some(store @ GitStore { connector, .. }) = store else { return Ok(()) };
    let Some(repository) = catalog.repository(store)? else {
        diagnostics.push(undefined(&connector.text, &connector.at, "files are read from this repository"));
        return Ok(());
    };
    let (folder, url, mut paths) = (store.folder(), crate::base::text::redact(&repository.url), Vec::from_iter(paths));
    let is_here =
        |path: &&mut Template| path.as_literal().is_none_or(|path| catalog.tree.get(Path::new(path)).is_some());
    match catalog.tree.get(Path::new(&folder)) {
        Some(Entry::Folder(_) | Entry::File(_)) if let Some(at) = &store.unsettled => {
            let problem = Diagnostic::error(
                Code::Unsupported,
                at,
                format!("belay does not support choosing a part of {url} by an expression"),
            );
            return Err(problem.hint("write it out; an environment's overrides can name another").into());
        }
        Some(Entry::Folder(_)) => paths.iter_mut().for_each(|path| {
            Template::parse(&format!("{folder}/{}", path.source()), path.at().clone())
                .into_iter()
                .for_each(|moved| **path = moved);
        }),
        Some(Entry::Link(_)) => {}
        Some(_) => {
            let problem = Diagnostic::warning(Code::Path, &connector.at, format!("belay has not read {url} yet"));
            return Err(problem.hint("`belay status` says why, if it cannot").into());
        }
        // Without a daemon nothing is fetched, and files that are all here are taken to be meant.
        None if paths.iter().all(is_here) => {}
        None => {
            let problem = Diagnostic::warning(
                Code::Path,
                &connector.at,
                format!("these files are in {url}, which only the daemon reads"),
            );
            return Err(problem.hint("`belay why SERVICE` shows what it makes of them").into());
        }
    }
    Ok(())
}

fn chart(chart: &mut RemoteChart, catalog: &Catalog) -> Result<(), Problem> {
    let Some(name) = chart.connector.as_ref().filter(|_| chart.url.is_none()) else { return Ok(()) };
    let Some(connector) = catalog.connector(&name.text, &[ConnectorKind::Helm, ConnectorKind::OciHelm])? else {
        let hint = format!(
            "add this to a YAML file:\nconnector:\n  name: {}\n  type: helm\n  url: https://...",
            crate::model::entities::unscoped(&name.text)
        );
        return Err(Diagnostic::error(
            Code::Undefined,
            &name.at,
            format!("the Helm connector `{}` is not defined", name.text),
        )
        .hint(hint)
        .into());
    };
    let mut url = connector.url.clone().unwrap_or_default();
    if connector.kind == ConnectorKind::OciHelm {
        chart.insecure |= url.starts_with("http://");
        url = format!("oci://{}", url.split_once("://").map_or(&*url, |(_, rest)| rest));
    }
    chart.url = Template::parse(&url, name.at.clone()).ok();
    (chart.user, chart.password) = (connector.login.get("user").cloned(), connector.login.get("password").cloned());
    Ok(())
}
