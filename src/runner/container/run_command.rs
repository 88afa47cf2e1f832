//! Builds the `podman run` or `docker run` command for a script. No variable's value is on that command line.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::{ContainerError, ContainerHandle, ID_FILE, STEP_SUBFOLDER, find_engine};
use crate::model::entities::Pull;
use crate::runner::attempt::Attempt;
use crate::runner::local::supervisor::RunRequest;
use crate::runner::script::{Image, ReadyScript, STEP_FOLDER, WORKSPACE, WRITABLE_MOUNTS};
use crate::system::access::new_secret;

/// An engine reads no longer line from a file of variables.
const MAX_ENV_LINE_BYTES: usize = 60_000;

/// Turns a request to run a script into a request to run its container.
pub(in crate::runner) fn wrap_request(
    attempt: &Attempt,
    request: &mut RunRequest,
    ready: &ReadyScript,
    image: &Image,
) -> Result<(), ContainerError> {
    let engine = find_engine(attempt.runner.settings.engine.as_deref()).map_err(ContainerError::NoEngine)?;
    let name = format!("belay-{}-{:.8}", attempt.id, new_secret().map_err(ContainerError::ChooseName)?);
    let secret_folder = &ready.secret_folder;
    let step_folder = secret_folder.join(STEP_SUBFOLDER);
    let env_file = secret_folder.join("env");
    let mounts = ready.mounts();

    let mut command = RunCommand::new(&engine);
    command.option("name", &name);
    command.option("cidfile", secret_folder.join(ID_FILE));
    command.add_settings(image);
    command.add_mounts(&step_folder, &mounts);
    // A variable that is passed by name is in the engine's own environment too, so that is kept for what a file cannot
    // hold.
    let env_lines = take_one_line_variables(&mut request.env);
    for name in request.env.keys() {
        command.option("env", name);
    }
    command.option("env-file", &env_file);
    command.add_image_and_arguments(image, ready);

    request.secret_files.clear();
    for (path, content) in &ready.secret_files {
        let relative = path.strip_prefix(STEP_FOLDER).unwrap_or(path);
        request.secret_files.insert(step_folder.join(relative), content.clone());
    }
    request.secret_files.insert(env_file, env_lines);
    if let Some(login) = &image.login {
        let login_file = secret_folder.join("config.json");
        let (variable, value) =
            if command.is_podman { ("REGISTRY_AUTH_FILE", &login_file) } else { ("DOCKER_CONFIG", secret_folder) };
        request.env.insert(variable.to_owned(), value.to_string_lossy().into_owned());
        request.secret_files.insert(login_file, login.clone());
    }

    let mut world_writable = Vec::new();
    if let Some((user, _)) = image.settings.user {
        if user != command.default_user().0 && user != 0 {
            world_writable.extend(mounts.into_iter().take(WRITABLE_MOUNTS).map(|(_, on_host)| on_host));
            world_writable.push(step_folder);
        }
        // belay may be unable to clean up what another user writes.
        attempt.runner.workspaces.retire(attempt.id.workspace);
    }

    request.command = command.words;
    request.container = Some(ContainerHandle { engine, name, secret_folder: secret_folder.clone(), world_writable });
    Ok(())
}

/// Removes the variables that a file of variables can hold, and returns that file's text.
fn take_one_line_variables(env: &mut BTreeMap<String, String>) -> String {
    let fits_on_a_line = |value: &str| !value.contains(['\n', '\r']) && value.len() < MAX_ENV_LINE_BYTES;
    let taken = env.extract_if(.., |_, value| fits_on_a_line(value));
    taken.map(|(name, value)| format!("{name}={value}\n")).collect()
}

struct RunCommand {
    words: Vec<OsString>,
    is_podman: bool,
}

impl RunCommand {
    fn new(engine: &Path) -> Self {
        let is_podman = engine.file_name().is_some_and(|name| name.to_string_lossy().contains("podman"));
        Self { words: vec![engine.into(), "run".into()], is_podman }
    }

    fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let mut word = OsString::from(format!("--{name}="));
        word.push(value);
        self.words.push(word);
    }

    /// Returns the user and group whose files are belay's own, so that every step can use them. Under podman that is
    /// root.
    fn default_user(&self) -> (u32, Option<u32>) {
        if self.is_podman { (0, None) } else { (geteuid().as_raw(), Some(getegid().as_raw())) }
    }

    fn add_settings(&mut self, image: &Image) {
        let settings = &image.settings;
        self.option("workdir", WORKSPACE);
        self.option("network", settings.network.as_deref().unwrap_or("host"));
        // SELinux would keep the container from its mounts.
        self.option("security-opt", "label=disable");
        // The engine's own copy of the log would not be masked.
        self.option("log-driver", "none");
        if self.is_podman {
            self.option("http-proxy", "false");
        }
        self.option("privileged", settings.privileged.to_string());
        match settings.user.unwrap_or(self.default_user()) {
            (user, Some(group)) => self.option("user", format!("{user}:{group}")),
            (user, None) => self.option("user", user.to_string()),
        }
        if let Some(millicores) = settings.limits.millicores {
            self.option("cpus", (millicores as f64 / 1000.0).to_string());
        }
        if let Some(bytes) = settings.limits.bytes {
            self.option("memory", bytes.to_string());
        }
        match settings.pull {
            Some(Pull::Always) => self.option("pull", "always"),
            Some(Pull::Never) => self.option("pull", "never"),
            Some(Pull::IfMissing) => self.option("pull", "missing"),
            None => {}
        }
        if image.is_insecure && self.is_podman {
            self.option("tls-verify", "false");
        }
    }

    fn add_mounts(&mut self, step_folder: &Path, mounts: &[(PathBuf, PathBuf)]) {
        self.option("volume", volume(step_folder, Path::new(STEP_FOLDER)));
        for (index, (in_container, on_host)) in mounts.iter().enumerate() {
            let mut volume = volume(on_host, in_container);
            if index >= WRITABLE_MOUNTS {
                volume.push(":ro");
            }
            self.option("volume", volume);
        }
    }

    /// `--entrypoint` takes one word, so the rest of the entrypoint follows the image's name.
    fn add_image_and_arguments(&mut self, image: &Image, ready: &ReadyScript) {
        let command = ready.container_command();
        let mut entrypoint = command.entrypoint.into_iter();
        if let Some(program) = entrypoint.next() {
            self.option("entrypoint", program);
        }
        self.words.push(OsString::from(&image.name));
        self.words.extend(entrypoint.chain(command.args).map(OsString::from));
    }
}

fn volume(on_host: &Path, in_container: &Path) -> OsString {
    let mut volume = OsString::from(on_host);
    volume.push(":");
    volume.push(in_container);
    volume
}
