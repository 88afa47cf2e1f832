//! Runs a script in a container on this machine, through podman or docker.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::script::{Ready, STEP};
use crate::engine::Report;
use crate::model::entities::Pull;
use crate::runner::local::supervisor::Order;
use crate::runner::script::image::{Image, WORKSPACE};
use crate::system::files::{read_json, write_durably};
use crate::system::process::find_program;

/// Names the attempt's container for as long as that may exist.
const CONTAINER: &str = "container";
/// An engine reads no longer line from a file of variables.
const LONGEST_LINE: usize = 60_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Contained {
    engine: PathBuf,
    name: String,
    /// In memory. It has the folder that is mounted as [`STEP`].
    private: PathBuf,
    /// What a user other than belay's is to write to.
    opened: Vec<PathBuf>,
}

/// Finds the program that runs containers.
pub fn engine(chosen: Option<&str>) -> Result<PathBuf, String> {
    let found = chosen.map_or_else(|| find_program("podman").or_else(|| find_program("docker")), find_program);
    found.ok_or_else(|| {
        let missing = chosen.map_or("neither podman nor docker is".to_owned(), |name| format!("`{name}` is not"));
        format!("it needs a container, and {missing} installed; install one, or give the stage `runtime: kubernetes`")
    })
}

/// Turns an order for a script into one for its container. No variable's value is on a command line.
pub(super) fn contain(attempt: &Attempt, order: &mut Order, ready: &Ready, image: &Image) -> Result<(), String> {
    let (engine, private, settings) =
        (engine(attempt.runner.settings.engine.as_deref())?, &ready.private, &image.settings);
    let is_podman = engine.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"));
    let name =
        format!("belay-{}-{:.8}", attempt.id, crate::system::access::new_secret().map_err(|error| error.to_string())?);
    let mut words = vec![engine.clone().into(), OsString::from("run")];
    let mut option = |name: &str, value: &dyn AsRef<std::ffi::OsStr>| {
        words.push(OsString::from_iter([format!("--{name}=").into(), value.as_ref().to_owned()]))
    };
    option("name", &name);
    option("cidfile", &private.join("id"));
    option("workdir", &WORKSPACE);
    option("network", &settings.network.as_deref().unwrap_or("host"));
    // SELinux would keep it from the folders below.
    option("security-opt", &"label=disable");
    // The engine's own copy of the log would not be masked.
    option("log-driver", &"none");
    is_podman.then(|| option("http-proxy", &"false"));
    option("privileged", &settings.privileged.to_string());
    // By default its files are belay's own, so that every step can use them.
    let (own, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let usual = if is_podman { (0, None) } else { (own, Some(group)) };
    let (user, group) = settings.user.unwrap_or(usual);
    option("user", &group.map_or(user.to_string(), |group| format!("{user}:{group}")));
    settings.limits.millicores.inspect(|share| option("cpus", &(*share as f64 / 1000.0).to_string()));
    settings.limits.bytes.inspect(|bytes| option("memory", &bytes.to_string()));
    settings.pull.inspect(|pull| {
        option(
            "pull",
            &match pull {
                Pull::Always => "always",
                Pull::Never => "never",
                Pull::IfMissing => "missing",
            },
        )
    });
    (image.is_insecure && is_podman).then(|| option("tls-verify", &"false"));
    let folders = ready.folders();
    for (index, (there, here)) in [(STEP.into(), private.join("step"))].iter().chain(&folders).enumerate() {
        let mode = if index < 3 { "" } else { ":ro" };
        option("volume", &OsString::from_iter([here.as_os_str(), ":".as_ref(), there.as_os_str(), mode.as_ref()]));
    }
    // What is passed by name is in the engine's own environment too, so that is kept for what a file cannot hold.
    let is_line = |value: &String| !value.contains(['\n', '\r']) && value.len() < LONGEST_LINE;
    let lines = String::from_iter(
        order.env.extract_if(.., |_, value| is_line(value)).map(|(name, value)| format!("{name}={value}\n")),
    );
    order.env.keys().for_each(|name| option("env", name));
    option("env-file", &private.join("env"));
    let (program, args) = ready.command();
    program.first().inspect(|first| option("entrypoint", first));
    words.extend([&image.name].into_iter().chain(program.iter().skip(1)).chain(&args).map(Into::into));

    let here = |path: &PathBuf| private.join("step").join(path.strip_prefix(STEP).unwrap_or(path));
    order.secret_files = ready.files.iter().map(|(path, text)| (here(path), text.clone())).collect();
    order.secret_files.insert(private.join("env"), lines);
    if let Some(login) = &image.login {
        let (variable, path) = if is_podman {
            ("REGISTRY_AUTH_FILE", private.join("config.json"))
        } else {
            ("DOCKER_CONFIG", private.clone())
        };
        order.secret_files.insert(private.join("config.json"), login.clone());
        order.env.insert(variable.to_owned(), path.to_string_lossy().into_owned());
    }
    let shared = folders.into_iter().take(2).map(|(_, here)| here).chain([private.join("step")]);
    let opened = Vec::from_iter(shared.filter(|_| user != usual.0 && user != 0));
    if settings.user.is_some() {
        attempt.runner.workspaces.retire(attempt.id.workspace);
    }
    (order.command, order.container) = (words, Some(Contained { engine, name, private: private.clone(), opened }));
    Ok(())
}

impl Contained {
    pub fn begin(&self, order: &Order) -> io::Result<()> {
        // Each is below a folder that only belay's user can enter.
        self.opened.iter().try_for_each(|path| open_to_all(path))?;
        write_durably(&order.folder.join(CONTAINER), &serde_json::to_string(self)?)
    }

    pub fn step_folder(&self) -> PathBuf {
        self.private.join("step")
    }

    fn ask(&self, words: &[&str]) -> Option<String> {
        let output = Command::new(&self.engine).args(words).arg(&self.name).stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn report(&self, order: &Order, failure: Option<String>) -> Report {
        let state =
            failure.as_ref().and_then(|_| self.ask(&["inspect", "--format={{.State.Status}} {{.State.OOMKilled}}"]));
        let failure = match state.as_deref().and_then(|state| state.trim().split_once(' ')) {
            Some((_, "true")) => Some("ran out of memory; raise its `memory`".to_owned()),
            state
                if failure.is_some()
                    && (state.is_some_and(|(status, _)| status == "created") || !self.private.join("id").exists()) =>
            {
                let printed = order.errors.clone().unwrap_or_else(|| super::logs::deferred::printed(&order.log));
                let said = fs::read_to_string(printed).unwrap_or_default();
                let last = said.lines().rfind(|line| line.contains("rror")).or(said.lines().next_back());
                return Report::Unstarted(format!(
                    "its container could not be started: {:.300}",
                    last.unwrap_or_default()
                ));
            }
            _ => failure,
        };
        order.expected.report(&self.step_folder(), failure)
    }
}

fn open_to_all(path: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    if found.is_symlink() {
        return Ok(());
    }
    let mode = found.permissions().mode();
    // What an earlier container has made may not be belay's to change.
    let _ =
        fs::set_permissions(path, fs::Permissions::from_mode(mode | 0o666 | if mode & 0o100 == 0 { 0 } else { 0o111 }));
    fs::read_dir(path).into_iter().flatten().try_for_each(|entry| open_to_all(&entry?.path()))
}

/// Ends and deletes an attempt's container, if it has one.
pub(super) fn remove_left(folder: &Path) {
    if let Some(container) = read_json::<Contained>(&folder.join(CONTAINER)) {
        container.ask(&["kill"]);
        container.ask(&["rm", "--force", "--volumes"]).inspect(|_| drop(fs::remove_file(folder.join(CONTAINER))));
    }
}
