//! The flags of `render` and `diff`, which say whose manifests to render, and from which files.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::{LocalStateArgs, parsers};
use crate::base::expr::Value;
use crate::base::snapshot::{Commit, Objects, RefName, Tree};
use crate::daemon::git::{Checkout, Folder};
use crate::model::catalog::{Catalog, Remembered, TargetFilter, TargetId};
use crate::model::entities::SETTINGS_FILE;
use crate::model::plan::{DeploymentSpec, InputValues, Revision};
use crate::runner::Preview;
use crate::ui::cli::client::load_daemon_state;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output;

#[derive(clap::Args)]
pub struct ManifestArgs {
    /// Only on this infrastructure
    #[arg(long = "infra", value_name = "INFRA")]
    infrastructure: Option<String>,
    /// A value for one of the pipeline's inputs (repeatable)
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = parsers::name_and_value)]
    inputs: Vec<(String, String)>,
    /// Read this commit in place of the working tree
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// A folder in the repository [default: this one, or outside a repository, the daemon's latest commit]
    #[arg(long, value_name = "PATH")]
    repo: Option<PathBuf>,
    /// The folder of the repository that is watched [default: the nearest with a belay.yaml, else the root]
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = parsers::subfolder)]
    path: Option<PathBuf>,
    #[command(flatten)]
    pub local_state: LocalStateArgs,
}

pub type TargetSpecs<'a> = BTreeMap<&'a TargetId, &'a DeploymentSpec>;

impl ManifestArgs {
    /// Reads the repository, and calls `work` with the matching targets that have manifests.
    pub fn with_targets<T>(
        &self,
        service: Option<&String>,
        environment: Option<&String>,
        work: impl FnOnce(&Preview, TargetSpecs) -> CommandResult<T>,
    ) -> CommandResult<T> {
        let mut filter = TargetFilter {
            services: service.into_iter().cloned().collect(),
            environments: environment.into_iter().cloned().collect(),
            infrastructures: self.infrastructure.iter().cloned().collect(),
        };
        let inputs: InputValues =
            self.inputs.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        self.with_revision(|revision, objects, git_ref| {
            filter.resolve_names(&revision.catalog);
            let preview = Preview { revision, objects, git_ref, inputs: &inputs };
            let specs = select_targets(&preview, &filter)?;
            for (name, value) in &inputs {
                check_input(&specs, name, value)?;
            }
            work(&preview, specs)
        })
    }

    /// Calls `work` with the files to render. They come from a Git checkout if there is one. Otherwise they are the
    /// daemon's latest commit, unless the user points at a plain folder, with `--repo` or by standing in it.
    fn with_revision<T>(
        &self,
        work: impl FnOnce(&Revision, &dyn Objects, &RefName) -> CommandResult<T>,
    ) -> CommandResult<T> {
        let path = self.repo.as_deref().unwrap_or(Path::new("."));
        match Checkout::discover(path, self.path.as_deref()) {
            Ok(checkout) => return self.with_checkout(&checkout, work),
            Err(error) if self.commit.is_some() => return Err(error.into()),
            Err(_) => {}
        }

        let points_at_folder = self.repo.is_some() || Path::new(SETTINGS_FILE).exists();
        if !points_at_folder && let Some(state) = self.local_state.folder() {
            let daemon = load_daemon_state(&state)?;
            let Some((git_ref, tip)) = daemon.first_tip() else {
                return Err(CommandError::new(
                    "the daemon has not read a commit yet",
                    "run this in the repository, or give `--repo`",
                ));
            };
            return work(tip, &daemon.store, git_ref);
        }

        let root = path
            .canonicalize()
            .map_err(|error| CommandError::new(format!("cannot read {}: {error}", path.display()), "check `--repo`"))?;
        let folder = Folder::read(&root, std::slice::from_ref(&root), &[])?;
        work(&folder_revision(&folder, "")?, &folder, &RefName::Branch("main".to_owned()))
    }

    /// Calls `work` with `--commit`, or else with the working tree.
    fn with_checkout<T>(
        &self,
        checkout: &Checkout,
        work: impl FnOnce(&Revision, &dyn Objects, &RefName) -> CommandResult<T>,
    ) -> CommandResult<T> {
        let git_ref = RefName::Branch(checkout.default_branch());
        let reader = checkout.reader();
        let read_commit = |name: &str| reader.commit(&checkout.resolve(name)?);
        if let Some(name) = &self.commit {
            let (commit, tree) = read_commit(name)?;
            return work(&Revision::read(commit, tree, None, reader)?, reader, &git_ref);
        }
        let (head_id, head_tree) = match read_commit("HEAD") {
            Ok((head, tree)) => (head.id, tree),
            // A new repository has no commit yet.
            Err(_) => (String::new(), Tree::empty()),
        };
        let wait_for_working_tree = checkout.working_tree(head_tree);
        let folder = wait_for_working_tree()?;
        work(&folder_revision(&folder, &head_id)?, &folder, &git_ref)
    }
}

fn folder_revision(folder: &Folder, commit_id: &str) -> io::Result<Revision> {
    let catalog = Catalog::load(folder.tree.clone(), folder, None, &Remembered::new())?;
    Ok(Revision::new(Commit::without_history(commit_id, folder.tree.id()), catalog, None, folder))
}

fn select_targets<'a>(preview: &Preview<'a>, filter: &TargetFilter) -> CommandResult<TargetSpecs<'a>> {
    let mut specs = preview.specs();
    let targets: Vec<&TargetId> = specs.keys().copied().collect();
    if let Err((missing, hint)) = filter.check(&targets) {
        // A broken file is the likeliest reason, so its errors are shown too.
        let errors: Vec<_> = preview.revision.diagnostics.iter().filter(|found| found.is_error()).cloned().collect();
        output::diagnostics::print(&errors)?;
        return Err(CommandError::new(
            format!("among the targets that have manifests, there is {missing}"),
            hint.to_string(),
        ));
    }
    specs.retain(|target, _| filter.matches(target));
    Ok(specs)
}

/// Checks that some pipeline knows the input, and that each pipeline that declares it accepts the value.
fn check_input(specs: &TargetSpecs, name: &String, value: &Value) -> CommandResult {
    let invalid =
        |problem: &str| CommandError::new(format!("the input `{name}` {problem}"), "see `inputs` in the pipeline");
    let mut is_known = false;
    for spec in specs.values() {
        for (declared_name, input) in spec.declared_inputs() {
            if declared_name == name {
                input.accept(value).map_err(|error| invalid(&error.to_string()))?;
                is_known = true;
            }
        }
        if spec.undeclared.contains(name) {
            is_known = true;
        }
    }
    if is_known { Ok(()) } else { Err(invalid("is not one of the pipeline's")) }
}
