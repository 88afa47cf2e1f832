//! The flags that a daemon and a delegate share, which say how they run steps.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::parsers;
use crate::daemon::container_init::in_container;
use crate::runner::{DefaultRuntime, Settings};
use crate::ui::api::server::DESCRIPTORS_PER_CONNECTION;
use crate::ui::cli::logging::LogFormat;

/// Just under the 30 s that Kubernetes allows between SIGTERM and SIGKILL.
const CONTAINER_GRACE: Duration = Duration::from_secs(25);
/// How many open files the process needs before it runs any step.
const BASE_DESCRIPTORS: u64 = 512;
const DESCRIPTORS_PER_STEP: u64 = 6;

#[derive(clap::Args)]
#[command(next_help_heading = "Running steps")]
pub struct RunnerArgs {
    /// How many steps may run at once
    #[arg(long, env = "BELAY_MAX_PARALLEL", value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_parallel: u16,
    /// How long SIGTERM waits for running steps [default: 25s in a container, else 0]
    #[arg(long, env = "BELAY_GRACE", value_name = "DURATION", value_parser = parsers::seconds_or_duration)]
    grace: Option<Duration>,
    /// A folder with one file for each secret
    #[arg(long, env = "BELAY_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// The age identity that decrypts the repository's secrets [default: age.key in the state folder]
    #[arg(long, env = "BELAY_AGE_KEY", value_name = "FILE", hide_env_values = true)]
    age_key: Option<PathBuf>,
    /// Where scripts run if their stage does not say, or says `cloud`
    #[arg(long, env = "BELAY_RUNTIME", default_value = "shell", value_parser = PossibleValuesParser::new(["shell", "kubernetes"]).map(runtime))]
    runtime: DefaultRuntime,
    /// The program that runs containers [default: podman, else docker]
    #[arg(long, env = "BELAY_CONTAINER_ENGINE", value_name = "PROGRAM")]
    container_engine: Option<String>,
    /// Where pods run if their stage does not say [default: the context's namespace]
    #[arg(long, env = "BELAY_POD_NAMESPACE", value_name = "NAME")]
    pod_namespace: Option<String>,
    /// The image of a pod whose step and stage name none [default: the helper image]
    #[arg(long, env = "BELAY_POD_IMAGE", value_name = "IMAGE")]
    pod_image: Option<String>,
    /// An image with sh and tar, which copies files into a pod and out
    #[arg(long, env = "BELAY_POD_HELPER_IMAGE", value_name = "IMAGE", default_value = "busybox:1.37")]
    pod_helper_image: String,
    /// The form of belay's own log
    #[arg(long, env = "BELAY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

impl RunnerArgs {
    pub fn grace(&self) -> Duration {
        match self.grace {
            Some(grace) => grace,
            None if in_container() => CONTAINER_GRACE,
            None => Duration::ZERO,
        }
    }

    pub fn age_key(&self) -> io::Result<Option<PathBuf>> {
        self.age_key.as_ref().map(std::path::absolute).transpose()
    }

    /// Makes room for `--max-parallel` steps, as many machines allow only 1,024 open files unless asked for more.
    ///
    /// Scripts inherit the limit, so it is raised no further than needed.
    pub fn raise_open_file_limit(&self) {
        let for_steps = BASE_DESCRIPTORS + DESCRIPTORS_PER_STEP * u64::from(self.max_parallel);
        // Clients' connections take their share of whatever the limit is.
        let needed = for_steps * DESCRIPTORS_PER_CONNECTION / (DESCRIPTORS_PER_CONNECTION - 1);
        let limit = getrlimit(Resource::Nofile);
        if limit.current.is_some_and(|current| current < needed) {
            let raised = needed.min(limit.maximum.unwrap_or(u64::MAX));
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            runtime: self.runtime,
            engine: self.container_engine.clone(),
            pod_namespace: self.pod_namespace.clone(),
            pod_image: self.pod_image.clone(),
            helper_image: self.pod_helper_image.clone(),
            env: Vec::new(),
        }
    }
}

fn runtime(name: String) -> DefaultRuntime {
    if name == "shell" { DefaultRuntime::Shell } else { DefaultRuntime::Kubernetes }
}
