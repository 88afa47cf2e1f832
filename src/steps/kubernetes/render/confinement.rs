//! Holds the files of a git connector's repository to the secrets and the namespace that they are allowed.
//!
//! Such a repository is often another team's. Its files must not reach what the watched repository can.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::Renderer;
use super::sources::Source;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, SEALED, Secrets, Spelling, Trace};
use crate::base::snapshot::File;
use crate::base::sync::lock;
use crate::base::yaml;
use crate::model::entities::unscoped;
use crate::model::manifest::{Form, Object};
use crate::model::plan::Trust;
use crate::system::cluster::Confined;
use crate::system::progress::Fallible;

/// The confined repositories that have a part in some files. Each of them must allow what those do.
#[derive(Clone, Debug, Default)]
pub(super) struct Confinement(Vec<Trust>);

impl Confinement {
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.iter().cloned());
        self
    }

    /// Names a connector that confines the files, if any does.
    pub fn connector(&self) -> Option<&String> {
        self.0.first().map(|trust| &trust.connector)
    }

    /// Tells whether every connector here is one of the other's.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|own| other.0.iter().any(|trust| trust.connector == own.connector))
    }

    fn allow(&self, id: &str) -> Result<(), String> {
        let id = unscoped(id);
        let Some(Trust { connector, .. }) = self.0.iter().find(|trust| !trust.secrets.contains(id)) else {
            return Ok(());
        };
        let refusal = format!("the files of the connector `{connector}` may not read");
        if id.starts_with(SEALED) {
            return Err(format!("{refusal} a masked output; to allow that, give the connector `trusted: true`"));
        }
        Err(format!("{refusal} the secret `{id}`; to allow that, list it under the connector's `secrets`"))
    }
}

/// Stands between expressions and the secrets. So it also covers a variable or an input that holds a secret,
/// and an id that is worked out.
#[derive(Debug)]
pub(super) struct GuardedSecrets {
    pub secrets: Arc<dyn Secrets>,
    /// That of the files which are being read.
    pub confinement: Arc<Mutex<Confinement>>,
}

impl Secrets for GuardedSecrets {
    fn value(&self, id: &str) -> Result<String, String> {
        lock(&self.confinement).allow(id)?;
        self.secrets.value(id)
    }

    fn file(&self, id: &str) -> Result<String, String> {
        lock(&self.confinement).allow(id)?;
        self.secrets.file(id)
    }
}

impl Renderer<'_> {
    pub(super) fn confinement_of<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) -> Confinement {
        let paths = Vec::from_iter(paths);
        let repositories = self.spec.repositories.iter();
        let confined =
            repositories.filter(|(folder, trust)| !trust.trusted && paths.iter().any(|path| path.starts_with(folder)));
        Confinement(confined.map(|(_, trust)| trust.clone()).collect())
    }

    /// That of a source's manifests, chart or kustomization, whatever its values.
    pub(super) fn own_confinement(&self, source: &Source) -> Confinement {
        self.confinement_of(source.payload.files.keys().map(|path| &**path))
    }

    /// Whoever writes a template can print any of its values, so what confines it confines those too.
    pub(super) fn confinement_of_values(&self, source: &Source) -> Fallible<Confinement> {
        let own = self.own_confinement(source);
        if own.connector().is_some() && self.reads_values(source)? { Ok(own) } else { Ok(Confinement::default()) }
    }

    /// Whoever writes a template's values can choose its namespaces, and often whole objects.
    pub(super) fn confinement_of_objects(&self, source: &Source) -> Fallible<Confinement> {
        let own = self.own_confinement(source);
        if self.spec.repositories.is_empty() || !self.reads_values(source)? {
            return Ok(own);
        }
        let values = self.values_files(source)?;
        Ok(own.and(&self.confinement_of(values.iter().map(|(path, ..)| &**path))))
    }

    fn reads_values(&self, source: &Source) -> Fallible<bool> {
        if source.payload.form != Form::Files {
            return Ok(matches!(source.payload.form, Form::Chart(_)));
        }
        for (_, file) in source.payload.files.iter().filter(|(path, _)| !source.ignored.contains(*path)) {
            if Embedded::new(&self.text_of(*file)?, &Location::default(), Spelling::Cel).text.contains("{{") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn text_of(&self, file: File) -> Fallible<String> {
        Ok(yaml::decode(&self.objects.read(file.id)?).0)
    }

    /// Has `read` evaluate a file's expressions with only the secrets that `confinement` allows.
    pub(super) fn confined<T>(
        &self,
        confinement: &Confinement,
        file: &Embedded,
        read: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        if confinement.connector().is_some() && !self.scope.has_secrets() {
            self.foresee_refusals(confinement, file)?;
        }
        *lock(&self.confinement) = confinement.clone();
        let result = read();
        *lock(&self.confinement) = Confinement::default();
        result
    }

    /// A preview fetches no secret, so it goes by the names that the file's expressions lead to.
    fn foresee_refusals(&self, confinement: &Confinement, file: &Embedded) -> Fallible<()> {
        for template in file.templates() {
            let mut trace = Trace::default();
            self.scope.trace(&template, false, &mut trace);
            for id in trace.secrets.iter().flat_map(|used| &used.id) {
                confinement.allow(id).map_err(|why| Diagnostic::error(Code::Expression, template.at(), why))?;
            }
        }
        Ok(())
    }

    /// Says what helm may reach for the step's chart, if that is confined.
    pub fn confined_chart(&self, namespace: &str) -> Fallible<Option<Confined>> {
        self.confined_to(&self.chart()?, namespace)
    }

    pub(super) fn confined_to(&self, source: &Source, namespace: &str) -> Fallible<Option<Confined>> {
        let connector = self.confinement_of_objects(source)?.connector().cloned();
        Ok(connector.map(|connector| Confined { connector, namespace: namespace.to_owned() }))
    }
}

/// Refuses an object of a confined repository that is outside `namespace`.
/// An object that has no namespace by now belongs to the whole cluster.
pub fn check_namespaces(objects: &[Object], namespace: &str) -> Fallible<()> {
    for object in objects {
        let Some(connector) = &object.confined_by else { continue };
        let key = object.key();
        let place = match key.namespace.as_str() {
            "" => "belongs to the whole cluster".to_owned(),
            other if other != namespace => format!("is in the namespace `{other}`"),
            _ => continue,
        };
        return Err(format!(
            "{}: {key} {place}, but the objects of the connector `{connector}` must stay in the namespace \
             `{namespace}`; to allow it, give the connector `trusted: true`",
            object.locate("metadata.namespace")
        )
        .into());
    }
    Ok(())
}
