//! Watches the other repositories that git stores name, each on a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Scope, Template};
use crate::base::snapshot::{Commit, NameFilter, ObjectId, RefName, Tree, short};
use crate::base::text::redact;
use crate::base::time::Time;
use crate::daemon::config::Config;
use crate::daemon::git::{self, Credentials, Listing, Reader, Source, SourceConfig, SourceError, Waker, WatchedRefs};
use crate::daemon::notifications::activity::log_problem;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Handle, Message};
use crate::model::catalog::{Catalog, Repository};

/// The newest files of each other repository, and the threads that fetch them.
pub(crate) struct OtherRepositories {
    /// By [`Repository::key`].
    repositories: BTreeMap<String, OtherRepository>,
    /// The watched repository.
    source: SourceConfig,
    allowed_signers: Option<PathBuf>,
    poll: Duration,
    once: bool,
    handle: Handle,
}

struct OtherRepository {
    repository: Repository,
    watch: Option<Watch>,
    /// Its newest files. They are in the store already. `None` until it has been read.
    files: Option<Arc<Tree>>,
    problem: Option<Diagnostic>,
    /// The id of its newest commit, and the means to read the commits before that.
    history: Option<(String, Box<dyn Reader>)>,
}

/// A thread that polls one repository.
struct Watch {
    /// The thread ends once this is dropped.
    credentials: Arc<Credentials>,
    waker: Waker,
}

#[derive(Debug, thiserror::Error)]
enum StartWatchError {
    #[error("{0}")]
    RenderLogin(String),
    #[error("{0}")]
    BranchPattern(String),
    #[error(transparent)]
    CreateMirror(io::Error),
    #[error(transparent)]
    StartThread(io::Error),
}

impl OtherRepositories {
    pub fn new(config: &Config, handle: Handle) -> Self {
        Self {
            repositories: BTreeMap::new(),
            source: config.source.clone(),
            allowed_signers: config.allowed_signers.clone(),
            poll: config.poll,
            once: config.once,
            handle,
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.repositories.values().flat_map(|other| &other.problem)
    }

    pub fn files(&self, repository: &Repository) -> Option<Arc<Tree>> {
        self.repositories.get(&repository.key())?.files.clone()
    }

    /// Returns the id of a repository's newest commit and its reader, once it has answered.
    pub fn history(&self, repository: &Repository) -> Option<(&str, &dyn Reader)> {
        let (tip, reader) = self.repositories.get(&repository.key())?.history.as_ref()?;
        Some((tip, &**reader))
    }

    /// Lists each repository's newest snapshot, which pruning must keep even if no tip has mounted it yet.
    pub fn snapshots(&self) -> impl Iterator<Item = ObjectId> {
        self.repositories.values().filter_map(|other| Some(other.files.as_ref()?.id()))
    }

    /// Tells whether every repository has been read, or has failed to be.
    pub fn have_answered(&self) -> bool {
        self.repositories.values().all(|other| other.files.is_some() || other.problem.is_some())
    }

    /// Has every repository fetched now.
    pub fn wake(&self) {
        for watch in self.repositories.values().flat_map(|other| &other.watch) {
            watch.waker.wake();
        }
    }

    /// Has all files copied again, as what a failed transaction copied is gone from the store.
    pub fn forget_files(&mut self) {
        for other in self.repositories.values_mut() {
            other.files = None;
        }
    }

    /// Tells whether a git store only names the watched repository, and so needs no watch of its own.
    ///
    /// A store that is pinned to a commit needs a copy of its own, whichever repository that is in.
    pub fn is_watched_repository(&self, repository: &Repository) -> bool {
        repository.commit.is_none() && git::is_same_repository(&self.source.location, &repository.url)
    }

    /// Starts and ends watches, so that they are those that the tips ask for, with today's logins.
    pub fn update_watches(&mut self, daemon: &DaemonState) {
        let mut before = std::mem::take(&mut self.repositories);
        for tip in daemon.tips.values() {
            for repository in tip.catalog.repositories().into_values() {
                let key = repository.key();
                if self.repositories.contains_key(&key) || self.is_watched_repository(&repository) {
                    continue;
                }
                let credentials = self.credentials_for(&repository, &tip.catalog);
                let mut other = before.remove(&key).unwrap_or_else(|| OtherRepository::new(repository));
                if let Err(error) = credentials.and_then(|credentials| self.ensure_watch(&mut other, credentials)) {
                    other.set_problem(SourceError::new(error.to_string(), "check the connector's `token`"));
                }
                self.repositories.insert(key, other);
            }
        }
    }

    /// Returns the login for a repository: its connector's user and token, with the daemon's settings for ssh.
    fn credentials_for(&self, repository: &Repository, catalog: &Catalog) -> Result<Credentials, StartWatchError> {
        let login = &repository.connector.login;
        let user = login.get("user");
        let token = login.get("token").or(login.get("password"));
        // The daemon's own token goes only to the host that it was given for.
        if token.is_none() && git::has_same_host(&self.source.location, &repository.url) {
            return Ok(self.source.credentials.clone());
        }
        let expressions = user.into_iter().chain(token).flat_map(|text| text.expressions());
        let secret_ids = expressions.flat_map(|expression| &expression.secrets).filter_map(|used| used.id.as_ref());
        let ciphertexts = secret_ids.filter_map(|id| Some((id.clone(), catalog.ciphertext(id)?))).collect();
        let mut scope = Scope::default();
        scope.set_secrets(Arc::new(self.handle.secret_store.with(ciphertexts)));

        let render =
            |text: &Template| scope.render(text).map_err(|error| StartWatchError::RenderLogin(error.explain()));
        let user = user.map(render).transpose();
        let token = token.map(render).transpose();
        Ok(Credentials { user: user?, token: token?, token_file: None, ..self.source.credentials.clone() })
    }

    /// Starts a watch, unless the repository has one with these credentials.
    fn ensure_watch(&self, other: &mut OtherRepository, credentials: Credentials) -> Result<(), StartWatchError> {
        if other.watch.as_ref().is_none_or(|watch| *watch.credentials != credentials) {
            other.watch = Some(self.start_watch(&other.repository, credentials)?);
        }
        Ok(())
    }

    /// Starts the thread that polls a repository. It ends after the returned watch is dropped, or with `--once`, after
    /// its first listing.
    fn start_watch(&self, repository: &Repository, credentials: Credentials) -> Result<Watch, StartWatchError> {
        let refs = refs_to_fetch(repository)?;
        let key = repository.key();
        let mirrors = self.handle.folder.mirrors().join(&ObjectId::sha256(key.as_bytes()).to_string()[..16]);
        std::fs::create_dir_all(&mirrors).map_err(StartWatchError::CreateMirror)?;
        let mut config = SourceConfig {
            location: repository.url.clone(),
            refs,
            credentials: credentials.clone(),
            ..SourceConfig::default()
        };
        config.settled.is_repository = true;

        let credentials = Arc::new(credentials);
        let alive = Arc::downgrade(&credentials);
        let handle = self.handle.clone();
        let once = self.once;
        let deliver =
            move |listing| alive.strong_count() > 0 && handle.send(Message::OtherListed(key.clone(), listing)) && !once;
        let waker =
            git::watch(Source::new(config, &mirrors), self.poll, deliver).map_err(StartWatchError::StartThread)?;
        Ok(Watch { credentials, waker })
    }

    /// Takes in one look at another repository. Returns whether its files have changed.
    pub(in crate::daemon::writer) fn take_listing(
        &mut self,
        transaction: &mut Transaction,
        key: &str,
        listing: Result<Listing, SourceError>,
    ) -> Result<bool, StoreError> {
        let Some(other) = self.repositories.get_mut(key) else { return Ok(false) };
        let signers = self.allowed_signers.as_ref();
        let read = listing.and_then(|listing| other.read_newest(listing, signers, transaction.daemon.now));
        let Newest { commit, tree, reader } = match read {
            Ok(newest) => newest,
            Err(error) => {
                other.set_problem(error);
                return Ok(false);
            }
        };
        match transaction.daemon.store.objects().import(&tree, other.files.as_deref(), &*reader) {
            Ok(()) => {}
            Err(StoreError::Files(error)) => {
                other.set_problem(SourceError::new(format!("cannot copy it: {error}"), "belay tries again"));
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        other.problem = None;
        other.history = Some((commit.id.clone(), reader));
        if other.files.as_ref() == Some(&tree) {
            return Ok(false);
        }
        other.files = Some(tree);
        transaction.log(format!("{} is at {} {}", redact(&other.repository.url), short(&commit.id), commit.subject()));
        Ok(true)
    }
}

/// The commit that a git store asks for, as of one listing.
struct Newest {
    commit: Commit,
    tree: Arc<Tree>,
    reader: Box<dyn Reader>,
}

impl OtherRepository {
    fn new(repository: Repository) -> Self {
        Self { repository, watch: None, files: None, problem: None, history: None }
    }

    /// Reads the commit that the store asks for: its pin, or else its branch's tip. With `signers`, it must be signed.
    fn read_newest(&self, listing: Listing, signers: Option<&PathBuf>, now: Time) -> Result<Newest, SourceError> {
        let branch = RefName::Branch(listing.first_branch.clone());
        let id = match (&self.repository.commit, listing.refs.get(&branch)) {
            // A pin is a tag's name or a commit's id.
            (Some(pin), _) => listing.refs.get(&RefName::Tag(pin.clone())).unwrap_or(pin),
            (None, Some(id)) => id,
            (None, None) => return Err(SourceError::new(format!("it has no {branch}"), "check the store's `branch`")),
        };
        if let Some(signers) = signers {
            git::verify(signers, listing.reader.signature(id), now)?;
        }
        let (commit, tree) = listing.reader.commit(id)?;
        Ok(Newest { commit, tree, reader: listing.reader })
    }

    /// Keeps a problem for `belay status`, and logs it if it is new.
    fn set_problem(&mut self, mut error: SourceError) {
        if error.kind == git::SourceErrorKind::LoginRefused {
            error.hint = "give the connector a `token` that may read the repository, and its `user`".to_owned();
        }
        let at = Location::start_of(&redact(&self.repository.url));
        let problem = Diagnostic::error(Code::Source, &at, error.message).hint(error.hint);
        if self.problem.as_ref() != Some(&problem) {
            log_problem(&problem);
        }
        self.problem = Some(problem);
    }
}

/// Returns the refs to fetch for a store. A pinned commit may be on any branch or tag, so all of them are fetched for
/// it.
fn refs_to_fetch(repository: &Repository) -> Result<WatchedRefs, StartWatchError> {
    let filter = |pattern: Option<&str>| {
        let patterns = Vec::from_iter(pattern.map(str::to_owned));
        NameFilter::try_from(patterns).map_err(|error| StartWatchError::BranchPattern(error.to_string()))
    };
    if repository.commit.is_some() {
        Ok(WatchedRefs { branches: filter(Some("**"))?, tags: filter(Some("**"))?, ..WatchedRefs::default() })
    } else {
        Ok(WatchedRefs {
            branches: filter(repository.branch.as_deref())?,
            tags: filter(None)?,
            ..WatchedRefs::default()
        })
    }
}
