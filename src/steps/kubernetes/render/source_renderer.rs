//! Renders one source of any form, and checks what outside text, secrets and confined files have done to its objects.

use super::chart::{Charts, Destination};
use super::completion::Completer;
use super::confinement::{self, check_namespaces};
use super::evaluator::Evaluator;
use super::kustomize::Kustomizations;
use super::placement::Placement;
use super::plain_files::PlainFiles;
use super::rendered::Installer;
use super::repository::Repository;
use super::secret_fields;
use super::sources::Source;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::model::manifest::{self, Disguise, ManifestSource, Object};
use crate::system::progress::Fallible;

pub(super) struct SourceRenderer<'a> {
    pub installer: Installer,
    pub plain_files: PlainFiles<'a>,
    pub kustomizations: Kustomizations<'a>,
    pub charts: Charts<'a>,
    pub completer: Completer<'a>,
    pub repository: Repository<'a>,
    pub evaluator: &'a Evaluator<'a>,
    pub placement: Placement<'a>,
}

/// The result of rendering a source once.
struct Pass {
    objects: Vec<Object>,
    /// Whether the values hold outside text that means something to YAML.
    has_unsafe_text: bool,
    /// Whether the values hold a secret.
    has_secret_value: bool,
}

impl SourceRenderer<'_> {
    /// Renders a source. Only a chart uses `destination`, and without one it is rendered offline.
    ///
    /// A template can do anything with its values. To learn what it does with outside text or with a secret, this
    /// renders it again with that value disguised, and compares the results.
    pub fn render(&self, source: &Source, destination: Option<Destination>) -> Fallible<Vec<Object>> {
        let Pass { mut objects, has_unsafe_text, has_secret_value } = self.render_once(source, destination, None)?;
        if has_unsafe_text {
            let defused = self.render_once(source, destination, Some(Disguise::Defused))?;
            check_same_shape(&objects, &defused.objects)?;
        }
        // A template may refuse a scrambled secret. Then only the search for the secret's text finds its fields.
        if has_secret_value && let Ok(scrambled) = self.render_once(source, destination, Some(Disguise::Scrambled)) {
            secret_fields::note_differences(&mut objects, &scrambled.objects);
        }
        self.completer.complete(&mut objects)?;
        self.confine(source, &mut objects)?;
        Ok(objects)
    }

    fn render_once(
        &self,
        source: &Source,
        destination: Option<Destination>,
        disguise: Option<Disguise>,
    ) -> Fallible<Pass> {
        self.evaluator.with_reader(disguise, |reader| {
            let objects = match &source.payload.form {
                ManifestSource::Chart(_) => self.charts.render(source, reader, destination, self.installer)?,
                ManifestSource::Kustomization(folder) => self.kustomizations.render(source, folder, reader)?,
                ManifestSource::Files => self.plain_files.render(source, reader)?,
            };
            let has_unsafe_text = reader.met_unsafe_text.get();
            let has_secret_value = reader.met_secret_value.get();
            Ok(Pass { objects, has_unsafe_text, has_secret_value })
        })
    }

    /// Marks the objects of a confined source, and checks them as far as can be done without a cluster.
    fn confine(&self, source: &Source, objects: &mut [Object]) -> Fallible<()> {
        let confinement = confinement::of_objects(source, self.repository)?;
        for object in objects.iter_mut() {
            object.confined_by = confinement.connector().cloned();
        }
        match self.placement.namespace()? {
            Some(namespace) => check_namespaces(objects, &namespace),
            None => Ok(()),
        }
    }
}

/// Refuses objects whose keys or items are not those that harmless values give.
///
/// A template prints its values into YAML, where a line end or a quote in outside text could start a new key.
fn check_same_shape(objects: &[Object], defused: &[Object]) -> Fallible<()> {
    let shape_of = |object: &Object| manifest::shape(&object.body);
    for index in 0..objects.len().max(defused.len()) {
        let actual = objects.get(index);
        let harmless = defused.get(index);
        if actual.map(shape_of) == harmless.map(shape_of) {
            continue;
        }
        let at = Location::start_of(actual.or(harmless).map_or("", |object| &object.file));
        let message = "outside text in the values would change the keys or items of this manifest";
        return Err(Diagnostic::error(Code::Expression, &at, message).hint("print that value with `| quote`").into());
    }
    Ok(())
}
