//! `belay demo`.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use include_dir::{Dir, DirEntry, include_dir};

use super::serve::{self, Options};
use crate::ui::cli::client::{DEMO_LINK, in_state_home};
use crate::ui::cli::output::{STRONG, paint, say};
use crate::ui::cli::{Failure, Outcome};

static EXAMPLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/repo");
/// Marks a repository as the demo's, so that no other is ever served by mistake.
const MARKER: &str = ".git/belay-demo";

#[derive(clap::Args)]
#[command(mut_arg("state", |argument| argument.help("Where state, logs and releases are kept [default: DIR/.belay]")))]
pub struct Demo {
    /// Where to make the repository; an earlier demo there is picked up again
    #[arg(default_value = "belay-demo")]
    dir: PathBuf,
    #[command(flatten)]
    options: Options,
}

impl Demo {
    pub fn run(mut self) -> Outcome {
        serve::become_init_if_first()?;
        let dir = std::path::absolute(&self.dir)?;
        if !dir.join(MARKER).exists() {
            if fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some()) {
                return Err(Failure::new(
                    format!("{} is not empty", dir.display()),
                    "name a new or empty folder: `belay demo DIR`",
                ));
            }
            create(&dir).map_err(|error| {
                Failure::new(
                    format!("cannot make the demo in {}: {error}", dir.display()),
                    "it needs `git`, and a folder that you may write to",
                )
            })?;
        }
        let own_state = self.options.state.is_none();
        let state = self.options.state.get_or_insert_with(|| dir.join(".belay")).clone();
        let mut setup = self.options.setup(dir.to_string_lossy().into_owned(), true)?;
        setup.config.runner.env.push(("SHOP_ROOT".to_owned(), dir.join("shop").to_string_lossy().into_owned()));
        serve::serve(setup, |daemon| {
            let (handle, token) = (&daemon.handle, fs::read_to_string(daemon.handle.folder.token())?);
            let link = format!(
                "{}{}",
                handle.public_url.as_ref().unwrap_or(&daemon.url),
                handle.keys.login_link(token.trim())?
            );
            let findable = own_state && link_state(&state).is_some();
            Ok(explain(&dir, &link, (!findable).then_some(&state))?)
        })
    }
}

fn create(dir: &Path) -> io::Result<()> {
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        // Inside a Git hook these would point at another repository.
        let output = command
            .current_dir(dir)
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE")
            .args(arguments)
            .output()?;
        if output.status.success() {
            Ok(())
        } else {
            Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
        }
    };
    fs::create_dir_all(dir)?;
    git(&["init", "--quiet", "--template=", "--initial-branch=main"])?;
    for (key, value) in [("user.name", "belay demo"), ("user.email", "demo@belay.invalid")] {
        git(&["config", key]).or_else(|_| git(&["config", key, value]))?;
    }
    git(&["config", "commit.gpgsign", "false"])?;
    extract(&EXAMPLE, dir)?;
    fs::write(dir.join(".gitignore"), "/.belay\n/shop\n")?;
    git(&["add", "--all", "--force"])?;
    git(&["commit", "--quiet", "--no-verify", "--message", "Open the shop"])?;
    fs::write(dir.join(MARKER), "")
}

fn extract(folder: &Dir, root: &Path) -> io::Result<()> {
    fs::create_dir_all(root.join(folder.path()))?;
    folder.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(inner) => extract(inner, root),
        DirEntry::File(file) => {
            let path = root.join(file.path());
            fs::write(&path, file.contents())?;
            fs::set_permissions(
                path,
                fs::Permissions::from_mode(if file.contents().starts_with(b"#!") { 0o755 } else { 0o644 }),
            )
        }
    })
}

fn link_state(state: &Path) -> Option<()> {
    let link = in_state_home(DEMO_LINK).ok()?;
    fs::create_dir_all(link.parent()?).ok()?;
    let _ = fs::remove_file(&link);
    symlink(state, link).ok()
}

fn explain(dir: &Path, link: &str, state: Option<&PathBuf>) -> io::Result<()> {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let program = std::env::current_exe()?;
    let on_path = std::env::var_os("PATH")
        .is_some_and(|path| std::env::split_paths(&path).any(|folder| Some(folder.as_path()) == program.parent()));
    let mut setup = format!("cd {}", quoted(dir));
    setup.extend(
        program.parent().filter(|_| !on_path).map(|folder| format!("\n    export PATH={}:\"$PATH\"", quoted(folder))),
    );
    setup.extend(
        state
            .and_then(|state| std::path::absolute(state).ok())
            .map(|state| format!("\n    export BELAY_STATE={}", quoted(&state))),
    );
    let heading = |text| paint(text, STRONG);
    say!(
        "belay is deploying a small shop from a new Git repository. Watch it here (this link logs you in once;
`belay dashboard` prints another):

    {link}

In another terminal:

    {setup}
    belay status
    shop/production/api/api price tea

{}

    sed -i.bak 's/tag: 1.9/tag: 1.10/' services/api.yaml && rm services/api.yaml.bak
    belay plan
    git commit -am 'api 1.10'

{}

    sed -i.bak 's/tag: 1.10/tag: 1.11/' services/api.yaml && rm services/api.yaml.bak
    git commit -am 'api 1.11'
    belay why api staging

{}

    belay promote api --to wholesale

Ctrl-C stops the demo. Delete its folder to start afresh.
",
        heading("Deploy a new version:"),
        heading("Break it, and see staging roll back before production is touched:"),
        heading("Promote what staging has proved, then `belay approve RUN` for the run that this names:"),
    )
}
