//! Gives pipelines the templates, chained pipelines, input sets and triggers that the repository has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Catalog, Key, Problem, Sources, is_called};
use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::expr::Value;
use crate::base::snapshot::Objects;
use crate::base::text::version_order;
use crate::model::entities::{Description, Entity, Kind, Library, Pipeline, Trigger, unscoped};
use crate::model::entities::{Name, UserTemplate};
use std::collections::BTreeSet;

impl Library for Catalog {
    fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Option<Result<Entity, Problem>> {
        let name = unscoped(name);
        let is_it = |key: &Key, entity: &Result<Entity, Problem>| {
            key.id == name || entity.as_ref().is_ok_and(|entity| entity.identity().name == name)
        };
        let found = match kind {
            // Without a version, it is the highest.
            Kind::Template => {
                let versions =
                    self.of_kind(kind).filter(|(key, _)| key.id == name || key.id.split('@').next() == Some(name));
                versions.max_by_key(|(key, _)| (key.id == name, version_order(&key.id)))
            }
            Kind::InputSet => {
                let sets = self.of_kind(kind).filter(|(key, slot)| is_it(key, &slot.entity));
                sets.filter(|(key, _)| key.within.is_none() || key.within.as_deref() == within).last()
            }
            _ => self.find(kind, name),
        };
        found.map(|(_, slot)| slot.entity.clone())
    }

    fn ids(&self, kind: Kind) -> Vec<&str> {
        self.of_kind(kind).map(|(key, _)| key.id.as_str()).collect()
    }
}

impl Catalog {
    fn triggers(&self) -> impl Iterator<Item = &Arc<Trigger>> {
        self.of_kind(Kind::Trigger)
            .filter_map(|(_, slot)| if let Ok(Entity::Trigger(found)) = &slot.entity { Some(found) } else { None })
    }

    fn triggers_of(&self, pipeline: &Pipeline) -> Vec<Arc<Trigger>> {
        let own = self.triggers().filter(|trigger| is_called(&pipeline.facts.identity, &trigger.pipeline.text));
        own.filter(|trigger| trigger.enabled).cloned().collect()
    }

    /// Reads a pipeline again, with these values for the inputs that shape it.
    pub fn shape(
        &self,
        pipeline: &Pipeline,
        given: &BTreeMap<String, Value>,
    ) -> (Result<Arc<Pipeline>, Problem>, Vec<Diagnostic>) {
        let (linked, mut found) = pipeline.written.link(Some(self), &self.triggers_of(pipeline), given);
        let unread = || Diagnostic::error(Code::InvalidValue, &pipeline.at, "this pipeline cannot be read");
        let problem = found.iter().find(|found| found.is_error()).cloned();
        found.extend(linked.iter().flat_map(|linked| linked.written.of_triggers.clone()));
        (
            match (problem, linked) {
                (None, Some(linked)) => Ok(linked.into()),
                (problem, _) => Err(problem.unwrap_or_else(unread).into()),
            },
            found,
        )
    }

    /// Returns the paths that the pipelines have come to name.
    pub(super) fn link_pipelines(&mut self, sources: &mut Sources) -> Vec<Vec<String>> {
        let mut linked = Vec::new();
        for (key, slot) in self.of_kind(Kind::Pipeline) {
            let Ok(Entity::Pipeline(pipeline)) = &slot.entity else { continue };
            if pipeline.written.refers_to_others || !self.triggers_of(pipeline).is_empty() {
                linked.push((key.clone(), self.shape(pipeline, &BTreeMap::new())));
            }
        }
        for (key, slot) in self.of_kind(Kind::Pipeline) {
            if let Some(problem) =
                slot.entity.as_ref().ok().and_then(|found| self.broken_push_trigger(found.identity()))
            {
                linked.push((key.clone(), (Err(problem.clone()), Vec::new())));
            }
        }
        let mut found = Vec::new();
        for name in self.triggers().map(|trigger| &trigger.pipeline).filter(|name| {
            self.find(Kind::Pipeline, &name.text).is_none() && !self.is_misspelt(Kind::Pipeline, &name.text)
        }) {
            let message = format!("the pipeline `{}` is not defined, so this trigger never fires", name.text);
            found.push(
                Diagnostic::warning(Code::Undefined, &name.at, message)
                    .hint(suggest(&name.text, self.ids(Kind::Pipeline))),
            );
        }
        let mut claims = Vec::new();
        for (key, (pipeline, diagnostics)) in linked {
            found.extend(diagnostics);
            let entity = pipeline.map(Entity::Pipeline).map_err(|problem| sources.attach((*problem).clone()).into());
            claims.extend(entity.as_ref().map(Entity::named_paths));
            self.slots.entry(key).and_modify(|slot| slot.entity = entity);
        }
        if found.iter().all(|known| known.code != Code::Cycle) {
            found.extend(self.circles());
        }
        self.link_diagnostics.extend(found.into_iter().map(|diagnostic| sources.attach(diagnostic)));
        claims
    }

    /// Finds the templates that come to use themselves, which linking does only once a pipeline uses them.
    fn circles(&self) -> Vec<Diagnostic> {
        let find = |name: &Name| match Library::find(self, Kind::Template, None, &name.text) {
            Some(Ok(Entity::Template(template))) => Some(template),
            _ => None,
        };
        let templates = self
            .of_kind(Kind::Template)
            .filter_map(|(_, slot)| if let Ok(Entity::Template(found)) = &slot.entity { Some(found) } else { None });
        let circle = |template: &Arc<UserTemplate>| {
            let (mut pending, mut seen) = (template.uses(), BTreeSet::new());
            while let Some(name) = pending.pop() {
                let Some(used) = find(&name).filter(|used| seen.insert(used.identity.id.clone())) else { continue };
                if Arc::ptr_eq(&used, template) {
                    let message = format!("through this, the template `{}` uses itself", used.identity.id);
                    return Some(Diagnostic::error(Code::Cycle, &name.at, message).hint("remove one of these uses"));
                }
                pending.extend(used.uses());
            }
            None
        };
        templates.filter_map(circle).collect()
    }

    /// Lists the uses of templates that neither these files nor belay has, unless linking has reported them.
    /// A check of single files takes them to be defined elsewhere.
    pub fn assumptions(&self, objects: &dyn Objects, reported: &[Diagnostic]) -> Vec<Diagnostic> {
        let documents = self.parsed.values().flat_map(|(_, file)| &file.documents);
        let assumed = documents
            .filter_map(|document| document.entity.as_ref()?.as_pipeline())
            .flat_map(|pipeline| &pipeline.written.assumed);
        let missing = assumed.filter(|(name, found)| {
            Library::find(self, Kind::Template, None, name).is_none()
                && reported.iter().all(|other| other.at != found.at)
        });
        let mut sources = Sources::new(&self.tree, objects);
        missing.map(|(_, found)| sources.attach(found.clone())).collect()
    }

    pub fn templates(&self) -> Vec<Description> {
        let own = self.of_kind(Kind::Template).filter_map(|(_, slot)| match &slot.entity {
            Ok(Entity::Template(template)) => Some(template.describe(&slot.at.file)),
            _ => None,
        });
        own.collect()
    }
}
