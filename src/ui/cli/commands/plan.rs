//! `belay plan`.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use super::Format;
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, Objects, RefName, Tree, short};
use crate::base::text::{count, printable};
use crate::daemon::git::Checkout;
use crate::daemon::queries::{Forecast, ManifestChanges, PipelineForecast};
use crate::model::plan::{Revision, Values};
use crate::steps::kubernetes::render::Preview;
use crate::ui::cli::output::{self, FAINT, STRONG, WARY, paint, say};
use crate::ui::cli::{Failure, Outcome, manifests, markdown, snippet};

#[derive(clap::Args)]
pub struct Plan {
    /// The commit that is taken to be deployed, or a range such as main...HEAD [default: HEAD]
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
        let (from_id, to_name) = range(&checkout, self.from, self.to)?;
        let reader = checkout.reader();
        let read = |name: &str| reader.commit(&checkout.resolve(name)?);
        // Before the first commit, or the first of the watched folder, everything is new.
        let nothing = || (Commit::without_history("", Tree::empty().id()), Tree::empty());
        let head = LazyCell::new(|| read("HEAD").unwrap_or_else(|_| nothing()));
        let (commit, tree) = from_id.as_deref().map_or_else(|| Ok(head.clone()), read)?;
        // The working tree is read while the commit is planned.
        let side = to_name.as_ref().map_or_else(|| Side::Files(checkout.working_tree(head.1.clone())), Side::Commit);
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
        if to_name.is_none() {
            forecast.to = None;
        }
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

/// Returns the commit to start from, and the name of the one to end at. `None` is HEAD, and the working tree.
///
/// Merging a branch does not undo what the other branch has gained meanwhile, so the start is where the two parted.
fn range(
    checkout: &Checkout,
    from: Option<String>,
    to: Option<String>,
) -> Result<(Option<String>, Option<String>), Failure> {
    let Some(written) = from else { return Ok((None, None)) };
    let or_head = |name: &str| if name.is_empty() { "HEAD".to_owned() } else { name.to_owned() };
    let three_dots = written.split_once("...");
    let (from, to) = match three_dots.or(written.split_once("..")) {
        Some(_) if to.is_some() => {
            return Err(Failure::new(
                format!("`{written}` names both commits already"),
                "give a range, or two commits",
            ));
        }
        Some((from, to)) => (or_head(from), Some(or_head(to))),
        None => (written.clone(), to),
    };
    let to_name = to.as_deref().unwrap_or("HEAD");
    let from_id = checkout.resolve(&from)?;
    let to_id = match checkout.resolve(to_name) {
        Ok(id) => id,
        // The branch that is checked out has no commit yet.
        Err(_) if to.is_none() => return Ok((Some(from_id), None)),
        Err(error) => return Err(error.into()),
    };
    let Some(base) = checkout.merge_base(&from_id, &to_id) else {
        let problem = format!("`{from}` and `{to_name}` have no commit in common here");
        let hint = "in a shallow clone, run `git fetch --unshallow`";
        if three_dots.is_some() {
            return Err(Failure::new(problem, hint));
        }
        let _ = writeln!(io::stderr(), "note: {}, so all that differs is shown; {hint}", printable(&problem));
        return Ok((Some(from_id), to));
    };
    // One tag replaces another, and naming an earlier commit asks what going back to it would do.
    let replaces_a_tag = checkout.is_tag(&from) && !checkout.is_branch(&from);
    let goes_back = base == to_id && !["HEAD", "@"].contains(&to_name) && !checkout.is_branch(to_name);
    let is_direct = three_dots.is_none() && (replaces_a_tag || goes_back);
    Ok((Some(if is_direct { from_id } else { base }), to))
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
        let mut targets = forecast.pipelines.iter().flat_map(|pipeline| &pipeline.targets);
        say!(
            "  {}",
            if targets.any(|target| target.later) { "the push itself starts no run" } else { "nothing runs" }
        )?;
    }
    for changes in &forecast.manifests {
        say!("\n{}", paint(&format!("Manifests of {}", changes.target), STRONG))?;
        changes
            .problem
            .iter()
            .try_for_each(|problem| say!("  {} {}", paint("cannot be rendered:", output::BAD), printable(problem)))?;
        manifests::show_diff("  ", &changes.diff)?;
    }
    for renamed in &forecast.renamed {
        say!("\n{} {}", paint("note:", WARY), printable(&renamed.to_string()))?;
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
        None if pipeline.targets.iter().all(|target| target.later) => say!("  {name} runs later")?,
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
