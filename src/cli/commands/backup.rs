//! `belay backup`, `belay restore` and `belay prune`.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use super::act::Sending;
use crate::cli::client::{Connection, in_state_home};
use crate::cli::output::{self, say};
use crate::cli::{Failure, Outcome};
use crate::daemon::{self, Pruned};
use crate::report::Rejection;
use crate::runner::bundle;
use crate::store::{StateFolder, Store};
use crate::text::count;

/// The archive's last entry, so that one that is cut short can be told.
const END: &str = "complete";

#[derive(clap::Args)]
pub struct Backup {
    /// The tar file to write, or - for standard output
    file: PathBuf,
    /// Leave out the steps' logs
    #[arg(long)]
    without_logs: bool,
    /// The daemon's state folder [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `belay backup` wrote, or - for standard input
    file: PathBuf,
    /// A folder that holds no state yet [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Prune {
    #[command(flatten)]
    sending: Sending,
}

/// Lists what is kept beside the database. Mirrors and workspaces are made again.
fn lasting(folder: &StateFolder) -> [PathBuf; 5] {
    [folder.token(), folder.age_key(), folder.releases(), folder.inventories(), folder.logs()]
}

impl Backup {
    pub fn run(self) -> Outcome {
        let folder = Connection::local(self.state.clone())?;
        if !folder.database().exists() {
            return Err(Failure::new(
                format!("there is no state in {}", folder.path().display()),
                "run this on the daemon's machine, with its `--state`",
            ));
        } else if self.file == Path::new("-") && io::stdout().is_terminal() {
            return Err(Failure::new("a backup is not for a terminal", "name a file, or redirect the output"));
        }
        // The files are read after the database, so they have all that it names.
        let scratch = tempfile::Builder::new().prefix("backup-").tempdir_in(folder.path())?;
        let copy = StateFolder::at(scratch.path());
        Store::open_for_reading(&folder.database())
            .and_then(|store| store.copy_to(&copy.database()))
            .map_err(Rejection::from)?;
        fs::write(scratch.path().join(END), "")?;
        let kept = lasting(&folder).into_iter().filter(|path| !self.without_logs || *path != folder.logs());
        let paths = [scratch.path().join(END), copy.database()].into_iter().chain(kept);
        let roots = Vec::from_iter(paths.filter_map(|path| Some((PathBuf::from(path.file_name()?), path))));
        if self.file == Path::new("-") {
            return bundle::pack(&roots, BufWriter::new(io::stdout().lock()))
                .map(drop)
                .map_err(|error| Failure::new(format!("the backup is not whole: {error}"), ""));
        }
        let write = || {
            let file =
                tempfile::NamedTempFile::new_in(std::path::absolute(&self.file)?.parent().unwrap_or(&self.file))?;
            bundle::pack(&roots, BufWriter::new(file.as_file()))?;
            file.as_file().sync_all().and_then(|()| file.persist(&self.file).map_err(io::Error::from))
        };
        write().map_err(|error| {
            Failure::new(
                format!("cannot write {}: {error}", self.file.display()),
                "check its folder and the free space",
            )
        })?;
        Ok(writeln!(
            io::stderr(),
            "wrote {}; it holds the admin token and the age key, so keep it as a secret",
            self.file.display()
        )?)
    }
}

impl Restore {
    pub fn run(self) -> Outcome {
        let folder = StateFolder::create(&self.state.map_or_else(|| in_state_home("belay"), Ok)?)?;
        let _lock = folder.try_lock()?.filter(|_| !folder.database().exists()).ok_or_else(|| {
            Failure::new(
                format!("{} holds a state already", folder.path().display()),
                "stop its daemon and move it away, or give another `--state`",
            )
        })?;
        let unfit = |why: &dyn std::fmt::Display| {
            Failure::new(
                format!("cannot restore {}: {why}", self.file.display()),
                "give it a whole file from `belay backup`, not compressed",
            )
        };
        let input: Box<dyn Read> = if self.file == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.file).map_err(|error| unfit(&error))?)
        };
        let scratch = tempfile::Builder::new().prefix("restore-").tempdir_in(folder.path())?;
        let copy = StateFolder::at(scratch.path());
        tar::Archive::new(BufReader::new(input))
            .unpack(copy.path())
            .map_err(|error| unfit(&crate::text::causes(&error)))?;
        if !copy.path().join(END).exists() || !copy.database().exists() {
            return Err(unfit(&"it is cut short, or is no backup"));
        }
        let store = Store::open(&copy.database()).map_err(|error| unfit(&error))?;
        store.damage().map_err(|error| unfit(&error))?.map_or(Ok(()), |damage| Err(unfit(&damage)))?;
        store
            .set_setting(daemon::RESTORED, &true)
            .and_then(|()| daemon::delete_orphaned_folders(&copy, &store))
            .map_err(Rejection::from)?;
        drop(store);
        fs::set_permissions(copy.database(), std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        // The database comes last, so a restore that is cut off can be run again.
        for (from, to) in lasting(&copy).into_iter().zip(lasting(&folder)).filter(|(from, _)| from.exists()) {
            crate::runner::remove_all(&to).and_then(|()| fs::rename(from, to))?;
        }
        rustix::fs::sync();
        ["-wal", "-shm"]
            .iter()
            .try_for_each(|end| crate::runner::remove_all(format!("{}{end}", folder.database().display()).as_ref()))?;
        fs::rename(copy.database(), folder.database())?;
        Ok(say!(
            "restored {}\nthe daemon starts frozen: compare `belay status` with what is live, then run `belay unfreeze`",
            folder.path().display()
        )?)
    }
}

impl Prune {
    pub fn run(self) -> Outcome {
        let answer = self.sending.connection.open()?.call(reqwest::Method::POST, "prune")?;
        if self.sending.format.json {
            return Ok(output::json(&answer)?);
        }
        let Pruned { runs, releases, logs, objects } = serde_json::from_value(answer).unwrap_or_default();
        Ok(say!(
            "deleted {}, {}, {} and {} of snapshots",
            count(runs, "run"),
            count(releases, "release"),
            count(logs, "log"),
            count(objects, "object")
        )?)
    }
}
