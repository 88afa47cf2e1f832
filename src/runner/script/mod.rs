//! Gets a script ready, wherever it is to run.

pub(super) mod image;
mod plugin;
mod prepare;
mod shell_command;
mod shell_lexer;
mod splice;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use self::image::WORKSPACE;
pub(super) use self::prepare::OUTPUT_VARIABLE;
pub use self::prepare::interpreter;
use self::prepare::{Places, Prepared, prepare};
use super::attempt::Attempt;
use super::outputs::Expected;
use super::secrets::AttemptSecrets;
use super::step_runner::{self, ScriptSetting};
use super::workspace::checkout;
use crate::engine::Launch;
use crate::model::entities::{Container, Runtime};
use crate::runner::local::supervisor::{CAPTURED, MASKED, OUTPUTS};
use crate::system::progress::Unobserved;
use crate::system::secrets::Masker;
use crate::system::tools::Tools;

/// Inside a container, the folder of its script, its secret files and its outputs.
pub(super) const STEP: &str = "/belay/step";

/// A container's first process alone gets its signal. This passes that on to the script's whole group, as outside one.
const RELAY: &str = r#"trap 'trap : TERM; kill 0' TERM; "$@" & while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done; exit $status"#;

pub(super) struct Ready {
    pub prepared: Prepared,
    pub expected: Expected,
    /// On this machine.
    pub places: Places,
    /// A name for a folder in memory, and the files that the script is to find, by the paths that it knows.
    pub private: PathBuf,
    pub files: BTreeMap<PathBuf, String>,
    /// What belay has to say at the top of the log.
    pub preface: String,
}

/// Returns the places as a container sees them.
fn inside(places: &Places) -> Places {
    let [outputs, captured, masked] = [OUTPUTS, CAPTURED, MASKED].map(|name| Path::new(STEP).join(name));
    let [workspace, config, release] = [WORKSPACE, "/belay/config", "/belay/release"].map(PathBuf::from);
    let previous_release = places.previous_release.as_ref().map(|_| "/belay/previous".into());
    Places { workspace, outputs, captured, masked, config, release, previous_release }
}

impl Ready {
    /// Pairs each folder in a container with the one on this machine. The first two are the ones that it may change.
    pub fn folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let list = |places: &Places| {
            let all = [&places.workspace, &places.release, &places.config].into_iter().chain(&places.previous_release);
            Vec::from_iter(all.cloned())
        };
        list(&inside(&self.places)).into_iter().zip(list(&self.places)).filter(|(_, here)| here.exists()).collect()
    }

    /// Returns a container's program and arguments. With no program, it runs its image's own.
    pub fn command(&self) -> (Vec<String>, Vec<String>) {
        let prepared = &self.prepared;
        match &prepared.image {
            Some(image) if prepared.text.is_empty() => (image.entrypoint.clone(), image.args.clone()),
            _ => {
                let interpreter = prepared.interpreter.iter().map(|word| (*word).to_owned());
                let shell = prepared.interpreter.first().filter(|_| prepared.file_name.ends_with(".sh"));
                let relay = shell.into_iter().flat_map(|shell| [*shell, "-c", RELAY, "belay"]).map(str::to_owned);
                (relay.chain(interpreter).collect(), vec![format!("{STEP}/{}", prepared.file_name)])
            }
        }
    }
}

impl Attempt<'_> {
    pub(super) fn get_ready(&self, launch: &Launch, container: Option<&Container>) -> Result<Ready, String> {
        let places = self.log.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| self.places(launch));
        let places = places.map_err(|error| format!("cannot make its folders: {error}"))?;
        let mut secrets = self.secrets(launch).map_err(|error| error.to_string())?;
        let contained = container.map(|_| inside(&places));
        contained.iter().for_each(|_| secrets.seen_at = Path::new(STEP).join("secrets"));
        let secrets = Arc::new(secrets);
        let mut prepared = prepare(launch, contained.as_ref().unwrap_or(&places), container, secrets.clone())
            .map_err(|why| Masker::hide_in(&secrets.all(), &why))?;
        let mut preface = String::new();
        if launch.setting.spec.runtime(&launch.stage) == Some(&Runtime::Cloud) && self.errors.is_none() {
            let default = crate::base::text::word(&self.runner.settings.runtime);
            preface += &format!("belay: `runtime: cloud` stands for the default runtime, which is `{default}`\n");
        }
        for notice in self.give_access(launch, &secrets, &mut prepared)? {
            preface += &format!("belay: {notice}\n");
        }
        // A value that merely holds a secret, such as a URL, stays readable around it.
        let mut hidden = secrets.all();
        let is_known =
            |value: &String| hidden.iter().any(|secret| secret.trim().len() >= 4 && value.contains(secret.trim()));
        hidden.extend(Vec::from_iter(prepared.sensitive.drain(..).filter(|value| !is_known(value))));
        // No container or pod is made for a script whose log could not be masked.
        Masker::new(&hidden).map_err(|error| error.to_string())?;
        prepared.env = self.runner.settings.env.iter().cloned().chain(prepared.env).collect();
        let mut files = secrets.files();
        files.extend(container.map(|_| (Path::new(STEP).join(prepared.file_name), prepared.text.clone())));
        let expected = Expected {
            hidden,
            captures: prepared.captures,
            masked: prepared.masked.clone(),
            key_file: self.secret_store.key_file.clone(),
            recipient: self.secret_store.loan.as_ref().map(|loan| loan.recipient.clone()),
            // What a health source prints is its answer, and is read by belay alone.
            holds_log: self.errors.is_none() && prepared.names_masked_outputs(),
        };
        let workspace = self.runner.workspaces.acquire(self.id.workspace, launch.setting.origin.commit.tree);
        workspace.map_err(|error| format!("cannot make its workspace: {error}"))?;
        Ok(Ready { prepared, expected, places, private: secrets.folder.clone(), files, preface })
    }

    /// Gives a script what each kind has for its infrastructure, such as a kubeconfig. Returns lines for its log.
    fn give_access(
        &self,
        launch: &Launch,
        secrets: &AttemptSecrets,
        prepared: &mut Prepared,
    ) -> Result<Vec<String>, String> {
        let tools = Tools { scratch: PathBuf::new(), private: &secrets.folder, lock: None, observer: &Unobserved };
        let resources = self.resources(tools);
        let mut notices = Vec::new();
        for kind in step_runner::registered() {
            let script = ScriptSetting { launch, env: &prepared.env, is_in_container: prepared.image.is_some() };
            let access = kind.runner.script_access(&resources, &script);
            let Some(access) = access.map_err(|fault| Masker::hide_in(&secrets.all(), &fault.to_string()))? else {
                continue;
            };
            let path = secrets.add_file(access.file_name, access.content);
            for variable in access.variables {
                prepared.env.insert((*variable).to_owned(), path.clone());
            }
            prepared.sensitive.extend(access.credentials);
            notices.extend(access.notice);
        }
        Ok(notices)
    }

    /// A step that is part of no release gets folders that last only as long as it does.
    fn places(&self, launch: &Launch) -> io::Result<Places> {
        let release_folder = |id| self.runner.folder.release(id);
        let release = launch.release.map_or_else(|| self.folder.clone(), |(id, _)| release_folder(id));
        let config =
            if let Some((_, true)) = launch.release { release.join("config") } else { self.folder.join("config") };
        if !config.exists() {
            // Renamed into place, so a crash leaves no folder that only looks complete.
            let unfinished = self.folder.join("config.new");
            checkout::remove(&unfinished)?;
            fs::create_dir_all(&unfinished)?;
            for (name, file) in &launch.setting.spec.config {
                let path = unfinished.join(name);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                checkout::write_file(&path, *file, &*self.runner.objects)?;
            }
            config.parent().map_or(Ok(()), fs::create_dir_all)?;
            // A step that runs beside this one may have got there first.
            fs::rename(unfinished, &config).or_else(|error| if config.exists() { Ok(()) } else { Err(error) })?;
        }
        fs::create_dir_all(release.join("files"))?;
        Ok(Places {
            workspace: self.runner.workspaces.path(self.id.workspace),
            outputs: self.folder.join(OUTPUTS),
            captured: self.folder.join(CAPTURED),
            masked: self.folder.join(MASKED),
            config,
            release: release.join("files"),
            previous_release: launch.previous.as_ref().map(|previous| self.runner.folder.release_files(previous.id)),
        })
    }
}
