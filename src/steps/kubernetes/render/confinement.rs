//! Holds the files of a git connector's repository to the secrets and the namespace that they are allowed.
//!
//! Such a repository is often another team's. Its files must not reach what the watched repository can.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::repository::Repository;
use super::sources::Source;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, SEALED, Scope, SecretUnavailable, Secrets, Spelling, Trace};
use crate::base::sync::lock;
use crate::model::entities::unscoped;
use crate::model::manifest::{ManifestSource, Object};
use crate::model::plan::Trust;
use crate::system::cluster::Confined;
use crate::system::progress::{Fallible, Fault};

/// The confined repositories that have a part in some files. Each repository must allow what those files do.
///
/// The default confines nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct Confinement(Vec<Trust>);

impl Confinement {
    /// Finds the untrusted repositories that hold any of `paths`. `connectors` has each repository by its folder.
    pub fn of(paths: &[&Path], connectors: &BTreeMap<String, Trust>) -> Self {
        let mut confining = Vec::new();
        for (folder, trust) in connectors {
            if !trust.trusted && paths.iter().any(|path| path.starts_with(folder)) {
                confining.push(trust.clone());
            }
        }
        Self(confining)
    }

    /// Allows only what both allow.
    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend(other.0.iter().cloned());
        self
    }

    pub fn is_confined(&self) -> bool {
        !self.0.is_empty()
    }

    /// Names a connector that confines the files, if any does.
    pub fn connector(&self) -> Option<&String> {
        self.0.first().map(|trust| &trust.connector)
    }

    /// Tells whether every connector that confines these files confines the other's too.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|trust| other.has_connector(&trust.connector))
    }

    fn has_connector(&self, connector: &str) -> bool {
        self.0.iter().any(|trust| trust.connector == connector)
    }

    fn check_secret(&self, id: &str) -> Result<(), SecretRefusal> {
        let id = unscoped(id);
        let Some(refusing) = self.0.iter().find(|trust| !trust.secrets.contains(id)) else { return Ok(()) };
        let connector = refusing.connector.clone();
        if id.starts_with(SEALED) {
            return Err(SecretRefusal::MaskedOutput { connector });
        }
        Err(SecretRefusal::NotListed { connector, id: id.to_owned() })
    }
}

/// The secrets that some expressions may read. The default allows all.
#[derive(Clone, Debug, Default)]
pub(super) struct SecretLimit {
    pub confinement: Confinement,
    /// The only ids that are allowed, if the expressions may have come from content that a kustomization has fetched.
    pub named: Option<BTreeSet<String>>,
}

impl SecretLimit {
    fn allows_all(&self) -> bool {
        !self.confinement.is_confined() && self.named.is_none()
    }

    fn check_secret(&self, id: &str) -> Result<(), SecretRefusal> {
        self.confinement.check_secret(id)?;
        let id = unscoped(id);
        if self.named.as_ref().is_none_or(|named| named.contains(id)) {
            return Ok(());
        }
        let what = if id.starts_with(SEALED) { "a masked output".to_owned() } else { format!("the secret `{id}`") };
        Err(SecretRefusal::NotNamed { what })
    }

    /// Checks the secrets that a file's expressions name, without evaluating the expressions.
    fn check_named_secrets(&self, file: &Embedded, scope: &Scope) -> Fallible<()> {
        for template in file.templates() {
            let mut trace = Trace::default();
            scope.trace(&template, false, &mut trace);
            for id in trace.secrets.iter().flat_map(|used| &used.id) {
                if let Err(refusal) = self.check_secret(id) {
                    return Err(Diagnostic::error(Code::Expression, template.at(), refusal.to_string()).into());
                }
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
enum SecretRefusal {
    #[error(
        "the files of the connector `{connector}` may not read a masked output; to allow that, give the connector \
         `trusted: true`"
    )]
    MaskedOutput { connector: String },
    #[error(
        "the files of the connector `{connector}` may not read the secret `{id}`; to allow that, list it under the \
         connector's `secrets`"
    )]
    NotListed { connector: String, id: String },
    #[error(
        "a remote base, a file at a URL or a chart may not read {what}, which none of the kustomization's own files \
         names; to allow that, write the expression in a patch, or if it is not meant for belay, give that item of \
         `manifests` `expressions: false`"
    )]
    NotNamed { what: String },
}

/// Refuses a scope's expressions the secrets that the file being read may not have.
pub(super) struct SecretGuard {
    /// The limit of the file whose expressions are being evaluated.
    current: Arc<Mutex<SecretLimit>>,
}

impl SecretGuard {
    /// Puts a guard between the scope's expressions and its secrets. In that place, the guard also covers a variable
    /// or an input that holds a secret, and a secret whose id is computed.
    pub fn install(scope: &mut Scope) -> Self {
        let current = Arc::<Mutex<SecretLimit>>::default();
        if let Some(secrets) = scope.secrets() {
            scope.set_secrets(Arc::new(GuardedSecrets { secrets, limit: current.clone() }));
        }
        Self { current }
    }

    /// Has `read` evaluate a file's expressions with only the secrets that `limit` allows.
    pub fn confine<T>(
        &self,
        scope: &Scope,
        limit: &SecretLimit,
        file: &Embedded,
        read: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        // A preview fetches no secret, so the guard would never be asked.
        if !limit.allows_all() && !scope.has_secrets() {
            limit.check_named_secrets(file, scope)?;
        }
        *lock(&self.current) = limit.clone();
        let result = read();
        *lock(&self.current) = SecretLimit::default();
        result
    }
}

#[derive(Debug)]
struct GuardedSecrets {
    secrets: Arc<dyn Secrets>,
    limit: Arc<Mutex<SecretLimit>>,
}

impl GuardedSecrets {
    fn check(&self, id: &str) -> Result<(), SecretRefusal> {
        lock(&self.limit).check_secret(id)
    }
}

impl Secrets for GuardedSecrets {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        self.check(id)?;
        self.secrets.value(id)
    }

    fn file(&self, id: &str) -> Result<String, SecretUnavailable> {
        self.check(id)?;
        self.secrets.file(id)
    }
}

/// Returns what confines a source's values files, besides their own repositories.
///
/// Whoever writes a template can print any of its values, so what confines the template confines the values too.
pub(super) fn of_values(source: &Source, repository: Repository) -> Fallible<Confinement> {
    if source.confinement.is_confined() && reads_values(source, repository)? {
        return Ok(source.confinement.clone());
    }
    Ok(Confinement::default())
}

/// Returns what confines the objects that a source renders.
///
/// Whoever writes a template's values can choose its namespaces, and often whole objects. So what confines the values
/// confines the objects too.
pub(super) fn of_objects(source: &Source, repository: Repository) -> Fallible<Confinement> {
    let own = source.confinement.clone();
    if !repository.has_connectors() || !reads_values(source, repository)? {
        return Ok(own);
    }
    let values_files = source.values_files(repository)?;
    let of_values_files = repository.confinement_of_all(values_files.iter().map(|values| &values.path));
    Ok(own.and(&of_values_files))
}

/// Tells whether a source is a chart or has a Go template.
fn reads_values(source: &Source, repository: Repository) -> Fallible<bool> {
    match source.payload.form {
        ManifestSource::Chart(_) => return Ok(true),
        ManifestSource::Kustomization(_) => return Ok(false),
        ManifestSource::Files => {}
    }
    for (path, file) in &source.payload.files {
        if source.ignored.contains(path) {
            continue;
        }
        // Parsing takes out each `${{ }}`, so that any `{{` that is left opens a template's action.
        let embedded = Embedded::new(&repository.text(*file)?, &Location::default(), Spelling::Cel);
        if embedded.text.contains("{{") {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Says what helm may reach in the cluster for a chart. `None` means that the chart is not confined.
pub(super) fn cluster_access(chart: &Source, repository: Repository, namespace: &str) -> Fallible<Option<Confined>> {
    let confinement = of_objects(chart, repository)?;
    let Some(connector) = confinement.connector() else { return Ok(None) };
    Ok(Some(Confined { connector: connector.clone(), namespace: namespace.to_owned() }))
}

/// Refuses an object of a confined repository that is outside `namespace`.
///
/// An object that has no namespace by now belongs to the whole cluster.
pub(super) fn check_namespaces(objects: &[Object], namespace: &str) -> Fallible<()> {
    for object in objects {
        let Some(connector) = &object.confined_by else { continue };
        let key = object.key();
        let place = match key.namespace.as_str() {
            "" => "belongs to the whole cluster".to_owned(),
            other if other != namespace => format!("is in the namespace `{other}`"),
            _ => continue,
        };
        let message = format!(
            "{}: {key} {place}, but the objects of the connector `{connector}` must stay in the namespace \
             `{namespace}`",
            object.locate("metadata.namespace")
        );
        return Err(Fault::mistake(message, "to allow it, give the connector `trusted: true`"));
    }
    Ok(())
}
