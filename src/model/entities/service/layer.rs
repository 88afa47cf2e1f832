//! The part of a service that an environment may override.

use super::store::{self, StoredPaths};
use super::{ignore_fields, manifest};
use crate::base::diagnostic::Location;
use crate::base::expr::Template;
use crate::model::entities::pipeline::inputs;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{GitStore, IgnoredField, Inputs, Manifest, Variables};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layer {
    pub variables: Variables,
    pub manifests: Vec<Manifest>,
    pub config_files: Vec<ConfigFiles>,
    /// The inputs that stand for the layer's `<+input>`s.
    pub inputs: Inputs,
    pub ignore_fields: Vec<IgnoredField>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFiles {
    pub id: Option<String>,
    pub paths: Vec<Template>,
    pub list: ListStart,
    pub store: Option<GitStore>,
}

/// Where the list that holds an item starts. Items of one list clash, while an item of another list overrides.
///
/// It is no part of what the item means, so all values are equal.
#[derive(Clone, Debug, Default)]
pub struct ListStart(pub Location);

impl PartialEq for ListStart {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Layer {
    /// Lays `stronger` over this one. An item replaces the one with its id, and is added otherwise.
    pub fn overlay(&mut self, stronger: &Self) {
        self.variables.extend(stronger.variables.clone());
        self.inputs.extend(stronger.inputs.clone());
        self.ignore_fields.extend(stronger.ignore_fields.clone());
        for manifest in &stronger.manifests {
            let manifest = Manifest { is_override: true, ..manifest.clone() };
            replace_or_add(&mut self.manifests, manifest, |manifest| &manifest.id);
        }
        for files in &stronger.config_files {
            replace_or_add(&mut self.config_files, files.clone(), |files| &files.id);
        }
    }

    pub fn stores(&self) -> impl Iterator<Item = &GitStore> {
        let of_manifests = self.manifests.iter().filter_map(|manifest| manifest.store.as_ref());
        let of_config_files = self.config_files.iter().filter_map(|files| files.store.as_ref());
        of_manifests.chain(of_config_files)
    }

    pub fn manifest_paths(&self) -> impl Iterator<Item = &Template> {
        self.manifests.iter().flat_map(|manifest| manifest.paths.iter().chain(&manifest.values))
    }

    pub fn config_paths(&self) -> impl Iterator<Item = &Template> {
        self.config_files.iter().flat_map(|files| &files.paths)
    }

    pub fn named_paths(&self) -> impl Iterator<Item = &Template> {
        self.manifest_paths().chain(self.config_paths())
    }
}

fn replace_or_add<T>(items: &mut Vec<T>, item: T, id: impl Fn(&T) -> &Option<String>) {
    match items.iter_mut().find(|old| id(old).is_some() && id(old) == id(&item)) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}

pub(crate) fn read(fields: &mut Fields) -> Layer {
    Layer {
        inputs: fields.or_default("inputs", inputs::read),
        variables: fields.or_default("variables", Item::variables),
        manifests: fields.list(&["manifests"], manifest::read),
        config_files: fields.or_default("config_files", config_file_list),
        ignore_fields: fields.or_default("ignore_fields", ignore_fields::read_all),
    }
}

fn config_file_list(list: Item) -> Vec<ConfigFiles> {
    list.each(|item| config_files(item, ListStart(list.at().clone())))
}

fn config_files(item: Item, list: ListStart) -> Option<ConfigFiles> {
    if !item.is_map() {
        return Some(ConfigFiles { id: None, paths: vec![item.template()?], list, store: None });
    }
    item.fields("a config file", |fields| {
        let id = id(fields);
        let StoredPaths { paths, store } = in_spec(fields, store::read)?;
        Some(ConfigFiles { id, paths, list, store })
    })
}

/// Reads the id by which an override replaces a manifest or a config file.
pub(crate) fn id(fields: &mut Fields) -> Option<String> {
    Some(fields.any(&["id", "identifier", "name"])?.name()?.text)
}

/// Reads keys that may stand under `spec` or directly beside it.
pub(crate) fn in_spec<'a, T>(fields: &mut Fields<'a>, read: impl FnOnce(&mut Fields<'a>) -> T) -> Option<T> {
    match fields.any(&["spec", "with"]) {
        Some(spec) => spec.fields("`spec`", |fields| Some(read(fields))),
        None => Some(read(fields)),
    }
}
