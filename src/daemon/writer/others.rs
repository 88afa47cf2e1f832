//! Watches the other repositories that git stores name.

use crate::base::text::redact;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::core::Core;
use super::handle::Message;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Scope;
use crate::base::snapshot::{Commit, NameFilter, ObjectId, RefName, Tree, short};
use crate::daemon::git::{self, Credentials, Listing, Reader, Source, SourceConfig, SourceError, Waker, WatchedRefs};
use crate::daemon::store::StoreError;
use crate::model::catalog::{Catalog, Repository};

/// By [`Repository::key`].
#[derive(Default)]
pub(super) struct Others(BTreeMap<String, Other>);

struct Other {
    repository: Repository,
    /// Its thread ends once this is gone.
    watch: Option<(Arc<Credentials>, Waker)>,
    files: Option<Arc<Tree>>,
    problem: Option<Diagnostic>,
    /// Its newest commit, and the means to read those before it.
    history: Option<(String, Box<dyn Reader>)>,
}

impl Others {
    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.values().flat_map(|other| &other.problem)
    }

    pub fn files(&self, repository: &Repository) -> Option<Arc<Tree>> {
        self.0.get(&repository.key())?.files.clone()
    }

    pub fn history(&self, repository: &Repository) -> Option<(&str, &dyn Reader)> {
        let (tip, reader) = self.0.get(&repository.key())?.history.as_ref()?;
        Some((tip, &**reader))
    }

    pub fn snapshots(&self) -> impl Iterator<Item = crate::base::snapshot::ObjectId> {
        self.0.values().filter_map(|other| Some(other.files.as_ref()?.id()))
    }

    pub fn have_answered(&self) -> bool {
        self.0.values().all(|other| other.files.is_some() || other.problem.is_some())
    }

    pub fn wake(&self) {
        self.0.values().flat_map(|other| &other.watch).for_each(|(_, waker)| waker.wake());
    }

    /// What was copied in a transaction that failed is gone.
    pub fn forget_files(&mut self) {
        self.0.values_mut().for_each(|other| other.files = None);
    }
}

impl Other {
    fn report(&mut self, error: Option<SourceError>) {
        let at = Location::start_of(&redact(&self.repository.url));
        let problem = error.map(|mut error| {
            if error.hint == git::LOGIN_HINT {
                error.hint = "give the connector a `token` that may read the repository, and its `user`".to_owned();
            }
            Diagnostic::error(Code::Source, &at, error.message).hint(error.hint)
        });
        problem.iter().filter(|problem| self.problem.as_ref() != Some(problem)).for_each(super::observe::log);
        self.problem = problem;
    }
}

impl Core {
    /// A store that is pinned to a commit needs a copy of its own, whichever repository that is in.
    pub fn is_watched(&self, repository: &Repository) -> bool {
        repository.commit.is_none() && git::is_same_repository(&self.config.source.location, &repository.url)
    }

    /// Starts and ends watches, so that they are those that the tips ask for, with today's logins.
    pub fn watch_others(&mut self) {
        let mut before = std::mem::take(&mut self.others.0);
        for tip in self.world.tips.values() {
            for repository in tip.catalog.repositories().into_values() {
                let key = repository.key();
                if self.others.0.contains_key(&key) || self.is_watched(&repository) {
                    continue;
                }
                let login = self.login(&repository, &tip.catalog);
                let mut other = before.remove(&key).unwrap_or(Other {
                    repository,
                    watch: None,
                    files: None,
                    problem: None,
                    history: None,
                });
                if !other.watch.as_ref().is_some_and(|(used, _)| login.as_ref().is_ok_and(|login| *login == **used)) {
                    match login.and_then(|login| self.start_watch(&other.repository, login)) {
                        Ok(watch) => other.watch = Some(watch),
                        Err(why) => other.report(Some(SourceError::new(why, "check the connector's `token`"))),
                    }
                }
                self.others.0.insert(key, other);
            }
        }
    }

    /// The daemon's own token goes only to the host that it was given for.
    fn login(&self, repository: &Repository, catalog: &Catalog) -> Result<Credentials, String> {
        let (own, login) = (&self.config.source.credentials, &repository.connector.login);
        let (user, token) = (login.get("user"), login.get("token").or(login.get("password")));
        if token.is_none() && git::has_same_host(&self.config.source.location, &repository.url) {
            return Ok(own.clone());
        }
        let uses = user
            .into_iter()
            .chain(token)
            .flat_map(|text| text.expressions())
            .flat_map(|expression| &expression.secrets);
        let ciphertexts =
            uses.filter_map(|used| Some((used.id.clone()?, catalog.ciphertext(used.id.as_ref()?)?))).collect();
        let mut scope = Scope::default();
        scope.reveal(Arc::new(self.handle.secret_store.with(ciphertexts)));
        let [user, token] =
            [user, token].map(|text| text.map(|text| scope.render(text).map_err(|error| error.explain())).transpose());
        Ok(Credentials { user: user?, token: token?, token_file: None, ..own.clone() })
    }

    fn start_watch(
        &self,
        repository: &Repository,
        credentials: Credentials,
    ) -> Result<(Arc<Credentials>, Waker), String> {
        let filter = |pattern: Option<&str>| {
            NameFilter::try_from(Vec::from_iter(pattern.map(str::to_owned))).map_err(|error| error.to_string())
        };
        let everything = repository.commit.as_ref().map(|_| "**");
        let refs =
            WatchedRefs { branches: filter(everything.or(repository.branch.as_deref()))?, tags: filter(everything)? };
        let (key, handle, login) = (repository.key(), self.handle.clone(), Arc::new(credentials.clone()));
        let mirrors = handle.folder.mirrors().join(&ObjectId::sha256(key.as_bytes()).to_string()[..16]);
        std::fs::create_dir_all(&mirrors).map_err(|error| error.to_string())?;
        let mut config =
            SourceConfig { location: repository.url.clone(), refs, credentials, ..SourceConfig::default() };
        config.settled.is_repository = true;
        let (alive, once): (Weak<_>, _) = (Arc::downgrade(&login), self.config.once);
        let deliver =
            move |listing| alive.strong_count() > 0 && handle.send(Message::OtherListed(key.clone(), listing)) && !once;
        Ok((
            login,
            git::watch(Source::new(config, &mirrors), self.config.poll, deliver).map_err(|error| error.to_string())?,
        ))
    }

    pub fn observe_other(&mut self, key: &str, listing: Result<Listing, SourceError>) -> Result<(), StoreError> {
        let Some(other) = self.others.0.get(key) else { return Ok(()) };
        let read = match listing.and_then(|listing| Ok((self.read_other(&other.repository, &listing)?, listing))) {
            Ok(((commit, tree), listing)) => {
                match self.world.store.import(&tree, other.files.as_deref(), &*listing.reader) {
                    Err(StoreError::Files(error)) => {
                        Err(SourceError::new(format!("cannot copy it: {error}"), "belay tries again"))
                    }
                    stored => Ok(stored.map(|()| (commit, tree, listing.reader))?),
                }
            }
            Err(error) => Err(error),
        };
        let Some(other) = self.others.0.get_mut(key) else { return Ok(()) };
        other.report(read.as_ref().err().cloned());
        let Ok((commit, tree, reader)) = read else { return Ok(()) };
        other.history = Some((commit.id.clone(), reader));
        if other.files.as_ref() == Some(&tree) {
            return Ok(());
        }
        other.files = Some(tree);
        self.batch.news.push(format!(
            "{} is at {} {}",
            redact(&other.repository.url),
            short(&commit.id),
            commit.subject()
        ));
        for (name, tip) in self.world.tips.clone() {
            self.regraft(&name, &tip, Some(&tip))?.map_or(Ok(()), |new| self.set_tip(&name, new))?;
        }
        Ok(())
    }

    fn read_other(&self, repository: &Repository, listing: &Listing) -> Result<(Commit, Arc<Tree>), SourceError> {
        let branch = RefName::Branch(listing.first_branch.clone());
        let id = match &repository.commit {
            Some(pinned) => listing.refs.get(&RefName::Tag(pinned.clone())).unwrap_or(pinned),
            None => listing
                .refs
                .get(&branch)
                .ok_or_else(|| SourceError::new(format!("it has no {branch}"), "check the store's `branch`"))?,
        };
        if let Some(signers) = &self.config.allowed_signers {
            git::verify(signers, listing.reader.signature(id), self.world.now)?;
        }
        listing.reader.commit(id)
    }
}
