//! Turns a service's manifests, templates, kustomizations and charts into objects.

mod chart;
mod confinement;
mod fetch;
mod helm;
mod inputs;
mod kustomize;
mod pinning;
mod placement;
mod plain_files;
mod preview;
mod release;
mod sources;
mod upgrade;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use confinement::check_namespaces;
pub use fetch::ChartVersion;
pub use helm::is_cluster_outage;
pub use preview::Preview;
pub use release::HelmRelease;
pub use sources::Applier;
pub use upgrade::{Installer, Past, Rendered};

use self::confinement::{Confinement, GuardedSecrets};
use self::helm::HelmVersion;
use self::sources::Source;
use self::upgrade::Destination;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Datum, Scope, Template, text_of};
use crate::base::snapshot::{File, ObjectId, Objects, Tree};
use crate::model::manifest::hooks::{self, Hook};
use crate::model::manifest::{self, Disguise, Form, Object, Reader, diff, entries, pods, text, variants};
use crate::model::plan::DeploymentSpec;
use crate::steps::kubernetes::kind::{KubernetesSpec, KubernetesStep, Operation};
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::Masker;
use crate::system::tools::Tools;

const CLUSTER_KINDS: &str = "Namespace Node PersistentVolume CustomResourceDefinition APIService ClusterRole \
    ClusterRoleBinding CSIDriver ValidatingWebhookConfiguration MutatingWebhookConfiguration \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding StorageClass PriorityClass IngressClass RuntimeClass";
/// Masking a shorter value of a Secret, such as `true` or `5432`, would make logs unreadable.
const SHORTEST_MASKED_DATA: usize = 8;

/// One built-in step's view of its service at one commit.
pub struct Renderer<'a> {
    spec: &'a DeploymentSpec,
    step: &'a KubernetesStep,
    scope: Scope,
    tree: &'a Tree,
    objects: &'a dyn Objects,
    pub tools: Tools<'a>,
    /// Whether what only a run can know may stand as written.
    pub previews: bool,
    sensitive: RefCell<Vec<String>>,
    /// That of the file whose expressions are being evaluated.
    confinement: Arc<Mutex<Confinement>>,
    /// The version that each range of a chart or a dependency stands for, such as `1.4.2` for `web ^1.2`.
    pub pinned: RefCell<BTreeMap<String, String>>,
    helm_version: Cell<Option<HelmVersion>>,
}

impl<'a> Renderer<'a> {
    pub fn new(
        spec: &'a DeploymentSpec,
        step: &'a KubernetesStep,
        mut scope: Scope,
        tree: &'a Tree,
        objects: &'a dyn Objects,
        tools: Tools<'a>,
    ) -> Self {
        let expressions = spec.file_expressions.iter().flat_map(Template::expressions);
        if expressions.flat_map(|expression| &expression.references).any(|name| name.path[0] == "configFiles") {
            let content =
                |file: &File| Datum::text(String::from_utf8_lossy(&objects.read(file.id).unwrap_or_default()));
            scope.set("configFiles", Datum::map(spec.config.iter().map(|(name, file)| (name, content(file)))));
        }
        let confinement = Arc::<Mutex<Confinement>>::default();
        if let Some(secrets) = scope.secrets() {
            scope.reveal(Arc::new(GuardedSecrets { secrets, confinement: confinement.clone() }));
        }
        Self {
            spec,
            step,
            scope,
            tree,
            objects,
            tools,
            previews: false,
            sensitive: RefCell::default(),
            confinement,
            pinned: RefCell::default(),
            helm_version: Cell::new(None),
        }
    }

    /// Hashes the value of each expression in the files that is made from a secret, to tell later if it has changed.
    pub fn secret_hashes(&self) -> BTreeMap<String, String> {
        let mut hashes = BTreeMap::new();
        for template in &self.spec.file_expressions {
            if let Ok(evaluated) = self.scope.value(template)
                && evaluated.secret
            {
                let hash = ObjectId::sha256(text_of(&evaluated.value).as_bytes());
                hashes.insert(template.source().to_owned(), hash.to_string());
            }
        }
        hashes
    }

    /// Says who puts the step's objects into the cluster.
    pub fn installer(&self) -> Installer {
        if self.operation() == Operation::HelmDeploy { Installer::Helm } else { Installer::Belay }
    }

    /// Tells the hooks and a release's definitions from the objects that are kept up.
    fn sort_out(&self, all: Vec<Object>, installer: Installer) -> Fallible<Rendered> {
        let mut rendered = Rendered::default();
        let chart = if installer == Installer::Helm { Some(chart::name_of(&self.chart()?)) } else { None };
        for object in all {
            match &chart {
                Some(chart) if chart::is_from_crds(&object, chart) => rendered.definitions.push(object),
                Some(_) if !object.annotation("helm.sh/hook").is_empty() => {}
                Some(_) => rendered.objects.push(object),
                None => {
                    hooks::check_annotations(&object)?;
                    if Hook::of(&object).is_some() {
                        rendered.hooks.push(object)
                    } else {
                        rendered.objects.push(object)
                    }
                }
            }
        }
        refuse_duplicates(&rendered.objects)?;
        if installer == Installer::Belay {
            let count = rendered.objects.len();
            let configuration = hooks::lasting_configuration(&rendered.hooks, &rendered.objects);
            rendered.objects.extend(configuration);
            pods::hash_configuration(&mut rendered.objects);
            rendered.objects.truncate(count);
            if self.spec.kubernetes_steps().any(|(_, _, step)| step.uses.is_canary()) {
                variants::mark_stable(&mut rendered.objects);
            }
        }
        Ok(rendered)
    }

    /// Marks the objects of a confined source, and checks them as far as can be done without a cluster.
    fn confine(&self, source: &Source, objects: &mut [Object]) -> Fallible<()> {
        let confinement = self.confinement_of_objects(source)?;
        for object in objects.iter_mut() {
            object.confined_by = confinement.connector().cloned();
        }
        match self.namespace()? {
            Some(namespace) => check_namespaces(objects, &namespace),
            None => Ok(()),
        }
    }

    /// Gathers what `render_one` makes of each source.
    fn render(
        &self,
        installer: Installer,
        render_one: impl Fn(&Source) -> Fallible<Vec<Object>>,
    ) -> Fallible<Vec<Object>> {
        let mut all: Vec<Object> = Vec::new();
        let sources = if installer == Installer::Helm { vec![self.chart()?] } else { self.sources()? };
        for source in sources {
            let objects = render_one(&source)?;
            // An override comes later, and replaces the object of the same name.
            let replaced = BTreeSet::from_iter(objects.iter().filter(|_| source.is_override).map(Object::key));
            all.retain(|object| !replaced.contains(&object.key()));
            all.extend(objects);
        }
        Ok(all)
    }

    fn render_checked(
        &self,
        source: &Source,
        destination: Option<Destination>,
        installer: Installer,
    ) -> Fallible<Vec<Object>> {
        let render = |disguise| self.render_source(source, destination, installer, disguise);
        let (mut objects, [met_unsafe_text, met_secret_value]) = render(None)?;
        if met_unsafe_text {
            self.check_shape(&objects, &render(Some(Disguise::Defused))?.0)?;
        }
        // A template that will not take a scrambled secret leaves only the search for the secret's text.
        if met_secret_value && let Ok((scrambled, _)) = render(Some(Disguise::Scrambled)) {
            objects.iter_mut().zip(&scrambled).for_each(|(object, other)| note_differing_fields(object, other));
        }
        self.complete(&mut objects)?;
        self.confine(source, &mut objects)?;
        Ok(objects)
    }

    /// A template prints its values into YAML, where a line end or a quote could start a new key.
    fn check_shape(&self, objects: &[Object], harmless: &[Object]) -> Fallible<()> {
        let shape = |object: Option<&Object>| object.map(|object| manifest::shape(&object.body));
        let differs = |index: &usize| shape(objects.get(*index)) != shape(harmless.get(*index));
        let Some(index) = (0..objects.len().max(harmless.len())).find(differs) else { return Ok(()) };
        let at = Location::start_of(objects.get(index).or(harmless.get(index)).map_or("", |object| &object.file));
        let message = "outside text in the values would change the keys or items of this manifest";
        Err(Diagnostic::error(Code::Expression, &at, message).hint("print that value with `| quote`").into())
    }

    fn render_source(
        &self,
        source: &Source,
        destination: Option<Destination>,
        installer: Installer,
        disguise: Option<Disguise>,
    ) -> Fallible<(Vec<Object>, [bool; 2])> {
        self.with_reader(disguise, |reader| {
            let objects = match &source.payload.form {
                Form::Chart(_) => self.template_chart(source, reader, destination, installer)?,
                Form::Kustomization(folder) => self.kustomize(source, folder, reader)?,
                Form::Files => self.read_files(source, reader)?,
            };
            Ok((objects, [reader.met_unsafe_text.get(), reader.met_secret_value.get()]))
        })
    }

    fn with_reader<T>(&self, disguise: Option<Disguise>, read: impl FnOnce(&Reader) -> Fallible<T>) -> Fallible<T> {
        let reader = Reader {
            scope: &self.scope,
            may_stand: &|template| self.may_stand(template),
            disguise,
            met_unsafe_text: Cell::new(false),
            met_secret_value: Cell::new(false),
            met_stand_in: Cell::new(false),
            sensitive: &self.sensitive,
            warnings: RefCell::default(),
        };
        let result = read(&reader);
        self.sensitive.borrow().iter().for_each(|secret| self.tools.observer.hide(secret));
        let warnings = reader.warnings.take();
        // A duplicate key leaves the shape as it was, and could still be outside text's doing.
        if let Some(duplicate) = warnings.first().filter(|_| reader.met_unsafe_text.get()) {
            return Err(duplicate.clone().hint("print values that hold outside text with `| quote`").into());
        }
        warnings.iter().for_each(|warning| self.tools.observer.say(&format!("warning: {warning}")));
        result
    }

    /// Fills in the namespace as far as can be known without a cluster, and notes what is secret.
    pub fn complete(&self, objects: &mut [Object]) -> Fallible<()> {
        let namespace = self.namespace()?;
        let definitions = objects.iter().filter(|object| object.body["spec"]["scope"] == "Cluster");
        let definitions = Vec::from_iter(definitions.cloned());
        let sensitive = self.sensitive.borrow();
        let forms =
            Vec::from_iter(sensitive.iter().flat_map(|secret| [secret.clone(), BASE64_STANDARD.encode(secret)]));
        let masker = Masker::new(&sensitive).map_err(|error| error.to_string())?;
        for object in objects {
            object.note_ignored_fields(&self.spec.layer.ignore_fields);
            let key = object.key();
            if CLUSTER_KINDS.split_whitespace().any(|kind| key.is(kind))
                || definitions.iter().any(|crd| crd.defines(&key))
            {
                object.set_namespace(None);
            } else if key.namespace.is_empty() {
                object.set_namespace(namespace.as_deref());
            }
            for (_, value) in entries(&object.body["data"]).filter(|_| key.is("Secret")) {
                let plain = BASE64_STANDARD.decode(text(value)).unwrap_or_default();
                if plain.len() >= SHORTEST_MASKED_DATA {
                    self.tools.observer.hide(&String::from_utf8_lossy(&plain));
                }
            }
            if !sensitive.is_empty() {
                let holds_secret = |leaf: String| {
                    let decoded = BASE64_STANDARD.decode(&leaf).ok().filter(|_| key.is("Secret"));
                    let leaf = decoded.map_or(leaf, |plain| String::from_utf8_lossy(&plain).into_owned());
                    masker.finds_secret_in(&leaf)
                        || forms.iter().any(|form| leaf == *form || form.len() > 2 && leaf.contains(form))
                };
                let leaves = diff::leaves(&object.body).into_iter();
                object.note_secret_fields(leaves.filter(|(_, leaf)| holds_secret(text_of(leaf))).map(|(path, _)| path));
            }
        }
        Ok(())
    }
}

fn refuse_duplicates(objects: &[Object]) -> Fallible<()> {
    let mut seen = BTreeMap::new();
    for object in objects {
        if let Some(first) = seen.insert(object.key(), object) {
            let (second, first) = (object.locate(""), first.locate(""));
            return Err(format!("{second}: {} is in {first} too; remove or rename one", object.key()).into());
        }
    }
    Ok(())
}

/// Makes a program's complaint speak of the repository, and not of the copy that it was given.
fn about(name: &str, copy: &Path, fault: Fault) -> Fault {
    let reword = |message: String| format!("{name}: {}", message.replace(&format!("{}/", copy.display()), ""));
    match fault {
        Fault::Other(message) => Fault::Other(reword(message)),
        Fault::Unreachable(message) => Fault::Unreachable(reword(message)),
        other => other,
    }
}

fn note_differing_fields(object: &mut Object, other: &Object) {
    let theirs = diff::leaves(&other.body);
    let differing = diff::leaves(&object.body).into_iter().filter(|(path, leaf)| theirs.get(path) != Some(leaf));
    object.note_secret_fields(differing.map(|(path, _)| path));
}
