//! Turns a service's manifests, templates, kustomizations and charts into objects.

mod chart;
mod inputs;
mod preview;
mod program;
mod sources;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

pub use chart::HelmRelease;
pub use preview::Preview;
pub use program::Tools;

use self::sources::Source;
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::expr::{Datum, Embedded, Scope, Spelling, Template, text_of};
use crate::manifest::{self, Dialect, Form, GoTemplates, Object, Reader, diff, entries, pods, text, variants};
use crate::plan::Recipe;
use crate::progress::Fallible;
use crate::secrets::Masker;
use crate::snapshot::{File, Objects, Tree, path_text};
use crate::spec::BuiltIn;
use crate::yaml;

const SKIP_MARK: &str = "harness.io/skip-file-for-deploy";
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
        Self { recipe, step, scope, tree, objects, tools, previews: false, sensitive: RefCell::default() }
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
        self.chart()?;
        self.render(capabilities, true)
    }

    fn render(&self, capabilities: Capabilities, is_native: bool) -> Fallible<Vec<Object>> {
        let mut all: Vec<Object> = Vec::new();
        for source in self.sources()? {
            let (mut objects, met_unsafe_text) = self.render_source(&source, capabilities, is_native, false)?;
            if met_unsafe_text {
                let harmless = self.render_source(&source, capabilities, is_native, true)?;
                self.check_shape(&objects, &harmless.0)?;
            }
            self.complete(&mut objects)?;
            let mut files = BTreeMap::new();
            for object in &objects {
                if let Some(first) = files.insert(object.key(), object) {
                    let (key, first, second) = (object.key(), first.locate(""), object.locate(""));
                    return Err(format!("{second}: {key} is in {first} too; remove or rename one").into());
                }
            }
            // An override comes later, and replaces the object of the same name.
            all.retain(|object| !files.contains_key(&object.key()));
            all.extend(objects);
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
        defuse: bool,
    ) -> Fallible<(Vec<Object>, bool)> {
        self.with_reader(defuse, |reader| {
            let objects = match &source.payload.form {
                Form::Chart(_) => self.template_chart(source, reader, &capabilities()?, is_native)?,
                Form::Kustomization(folder) => self.kustomize(source, folder, reader)?,
                Form::Files => self.read_files(source, reader)?,
            };
            Ok((objects, reader.met_unsafe_text.get()))
        })
    }

    fn with_reader<T>(&self, defuse: bool, read: impl FnOnce(&Reader) -> Fallible<T>) -> Fallible<T> {
        let reader = Reader {
            scope: &self.scope,
            may_stand: &|template| self.may_stand(template),
            defuse,
            met_unsafe_text: Cell::new(false),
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

    fn embedded(&self, path: &Path, file: File, spelling: Spelling) -> Fallible<Embedded> {
        let start = Location::start_of(&path_text(path));
        let (text, is_valid) = yaml::decode(&self.objects.read(file.id)?);
        if !is_valid {
            return Err(Diagnostic::error(Code::Syntax, &start, "this file is not UTF-8")
                .hint("save it as UTF-8")
                .into());
        }
        Ok(Embedded::new(&text, &start, spelling))
    }

    fn read_files(&self, source: &Source, reader: &Reader) -> Fallible<Vec<Object>> {
        let values = self.values(source, reader)?;
        let (mut files, mut templates) = (Vec::new(), GoTemplates(Vec::new()));
        for (path, file) in source.payload.files.iter().filter(|(path, _)| !source.ignored.contains(*path)) {
            let is_helper =
                values.is_some() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"));
            if is_helper || source.payload.is_one_file || manifest::is_manifest_file(path) {
                let embedded = self.embedded(path, *file, Spelling::Cel)?;
                let first_line = embedded.text.trim_start().lines().next().unwrap_or_default();
                let is_skipped = first_line.starts_with('#') && first_line.contains(SKIP_MARK) && !source.is_the_steps;
                templates.0.extend(values.as_ref().map(|_| (path_text(path), embedded.text.clone())));
                files.extend((!is_helper && !is_skipped).then(|| (path_text(path), embedded)));
            }
        }
        let release = || -> Fallible<Value> { Ok(json!({"Name": self.release()?, "Namespace": self.namespace()?})) };
        let data =
            values.map(|values| release().map(|release| json!({"Values": values, "Release": release}))).transpose()?;
        let mut objects = Vec::new();
        for (file, mut embedded) in files {
            let mut dialect = Dialect::Written;
            if let Some(data) = data.as_ref().filter(|_| embedded.text.contains("{{")) {
                (embedded.text, dialect) = (templates.render(&file, &embedded.text, data)?, Dialect::Generated);
            }
            objects.extend(reader.objects(&embedded, &file, dialect).map_err(|problem| {
                let is_template = data.is_none() && embedded.text.contains("{{") && problem.code == Code::Syntax;
                let hint = "if this is a Go template, give the service a values file";
                if is_template { problem.hint(hint) } else { *problem }
            })?);
        }
        Ok(objects)
    }

    fn kustomize(&self, source: &Source, folder: &Path, reader: &Reader) -> Fallible<Vec<Object>> {
        let (root, file) = (self.copy_out(source)?, path_text(&folder.join("kustomization.yaml")));
        let mut command = self.tools.command("kustomize");
        let built = self.tools.run(command.arg("build").arg(Path::new(".").join(folder)).current_dir(&root));
        let built = built.map_err(|fault| chart::about(&file, &root, fault))?;
        Ok(reader.objects(
            &Embedded::new(&built, &Location::start_of(&file), Spelling::Both),
            &file,
            Dialect::Generated,
        )?)
    }

    /// Fills in the namespace as far as can be known without a cluster, and notes what is secret.
    pub fn complete(&self, objects: &mut [Object]) -> Fallible<()> {
        let namespace = self.namespace()?;
        let definitions = objects.iter().filter(|object| object.body["spec"]["scope"] == "Cluster");
        let definitions = Vec::from_iter(definitions.cloned());
        let sensitive = self.sensitive.borrow();
        let forms =
            Vec::from_iter(sensitive.iter().flat_map(|secret| [secret.clone(), BASE64_STANDARD.encode(secret)]));
        let mut masker = Masker::new(&sensitive);
        for object in objects {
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
                let mut holds_secret = |leaf: String| {
                    let decoded = BASE64_STANDARD.decode(&leaf).ok().filter(|_| key.is("Secret"));
                    let leaf = decoded.map_or(leaf, |plain| String::from_utf8_lossy(&plain).into_owned());
                    masker.hide(&leaf) != leaf
                        || forms.iter().any(|form| leaf == *form || form.len() > 2 && leaf.contains(form))
                };
                let leaves = diff::leaves(&object.body).into_iter();
                object.secret_fields =
                    leaves.filter(|(_, leaf)| holds_secret(text_of(leaf))).map(|(path, _)| path).collect();
            }
        }
        Ok(())
    }
}
