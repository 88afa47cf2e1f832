//! Renders kustomizations with `kustomize build`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::{Captures, Regex};
use serde_json::Value;

use super::confinement::SecretLimit;
use super::copies::SourceCopies;
use super::evaluator::Evaluator;
use super::fetch::Fetcher;
use super::helm::is_repository_outage;
use super::named_secrets;
use super::pinning::Pinner;
use super::repository::Repository;
use super::sources::Source;
use crate::base::diagnostic::{Code, Location};
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::path_text;
use crate::base::yaml;
use crate::model::manifest::{self, FileReferences, Object, Reader, YamlOrigin, entries, text};
use crate::system::progress::{Fallible, Fault};
use crate::system::tools::Tools;

/// The subfolder where a kustomization gets copies of the files that it names outside its own folder.
const IMPORTS_FOLDER: &str = ".belay-files";

/// Renders the sources that are kustomizations. Their expressions are evaluated in what Kustomize has built.
pub(super) struct Kustomizations<'a> {
    pub tools: &'a Tools<'a>,
    pub fetcher: Fetcher<'a>,
    pub copies: SourceCopies<'a>,
    pub repository: Repository<'a>,
    pub evaluator: &'a Evaluator<'a>,
}

/// What Kustomize has built.
struct Built {
    text: String,
    /// The secrets that its expressions may read.
    limit: SecretLimit,
}

impl Kustomizations<'_> {
    pub fn render(&self, source: &Source, folder: &Path, reader: &Reader) -> Fallible<Vec<Object>> {
        let file = path_text(&folder.join("kustomization.yaml"));
        let Built { text: built, limit } =
            self.build(source, folder).map_err(|fault| self.copies.reword(fault, source, &file))?;
        let start = Location::start_of(&file);
        let read_objects = |spelling| {
            let embedded = Embedded::new(&built, &start, spelling);
            let read = || Ok(reader.objects(&embedded, &file, YamlOrigin::Generated)?);
            self.read_confined(source, &limit, &built, &embedded, read)
        };
        if source.is_literal {
            return read_objects(Spelling::None);
        }
        let mut objects = read_objects(Spelling::Both)?;
        let as_built = read_objects(Spelling::None)?;
        for (object, as_built) in objects.iter_mut().zip(&as_built) {
            if object.is("Secret") {
                self.evaluate_secret_data(source, &limit, object, as_built, &start, reader)?;
            }
        }
        Ok(objects)
    }

    /// Evaluates the expressions that a `secretGenerator` has hidden in base64.
    ///
    /// They are taken from the Secret `as_built`, so that the value of an expression is never evaluated in turn.
    fn evaluate_secret_data(
        &self,
        source: &Source,
        limit: &SecretLimit,
        secret: &mut Object,
        as_built: &Object,
        start: &Location,
        reader: &Reader,
    ) -> Fallible<()> {
        for (key, encoded) in entries(&as_built.body["data"]) {
            let Some(decoded) = decode_text(encoded) else { continue };
            if find_expression(&decoded).is_none() {
                continue;
            }
            let embedded = Embedded::new(&decoded, start, Spelling::Both);
            let evaluated = self.read_confined(source, limit, &decoded, &embedded, || Ok(reader.text(&embedded)?))?;
            manifest::put(&mut secret.body, &["data", key], BASE64_STANDARD.encode(evaluated).into());
        }
        Ok(())
    }

    /// Has `read` evaluate `embedded`, which is made from the text `built`, with the secrets that `limit` allows.
    fn read_confined<T>(
        &self,
        source: &Source,
        limit: &SecretLimit,
        built: &str,
        embedded: &Embedded,
        read: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        match self.evaluator.limited(limit, embedded, read) {
            // The lines of what Kustomize has built mean nothing to the user.
            Err(Fault::File(mut problem)) if problem.code == Code::Expression => {
                let expression = expression_on_line(built, problem.at.line);
                match expression.and_then(|expression| self.find_in_files(source, expression)) {
                    Some(location) => problem.at = location,
                    None => problem.at.line = 1,
                }
                Err(Fault::File(problem))
            }
            result => result,
        }
    }

    fn find_in_files(&self, source: &Source, expression: &str) -> Option<Location> {
        for (path, file) in &source.payload.files {
            let Ok(text) = self.repository.text(*file) else { continue };
            if let Some(offset) = text.find(expression) {
                let mut location = Location::start_of(&path_text(path));
                location.line += text[..offset].matches('\n').count();
                return Some(location);
            }
        }
        None
    }

    fn build(&self, source: &Source, folder: &Path) -> Fallible<Built> {
        let root = self.copies.write_afresh(source)?.canonicalize()?;
        let mut pinner = Pinner::new(self.fetcher, self.repository, &root, &source.confinement);
        pinner.pin(folder)?;
        let mut limit = SecretLimit { confinement: source.confinement.clone(), named: None };
        if pinner.may_fetch() && !source.is_literal {
            limit.named = Some(named_secrets::of(source, self.repository, self.evaluator.scope())?);
        }
        loop {
            let mut kustomize = self.tools.command("kustomize");
            kustomize.arg("build").arg(Path::new(".").join(folder)).current_dir(&root);
            // A kustomization can give helm arguments and plugins, and so run a program.
            if !source.confinement.is_confined() {
                kustomize.arg("--enable-helm");
            }
            let complaint = match self.tools.run(&mut kustomize) {
                Err(Fault::Program(complaint)) => complaint,
                result => return Ok(Built { text: result?, limit }),
            };
            if self.import_refused_file(source, &root, &complaint)? {
                continue;
            }
            if let Some(connector) = source.confinement.connector()
                && complaint.contains("--enable-helm")
            {
                let hint = "to allow that, give the connector `trusted: true`";
                return Err(Fault::mistake(
                    format!("the files of the connector `{connector}` may not use `helmCharts`"),
                    hint,
                ));
            }
            if is_outage(&complaint) {
                return Err(outage(&complaint));
            }
            return Err(Fault::Program(pinner.restore_names(&complaint)));
        }
    }

    /// Copies a file of the repository that Kustomize has refused to read into the folder of the kustomization that
    /// names it. Returns whether building again is worthwhile.
    ///
    /// Kustomize reads no file outside a kustomization's folder, and its flag to allow that would open the whole
    /// machine.
    fn import_refused_file(&self, source: &Source, root: &Path, complaint: &str) -> Fallible<bool> {
        static REFUSAL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("file '([^']+)' is not in or below '([^']+)'").expect("it is valid"));
        let Some(refusal) = REFUSAL.captures(complaint) else { return Ok(false) };
        let Ok(file) = Path::new(&refusal[1]).strip_prefix(root) else { return Ok(false) };
        let Ok(folder) = Path::new(&refusal[2]).strip_prefix(root) else { return Ok(false) };
        // A confined kustomization must not take in the files of another repository.
        let is_allowed = self.repository.confinement_of(folder).is_within(&self.repository.confinement_of(file));
        if !is_allowed || !source.payload.files.contains_key(file) {
            return Ok(false);
        }
        import_file(source, root, file, folder)
    }
}

/// Copies `file` below `folder`, and points the links in that folder's files at the copy. Both paths are relative to
/// `root`. Returns whether any link has changed.
fn import_file(source: &Source, root: &Path, file: &Path, folder: &Path) -> Fallible<bool> {
    let original = root.join(file);
    let folder_on_disk = root.join(folder);
    let new_link = PathBuf::from(IMPORTS_FOLDER).join(file);
    let mut has_changed = false;
    for path in source.payload.files.keys() {
        if path.parent() != Some(folder) || !FileReferences::may_link(path) {
            continue;
        }
        let written = yaml::decode(&fs::read(root.join(path))?).text;
        let rewritten = redirect_links(&written, &folder_on_disk, &original, &new_link);
        has_changed |= rewritten != written;
        fs::write(root.join(path), rewritten)?;
    }
    let copy = folder_on_disk.join(new_link);
    fs::create_dir_all(copy.parent().unwrap_or(root))?;
    fs::copy(original, copy)?;
    Ok(has_changed)
}

/// Puts `new_link` in place of each path such as `../shared/patch.yaml` that leads from `folder` to `original`.
fn redirect_links(text: &str, folder: &Path, original: &Path, new_link: &Path) -> String {
    static UPWARD_LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(\./)?\.\./[^\s,"'\]}]+"#).expect("it is valid"));
    let redirect = |link: &Captures| match folder.join(&link[0]).canonicalize() {
        Ok(linked) if linked == original => path_text(new_link),
        _ => link[0].to_owned(),
    };
    UPWARD_LINK.replace_all(text, redirect).into_owned()
}

pub(super) fn decode_text(encoded: &Value) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(text(encoded)).ok()?;
    String::from_utf8(bytes).ok()
}

/// Returns the offset at which an expression starts.
pub(super) fn find_expression(text: &str) -> Option<usize> {
    text.find("${{").or_else(|| text.find("<+"))
}

/// Returns as much of the expression on a line as is sure to be as the user wrote it. Kustomize may have put quotes and
/// escapes around it, or folded its line.
fn expression_on_line(built: &str, line_number: usize) -> Option<&str> {
    let line = built.lines().nth(line_number.saturating_sub(1))?;
    let from_start = &line[find_expression(line)?..];
    let up_to_closing = from_start.split_inclusive(['}', '>']).next()?;
    up_to_closing.split(['\\', '"', '\'']).next()
}

pub(super) fn outage(complaint: &str) -> Fault {
    Fault::Unreachable(format!("cannot reach what a kustomization names: {complaint}"))
}

/// Tells whether Kustomize or Git has failed because a repository is down.
///
/// Kustomize also quotes the files that it refuses, so only its words about fetching count.
pub(super) fn is_outage(complaint: &str) -> bool {
    let says_any = |signs: &[&str]| signs.iter().any(|sign| complaint.contains(sign));
    if says_any(&["Could not resolve host", "Failed to connect to"]) {
        return true;
    }
    says_any(&["dial tcp", "failed to fetch", "cannot be reached"]) && is_repository_outage(complaint)
}
