//! Pins what a kustomization takes from elsewhere: a chart's range, a remote base and a file at a URL.
//!
//! [`Pinner`] follows the kustomization's references as Kustomize will, through nested and remote bases, and rewrites
//! the copies on disk. A range becomes a version, a branch becomes a checkout of one commit, and a URL becomes a file in the folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::confinement::Confinement;
use super::fetch::{ChartAddress, Fetcher};
use super::kustomization_fields::{self as fields, Fields, texts_at, values_at};
use super::kustomize::{is_outage, outage};
use super::remote_base::RemoteBase;
use super::remote_file::RemoteFile;
use super::repository::Repository;
use crate::base::snapshot::ObjectId;
use crate::model::manifest::FileReferences;
use crate::system::files::entries;
use crate::system::progress::{Fallible, Fault};

/// More remote bases than this, one inside the other, must name each other in a circle.
const DEEPEST_NESTING: usize = 16;

/// Rewrites the copy of one source.
pub(super) struct Pinner<'a> {
    fetcher: Fetcher<'a>,
    repository: Repository<'a>,
    /// The folder that stands for the repository, without links.
    root: &'a Path,
    /// What confines the source as a whole.
    confinement: &'a Confinement,
    visited: BTreeSet<Place>,
    /// The content of each file from a URL, by the name that it has in the folders that use it.
    downloads: BTreeMap<String, Vec<u8>>,
    /// What each file or folder that belay has added stands for.
    stand_ins: BTreeMap<String, String>,
    checkouts: usize,
    rewritten_files: usize,
    may_fetch: bool,
    /// Whether Kustomize writes into the objects where they come from.
    has_origins: bool,
}

/// Where a kustomization is, and what its objects are for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    folder: PathBuf,
    /// The repository that has the folder. No path may lead out of it.
    boundary: PathBuf,
    /// How many remote bases lead here.
    depth: usize,
    /// If the objects are plugins' settings, the folder of the kustomization that runs the plugins. Paths in the
    /// settings start there.
    plugins_of: Option<PathBuf>,
}

impl<'a> Pinner<'a> {
    pub fn new(fetcher: Fetcher<'a>, repository: Repository<'a>, root: &'a Path, confinement: &'a Confinement) -> Self {
        Self {
            fetcher,
            repository,
            root,
            confinement,
            visited: BTreeSet::new(),
            downloads: BTreeMap::new(),
            stand_ins: BTreeMap::new(),
            checkouts: 0,
            rewritten_files: 0,
            may_fetch: false,
            has_origins: false,
        }
    }

    /// Pins the kustomization in a folder of the repository, and all that it leads to.
    pub fn pin(&mut self, folder: &Path) -> Fallible<()> {
        let Ok(folder) = self.root.join(folder).canonicalize() else { return Ok(()) };
        self.visit_folder(&Place { folder, boundary: self.root.to_owned(), depth: 0, plugins_of: None })
    }

    /// Tells whether the kustomization takes in content from elsewhere, or may do so where belay cannot follow it.
    pub fn may_fetch(&self) -> bool {
        self.may_fetch
    }

    /// Puts the addresses that the user wrote back into a complaint of Kustomize's.
    pub fn restore_names(&self, complaint: &str) -> String {
        let mut restored = complaint.to_owned();
        for (stand_in, name) in &self.stand_ins {
            restored = restored.replace(stand_in, name);
        }
        restored
    }

    fn visit_folder(&mut self, place: &Place) -> Fallible<()> {
        if !self.visited.insert(place.clone()) {
            return Ok(());
        }
        let paths = entries(&place.folder).map(|entry| entry.path());
        let kustomizations: Vec<PathBuf> = paths.filter(|path| FileReferences::is_kustomization(path)).collect();
        for file in kustomizations {
            self.rewrite(&file, place, |pinner, kustomization| pinner.pin_kustomization(kustomization, &file, place))?;
        }
        Ok(())
    }

    /// Has `edit` change each document of a file, and writes the file again if any has changed.
    ///
    /// A confined file is always written again. Parsers differ in corners of YAML, and Kustomize must find nothing in
    /// the file that has not been checked.
    fn rewrite(
        &mut self,
        file: &Path,
        place: &Place,
        mut edit: impl FnMut(&mut Self, &mut Value) -> Fallible<()>,
    ) -> Fallible<()> {
        let Some(real_file) = self.resolve(file, place)? else { return Ok(()) };
        let written = fields::read(&fs::read(real_file)?).map_err(|problem| {
            let name = self.describe(file, place);
            format!("cannot read {name} to pin what it names: line {}: {}", problem.at.line, problem.message)
        })?;
        let mut pinned = written.clone();
        for document in &mut pinned {
            edit(self, document)?;
        }
        if pinned != written || self.connector_of(file).is_some() {
            replace_file(file, fields::write(&pinned).as_bytes())?;
            self.rewritten_files += 1;
        }
        Ok(())
    }

    fn pin_kustomization(&mut self, kustomization: &mut Value, file: &Path, place: &Place) -> Fallible<()> {
        self.has_origins |= fields::asks_for_origins(kustomization);
        self.pin_fields(kustomization, &fields::OF_KUSTOMIZATION, file, &place.folder)?;
        for list in fields::RESOURCES {
            for entry in texts_at(kustomization, list) {
                self.pin_entry(entry, file, place)?;
            }
        }
        let for_plugins = Place { plugins_of: Some(place.folder.clone()), ..place.clone() };
        for list in fields::PLUGINS {
            for entry in texts_at(kustomization, list) {
                match fields::read_objects(entry.as_bytes()) {
                    Some(settings) => self.pin_inline_plugins(entry, &settings, file, &for_plugins)?,
                    None => self.pin_entry(entry, file, &for_plugins)?,
                }
            }
        }
        Ok(())
    }

    fn pin_inline_plugins(
        &mut self,
        entry: &mut String,
        written: &[Value],
        file: &Path,
        place: &Place,
    ) -> Fallible<()> {
        let mut pinned = written.to_vec();
        for settings in &mut pinned {
            self.pin_plugin(settings, file, &place.folder)?;
        }
        if pinned != written || self.connector_of(file).is_some() {
            *entry = fields::write(&pinned);
        }
        // If Kustomize finds the settings incomplete, it takes their text for a path.
        if !entry.is_empty() && place.folder.join(&*entry).exists() {
            self.visit_path(entry, file, place)?;
        }
        Ok(())
    }

    fn pin_plugin(&mut self, settings: &mut Value, file: &Path, folder: &Path) -> Fallible<()> {
        for item in values_at(settings, "items") {
            self.pin_plugin(item, file, folder)?;
        }
        self.pin_fields(settings, &fields::OF_PLUGIN, file, folder)
    }

    /// Pins the files and charts that a document of `file` names. Its paths start at `folder`.
    fn pin_fields(&mut self, document: &mut Value, fields: &Fields, file: &Path, folder: &Path) -> Fallible<()> {
        for field in fields.files {
            for path in texts_at(document, field) {
                if let Some(stand_in) = self.pin_file(path, file, folder)? {
                    *path = stand_in;
                }
            }
        }
        for field in fields.keyed_files {
            for entry in texts_at(document, field) {
                let last_part = entry.rsplit('/').next().unwrap_or_default();
                let (key, path) = entry.split_once('=').unwrap_or((last_part, entry));
                if let Some(stand_in) = self.pin_file(path, file, folder)? {
                    *entry = format!("{key}={stand_in}");
                }
            }
        }
        // A confined kustomization may not use charts, so none is fetched for it.
        if !self.confinement.is_confined() {
            for field in fields.charts {
                for chart in values_at(document, field) {
                    // Besides its repository, a chart's values may be at an address.
                    self.may_fetch |= chart.to_string().contains("://");
                    pin_chart(chart, self.fetcher)?;
                }
            }
        }
        Ok(())
    }

    /// If `path` is a URL, puts its pinned content into `folder`, and returns the name that it has there.
    fn pin_file(&mut self, path: &str, named_in: &Path, folder: &Path) -> Fallible<Option<String>> {
        // Two kustomizations may share a plugin's settings, which have then been rewritten for the first.
        if let Some(content) = self.downloads.get(path) {
            replace_file(&folder.join(path), content)?;
            return Ok(None);
        }
        let Some(remote) = RemoteFile::parse(path) else { return Ok(None) };
        self.refuse_if_confined(named_in, "name a file by its URL")?;
        let content = self.fetcher.file(remote)?;
        self.add_download(remote, content, folder).map(Some)
    }

    fn add_download(&mut self, remote: RemoteFile, content: Vec<u8>, folder: &Path) -> Fallible<String> {
        self.may_fetch = true;
        self.fetcher.pin_file(remote, &content)?;
        // Only someone who knows the content can name the file, and so have it copied.
        let stand_in = format!(".belay-{}", ObjectId::sha256(&content));
        replace_file(&folder.join(&stand_in), &content)?;
        self.stand_ins.insert(stand_in.clone(), remote.name());
        self.downloads.insert(stand_in.clone(), content);
        Ok(stand_in)
    }

    /// Pins an item of a list such as `resources`, which is a file or a folder, here or elsewhere.
    fn pin_entry(&mut self, entry: &mut String, named_in: &Path, place: &Place) -> Fallible<()> {
        match (RemoteFile::parse(entry), RemoteBase::parse(entry)) {
            (Some(file), Some(base)) => *entry = self.pin_file_or_base(file, &base, named_in, place)?,
            // Kustomize tries a file first. With `./`, it cannot go on to try the address.
            (None, Some(_)) if place.folder.join(&*entry).is_file() => {
                entry.insert_str(0, "./");
                self.pin_path(entry, named_in, place)?;
            }
            (None, Some(base)) => *entry = self.pin_base(&base, named_in, place)?,
            (Some(_), None) => {
                if let Some(stand_in) = self.pin_file(entry, named_in, &place.folder)? {
                    self.visit_path(&stand_in, named_in, place)?;
                    *entry = stand_in;
                }
            }
            (None, None) => self.pin_path(entry, named_in, place)?,
        }
        Ok(())
    }

    /// Follows an entry that belay takes for a path, and sees to it that Kustomize takes it for nothing else.
    fn pin_path(&mut self, entry: &mut String, named_in: &Path, place: &Place) -> Fallible<()> {
        let exists = place.folder.join(&*entry).exists();
        // Without a colon, a text can be neither a URL nor a plugin's settings.
        if entry.contains(':') {
            if !exists || place.plugins_of.is_some() {
                self.refuse_if_confined(named_in, "name an address of this form")?;
            }
            if !exists {
                let name = self.describe(named_in, place);
                return Err(format!("{name} names `{entry}`, which is no file or folder, and cannot be pinned").into());
            }
        }
        if exists {
            return self.visit_path(entry, named_in, place);
        }
        // Kustomize will say that the path is missing.
        entry.insert_str(0, "./");
        Ok(())
    }

    /// Kustomize takes an `https` address for a file if it serves objects, and otherwise for a repository.
    fn pin_file_or_base(
        &mut self,
        file: RemoteFile,
        base: &RemoteBase,
        named_in: &Path,
        place: &Place,
    ) -> Fallible<String> {
        if self.fetcher.has_pinned_base(base) || self.connector_of(named_in).is_some() {
            return self.pin_base(base, named_in, place);
        }
        let is_pinned_file = self.fetcher.has_pinned_file(file);
        match self.fetcher.file(file) {
            Ok(content) if is_pinned_file || fields::read_objects(&content).is_some() => {
                let stand_in = self.add_download(file, content, &place.folder)?;
                self.visit_path(&stand_in, named_in, place)?;
                Ok(stand_in)
            }
            Ok(_) => self.pin_base(base, named_in, place),
            Err(fault) if is_pinned_file => Err(fault),
            Err(as_file) => self.pin_base(base, named_in, place).map_err(|as_base| match (as_file, as_base) {
                (outage @ Fault::Unreachable(_), Fault::Program(_) | Fault::Other(_)) => outage,
                (as_file, Fault::Program(as_base) | Fault::Other(as_base)) => {
                    format!("{as_file}, and as a remote base: {as_base}").into()
                }
                (_, as_base) => as_base,
            }),
        }
    }

    /// Fetches a base at its pinned commit, pins what the base names in turn, and returns what to write in its place.
    fn pin_base(&mut self, base: &RemoteBase, named_in: &Path, place: &Place) -> Fallible<String> {
        self.may_fetch = true;
        if base.is_on_this_machine() {
            self.refuse_if_confined(named_in, "name a repository on belay's machine")?;
        }
        self.refuse_built_plugins(named_in, place)?;
        if place.depth == DEEPEST_NESTING {
            return Err(format!("the remote base {} leads back to itself", base.name()).into());
        }
        let stand_in = format!(".belay-base-{}-", self.checkouts);
        self.checkouts += 1;
        let checkout = place.folder.join(&stand_in);
        let commit = self.fetcher.check_out(base, &checkout).map_err(recognize_outage)?;
        self.stand_ins.insert(stand_in.clone(), base.name());

        let rewritten_before = self.rewritten_files;
        let inside = Place { folder: checkout.clone(), boundary: checkout, depth: place.depth + 1, ..place.clone() };
        self.visit_path(&format!("./{}", base.folder), named_in, &inside)?;
        // To name the address as the objects' origin, Kustomize must fetch the base itself. A confined kustomization
        // never gets the address: Kustomize would first try to download it as a file.
        let needs_checkout = self.rewritten_files != rewritten_before || self.connector_of(named_in).is_some();
        if self.has_origins
            && !needs_checkout
            && self.fetcher.fetch_by_id(&commit, &inside.boundary).map_err(recognize_outage)?
        {
            return Ok(base.at_commit(&commit));
        }
        Ok(format!("{stand_in}/{}", base.folder))
    }

    /// Follows a path to another kustomization, or to a plugin's settings.
    fn visit_path(&mut self, path: &str, named_in: &Path, place: &Place) -> Fallible<()> {
        let Some(found) = self.resolve(&place.folder.join(path), place)? else { return Ok(()) };
        if found.is_dir() {
            self.may_fetch |= place.plugins_of.is_some();
            self.refuse_built_plugins(named_in, place)?;
            return self.visit_folder(&Place { folder: found, ..place.clone() });
        }
        let Some(folder) = &place.plugins_of else { return Ok(()) };
        self.rewrite(&found, place, |pinner, settings| pinner.pin_plugin(settings, &found, folder))
    }

    /// Follows the links in a path. Returns `None` if nothing is there.
    ///
    /// Kustomize keeps a remote base inside its repository only if it has fetched the base itself.
    fn resolve(&self, path: &Path, place: &Place) -> Fallible<Option<PathBuf>> {
        let Ok(found) = path.canonicalize() else { return Ok(None) };
        if found.starts_with(&place.boundary) {
            return Ok(Some(found));
        }
        let written = self.restore_names(&path.display().to_string());
        Err(format!("{written} is outside its repository").into())
    }

    /// Names a file by its path in the repository, or in its remote base.
    fn describe(&self, file: &Path, place: &Place) -> String {
        let path = file.strip_prefix(&place.boundary).unwrap_or(file).display();
        if place.depth == 0 {
            return path.to_string();
        }
        let stand_in = place.boundary.file_name().unwrap_or_default().to_string_lossy();
        format!("{path} of the remote base {}", self.restore_names(&stand_in))
    }

    /// A kustomization that builds a plugin's settings could patch a URL into them, where belay does not see it.
    fn refuse_built_plugins(&self, named_in: &Path, place: &Place) -> Fallible<()> {
        if place.plugins_of.is_none() {
            return Ok(());
        }
        self.refuse_if_confined(named_in, "take a plugin's settings from a folder")
    }

    /// Another team's files must not read what only belay's machine can reach.
    fn refuse_if_confined(&self, file: &Path, action: &str) -> Fallible<()> {
        let Some(connector) = self.connector_of(file) else { return Ok(()) };
        let hint = "to allow that, give the connector `trusted: true`";
        Err(Fault::mistake(format!("the files of the connector `{connector}` may not {action}"), hint))
    }

    /// A remote base is fetched into the folder that names it, and so is confined as that folder is.
    fn connector_of(&self, file: &Path) -> Option<String> {
        let in_repository = file.strip_prefix(self.root).ok()?;
        self.repository.confinement_of(in_repository).connector().cloned()
    }
}

fn recognize_outage(fault: Fault) -> Fault {
    match fault {
        Fault::Program(complaint) if is_outage(&complaint) => outage(&complaint),
        other => other,
    }
}

fn pin_chart(chart: &mut Value, fetcher: Fetcher) -> Fallible<()> {
    // `helmChartInflationGenerator` has keys of its own.
    let is_of_old_form = chart.get("chartName").is_some();
    let [repository_key, name_key, version_key] =
        if is_of_old_form { ["chartRepoUrl", "chartName", "chartVersion"] } else { ["repo", "name", "version"] };
    let Some(repository) = chart[repository_key].as_str() else { return Ok(()) };
    let Some(name) = chart[name_key].as_str() else { return Ok(()) };
    let address = ChartAddress {
        url: Some(repository.to_owned()),
        name: name.to_owned(),
        version: chart[version_key].as_str().map(str::to_owned),
        ..ChartAddress::default()
    };
    if let Some(version) = fetcher.pinned_version(&address)? {
        chart[version_key] = version.into();
    }
    Ok(())
}

/// Writes a file anew. What is there may be a remote base's link, which must not be followed.
fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    fs::write(path, content)
}
