//! `belay plan`.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::Format;
use crate::cli::output::{self, FAINT, STRONG, WARY, paint, say};
use crate::cli::{Failure, Outcome, manifests, markdown, snippet};
use crate::diagnostic::Diagnostic;
use crate::plan::{Revision, Values};
use crate::render::Preview;
use crate::report::{Forecast, ManifestChanges, PipelineForecast};
use crate::snapshot::{Commit, Objects, RefName, Tree, short};
use crate::source::Checkout;
use crate::text::{count, printable};

#[derive(clap::Args)]
pub struct Plan {
    /// The commit that is taken to be deployed [default: HEAD]
    from: Option<String>,
    /// The commit to compare it with [default: the working tree]
    to: Option<String>,
    /// A folder in the repository
    #[arg(long, value_name = "PATH", default_value = ".")]
    repo: PathBuf,
    /// The folder of the repository that is watched [default: the nearest with a belay.yaml, else the root]
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = super::subfolder)]
    path: Option<PathBuf>,
    /// Plan a push to this branch [default: the repository's default branch]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Plan a push of this tag
    #[arg(long, value_name = "NAME", conflicts_with = "branch")]
    tag: Option<String>,
    /// Print Markdown, for a comment on a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    format: Format,
}

/// What the first commit is compared with.
enum Side<'a, F> {
    Commit(&'a String),
    Files(F),
}

impl Plan {
    pub fn run(self) -> Outcome {
        let checkout = Checkout::discover(&self.repo, self.path.as_deref())?;
        let git_ref = self
            .tag
            .map_or_else(|| RefName::Branch(self.branch.unwrap_or_else(|| checkout.default_branch())), RefName::Tag);
        let reader = checkout.reader();
        let read = |name: &str| reader.commit(&checkout.resolve(name)?);
        // Before the first commit, or the first of the watched folder, everything is new.
        let nothing = || (Commit::without_history("", Tree::empty().id()), Tree::empty());
        let head = LazyCell::new(|| read("HEAD").unwrap_or_else(|_| nothing()));
        let (commit, tree) = self.from.as_deref().map_or_else(|| Ok(head.clone()), read)?;
        // The working tree is read while the commit is planned.
        let side = self.to.as_ref().map_or_else(|| Side::Files(checkout.working_tree(head.1.clone())), Side::Commit);
        let from = Revision::read(commit, tree, Some(&git_ref), reader)?;
        let folder;
        let (mut to, objects): (Revision, &dyn Objects) = match side {
            Side::Commit(name) => {
                let (commit, tree) = read(name)?;
                (from.next(commit, tree, Some(&git_ref), reader)?, reader)
            }
            Side::Files(wait) => {
                folder = wait()?;
                let id = if folder.tree == from.catalog.tree { from.commit.id.as_str() } else { "" };
                let commit = Commit::without_history(id, folder.tree.id());
                (from.next(commit, folder.tree.clone(), Some(&git_ref), &folder)?, &folder)
            }
        };
        to.consult_policies(objects);
        let mut forecast = Forecast::new(&from, &to, &git_ref);
        let after = Preview { revision: &to, objects, git_ref: &git_ref, inputs: &Values::new() };
        forecast.manifests = ManifestChanges::between(&Preview { revision: &from, objects: reader, ..after }, &after);
        forecast.to = forecast.to.filter(|_| self.to.is_some());
        if self.format.json {
            output::json(&forecast)
        } else if self.markdown {
            say!("{}", markdown::plan(&forecast))
        } else {
            show(&forecast)
        }?;
        let renders = forecast.manifests.iter().all(|changes| !changes.is_broken);
        Failure::unless(renders && !forecast.diagnostics.iter().any(Diagnostic::is_error))
    }
}

fn show(forecast: &Forecast) -> io::Result<()> {
    snippet::show(&forecast.diagnostics)?;
    let (from, to) =
        (forecast.from.as_deref().map_or("nothing", short), forecast.to.as_deref().map_or("the working tree", short));
    say!("{}", paint(&format!("Changes from {from} to {to}"), STRONG))?;
    for entity in &forecast.entities {
        entity.changes.iter().try_for_each(|change| {
            say!("  {} {}", paint(entity.kind.key(), FAINT), printable(&format!("{}: {change}", entity.id)))
        })?;
    }
    if forecast.entities.is_empty() {
        say!("  no entity changes its meaning")?;
    }
    say!("\n{}", paint(&format!("Runs, if this is pushed to {}", forecast.git_ref), STRONG))?;
    forecast.pipelines.iter().try_for_each(show_pipeline)?;
    if forecast.pipelines.iter().all(|pipeline| !pipeline.fires) {
        say!("  nothing runs")?;
    }
    for changes in &forecast.manifests {
        say!("\n{}", paint(&format!("Manifests of {}", changes.target), STRONG))?;
        changes
            .problem
            .iter()
            .try_for_each(|problem| say!("  {} {}", paint("cannot be rendered:", output::BAD), printable(problem)))?;
        manifests::show_diff("  ", &changes.diff)?;
    }
    for target in &forecast.orphaned {
        say!(
            "\n{} {} is left running, and shown as orphaned until `belay remove`",
            paint("note:", WARY),
            printable(&target.to_string())
        )?;
    }
    let changes = forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets).flat_map(|target| &target.changes);
    super::why::hint_at_loose_files(changes)
}

fn show_pipeline(pipeline: &PipelineForecast) -> io::Result<()> {
    let name = paint(&pipeline.pipeline, STRONG);
    let deployed = pipeline.targets.iter().filter(|target| target.runs).count();
    match &pipeline.note {
        Some(note) => say!("  {name} {}", printable(note))?,
        None if deployed > 0 => say!("  {name} runs for {}", count(deployed, "target"))?,
        None if pipeline.fires => say!("  {name} runs")?,
        None if pipeline.targets.is_empty() => {}
        None => say!("  {name} cannot run")?,
    }
    // Targets that run for the same reasons are listed together, in the order of the pipeline.
    let mut groups: BTreeMap<_, (usize, Vec<String>)> = BTreeMap::new();
    for (position, target) in pipeline.targets.iter().enumerate() {
        groups
            .entry((&target.changes, &target.note))
            .or_insert((position, Vec::new()))
            .1
            .push(target.target.to_string());
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (position, _))| *position);
    for ((changes, note), (_, targets)) in groups {
        targets.iter().try_for_each(|target| say!("    {}", printable(target)))?;
        note.iter().try_for_each(|note| say!("      {}", paint(note, WARY)))?;
        super::why::show_changes("      ", changes)?;
    }
    Ok(())
}
