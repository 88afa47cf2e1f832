//! Turns a service's manifests, templates, kustomizations and charts into objects.

mod chart;
mod confinement;
mod files;
mod inputs;
mod place;
mod preview;
mod program;
mod sources;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use chart::HelmRelease;
pub use confinement::check_namespaces;
pub use inputs::is_label;
pub use place::kubeconfig_of;
pub use preview::Preview;
pub use program::Tools;
pub use sources::Applier;

use self::confinement::{Confinement, GuardedSecrets};
use self::sources::Source;
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::expr::{Datum, Scope, Template, text_of};
use crate::manifest::{self, Disguise, Form, Object, Reader, diff, entries, pods, text, variants};
use crate::plan::Recipe;
use crate::progress::Fallible;
use crate::secrets::Masker;
use crate::snapshot::{File, ObjectId, Objects, Tree};
use crate::spec::BuiltIn;

const CLUSTER_KINDS: &str = "Namespace Node PersistentVolume CustomResourceDefinition APIService ClusterRole \
    ClusterRoleBinding CSIDriver ValidatingWebhookConfiguration MutatingWebhookConfiguration \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding StorageClass PriorityClass IngressClass RuntimeClass";
/// Masking a shorter value of a Secret, such as `true` or `5432`, would make logs unreadable.
const SHORTEST_MASKED_DATA: usize = 8;

/// One built-in step's view of its service at one commit.
pub struct Renderer<'a> {
    recipe: &'a Recipe,
    step: &'a BuiltIn,
    scope: Scope,
    tree: &'a Tree,
    objects: &'a dyn Objects,
    pub tools: Tools<'a>,
    /// Whether what only a run can know may stand as written.
    pub previews: bool,
    sensitive: RefCell<Vec<String>>,
    /// That of the file whose expressions are being evaluated.
    confinement: Arc<Mutex<Confinement>>,
}

/// Gives `helm template` its arguments that describe the cluster, if there is one to ask.
pub type Capabilities<'a> = &'a dyn Fn() -> Fallible<Vec<String>>;

impl<'a> Renderer<'a> {
    pub fn new(
        recipe: &'a Recipe,
        step: &'a BuiltIn,
        mut scope: Scope,
        tree: &'a Tree,
        objects: &'a dyn Objects,
        tools: Tools<'a>,
    ) -> Self {
        let expressions = recipe.file_expressions.iter().flat_map(Template::expressions);
        if expressions.flat_map(|expression| &expression.references).any(|name| name.path[0] == "configFiles") {
            let content =
                |file: &File| Datum::text(String::from_utf8_lossy(&objects.read(file.id).unwrap_or_default()));
            scope.set("configFiles", Datum::map(recipe.config.iter().map(|(name, file)| (name, content(file)))));
        }
        let confinement = Arc::<Mutex<Confinement>>::default();
        if let Some(secrets) = scope.secrets() {
            scope.reveal(Arc::new(GuardedSecrets { secrets, confinement: confinement.clone() }));
        }
        Self { recipe, step, scope, tree, objects, tools, previews: false, sensitive: RefCell::default(), confinement }
    }

    /// Hashes the value of each expression in the files that is made from a secret, to tell later if it has changed.
    pub fn secret_hashes(&self) -> BTreeMap<String, String> {
        let mut hashes = BTreeMap::new();
        for template in &self.recipe.file_expressions {
            if let Ok(evaluated) = self.scope.value(template)
                && evaluated.secret
            {
                let hash = ObjectId::sha256(text_of(&evaluated.value).as_bytes());
                hashes.insert(template.source().to_owned(), hash.to_string());
            }
        }
        hashes
    }

    /// Renders the objects as belay itself applies them.
    pub fn manifests(&self, capabilities: Capabilities) -> Fallible<Vec<Object>> {
        let mut objects = self.render(capabilities, false)?;
        pods::hash_configuration(&mut objects);
        if self.recipe.built_ins().any(|(_, _, step)| step.uses.is_canary()) {
            variants::mark_stable(&mut objects);
        }
        Ok(objects)
    }

    /// Renders the objects that Helm will keep in its release, which leaves out hooks and `crds/`.
    pub fn release_manifests(&self, capabilities: Capabilities) -> Fallible<Vec<Object>> {
        let chart = self.chart()?;
        self.check_lookups(&chart)?;
        self.render(capabilities, true)
    }

    /// Renders all that Helm may make of a confined chart, with its hooks, tests and `crds/`, both as an
    /// installation and as an upgrade. For any other chart it returns nothing.
    pub fn confined_release(&self, capabilities: Capabilities) -> Fallible<Vec<Object>> {
        let chart = self.chart()?;
        let mut objects = Vec::new();
        if self.confinement_of_objects(&chart)?.connector().is_none() {
            return Ok(objects);
        }
        let capabilities = capabilities()?;
        for flags in [&["--include-crds"], &["--is-upgrade"]] {
            objects.extend(self.with_reader(None, |reader| self.helm_template(&chart, reader, &capabilities, flags))?);
        }
        self.complete(&mut objects)?;
        self.confine(&chart, &mut objects)?;
        Ok(objects)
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

    fn render(&self, capabilities: Capabilities, is_native: bool) -> Fallible<Vec<Object>> {
        let mut all: Vec<Object> = Vec::new();
        for source in self.sources()? {
            let render = |disguise| self.render_source(&source, capabilities, is_native, disguise);
            let (mut objects, [met_unsafe_text, met_secret_value]) = render(None)?;
            if met_unsafe_text {
                self.check_shape(&objects, &render(Some(Disguise::Defused))?.0)?;
            }
            // A template that will not take a scrambled secret leaves only the search for the secret's text.
            if met_secret_value && let Ok((scrambled, _)) = render(Some(Disguise::Scrambled)) {
                objects.iter_mut().zip(&scrambled).for_each(|(object, other)| note_differing_fields(object, other));
            }
            self.complete(&mut objects)?;
            self.confine(&source, &mut objects)?;
            // An override comes later, and replaces the object of the same name.
            let replaced = BTreeSet::from_iter(objects.iter().filter(|_| source.is_override).map(Object::key));
            all.retain(|object| !replaced.contains(&object.key()));
            all.extend(objects);
        }
        let mut seen = BTreeMap::new();
        for object in &all {
            if let Some(first) = seen.insert(object.key(), object) {
                let (key, first, second) = (object.key(), first.locate(""), object.locate(""));
                return Err(format!("{second}: {key} is in {first} too; remove or rename one").into());
            }
        }
        Ok(all)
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
        capabilities: Capabilities,
        is_native: bool,
        disguise: Option<Disguise>,
    ) -> Fallible<(Vec<Object>, [bool; 2])> {
        self.with_reader(disguise, |reader| {
            let objects = match &source.payload.form {
                Form::Chart(_) => self.template_chart(source, reader, &capabilities()?, is_native)?,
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
            object.note_ignored_fields(&self.recipe.layer.ignore_fields);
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

fn note_differing_fields(object: &mut Object, other: &Object) {
    let theirs = diff::leaves(&other.body);
    let differing = diff::leaves(&object.body).into_iter().filter(|(path, leaf)| theirs.get(path) != Some(leaf));
    object.note_secret_fields(differing.map(|(path, _)| path));
}
