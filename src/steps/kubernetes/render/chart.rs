//! Renders charts with `helm template`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::json;

use super::copies::SourceCopies;
use super::evaluator::Evaluator;
use super::fetch::{ChartAddress, Fetcher};
use super::helm::{InstalledHelm, is_cluster_outage, unknown_kinds};
use super::inputs::StepInputs;
use super::placement::Placement;
use super::rendered::Installer;
use super::repository::Repository;
use super::sources::Source;
use super::{confinement, dependencies, values};
use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::{ObjectId, path_text};
use crate::base::yaml;
use crate::model::entities::RemoteChart;
use crate::model::manifest::{ManifestSource, Object, Reader, YamlOrigin};
use crate::runner::RenderCache;
use crate::system::cluster::{Api, Gateway, GatewayRules};
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::Tools;

/// How often helm is run again for a cluster that answers belay, but did not answer helm.
const MOST_OUTAGES: usize = 3;

/// What a chart is told, and may ask, about its cluster.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub api: &'a Api<'a>,
    pub namespace: &'a str,
    pub is_upgrade: bool,
}

/// Prepares and renders the sources that are charts.
pub(super) struct Charts<'a> {
    pub tools: &'a Tools<'a>,
    pub helm: &'a InstalledHelm,
    pub cache: Option<&'a RenderCache>,
    pub fetcher: Fetcher<'a>,
    pub copies: SourceCopies<'a>,
    pub repository: Repository<'a>,
    pub evaluator: &'a Evaluator<'a>,
    pub inputs: StepInputs<'a>,
    pub placement: Placement<'a>,
}

impl Charts<'_> {
    /// Renders a chart against its cluster, or offline if there is no `destination`.
    pub fn render(
        &self,
        source: &Source,
        reader: &Reader,
        destination: Option<Destination>,
        installer: Installer,
    ) -> Fallible<Vec<Object>> {
        let name = source.chart_name();
        let reword = |fault| self.copies.reword(fault, source, &name);
        let values = self.values(source, reader).map_err(reword)?;
        let flags = self.template_flags(source, reader, installer)?;
        let template = || {
            let mut arguments = self.write_arguments(source, &values)?;
            arguments.extend(flags.iter().map(OsString::from));
            match destination {
                Some(destination) => self.template_against(source, &arguments, destination),
                None => self.template_offline(source, &arguments),
            }
        };
        let output = match self.cache {
            Some(cache) if destination.is_none() && source.remote.is_none() => {
                self.hash_inputs(source, &values, &flags).and_then(|inputs| cache.get_or_render(inputs, template))
            }
            _ => template(),
        };
        read_output(&output.map_err(reword)?, &name, reader)
    }

    /// Hashes all that helm is given to render a chart of the repository offline.
    fn hash_inputs(&self, source: &Source, values: &str, flags: &[String]) -> Fallible<ObjectId> {
        let folder = match &source.payload.form {
            ManifestSource::Chart(folder) => Some(path_text(folder)),
            _ => None,
        };
        let files: Vec<_> = source.payload.files.iter().map(|(path, file)| (path_text(path), file.id)).collect();
        let inputs = json!([folder, files, values, flags, self.placement.release()?, self.placement.namespace()?]);
        Ok(ObjectId::sha256(inputs.to_string().as_bytes()))
    }

    /// Writes the chart and its values to the disk, and returns the arguments that name them to helm.
    pub fn arguments(&self, source: &Source, reader: &Reader) -> Fallible<Vec<OsString>> {
        self.write_arguments(source, &self.values(source, reader)?)
    }

    /// Returns the text of the values file.
    fn values(&self, source: &Source, reader: &Reader) -> Fallible<String> {
        let values = values::read(source, self.repository, self.evaluator, reader)?.unwrap_or_else(|| json!({}));
        // JSON would not do: as YAML 1.1 reads it, it could lose a line end that is not ASCII.
        Ok(yaml::emit(&values))
    }

    fn write_arguments(&self, source: &Source, values: &str) -> Fallible<Vec<OsString>> {
        let values_file = self.tools.write_private("values.yaml", values)?;
        let chart = self.put_on_disk(source)?;
        Ok(vec![chart.into(), "--values".into(), values_file.into()])
    }

    /// Puts a chart on the disk with all that it depends on, and returns its path.
    pub fn put_on_disk(&self, source: &Source) -> Fallible<PathBuf> {
        let root = self.copies.write(source)?;
        if let Some(remote) = source.remote {
            return self.fetcher.pull(&self.address_of(remote)?, &root);
        }
        let ManifestSource::Chart(folder) = &source.payload.form else { return Ok(root) };
        let chart = root.join(folder);
        dependencies::add_missing(&chart, &root, self.fetcher)?;
        Ok(chart)
    }

    fn address_of(&self, remote: &RemoteChart) -> Fallible<ChartAddress> {
        Ok(ChartAddress {
            url: self.evaluator.optional_text(remote.url.as_ref())?,
            name: self.evaluator.optional_text(Some(&remote.name))?.unwrap_or_default(),
            version: self.evaluator.optional_text(remote.version.as_ref())?,
            user: self.evaluator.optional_text(remote.user.as_ref())?,
            password: self.evaluator.optional_text(remote.password.as_ref())?,
            insecure: remote.insecure,
        })
    }

    fn template_flags(&self, source: &Source, reader: &Reader, installer: Installer) -> Fallible<Vec<String>> {
        let upgrade_flags = self.inputs.upgrade_flags()?;
        let mut flags = rendering_flags(&upgrade_flags);
        if !upgrade_flags.iter().any(|flag| flag == "--skip-crds") {
            flags.push("--include-crds".to_owned());
        }
        match installer {
            Installer::Belay => flags.push("--skip-tests".to_owned()),
            Installer::Helm => {
                // Helm runs a release's hooks. Those of a confined chart are rendered all the same, to be checked.
                if !confinement::of_objects(source, self.repository)?.is_confined() {
                    flags.push("--no-hooks".to_owned());
                }
            }
        }
        // A stand-in or a disguised value need not fit the chart's schema.
        if reader.met_stand_in.get() || reader.disguise.is_some() {
            flags.push("--skip-schema-validation".to_owned());
        }
        Ok(flags)
    }

    fn template_offline(&self, source: &Source, arguments: &[OsString]) -> Fallible<String> {
        let mut helm = self.tools.command("helm");
        helm.arg("template").arg(self.placement.release()?).args(arguments);
        if let Some(namespace) = self.placement.namespace()? {
            helm.arg(format!("--namespace={namespace}"));
        }
        let complaint = match self.tools.run(&mut helm) {
            Err(Fault::Program(complaint)) => complaint,
            result => return result,
        };
        // If helm is too old, that is the more useful error.
        self.helm.version(self.tools)?;
        if self.has_failed_in_lookup(source, &complaint)? {
            return Err(Fault::Lacking(format!(
                "the chart {} uses `lookup`, and needs its cluster, which `belay diff` asks: {complaint}",
                source.chart_name()
            )));
        }
        Err(Fault::Program(complaint))
    }

    /// Tells whether helm has failed while it ran a template that looks something up.
    fn has_failed_in_lookup(&self, source: &Source, complaint: &str) -> Fallible<bool> {
        if !complaint.contains("executing") && !complaint.contains("execution error") {
            return Ok(false);
        }
        for (path, file) in &source.payload.files {
            let path = path_text(path);
            let is_named = path.rfind("templates/").is_some_and(|start| complaint.contains(&path[start..]));
            if is_named && self.repository.text(*file)?.contains("lookup ") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs helm through a gateway to the cluster, and runs it again after each failure that has a remedy.
    fn template_against(&self, source: &Source, arguments: &[OsString], destination: Destination) -> Fallible<String> {
        let Destination { api, namespace, mut is_upgrade } = destination;
        let confined = confinement::cluster_access(source, self.repository, namespace)?;
        let mut rules = GatewayRules { confined, ..GatewayRules::default() };
        let mut outages = 0;
        loop {
            let gateway = Gateway::open(api, namespace, &rules)?;
            let mut helm = self.tools.command("helm");
            helm.env("KUBECONFIG", self.tools.write_private("kubeconfig", &gateway.kubeconfig)?);
            helm.arg("template").arg(self.placement.release()?).args(arguments).args(["--namespace", namespace]);
            helm.args(self.helm.version(self.tools)?.server_flags());
            // belay validates the objects and checks their owners itself, and can then name the file at fault.
            helm.args(["--disable-openapi-validation", "--take-ownership"]);
            if is_upgrade {
                helm.arg("--is-upgrade");
            }
            let complaint = match self.tools.run(&mut helm) {
                Err(Fault::Program(complaint)) => complaint,
                result => return result,
            };

            let mut new_kinds = unknown_kinds(&complaint);
            new_kinds.retain(|kind| !rules.coming_kinds.contains(kind));
            if !new_kinds.is_empty() {
                rules.coming_kinds.extend(new_kinds);
            } else if is_cluster_outage(&complaint) {
                outages += 1;
                api.await_answer()?;
                if outages > MOST_OUTAGES {
                    return Err(Fault::Program(complaint));
                }
            } else if complaint.contains("unable to continue with install") && !is_upgrade {
                // Helm cannot read one of the objects, such as one with `generateName`. For an upgrade it does not try.
                is_upgrade = true;
            } else {
                return Err(Fault::Program(complaint));
            }
        }
    }
}

/// Picks, from the flags for `helm upgrade`, those that change what is rendered.
fn rendering_flags(upgrade_flags: &[String]) -> Vec<String> {
    let mut picked = Vec::new();
    let mut remaining = upgrade_flags.iter();
    while let Some(flag) = remaining.next() {
        if flag.starts_with("--set") {
            picked.push(flag.clone());
            if !flag.contains('=')
                && let Some(value) = remaining.next()
            {
                picked.push(value.clone());
            }
        } else if matches!(flag.as_str(), "--skip-schema-validation" | "--enable-dns" | "--no-hooks") {
            picked.push(flag.clone());
        }
    }
    picked
}

/// Reads the objects that helm has printed, each with the name of the template that it came from.
///
/// Helm starts a template's output with a line such as `# Source: web/templates/service.yaml`. `chart_name` takes the
/// place of the first folder there.
pub(super) fn read_output(output: &str, chart_name: &str, reader: &Reader) -> Fallible<Vec<Object>> {
    let mut objects = Vec::new();
    for (index, part) in format!("\n{output}").split("\n---\n# Source: ").enumerate() {
        // The first part is whatever comes before the first such line.
        let (template, body) = if index == 0 { ("", part) } else { part.split_once('\n').unwrap_or((part, "")) };
        let inside_chart = template.split_once('/').map_or(template, |(_, inside)| inside);
        let body = Embedded::new(&format!("{body}\n"), &Location::default(), Spelling::None);
        objects.extend(reader.objects(&body, &format!("{chart_name}/{inside_chart}"), YamlOrigin::Chart)?);
    }
    Ok(objects)
}
