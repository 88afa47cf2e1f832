//! Checks that a daemon with some settings could do its work, and changes nothing.

mod clusters;
mod steps;

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::snapshot::{RefName, short};
use crate::base::text::count;
use crate::daemon::git::{self, Listing, Source, SourceError};
use crate::daemon::store::Store;
use crate::daemon::writer::Config;
use crate::model::plan::Revision;
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const LEAST_FREE_MIB: u64 = 512;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Check {
    /// `state`, `repository`, `tool`, `secret`, `cluster` or `delegate`.
    pub area: &'static str,
    pub subject: String,
    pub result: Grade,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

impl Check {
    fn of(area: &'static str, subject: impl Into<String>, found: Result<String, String>) -> Self {
        let (result, detail) = found.map_or_else(|why| (Grade::Failed, why), |what| (Grade::Ok, what));
        Self { area, subject: subject.into(), result, detail }
    }

    fn warning(area: &'static str, subject: impl Into<String>, detail: String) -> Self {
        Self { area, subject: subject.into(), result: Grade::Warning, detail }
    }
}

pub fn examine(config: &Config) -> std::io::Result<Vec<Check>> {
    let (folder, mirrors) = (StateFolder::at(&config.state), tempfile::tempdir()?);
    let (mut checks, location) = (vec![state(&folder)], crate::base::text::redact(&config.source.location));
    let unreadable = config.secrets_dir.iter().filter_map(|path| Some((path, std::fs::read_dir(path).err()?)));
    checks.extend(unreadable.map(|(path, error)| {
        Check::of("secret", path.display().to_string(), Err(format!("{error}; check `--secrets-dir`")))
    }));
    let explained = |error: SourceError| format!("{}; {}", error.message, error.hint);
    let found = Source::new(config.source.clone(), mirrors.path()).list().map_err(explained);
    let found = found.and_then(|listing| Ok((read_tip(config, &listing).map_err(explained)?, listing)));
    let ((name, tip), listing) = match found {
        Ok(found) => found,
        Err(why) => {
            checks.push(Check::of("repository", location, Err(why)));
            return Ok(checks);
        }
    };
    let errors = Vec::from_iter(tip.diagnostics.iter().filter(|problem| problem.is_error()));
    let what = format!("{name} is at {}, with {}", short(&tip.commit.id), count(tip.plans.len(), "pipeline"));
    let broken =
        |first| Err(format!("{what} and {}; `belay validate` shows them, from {first}", count(errors.len(), "error")));
    checks.push(Check::of("repository", location, errors.first().map_or(Ok(what.clone()), broken)));

    let secret_store =
        SecretStore::new(config.secrets_dir.clone(), config.age_key.clone().unwrap_or_else(|| folder.age_key()));
    let needs = steps::Needs { config, tip: &tip, git_ref: &name, objects: &*listing.reader, secret_store };
    checks.extend(
        [needs.tools(), needs.secrets(), needs.clusters(), needs.delegates()].into_iter().flat_map(BTreeSet::from_iter),
    );
    Ok(checks)
}

fn read_tip(config: &Config, listing: &Listing) -> Result<(RefName, Revision), SourceError> {
    let name = RefName::Branch(listing.first_branch.clone());
    let id = listing
        .refs
        .get(&name)
        .ok_or_else(|| SourceError::new(format!("it has no {name}"), "push one, or check `--branch`"))?;
    let signers = config.allowed_signers.as_ref();
    signers.map(|signers| git::verify(signers, listing.reader.signature(id), config.clock.now())).transpose()?;
    let (commit, tree) = listing.reader.commit(id)?;
    let tip = Revision::read(commit, tree, Some(&name), &*listing.reader);
    tip.map(|tip| (name, tip)).map_err(|error| SourceError::new(error.to_string(), "`git fsck` finds damage"))
}

fn state(folder: &StateFolder) -> Check {
    let (subject, whole) =
        (folder.path().display().to_string(), std::path::absolute(folder.path()).unwrap_or_default());
    let nearest = whole.ancestors().find(|path| path.exists()).unwrap_or(&whole);
    let found = (|| {
        let hint = "give `--state` a folder that belay's user may write to";
        tempfile::tempfile_in(nearest)
            .map_err(|error| format!("cannot write to {}: {error}; {hint}", nearest.display()))?;
        let free = StateFolder::at(&whole).room().unwrap_or(0);
        let has_database = folder.database().metadata().is_ok_and(|found| found.len() > 0);
        let opened = has_database.then(|| Store::open_for_reading(&folder.database()).and_then(|store| store.damage()));
        match opened {
            None if folder.has_lost_database() => {
                Err("its database is missing; move it away, and use `belay restore FILE`".to_owned())
            }
            Some(Ok(Some(damage))) => {
                Err(format!("the database is damaged: {damage}; move it away, and use `belay restore FILE`"))
            }
            Some(Err(error)) if !matches!(error, crate::daemon::store::StoreError::Older(_)) => {
                let found = crate::daemon::queries::Rejection::from(error);
                Err(format!("{}; {}", found.message, found.hint))
            }
            opened => Ok((free, if opened.is_some() { "the database is whole" } else { "no daemon has run here yet" })),
        }
    })();
    match found {
        Ok((free, _)) if free < LEAST_FREE_MIB => Check::warning("state", subject, format!("only {free} MiB are free")),
        found => Check::of("state", subject, found.map(|(free, what)| format!("{what}, and {free} MiB are free"))),
    }
}
