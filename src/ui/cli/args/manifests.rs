//! What `render`, `diff`, `plan` and `validate` share about manifests.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::ui::cli::client::Connection;
use crate::ui::cli::output::{BAD, GOOD, NOTICE, STRONG, paint, say};
use crate::ui::cli::{Failure, snippet};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, Objects, RefName, Tree};
use crate::daemon::git::{Checkout, Folder};
use crate::daemon::queries::{Rejection, World};
use crate::daemon::store::{StateFolder, Store};
use crate::model::catalog::{Catalog, Remembered, TargetFilter, TargetId};
use crate::model::entities::SETTINGS_FILE;
use crate::model::plan::{DeploymentSpec, Revision, Values};
use crate::steps::kubernetes::render::Preview;
use crate::system::progress::Fault;

#[derive(clap::Args)]
pub struct Files {
    /// Only on this infrastructure
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructure: Option<String>,
    /// A value for one of the pipeline's inputs (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = crate::ui::cli::commands::name_and_value)]
    inputs: Vec<(String, String)>,
    /// Read this commit in place of the working tree
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// A folder in the repository [default: this one, or outside a repository, the daemon's latest commit]
    #[arg(long, value_name = "PATH")]
    repo: Option<PathBuf>,
    /// The folder of the repository that is watched [default: the nearest with a belay.yaml, else the root]
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = crate::ui::cli::commands::subfolder)]
    path: Option<PathBuf>,
    /// The daemon's state folder, if it is on this machine [default: $XDG_STATE_HOME/belay]
    #[arg(long, env = "BELAY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
}

pub type Chosen<'a> = BTreeMap<&'a TargetId, &'a DeploymentSpec>;

impl Files {
    pub fn state(&self) -> Option<StateFolder> {
        Connection::local(self.state.clone()).ok().filter(|folder| folder.database().exists())
    }

    pub fn with_targets<T>(
        &self,
        service: Option<&String>,
        environment: Option<&String>,
        act: impl FnOnce(&Preview, Chosen) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.with_revision(|revision, objects, git_ref| {
            let list = |name: Option<&String>| Vec::from_iter(name.cloned());
            let mut filter = TargetFilter {
                services: list(service),
                environments: list(environment),
                infrastructures: list(self.infrastructure.as_ref()),
            };
            filter.resolve_names(&revision.catalog);
            let inputs: Values =
                self.inputs.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
            let preview = Preview { revision, objects, git_ref, inputs: &inputs };
            let mut chosen = preview.specs();
            if let Err((missing, hint)) = filter.check(&Vec::from_iter(chosen.keys().copied())) {
                // A broken file is the likeliest reason.
                snippet::show(&Vec::from_iter(revision.diagnostics.iter().filter(|found| found.is_error()).cloned()))?;
                return Err(Failure::new(format!("among the targets that have manifests, there is {missing}"), hint));
            }
            chosen.retain(|target, _| filter.matches(target));
            for (name, value) in &inputs {
                let declared = Vec::from_iter(
                    chosen.values().flat_map(|spec| spec.declared_inputs()).filter(|(known, _)| *known == name),
                );
                let problem = declared.iter().find_map(|(_, input)| input.accept(value).err());
                let is_unknown = declared.is_empty() && !chosen.values().any(|spec| spec.undeclared.contains(name));
                if let Some(problem) = problem.or(is_unknown.then(|| "is not one of the pipeline's".to_owned())) {
                    return Err(Failure::new(format!("the input `{name}` {problem}"), "see `inputs` in the pipeline"));
                }
            }
            act(&preview, chosen)
        })
    }

    fn with_revision<T>(
        &self,
        act: impl FnOnce(&Revision, &dyn Objects, &RefName) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let place = self.repo.as_deref().unwrap_or(Path::new("."));
        let main = RefName::Branch("main".to_owned());
        let of_folder = |folder: &Folder, commit: &str| {
            let catalog = Catalog::load(folder.tree.clone(), folder, None, &Remembered::new())?;
            Ok::<_, io::Error>(Revision::new(Commit::without_history(commit, folder.tree.id()), catalog, None, folder))
        };
        match (Checkout::discover(place, self.path.as_deref()), self.state()) {
            (Ok(checkout), _) => {
                let (git_ref, reader) = (RefName::Branch(checkout.default_branch()), checkout.reader());
                let read = |name: &str| reader.commit(&checkout.resolve(name)?);
                if let Some(name) = &self.commit {
                    let (commit, tree) = read(name)?;
                    return act(&Revision::read(commit, tree, None, reader)?, reader, &git_ref);
                }
                let (head, tree) =
                    read("HEAD").map_or_else(|_| (String::new(), Tree::empty()), |(head, tree)| (head.id, tree));
                let folder = checkout.working_tree(tree)()?;
                act(&of_folder(&folder, &head)?, &folder, &git_ref)
            }
            (Err(error), _) if self.commit.is_some() => Err(error.into()),
            (_, Some(state)) if self.repo.is_none() && !Path::new(SETTINGS_FILE).exists() => {
                let world =
                    Store::open_for_reading(&state.database()).and_then(World::load).map_err(Rejection::from)?;
                let unread = || {
                    Failure::new("the daemon has not read a commit yet", "run this in the repository, or give `--repo`")
                };
                let (git_ref, tip) = world.first_tip().ok_or_else(unread)?;
                act(tip, &world.store, git_ref)
            }
            _ => {
                let root = place.canonicalize().map_err(|error| {
                    Failure::new(format!("cannot read {}: {error}", place.display()), "check `--repo`")
                })?;
                let folder = Folder::read(&root, std::slice::from_ref(&root), &[])?;
                act(&of_folder(&folder, "")?, &folder, &main)
            }
        }
    }
}

/// A problem in a file is shown with its line.
pub fn failure(preview: &Preview, target: &TargetId, fault: Fault) -> Failure {
    match fault {
        Fault::File(problem) => {
            let problem: Diagnostic =
                crate::model::catalog::Sources::new(&preview.revision.catalog.tree, preview.objects).attach(*problem);
            snippet::show(&[problem]).map_or_else(Failure::from, |()| Failure::Shown)
        }
        other => Failure::new(format!("{target}: {other}"), ""),
    }
}

pub fn show_diff(indent: &str, diff: &str) -> io::Result<()> {
    diff.lines().try_for_each(|line| {
        let style = match line.as_bytes() {
            [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => STRONG,
            [b'-', ..] => BAD,
            [b'+', ..] => GOOD,
            [b'@', ..] => NOTICE,
            _ => anstyle::Style::new(),
        };
        say!("{indent}{}", paint(line, style))
    })
}
