//! Renders kustomizations with `kustomize build`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::{Captures, Regex};

use super::fetch::Fetcher;
use super::helm::is_repository_outage;
use super::sources::Source;
use super::{Renderer, about, pinning};
use crate::base::diagnostic::{Code, Location};
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::path_text;
use crate::model::manifest::{self, Dialect, Notes, Object, Reader, entries, text};
use crate::system::progress::{Fallible, Fault};

/// Where a kustomization gets its copies of the files that it names above its own folder.
const BROUGHT: &str = ".belay-files";

impl Renderer<'_> {
    pub(super) fn kustomize(&self, source: &Source, folder: &Path, reader: &Reader) -> Fallible<Vec<Object>> {
        let file = path_text(&folder.join("kustomization.yaml"));
        let built = self.build(source, folder).map_err(|fault| about(&file, &self.copy_path(source), fault))?;
        let start = Location::start_of(&file);
        let confinement = self.own_confinement(source);
        let read = |spelling| {
            let embedded = Embedded::new(&built, &start, spelling);
            self.confined(&confinement, &embedded, || Ok(reader.objects(&embedded, &file, Dialect::Generated)?))
                .map_err(|fault| self.locate_expression(source, &built, fault))
        };
        if source.is_literal {
            return read(Spelling::None);
        }
        let mut objects = read(Spelling::Both)?;
        // A generator has put its expressions in base64.
        for (object, written) in objects.iter_mut().zip(read(Spelling::None)?).filter(|(object, _)| object.is("Secret"))
        {
            for (key, encoded) in entries(&written.body["data"]) {
                let plain = BASE64_STANDARD.decode(text(encoded)).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                if let Some(plain) = plain.filter(|plain| plain.contains("${{") || plain.contains("<+")) {
                    let embedded = Embedded::new(&plain, &start, Spelling::Both);
                    let filled = self.confined(&confinement, &embedded, || Ok(reader.text(&embedded)?));
                    let filled = filled.map_err(|fault| self.locate_expression(source, &plain, fault))?;
                    manifest::put(&mut object.body, &["data", key], BASE64_STANDARD.encode(filled).into());
                }
            }
        }
        Ok(objects)
    }

    fn build(&self, source: &Source, folder: &Path) -> Fallible<String> {
        let root = self.copy_out(source)?;
        let confinement = self.own_confinement(source);
        self.pin_versions(source, &root, confinement.connector().is_none())?;
        loop {
            let mut command = self.tools.command("kustomize");
            command.arg("build").arg(Path::new(".").join(folder)).current_dir(&root);
            // A kustomization can give helm arguments and plugins, and so run a program.
            if confinement.connector().is_none() {
                command.arg("--enable-helm");
            }
            let said = match self.tools.run(&mut command) {
                Err(Fault::Other(said)) => said,
                result => return result,
            };
            if self.bring_refused_file(source, &root, &said)? {
                continue;
            }
            if let Some(connector) = confinement.connector().filter(|_| said.contains("--enable-helm")) {
                let hint = "to allow that, give the connector `trusted: true`";
                return Err(format!("the files of the connector `{connector}` may not use `helmCharts`; {hint}").into());
            }
            if is_outage(&said) {
                return Err(outage(&said));
            }
            return Err(said.into());
        }
    }

    /// Rewrites the copies under `root` of the kustomizations that leave the version of a chart or a base open.
    fn pin_versions(&self, source: &Source, root: &Path, may_use_charts: bool) -> Fallible<()> {
        let fetcher = Fetcher { tools: &self.tools, pinned: &self.pinned };
        for (path, file) in &source.payload.files {
            if Notes::is_kustomization(path)
                && let Some(pinned) = pinning::pin(&self.text_of(*file)?, &fetcher, may_use_charts)?
            {
                fs::write(root.join(path), pinned)?;
            }
        }
        Ok(())
    }

    /// Kustomize reads no file above a kustomization's folder, and its flag to allow that would open the whole machine.
    /// So a file of the same repository that it has refused is copied below the folder. Returns whether one was.
    fn bring_refused_file(&self, source: &Source, root: &Path, said: &str) -> Fallible<bool> {
        static REFUSAL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("file '([^']+)' is not in or below '([^']+)'").expect("it is valid"));
        static UPWARDS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(\./)?\.\./[^\s,"'\]}]+"#).expect("it is valid"));
        let Some(refusal) = REFUSAL.captures(said) else { return Ok(false) };
        let root = root.canonicalize()?;
        let in_repository = |path: &str| Some(Path::new(path).strip_prefix(&root).ok()?.to_owned());
        let (Some(file), Some(folder)) = (in_repository(&refusal[1]), in_repository(&refusal[2])) else {
            return Ok(false);
        };
        let is_allowed = self.confinement_of([&*folder]).is_within(&self.confinement_of([&*file]));
        if !is_allowed || !source.payload.files.contains_key(&file) {
            return Ok(false);
        }
        let brought = PathBuf::from(BROUGHT).join(&file);
        let mut has_changed = false;
        for path in source.payload.files.keys().filter(|path| path.parent() == Some(&folder) && Notes::may_link(path)) {
            let written = crate::base::yaml::decode(&fs::read(root.join(path))?).0;
            let rewritten = UPWARDS.replace_all(&written, |link: &Captures| {
                let is_the_file =
                    root.join(&folder).join(&link[0]).canonicalize().is_ok_and(|to| to == root.join(&file));
                if is_the_file { path_text(&brought) } else { link[0].to_owned() }
            });
            has_changed |= rewritten != written;
            fs::write(root.join(path), rewritten.as_bytes())?;
        }
        let copy = root.join(&folder).join(brought);
        fs::create_dir_all(copy.parent().unwrap_or(&root))?;
        fs::copy(root.join(&file), copy)?;
        Ok(has_changed)
    }

    /// An expression is found in what Kustomize has `built`, whose lines are nobody's. This finds the file that has it.
    fn locate_expression(&self, source: &Source, built: &str, fault: Fault) -> Fault {
        let Fault::File(mut problem) = fault else { return fault };
        let line = built.lines().nth(problem.at.line.saturating_sub(1)).unwrap_or_default();
        let start = line.find("${{").or(line.find("<+"));
        let Some(rest) = start.map(|start| &line[start..]).filter(|_| problem.code == Code::Expression) else {
            return Fault::File(problem);
        };
        // Kustomize may have put quotes and escapes around it, or folded its line.
        let expression = rest.split_inclusive(['}', '>']).next().unwrap_or(rest).split(['\\', '"', '\'']).next();
        let expression = expression.unwrap_or(rest);
        for (path, file) in &source.payload.files {
            let Ok(text) = self.text_of(*file) else { continue };
            if let Some(offset) = text.find(expression) {
                problem.at = Location::start_of(&path_text(path));
                problem.at.line += text[..offset].matches('\n').count();
                break;
            }
        }
        Fault::File(problem)
    }
}

pub(super) fn outage(said: &str) -> Fault {
    Fault::Unreachable(format!("cannot reach what a kustomization names: {said}"))
}

/// Kustomize also quotes the files that it refuses, so only its words about fetching count.
pub(super) fn is_outage(said: &str) -> bool {
    let of_git = ["Could not resolve host", "Failed to connect to"];
    let of_fetching = ["dial tcp", "failed to fetch", "cannot be reached"];
    of_git.iter().any(|sign| said.contains(sign))
        || of_fetching.iter().any(|sign| said.contains(sign)) && is_repository_outage(said)
}
