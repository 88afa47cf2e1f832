//! `belay demo`: makes an example repository, and serves it.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use include_dir::{Dir, DirEntry, include_dir};

use super::serve;
use crate::daemon::git::{Credentials, RemoteBranch, keep_apart};
use crate::daemon::record::branch::{BranchConfig, DEFAULT_BRANCH};
use crate::daemon::serve::Daemon;
use crate::ui::cli::args::{DaemonArgs, WhenPortIsBusy};
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{STRONG, paint, say};
use crate::ui::cli::state_folder;

static EXAMPLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/repo");
/// Marks a repository as the demo's, so that no other repository is ever served by mistake.
const MARKER: &str = ".git/belay-demo";

#[derive(clap::Args)]
#[command(mut_arg("state", |argument| argument.help("Where state, logs and releases are kept [default: DIR/.belay]")))]
pub struct Demo {
    /// Where to make the repository; an earlier demo there is picked up again
    #[arg(default_value = "belay-demo")]
    dir: PathBuf,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Demo {
    pub fn run(mut self) -> CommandResult {
        serve::act_as_init_if_pid_1()?;
        let dir = std::path::absolute(&self.dir)?;
        ensure_repository(&dir)?;

        let uses_default_state = self.daemon.state.is_none();
        let state = self.daemon.state.get_or_insert_with(|| dir.join(".belay")).clone();
        let mut setup = self.daemon.setup(dir.to_string_lossy().into_owned(), WhenPortIsBusy::UseAnyPort)?;
        // The shop is made with the demo, so nothing of it can be running yet.
        setup.config.fresh = true;
        setup.config.runner.env.push(("SHOP_ROOT".to_owned(), dir.join("shop").to_string_lossy().into_owned()));
        let record = BranchConfig {
            location: setup.config.source.location.clone(),
            branch: DEFAULT_BRANCH.to_owned(),
            credentials: Credentials::default(),
        };
        RemoteBranch::check(&record)?;
        keep_apart(&mut setup.config.source, Some(&record))?;
        setup.config.record = Some(record);

        serve::run_daemon(setup, |daemon| {
            let link = login_link(daemon)?;
            let commands_find_state = uses_default_state && link_state(&state).is_ok();
            let state_to_export = if commands_find_state { None } else { Some(state.as_path()) };
            Ok(print_tour(&link, &shell_setup(&dir, state_to_export)?)?)
        })
    }
}

/// Makes the demo's repository, unless an earlier demo has left one in `dir`.
fn ensure_repository(dir: &Path) -> CommandResult {
    if dir.join(MARKER).exists() {
        return Ok(());
    }
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(CommandError::new(
            format!("{} is not empty", dir.display()),
            "name a new or empty folder: `belay demo DIR`",
        ));
    }
    create_repository(dir).map_err(|error| {
        CommandError::new(
            format!("cannot make the demo in {}: {error}", dir.display()),
            "it needs `git`, and a folder that you may write to",
        )
    })
}

fn create_repository(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    git(dir, &["init", "--quiet", "--template=", "--initial-branch=main"])?;
    for (key, fallback) in [("user.name", "belay demo"), ("user.email", "demo@belay.invalid")] {
        let is_configured = git(dir, &["config", key]).is_ok();
        if !is_configured {
            git(dir, &["config", key, fallback])?;
        }
    }
    git(dir, &["config", "commit.gpgsign", "false"])?;
    extract(&EXAMPLE, dir)?;
    fs::write(dir.join(".gitignore"), "/.belay\n/shop\n")?;
    git(dir, &["add", "--all", "--force"])?;
    git(dir, &["commit", "--quiet", "--no-verify", "--message", "Open the shop"])?;
    fs::write(dir.join(MARKER), "")
}

fn git(dir: &Path, arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new("git");
    // Inside a Git hook, these variables would point at another repository.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(variable);
    }
    let output = command.current_dir(dir).args(arguments).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(())
}

/// Writes out embedded files. Embedding loses permissions, so a file that starts with `#!` is made executable.
fn extract(folder: &Dir, root: &Path) -> io::Result<()> {
    fs::create_dir_all(root.join(folder.path()))?;
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(subfolder) => extract(subfolder, root)?,
            DirEntry::File(file) => {
                let path = root.join(file.path());
                let mode = if file.contents().starts_with(b"#!") { 0o755 } else { 0o644 };
                fs::write(&path, file.contents())?;
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
        }
    }
    Ok(())
}

fn login_link(daemon: &Daemon) -> io::Result<String> {
    let handle = &daemon.handle;
    let token = fs::read_to_string(handle.folder.token())?;
    let origin = handle.public_url.as_ref().unwrap_or(&daemon.url);
    Ok(format!("{origin}{}", handle.keys.login_link(token.trim())?))
}

/// Links to the demo's state from the place where other commands look for it.
fn link_state(state: &Path) -> CommandResult {
    let link = state_folder::demo_link()?;
    if let Some(parent) = link.parent() {
        fs::create_dir_all(parent)?;
    }
    let _ = fs::remove_file(&link);
    Ok(symlink(state, link)?)
}

/// Returns the commands that prepare another terminal for the tour.
fn shell_setup(dir: &Path, state_to_export: Option<&Path>) -> io::Result<Vec<String>> {
    let mut commands = vec![format!("cd {}", shell_quote(dir))];
    if let Some(program_folder) = std::env::current_exe()?.parent()
        && !is_on_path(program_folder)
    {
        commands.push(format!("export PATH={}:\"$PATH\"", shell_quote(program_folder)));
    }
    if let Some(state) = state_to_export
        && let Ok(state) = std::path::absolute(state)
    {
        commands.push(format!("export BELAY_STATE={}", shell_quote(&state)));
    }
    Ok(commands)
}

fn is_on_path(folder: &Path) -> bool {
    let Some(path) = std::env::var_os("PATH") else { return false };
    std::env::split_paths(&path).any(|entry| entry == folder)
}

fn shell_quote(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

fn print_tour(link: &str, shell_setup: &[String]) -> io::Result<()> {
    let setup = shell_setup.join("\n    ");
    let deploy = paint("Deploy a new version:", STRONG);
    let roll_back = paint("Break it, and see staging roll back before production is touched:", STRONG);
    let promote =
        paint("Promote what staging has proved, then `belay approve RUN` for the run that this names:", STRONG);
    let history = paint("See what was deployed, and who asked, in the record that belay keeps in Git:", STRONG);
    say!(
        "belay is deploying a small shop from a new Git repository. Watch it here (this link logs you in once;
`belay dashboard` prints another):

    {link}

In another terminal:

    {setup}
    belay status
    shop/production/api/api price tea

{deploy}

    sed -i.bak 's/tag: 1.9/tag: 1.10/' services/api.yaml && rm services/api.yaml.bak
    belay plan
    git commit -am 'api 1.10'

{roll_back}

    sed -i.bak 's/tag: 1.10/tag: 1.11/' services/api.yaml && rm services/api.yaml.bak
    git commit -am 'api 1.11'
    belay why api staging

{promote}

    belay promote api --to wholesale

{history}

    git log {DEFAULT_BRANCH}
    git show {DEFAULT_BRANCH}:README.md

Ctrl-C stops the demo. Delete its folder to start afresh.
"
    )
}
