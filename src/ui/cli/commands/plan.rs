//! `belay plan`: shows what changed between two commits, and the runs that would follow.

use std::cell::LazyCell;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, Objects, RefName, Tree};
use crate::base::text::printable;
use crate::daemon::git::Checkout;
use crate::daemon::queries::{Forecast, LivePins, ManifestChanges};
use crate::model::plan::{InputValues, Revision};
use crate::runner::Preview;
use crate::ui::cli::args::{FormatArgs, LocalStateArgs, parsers};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, say};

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
    #[arg(long, env = "BELAY_PATH", value_name = "DIR", value_parser = parsers::subfolder)]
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
    local_state: LocalStateArgs,
    #[command(flatten)]
    format: FormatArgs,
}

impl Plan {
    pub fn run(self) -> CommandResult {
        let checkout = Checkout::discover(&self.repo, self.path.as_deref())?;
        let git_ref = match (self.tag, self.branch) {
            (Some(tag), _) => RefName::Tag(tag),
            (None, Some(branch)) => RefName::Branch(branch),
            (None, None) => RefName::Branch(checkout.default_branch()),
        };
        let range = match &self.from {
            Some(from) => CommitRange::resolve(&checkout, from, self.to.as_deref())?,
            None => CommitRange { from_id: None, to_name: None },
        };
        let forecast = forecast(&checkout, &range, &git_ref, &self.local_state.live_pins())?;

        if self.format.json {
            output::json(&forecast)?;
        } else if self.markdown {
            say!("{}", output::markdown::plan(&forecast))?;
        } else {
            output::forecast::print(&forecast)?;
        }
        let has_broken_manifests = forecast.manifests.iter().any(|changes| changes.is_broken);
        if has_broken_manifests || forecast.diagnostics.iter().any(Diagnostic::is_error) {
            return Err(CommandError::AlreadyReported);
        }
        Ok(())
    }
}

/// The two states of the repository that are compared.
struct CommitRange {
    /// The id of the commit that is taken to be deployed. `None` is HEAD.
    from_id: Option<String>,
    /// The name of the commit that is taken to be pushed. `None` is the working tree.
    to_name: Option<String>,
}

impl CommitRange {
    /// Reads the arguments, which are one commit, two commits, `A..B` or `A...B`.
    ///
    /// Merging a branch does not undo what the other branch has gained meanwhile, so the range normally starts at the
    /// merge base of the two commits.
    fn resolve(checkout: &Checkout, first: &str, second: Option<&str>) -> CommandResult<Self> {
        let has_three_dots = first.contains("...");
        let separator = if has_three_dots { "..." } else { ".." };
        let (from, to) = match first.split_once(separator) {
            Some(_) if second.is_some() => {
                return Err(CommandError::new(
                    format!("`{first}` names both commits already"),
                    "give a range, or two commits",
                ));
            }
            Some((from, to)) => (head_if_empty(from), Some(head_if_empty(to))),
            None => (first, second),
        };
        let starting_at = |id: String| Self { from_id: Some(id), to_name: to.map(str::to_owned) };

        let to_name = to.unwrap_or("HEAD");
        let from_id = checkout.resolve(from)?;
        let to_id = match checkout.resolve(to_name) {
            Ok(id) => id,
            // The branch that is checked out has no commit yet.
            Err(_) if to.is_none() => return Ok(starting_at(from_id)),
            Err(error) => return Err(error.into()),
        };
        let Some(merge_base) = checkout.merge_base(&from_id, &to_id) else {
            let problem = format!("`{from}` and `{to_name}` have no commit in common here");
            let hint = "in a shallow clone, run `git fetch --unshallow`";
            if has_three_dots {
                return Err(CommandError::new(problem, hint));
            }
            let _ = writeln!(io::stderr(), "note: {}, so all that differs is shown; {hint}", printable(&problem));
            return Ok(starting_at(from_id));
        };

        // Two cases are no merge: one tag replaces another, and naming an earlier commit asks what going back would do.
        let replaces_a_tag = checkout.is_tag(from) && !checkout.is_branch(from);
        let goes_back = merge_base == to_id && !["HEAD", "@"].contains(&to_name) && !checkout.is_branch(to_name);
        if !has_three_dots && (replaces_a_tag || goes_back) {
            return Ok(starting_at(from_id));
        }
        Ok(starting_at(merge_base))
    }
}

fn head_if_empty(name: &str) -> &str {
    if name.is_empty() { "HEAD" } else { name }
}

/// The end of the range, before it has been read.
enum RangeEnd<'a, Wait> {
    Commit(&'a str),
    /// Holds a function that waits until the working tree has been read.
    WorkingTree(Wait),
}

fn forecast(
    checkout: &Checkout,
    range: &CommitRange,
    git_ref: &RefName,
    live_pins: &LivePins,
) -> CommandResult<Forecast> {
    let reader = checkout.reader();
    let read_commit = |name: &str| reader.commit(&checkout.resolve(name)?);
    let head = LazyCell::new(|| match read_commit("HEAD") {
        Ok(head) => head,
        // Before the first commit, or the first that has the watched folder, everything is new.
        Err(_) => (Commit::without_history("", Tree::empty().id()), Tree::empty()),
    });
    let (from_commit, from_tree) = match &range.from_id {
        Some(id) => read_commit(id)?,
        None => head.clone(),
    };
    // The working tree is read in the background, while the first commit is planned.
    let end = match &range.to_name {
        Some(name) => RangeEnd::Commit(name),
        None => {
            let (_, head_tree) = &*head;
            RangeEnd::WorkingTree(checkout.working_tree(head_tree.clone()))
        }
    };
    let from = Revision::read(from_commit, from_tree, Some(git_ref), reader)?;

    let compare_with = |mut to: Revision, objects: &dyn Objects| {
        to.consult_policies(objects);
        let mut forecast = Forecast::new(&from, &to, git_ref);
        let inputs = InputValues::new();
        let before = Preview { revision: &from, objects: reader, git_ref, inputs: &inputs };
        let after = Preview { revision: &to, objects, git_ref, inputs: &inputs };
        forecast.manifests = ManifestChanges::between(&before, &after, live_pins);
        forecast
    };
    match end {
        RangeEnd::Commit(name) => {
            let (commit, tree) = read_commit(name)?;
            let to = from.next(commit, tree, Some(git_ref), reader)?;
            Ok(compare_with(to, reader))
        }
        RangeEnd::WorkingTree(wait) => {
            let folder = wait()?;
            let is_unchanged = folder.tree == from.catalog.tree;
            let commit_id = if is_unchanged { from.commit.id.as_str() } else { "" };
            let commit = Commit::without_history(commit_id, folder.tree.id());
            let to = from.next(commit, folder.tree.clone(), Some(git_ref), &folder)?;
            Ok(Forecast { to: None, ..compare_with(to, &folder) })
        }
    }
}
