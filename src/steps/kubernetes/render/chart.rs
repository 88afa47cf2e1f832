//! Renders charts with `helm template`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;

use super::fetch::{self, ChartAddress, ChartVersion, Fetcher};
use super::helm::{HelmVersion, is_cluster_outage, unknown_kinds};
use super::sources::Source;
use super::upgrade::{Destination, Installer};
use super::{Renderer, about};
use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::path_text;
use crate::model::entities::RemoteChart;
use crate::model::manifest::{Dialect, Form, Object, Reader};
use crate::system::cluster::{Gateway, GatewayRules};
use crate::system::progress::{Fallible, Fault};

/// How often helm is run again for a cluster that answers belay, but did not answer helm.
const MOST_OUTAGES: usize = 3;

impl Renderer<'_> {
    pub fn helm_version(&self) -> Fallible<HelmVersion> {
        if let Some(known) = self.helm_version.get() {
            return Ok(known);
        }
        let installed = HelmVersion::installed(&self.tools)?;
        self.helm_version.set(Some(installed));
        Ok(installed)
    }

    /// Returns what `helm upgrade NAME` needs next: the chart, and its values.
    pub fn chart_arguments(&self) -> Fallible<Vec<OsString>> {
        self.with_reader(None, |reader| self.arguments_for(&self.chart()?, reader))
    }

    pub fn chart_version(&self) -> Fallible<ChartVersion> {
        fetch::describe(&self.tools, &self.chart_path(&self.chart()?)?)
    }

    fn arguments_for(&self, source: &Source, reader: &Reader) -> Fallible<Vec<OsString>> {
        let values = self.values(source, reader)?.unwrap_or_else(|| json!({}));
        // As YAML 1.1 reads it, JSON could lose a line end that is not ASCII.
        let values = self.tools.write_private("values.yaml", &crate::base::yaml::emit(&values))?;
        Ok(vec![self.chart_path(source)?.into(), "--values".into(), values.into()])
    }

    /// Puts a chart on the disk, with all that it depends on.
    fn chart_path(&self, source: &Source) -> Fallible<PathBuf> {
        let root = self.copy_out(source)?;
        let fetcher = Fetcher { tools: &self.tools, pinned: &self.pinned };
        match (source.remote, &source.payload.form) {
            (Some(remote), _) => fetcher.pull(&self.address_of(remote)?, &root),
            (None, Form::Chart(folder)) => {
                let chart = root.join(folder);
                fetcher.add_dependencies(&chart, &root)?;
                Ok(chart)
            }
            (None, _) => Ok(root),
        }
    }

    fn address_of(&self, remote: &RemoteChart) -> Fallible<ChartAddress> {
        Ok(ChartAddress {
            url: self.optional(remote.url.as_ref())?,
            name: self.optional(Some(&remote.name))?.unwrap_or_default(),
            version: self.optional(remote.version.as_ref())?,
            user: self.optional(remote.user.as_ref())?,
            password: self.optional(remote.password.as_ref())?,
            insecure: remote.insecure,
        })
    }

    pub(super) fn template_chart(
        &self,
        source: &Source,
        reader: &Reader,
        destination: Option<Destination>,
        installer: Installer,
    ) -> Fallible<Vec<Object>> {
        let name = name_of(source);
        let in_repository = |fault| about(&name, &self.copy_path(source), fault);
        let mut arguments = self.arguments_for(source, reader).map_err(in_repository)?;
        arguments.extend(self.template_flags(source, reader, installer)?.into_iter().map(OsString::from));
        let output = match destination {
            Some(destination) => self.template_against(source, &arguments, destination),
            None => self.template_offline(source, &arguments),
        };
        split(&output.map_err(in_repository)?, &name, reader)
    }

    fn template_flags(&self, source: &Source, reader: &Reader, installer: Installer) -> Fallible<Vec<String>> {
        let given = self.upgrade_flags()?;
        let mut flags = rendering_flags(&given);
        let mut add = |flag: &str| flags.push(flag.to_owned());
        if !given.iter().any(|flag| flag == "--skip-crds") {
            add("--include-crds");
        }
        match installer {
            Installer::Belay => add("--skip-tests"),
            // Those of a confined chart are rendered only to be checked.
            Installer::Helm if self.confinement_of_objects(source)?.connector().is_some() => {}
            Installer::Helm => add("--no-hooks"),
        }
        if reader.met_stand_in.get() || reader.disguise.is_some() {
            add("--skip-schema-validation");
        }
        Ok(flags)
    }

    fn template_offline(&self, source: &Source, arguments: &[OsString]) -> Fallible<String> {
        let mut helm = self.tools.command("helm");
        helm.arg("template").arg(self.release()?).args(arguments);
        helm.args(self.namespace()?.map(|namespace| format!("--namespace={namespace}")));
        match self.tools.run(&mut helm) {
            Err(Fault::Other(said)) => {
                self.helm_version()?;
                if self.has_failed_in_lookup(source, &said)? {
                    return Err(Fault::Lacking(format!(
                        "the chart {} uses `lookup`, and needs its cluster, which `belay diff` asks: {said}",
                        name_of(source)
                    )));
                }
                Err(said.into())
            }
            result => result,
        }
    }

    /// Tells whether helm has failed while it ran a template that looks something up.
    fn has_failed_in_lookup(&self, source: &Source, said: &str) -> Fallible<bool> {
        if !said.contains("executing") && !said.contains("execution error") {
            return Ok(false);
        }
        for (path, file) in &source.payload.files {
            let path = path_text(path);
            let is_named = path.rfind("templates/").is_some_and(|start| said.contains(&path[start..]));
            if is_named && self.text_of(*file)?.contains("lookup ") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn template_against(&self, source: &Source, arguments: &[OsString], destination: Destination) -> Fallible<String> {
        let Destination { api, namespace, mut is_upgrade } = destination;
        let mut rules = GatewayRules { confined: self.confined_to(source, namespace)?, ..GatewayRules::default() };
        let mut outages = 0;
        loop {
            let gateway = Gateway::open(api, namespace, &rules)?;
            let mut helm = self.tools.command("helm");
            helm.env("KUBECONFIG", self.tools.write_private("kubeconfig", &gateway.kubeconfig)?);
            helm.arg("template").arg(self.release()?).args(arguments).args(["--namespace", namespace]);
            // belay tries the objects and looks at their owners itself, and names the file at fault.
            helm.args(self.helm_version()?.server_flags()).args(["--disable-openapi-validation", "--take-ownership"]);
            helm.args(is_upgrade.then_some("--is-upgrade"));
            let said = match self.tools.run(&mut helm) {
                Err(Fault::Other(said)) => said,
                result => return result,
            };
            let mut unknown = unknown_kinds(&said);
            unknown.retain(|kind| !rules.coming_kinds.contains(kind));
            if !unknown.is_empty() {
                rules.coming_kinds.extend(unknown);
            } else if is_cluster_outage(&said) {
                outages += 1;
                api.await_answer()?;
                if outages > MOST_OUTAGES {
                    return Err(said.into());
                }
            } else if said.contains("unable to continue with install") && !is_upgrade {
                // Helm cannot read one of the objects, such as one with `generateName`. For an upgrade it does not try.
                is_upgrade = true;
            } else {
                return Err(said.into());
            }
        }
    }

    /// Reads what `helm get manifest` prints.
    pub fn read_release(&self, manifest: &str, chart: &str) -> Fallible<Vec<Object>> {
        let mut objects = self.with_reader(None, |reader| split(manifest, chart, reader))?;
        self.complete(&mut objects)?;
        Ok(objects)
    }
}

/// Picks, from the flags for `helm upgrade`, those that change what is rendered.
fn rendering_flags(flags: &[String]) -> Vec<String> {
    let mut picked = Vec::new();
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        if flag.starts_with("--set") {
            picked.push(flag.clone());
            if !flag.contains('=') {
                picked.extend(flags.next().cloned());
            }
        } else if ["--skip-schema-validation", "--enable-dns", "--no-hooks"].contains(&flag.as_str()) {
            picked.push(flag.clone());
        }
    }
    picked
}

/// Names a chart at the start of its files' names.
pub(super) fn name_of(source: &Source) -> String {
    match (source.remote, &source.payload.form) {
        (None, Form::Chart(folder)) => path_text(folder),
        (remote, _) => remote.map(|remote| remote.name.source().to_owned()).unwrap_or_default(),
    }
}

/// Tells whether an object is from the `crds/` of a chart or of one of its subcharts.
pub(super) fn is_from_crds(object: &Object, chart: &str) -> bool {
    let mut inside = object.file.strip_prefix(chart).unwrap_or_default().trim_start_matches('/');
    while let Some((_, rest)) = inside.strip_prefix("charts/").and_then(|subchart| subchart.split_once('/')) {
        inside = rest;
    }
    inside.starts_with("crds/")
}

/// Helm says which template each document came from, starting at the chart's name.
fn split(output: &str, chart: &str, reader: &Reader) -> Fallible<Vec<Object>> {
    let mut objects = Vec::new();
    for (position, part) in format!("\n{output}").split("\n---\n# Source: ").enumerate() {
        let (source, body) = if position == 0 { ("", part) } else { part.split_once('\n').unwrap_or((part, "")) };
        let file = format!("{chart}/{}", source.split_once('/').map_or(source, |(_, inside)| inside));
        let body = Embedded::new(&format!("{body}\n"), &Location::default(), Spelling::None);
        objects.extend(reader.objects(&body, &file, Dialect::Chart)?);
    }
    Ok(objects)
}
